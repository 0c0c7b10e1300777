package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

// It runs alone: changing 1,000 queues under load needs both cores of a small machine, with the race detector.
func TestShrinkDoesWhatItCanAndTheNodeCleansUpOnItsReturn(t *testing.T) {
	d := startDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	d.setNodes("cordon", "n1", "n2")
	d.MustRun("queues", "create", "stuck0", "stuck1", "stuck2", "doomed")
	d.setNodes("uncordon", "n1", "n2")
	d.setNodes("cordon", "n3", "n4")
	d.book = d.Fill("q", 997, 1)
	foreign := filepath.Join(d.Node("n5").Stores[0], "notes.txt")
	require.NoError(t, os.WriteFile(foreign, []byte("mine"), 0o600))
	stopLoad := d.StartLoad(d.book)
	d.Kill("n5")
	d.MustRun("queues", "delete", "doomed", "--confirm", "y")
	d.Stop("n4")
	d.AwaitDown("n4", "n5")

	requireFailure(t, d.Run(confirmed("replace", "n5")...), "nowhere to go", "requorum shrink n5")
	require.Contains(t, d.Run("shrink", "n5", "--dry-run").Stdout, "leaves 997 queues below target")
	require.Equal(t, 1000, countQueues(d.Queues(), votingOn("n5")))
	require.False(t, d.Status().Nodes[4].Cordoned, "a refusal and a dry run change nothing")

	shrunk := d.Run(confirmed("shrink", "n5")...)
	result := testcluster.Decode[workflows.Result](t, shrunk)
	require.Equal(t, []int{1, 997, 3}, []int{shrunk.Status, result.Done, len(result.Failed)}, shrunk.String())
	require.Equal(t, "stuck0", result.Failed[0].Queue)
	require.Contains(t, result.Failed[0].NextStep, "recover --dead-nodes n4,n5")
	require.Equal(t, 1, d.Run("check", "destroy", "n5").Status)

	d.Continue("n4")
	d.Restart("n5")
	d.AwaitReady("n5")
	d.Restart("n5") // It has just begun to clean up.
	d.AwaitReady("n4", "n5")
	d.AwaitConnected()
	require.Equal(t, 3, d.order("shrink", "n5").Done)
	require.Zero(t, d.order("shrink", "n5").Done, "a repeat is harmless")
	requireFailure(t, d.Run(confirmed("grow", "n3")...), "nodes uncordon n3")
	d.setNodes("uncordon", "n3", "n4")
	require.Equal(t, 1000, d.order("grow").Done)
	stopLoad()
	d.requireAgreement("n1")
	require.Zero(t, d.Status().Nodes[4].Replicas)
	require.FileExists(t, foreign)
	d.AwaitHealthy()
}

func TestReplaceAndRebalanceKeepEveryQueueWhole(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{})
	d.StartWorker()
	d.book = d.Fill("q", 60, 3)
	stopLoad := d.StartLoad(d.book)
	requireFailure(t, d.Run(confirmed("replace", "n2")...), "already holds it")
	d.AddNode("")
	require.Contains(t, d.Run("check", "destroy", "n2").Stdout, "At risk: 60 queues")

	replacing := d.Launch(confirmed("replace", "n2", "--with", "n4")...)
	d.awaitQueues(func(q plan.QueueHealth) bool {
		require.GreaterOrEqual(t, len(q.Voters), 3, "redundancy never drops")
		return !replacing.Running()
	}, everyOne)
	require.Equal(t, 60, testcluster.Decode[workflows.Result](t, replacing.Result()).Done, replacing.Result().String())
	require.NotContains(t, d.Status().Catalog.Voters, "n2")
	d.MustRun("check", "destroy", "n2")
	require.NotContains(t, d.MustRun("check", "destroy", "n2", "--cluster", d.Node("n1").Admin).Stdout, "does not answer", "a retired node that runs is asked")
	d.Kill("n2")
	require.True(t, d.order("replace", "n2").Plan.Idle)

	d.AddNode("")
	require.Equal(t, 45, d.order("rebalance").Plan.Counts["add"], "180 replicas on four nodes")
	queues := d.Queues()
	for _, node := range []string{"n1", "n3", "n4", "n5"} {
		require.Equal(t, 45, countQueues(queues, votingOn(node)), node)
		require.InDelta(t, 15, countQueues(queues, func(q plan.QueueHealth) bool { return q.Voters[0] == node }), 1, node)
	}

	d.Kill("n3")
	require.Equal(t, 45, d.order("replace", "n3").Done)
	d.MustRun("check", "destroy", "n3")
	stopLoad()
	d.requireAgreement("n1")
	d.AwaitHealthy()
}

func TestShrinkToTargetRemovesExactlyWhomItListed(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	d.MustRun("reconcile", "set", "target_group_size=5")
	d.book = d.Fill("q", 40, 2)
	d.AwaitSeated() // Who is in sync decides who goes, so that must not change between the two plans.
	d.MustRun("reconcile", "set", "target_group_size=3")
	d.Kill("n2")
	d.AwaitDown("n2")
	type listing struct {
		Digest string
		Moves  []struct{ Loses []string }
	}
	listed := testcluster.Decode[listing](t, d.MustRun("shrink", "--to-target", "--list", "--json"))
	require.Equal(t, listed.Digest, d.order("shrink", "--to-target").Plan.Digest)
	require.Len(t, listed.Moves, 40)
	for i, queue := range d.Queues() {
		require.Equal(t, "n2", listed.Moves[i].Loses[0])
		require.ElementsMatch(t, d.Names(), slices.Concat(queue.Voters, listed.Moves[i].Loses))
	}
	d.requireAgreement("n1")
}

func TestRollingRestartAsFastAsCheckStopAllows(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Zones: []string{"a", "b", "c"}})
	d.StartWorker()
	before, stopLoad := d.Queues(), d.StartLoad(d.book)
	d.MustRun("check", "stop", "--zone", "a", "--wait")
	both := d.Run("check", "stop", "n1", "n2", "--json")
	require.Equal(t, 1, both.Status)
	require.Len(t, testcluster.Decode[plan.Check](t, both).AtRisk, 30)
	for _, node := range d.Names() {
		d.MustRun("check", "stop", node, "--wait")
		d.Terminate(node)
		d.Restart(node)
	}
	d.AwaitHealthy()
	stopLoad()
	require.Zero(t, d.book.Tally().Refused)
	d.requireAgreement("n1")
	for i, queue := range d.Queues() {
		require.Equal(t, before[i].Voters, queue.Voters)
	}

	d.Kill(d.Names()...)
	blind := d.Run("check", "stop", "n1")
	require.Equal(t, 1, blind.Status)
	require.Contains(t, blind.Stdout, "unknown")
}

func TestMembershipCommandsRefuseWrongUsage(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{Nodes: 1})
	for says, args := range map[string][]string{
		"either a node or":         {"shrink"},
		"NODE is empty":            {"grow", ""},
		"from 1 to 9":              {"grow", "--to-size", "10"},
		"--with cannot be empty":   {"replace", "n1", "--with", ""},
		"name the nodes":           {"check", "stop"},
		`no setting "intervall"`:   {"reconcile", "set", "intervall=1m"},
		`interval cannot be "0"`:   {"reconcile", "set", "interval=0"},
		`replace_after cannot be`:  {"reconcile", "set", "replace_after=-1s"},
		`target_group_size cannot`: {"reconcile", "set", "enabled=true", "target_group_size=0"},
		"enabled needs a value":    {"reconcile", "set", "enabled"},
		"--kind must be":           {"reconcile", "set", "--kind", "topic", "enabled=true"},
		"a hold lasts":             {"reconcile", "hold", "forever"},
	} {
		result := d.Run(args...)
		require.Equal(t, 2, result.Status, result.String())
		require.Contains(t, result.Stderr, says)
	}
	d.MustRun("reconcile", "set", "--kind", "queue", "replace_after=90s")
	status := d.reconcileStatus()
	require.Equal(t, map[string]reconcileSettings{"queue": {false, "1m30s"}, "stream": {false, "5m0s"}}, status.Settings)
	require.Contains(t, status.Problem, "no worker")
}
