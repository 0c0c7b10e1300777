package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

func TestWhateverIsUnreachableIsNamedWithinSeconds(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	nowhere := c.FreeAddress()
	for _, attempt := range []struct{ args, texts []string }{
		{[]string{"status", "--cluster", nowhere}, []string{"no node answered", nowhere, "--cluster"}},
		{[]string{"queues", "create", "q", "--cluster", nowhere}, []string{"no node answered", nowhere, "--cluster"}},
		{[]string{"runs", "list", "--temporal", nowhere}, []string{"Temporal at " + nowhere, "requorum-local up --nodes 0"}},
		{[]string{"worker", "--temporal", nowhere}, []string{"Temporal at " + nowhere, "--temporal"}},
		{[]string{"worker", "--run-store", "redis://" + nowhere}, []string{"Redis at " + nowhere, "--run-store"}},
		{[]string{"node", "--name", "n", "--store", t.TempDir(), "--listen", nowhere, "--resp", c.Node("n1").RESP}, []string{"--resp", "in use"}},
	} {
		result := c.Run(attempt.args...)
		requireFailure(t, result, attempt.texts...)
		require.Less(t, result.Took, 10*time.Second, result.String())
	}

	unknown := testcluster.Decode[jsonObject](t, c.Run("status", "--json", "--cluster", nowhere))
	require.Equal(t, "unknown", jsonField[string](t, unknown, "health"))
	unknown.requireFields(t, "nodes", "queues", "error")
	require.Equal(t, 2, c.Run("status", "--nope").Status)
	require.Contains(t, c.MustRun("--version").Stdout, "requorum version")
}

func TestFrozenNodeIsNamedWithinSeconds(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	c.Stop("n1")
	result := c.Run("status")
	requireFailure(t, result, c.Node("n1").Admin, "does not answer")
	require.Less(t, result.Took, 15*time.Second)
	c.Continue("n1")
	c.AwaitHealthy()
}

func TestWorkerStopsCleanlyOnSIGTERM(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	worker := c.Launch("worker")
	worker.AwaitOutput("the worker is ready")
	require.NoError(t, worker.Terminate())
}
