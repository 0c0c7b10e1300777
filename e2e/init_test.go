package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/founding"
	"github.com/requorum/requorum/internal/testcluster"
)

func countFounded(t *testing.T, c *testcluster.Cluster) int {
	roll, err := founding.Await(t.Context(), c.Admin())
	require.NoError(t, err)
	return len(roll.Members())
}

func TestInitFoundsOnceAndOnlyWithEveryNode(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 6, SkipInit: true})
	requireFailure(t, c.Run("status"), "requorum init")
	requireFailure(t, c.Run("init", "--finish"), "none of these nodes")
	c.Kill("n3")
	requireFailure(t, c.Run("init"), c.Node("n3").Admin, "Nothing was changed")
	c.Restart("n3")
	require.Zero(t, countFounded(t, c))

	c.MustRun("init")
	status := c.Status()
	require.Equal(t, plan.Healthy, status.Health, "init returns only when the cluster is ready")
	require.Len(t, status.Nodes, 6)
	require.Len(t, status.Catalog.Voters, api.CatalogSeats)
	requireFailure(t, c.Run("init"), "already belong to cluster "+status.Cluster)
}

func TestInterruptedInitSaysHowToFinish(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{SkipInit: true})
	require.NoError(t, c.Admin().At(t.Context(), c.Node("n2").Admin, func(ctx context.Context, admin api.AdminClient) error {
		_, err := admin.Found(ctx, &api.FoundRequest{})
		return err
	}))
	requireFailure(t, c.Run("init"), "requorum init --finish")
	require.Equal(t, 1, countFounded(t, c))

	c.MustRun("init", "--finish")
	require.ElementsMatch(t, c.Names(), c.Status().Catalog.Voters)
}

func TestInitRefusesNodesThatCannotBeOneCluster(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 4, SkipInit: true})
	c.Node("n4").Name = "n3"
	c.Nodes[2], c.Nodes[3] = c.Nodes[3], c.Nodes[2]
	c.Restart("n3")
	require.Zero(t, countFounded(t, c)) // It also waits for the node to answer.
	requireFailure(t, c.Run("init"), "same name")
	require.Zero(t, countFounded(t, c))

	c.MustRun("init", "--cluster", c.Node("n1").Admin)
	c.MustRun("init", "--cluster", c.Node("n2").Admin)
	requireFailure(t, c.Run("init", "--finish", "--cluster", strings.Join(c.Seeds()[:3], ",")), "different clusters")
	require.Equal(t, 2, countFounded(t, c))
}
