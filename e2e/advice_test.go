package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

func TestRebalanceNamesAnEmptyNodeThatItLeavesOut(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	c.Fill("q", 8, 1)
	c.AddNode("")
	c.AddNode("")
	c.StartWorker()
	c.Kill("n5")
	c.AwaitDown("n5")
	result := testcluster.Decode[workflows.Result](t, c.MustRun("rebalance", "--confirm", "y", "--json"))
	const warning = "n5 is down, so it gets no replicas. Once it is up, run `requorum rebalance` again."
	require.Positive(t, result.Done)
	require.Equal(t, []string{warning}, result.Plan.Warnings)
	require.Equal(t, []string{warning}, result.Warnings)
}

func TestASurvivorThatFallsSilentBeforeTheFenceIsNotWrittenOff(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 5})
	c.Fill("q", 10, 1)
	c.StartWorker()
	c.Kill("n1", "n2")
	c.AwaitDown("n1", "n2")
	run := testcluster.Decode[struct {
		RunID  string `json:"run_id"`
		Digest string
	}](t, c.MustRun("recover", "--dead-nodes", "n1,n2", "--detach", "--json"))
	c.Kill("n3")
	c.AwaitDown("n1", "n2", "n3")
	requireFailure(t, c.Run("runs", "approve", run.RunID, "--digest", run.Digest), "nothing was forced", "Start what has fallen silent")
}
