package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/testcluster"
)

// copyStore copies the first store of a stopped node, file by file, and returns the copy's directory.
func copyStore(t *testing.T, c *testcluster.Cluster, name string) string {
	store, copied := c.Node(name).Stores[0], filepath.Join(t.TempDir(), "store")
	for _, directory := range []string{"db", "recovery"} {
		require.NoError(t, os.CopyFS(filepath.Join(copied, directory), os.DirFS(filepath.Join(store, directory))))
	}
	return copied
}

func restoreStore(t *testing.T, c *testcluster.Cluster, name, copied string) {
	store := c.Node(name).Stores[0]
	require.NoError(t, os.RemoveAll(store))
	require.NoError(t, os.CopyFS(store, os.DirFS(copied)))
}

func waitForNote(c *testcluster.Cluster, nodeIndex int, note string) plan.Status {
	return c.AwaitStatus(func(status plan.Status) bool {
		return len(status.Nodes) > nodeIndex && strings.Contains(strings.Join(status.Nodes[nodeIndex].Notes(), "; "), note)
	})
}

// startWithUnwitnessedRollback leaves n1 restored and running, n2 dead, and n3 running. Only n2 has seen what n1 lacks.
func startWithUnwitnessedRollback(t *testing.T) (*testcluster.Cluster, *ledger.Ledger) {
	c := testcluster.Start(t, testcluster.Options{})
	c.MustRun("queues", "create", "--prefix", "q", "--count", "4")
	c.AwaitHealthy()
	c.Terminate("n1", "n3")
	copied := copyStore(t, c, "n1")
	c.Restart("n1")
	c.AwaitReady("n1", "n2")
	book := c.Fill("q", 4, 5)
	c.Kill("n1", "n2")
	restoreStore(t, c, "n1", copied)
	c.Restart("n1", "n3")

	status := waitForNote(c, 0, "is a copy")
	require.Equal(t, plan.Unavailable, status.Health)
	require.Contains(t, status.Advice[0].Problem, "Start n2 again")
	require.Error(t, c.Redis("n3").XLen(t.Context(), "q0").Err(), "a leader was elected without the acknowledged writes")
	return c, book
}

func TestRollback_ThreeNodes_WaitsForTheNodeThatSawTheWrites(t *testing.T) {
	t.Parallel()
	c, book := startWithUnwitnessedRollback(t)
	c.Restart("n2")
	waitForNote(c, 0, "was rolled back")
	c.AwaitReady("n3")
	c.Check(book, "n3")

	c.StartWorker()
	c.AwaitHealthy()
	require.Contains(t, c.MustRun("quarantine", "list").Stdout, "its store was rolled back")
	c.Check(book, "n1")
}

func TestRollback_NodeThatSawTheWritesIsDead_RecoveryIsUnproven(t *testing.T) {
	t.Parallel()
	c, _ := startWithUnwitnessedRollback(t)
	c.StartWorker()
	c.Run("recover", "--dead-nodes", "n2", "--accept-loss", "--confirm-powered-off", "--confirm", "y")
	status := c.Status()
	require.Len(t, status.UnresolvedRecoveries, 1)
	require.EqualValues(t, 4, status.UnresolvedRecoveries[0].Unproven)
	require.Zero(t, status.Queues.Unavailable)
}

func TestRollback_EveryStoreMoved_LosesNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	book := c.Fill("q", 4, 5)
	c.Terminate(c.Names()...)
	for _, name := range c.Names() {
		restoreStore(t, c, name, copyStore(t, c, name))
	}
	c.Restart(c.Names()...)
	c.AwaitHealthy()

	// Once verified, a copy needs no more than a quorum.
	c.Kill(c.Names()...)
	c.Restart("n1", "n2")
	c.AwaitReady("n1", "n2")
	c.Check(book, "n1")
}

func TestRollback_SecondProcessOnACopy_ExitsWithTheCause(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	c.Terminate("n3")
	copied := copyStore(t, c, "n3")
	c.Restart("n3")
	c.AwaitHealthy()
	c.AwaitConnected()
	clone := c.Run("node", "--name", "n3", "--store", copied, "--listen", c.FreeAddress(), "--resp", c.FreeAddress())
	require.Equal(t, 1, clone.Status)
	require.Contains(t, clone.Stderr, "is already running at "+c.Node("n3").Admin)
	c.AwaitHealthy()
}
