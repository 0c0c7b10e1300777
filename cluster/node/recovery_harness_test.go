package node_test

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/internal/runstore"
)

func (c *cluster) newAdminClient() *client.Client {
	var seeds []string
	for _, n := range c.nodes {
		seeds = append(seeds, n.address)
	}
	admin := client.New(seeds)
	c.t.Cleanup(func() { require.NoError(c.t, admin.Close()) })
	return admin
}

func (c *cluster) surveyView(dead ...api.NodeID) *plan.View {
	survey, err := c.newAdminClient().Survey(c.t.Context(), client.SurveyOptions{})
	require.NoError(c.t, err)
	return survey.View(dead...)
}

// recoverQueues is runRecovery for a run in which no queue may fail.
func (c *cluster) recoverQueues(consents plan.Consents, dead ...*testNode) activities.RecoveryPlan {
	planned, outcome := c.runRecovery(consents, dead...)
	require.Zero(c.t, outcome.Failed)
	return planned
}

// runRecovery runs the activities of Recover, up to the lifting of its seals.
func (c *cluster) runRecovery(consents plan.Consents, dead ...*testNode) (planned activities.RecoveryPlan, outcome activities.Outcome) {
	t := c.t
	runs, err := runstore.Open(t.Context(), t.TempDir(), time.Hour)
	require.NoError(t, err)
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	env := suite.NewTestActivityEnvironment()
	env.RegisterActivity(&activities.Activities{Cluster: c.newAdminClient(), Store: runs})

	var disaster plan.Disaster
	for _, n := range dead {
		disaster.DeadNodes = append(disaster.DeadNodes, n.name)
	}
	c.waitUntil("the live nodes see the dead as down", func() bool {
		return !slices.ContainsFunc(c.nodes, func(n *testNode) bool {
			return n.running != nil && slices.ContainsFunc(n.status().Peers, func(p *api.PeerStatus) bool { return p.Up != (c.node(p.Node).running != nil) })
		})
	})
	value, err := env.ExecuteActivity("PlanRecovery", activities.RecoveryRequest{Disaster: disaster})
	require.NoError(t, err)
	require.NoError(t, value.Get(&planned))
	approved := activities.Warrant{
		Cluster: planned.Cluster, Seal: plan.NextSeal(planned.HighestSeal, time.Now(), "run"), Who: "operator", Dead: planned.Dead, Consents: consents,
	}
	_, err = env.ExecuteActivity("Fence", activities.FenceRequest{Warrant: approved, Nodes: planned.ToFence, ForceCatalog: planned.Summary.Risks.ForcesCatalog, Calls: 4})
	require.NoError(t, err)
	value, err = env.ExecuteActivity("Force", activities.Batch{Key: planned.Work.Key, Calls: 4}, approved)
	require.NoError(t, err)
	require.NoError(t, value.Get(&outcome))
	_, err = env.ExecuteActivity("Lift", approved.Seal, true, 4)
	require.NoError(t, err)
	return planned, outcome
}

func readHistory(t testing.TB, disk *vfs.MemFS, directory string) api.StoreHistory {
	stopped, err := store.Open(directory, store.Options{Disk: disk, Log: slog.New(slog.DiscardHandler), ReadOnly: true})
	require.NoError(t, err)
	identity, err := stopped.Identity()
	require.NoError(t, err)
	history := api.StoreHistory(identity.History).Advance(stopped.GetSequences())
	require.NoError(t, stopped.Close())
	return history
}
