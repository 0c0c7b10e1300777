package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

// startPausedRun returns the ID of a run that is approved and has changed nothing yet.
func (d *disaster) startPausedRun(args ...string) string {
	d.t.Helper()
	run := testcluster.Decode[waitingRun](d.t, d.MustRun(append(args, "--detach", "--json")...))
	d.MustRun("runs", "pause", run.RunID)
	d.MustRun("runs", "approve", run.RunID, "--digest", run.Digest, "--detach")
	return run.RunID
}

// resumeRun returns the run's result, whether it succeeds or fails.
func (d *disaster) resumeRun(id string) (result workflows.Result) {
	d.t.Helper()
	d.MustRun("runs", "resume", id)
	if err := d.Temporal().GetWorkflow(d.t.Context(), id, "").Get(d.t.Context(), &result); err != nil {
		return workflows.ResultOf(id, err)
	}
	return result
}

func (d *disaster) requireVoterCount(expected int) {
	d.t.Helper()
	for _, queue := range d.Queues() {
		require.Len(d.t, queue.Voters, expected, queue.Name)
	}
}

func TestShrink_ClusterChangesDuringPause_StaysWithinApproval(t *testing.T) {
	t.Parallel()
	const queueCount = 8
	d := startDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	d.MustRun("reconcile", "set", "target_group_size=5")
	d.book = d.Fill("q", queueCount, 2)
	d.AwaitSeated()

	first, second := d.startPausedRun("shrink", "n5"), d.startPausedRun("shrink", "n4")
	third := d.startPausedRun("shrink", "n3")
	require.True(t, d.resumeRun(first).Succeeded())
	result := d.resumeRun(second)
	require.Equal(t, queueCount, result.FailedCount, "its plan showed 4 voters, and it would now leave 3")
	require.Contains(t, result.Failed[0].Cause, "the approved plan does not cover")
	require.Contains(t, result.Failed[0].NextStep, "requorum shrink n4")
	require.NoError(t, os.RemoveAll(d.RunStore))
	result = d.resumeRun(third)
	require.Equal(t, queueCount, result.FailedCount)
	require.Contains(t, result.Failed[0].Cause, "the run store has lost that plan")
	d.requireVoterCount(4)

	d.MustRun("reconcile", "set", "target_group_size=3")
	require.Contains(t, d.MustRun("shrink", "--to-target", "--dry-run").Stdout, "Reduced to 3 voters: 8 queues.")
	trim := d.startPausedRun("shrink", "--to-target")
	d.MustRun("reconcile", "set", "target_group_size=1")
	result = d.resumeRun(trim)
	require.Equal(t, []int{queueCount, queueCount}, []int{result.Done, result.FailedCount})
	require.Contains(t, result.Failed[0].NextStep, "requorum shrink --to-target")
	d.requireVoterCount(3)
	d.requireAgreement("n1")
}

func TestRecover_NodeUnfencedBeforeRegrowth_KeepsItsReplicas(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	expectedCount := countQueues(d.Queues(), votingOn("n1"))
	require.Positive(t, expectedCount)
	d.Kill("n1")
	d.AwaitDown("n1")
	waitUntilHeld, release := d.holdWorker("lift")
	recovery := d.Launch(confirmed("recover", "--dead-nodes", "n1")...)
	waitUntilHeld()
	d.MustRun("recover", "unfence", "n1")
	d.Restart("n1")
	d.AwaitReady("n1")
	d.AwaitConnected()
	release()
	require.Zero(t, recovery.Result().Status, recovery.Result().String())
	require.Equal(t, expectedCount, countQueues(d.Queues(), votingOn("n1")))
}

func TestRun_WorkerOfAnotherCluster_ChangesNeitherCluster(t *testing.T) {
	t.Parallel()
	d, other := prepareDisaster(t, testcluster.Options{Nodes: 3}), startDisaster(t, testcluster.Options{Nodes: 1})
	worker := d.StartWorker()
	shrink := d.startPausedRun("shrink", "n2")
	d.Kill("n3")
	d.AwaitDown("n3")
	recovery := d.startPausedRun("recover", "--dead-nodes", "n3")
	require.NoError(t, worker.Terminate())
	d.StartWorker("--cluster", other.Node("n1").Admin)

	for _, id := range []string{shrink, recovery} {
		require.Contains(t, d.resumeRun(id).Error, "is for cluster "+d.Status().Cluster)
	}
	survey, err := other.Admin().Probe(t.Context())
	require.NoError(t, err)
	require.Zero(t, survey.Catalog.Head.LiftedSeal, "the recovery's clean-up lifted the other cluster's seals")
	for _, node := range d.Status().Nodes {
		require.False(t, node.Cordoned || node.State == plan.NodeFenced, node.Name)
	}
}

func TestReconcileSet_ConcurrentCommands_AllTakeEffect(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{Nodes: 1})
	var commands []*testcluster.Command
	for _, assignment := range []string{"auto_remove=true", "interval=7s", "trigger_interval=0s", "target_group_size=5", "replace_after=9s"} {
		commands = append(commands, d.Launch("reconcile", "set", assignment))
	}
	for _, command := range commands {
		require.Zero(t, command.Result().Status, command.Result().String())
	}
	require.Regexp(t, `queue +false +true +7s +0s +5 +9s\nstream +true +true +7s +0s +5 +9s`, d.MustRun("reconcile", "set", "--kind", "stream", "enabled=true").Stdout)
}
