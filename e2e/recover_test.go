package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

func TestRecoveryStepByStepAndTheReturnOfTheDead(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	stuck := d.stuck(d.Queues())
	d.Kill("n1", "n2")

	info := filepath.Join(d.Dir, "info.json")
	d.MustRun("recover", "collect-info", "-o", info)
	file, path := d.makePlan(info)
	require.Equal(t, []string{"n1", "n2"}, file.DeadNodes)
	require.Len(t, file.Queues, len(stuck))
	require.Equal(t, file.Digest, d.recover("--dry-run").Plan.Digest)
	requireBadPlansRefused(t, d, path)
	requireFailure(t, d.Run("recover", "apply-plan", path), "no terminal", "--confirm y")
	premature := d.Run("recover", "verify", path)
	requireFailure(t, premature)
	require.Contains(t, premature.Stdout, "is not fenced")
	require.Empty(t, d.audit("audit"))

	result := testcluster.Decode[workflows.Result](t, d.MustRun("recover", "apply-plan", path, "--confirm", "y", "--reason", "fire", "--json"))
	require.Equal(t, len(stuck), result.Done)
	require.Equal(t, plan.Healthy, d.Status().Health)
	d.MustRun("recover", "verify", path)
	d.requireWhole(stuck)
	require.Zero(t, d.recover().Done, "repeating it is harmless")
	requireFailure(t, d.Run("recover", "apply-plan", path, "--confirm", "y"), "overtaken")
	require.Contains(t, d.MustRun("runs", "list").Stdout, result.RunID)

	d.Restart(d.Names()...)
	d.AwaitReady("n3", "n4", "n5")
	audits := d.audit("runs", "report", result.RunID, "--temporal", d.FreeAddress())
	require.Equal(t, []auditedRecovery{audits[0]}, d.audit("audit"))
	require.Equal(t, map[string]int{"lossless": len(stuck)}, audits[0].Verdicts)
	require.Equal(t, "fire", audits[0].Reason)
	require.NotEmpty(t, audits[0].Who)
	requireReadmitted(t, d, stuck)
}

func requireBadPlansRefused(t *testing.T, d *disaster, path string) {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	for cause, bad := range map[string]string{
		"truncated": string(content[:len(content)/2]),
		"edited":    strings.Replace(string(content), `"lossless"`, `"unproven"`, 1),
		"newer":     strings.Replace(string(content), `"version": 1`, `"version": 2`, 1),
	} {
		require.NoError(t, os.WriteFile(path+".bad", []byte(bad), 0o600))
		requireFailure(t, d.Run("recover", "apply-plan", path+".bad", "--confirm", "y"), cause)
	}
	other := testcluster.Start(t, testcluster.Options{Nodes: 1})
	requireFailure(t, other.Run("recover", "apply-plan", path, "--confirm", "y"), "another cluster")
	requireFailure(t, d.Run(recoverArgs("--cluster", other.Seeds()[0])...), "the worker is connected to cluster")
}

func requireReadmitted(t *testing.T, d *disaster, stuck []string) {
	type listing struct {
		Copies []struct {
			Queue  string
			Length int
		}
	}
	quarantined := func() (names []string) {
		for _, held := range testcluster.Decode[listing](t, d.MustRun("quarantine", "list", "--node", "n1", "--pattern", "q*", "--json")).Copies {
			require.Equal(t, 3, held.Length)
			names = append(names, held.Queue)
		}
		return names
	}
	requireNothingAcknowledged(t, d, "n1", stuck[0])
	d.AwaitStatus(func(status plan.Status) bool { // A fenced node is never ready, and may still be starting.
		return slices.ContainsFunc(status.Advice, func(a plan.Advice) bool { return strings.Contains(a.Command, "recover unfence n1") })
	})
	d.MustRun("recover", "unfence", "n1")
	d.AwaitReady("n1")
	testcluster.Await(t, func() error {
		return errorIf(!slices.Equal(stuck, quarantined()), "not every overruled copy is in quarantine")
	})
	require.Zero(t, d.Check(d.book, "n1").Missing)
	requireFailure(t, d.Run("quarantine", "purge", "--node", "n1"), "--confirm y")
	require.Equal(t, stuck, quarantined())
	d.MustRun("quarantine", "purge", "--node", "n1", "--confirm", "y")
	require.Empty(t, quarantined())
}

func requireNothingAcknowledged(t *testing.T, d *disaster, node, queue string) {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	require.NotEqual(t, ledger.Acknowledged, d.book.Publish(ctx, d.Redis(node), queue)[0].Outcome)
}

func TestNodesThatAreOnlyCutOffAcknowledgeNothingAfterARecovery(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5, Proxies: true, Zones: []string{"west", "west", "", "", ""}})
	d.StartWorker()
	stopLoad := d.StartLoad(d.book)
	d.Isolate("n1", "n3")
	result := d.MustRun("recover", "--dead-nodes", "n1,n3", "--confirm", "y", "--accept-loss", "--json")
	require.Positive(t, testcluster.Decode[workflows.Result](t, result).Done)
	stopLoad()
	requireNothingAcknowledged(t, d, "n1", d.audit("audit")[0].Queues[0].Name)
	d.Heal()
	d.Check(d.book, "n4")

	d.Kill("n2")
	require.Contains(t, d.MustRun("recover", "--dead-zone", "west", "--dry-run").Stdout, "n1, n2")
}

func TestEachVerdictNeedsItsOwnConsent(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	d.MustRun("policy", "set", "fast", "--pattern", "fast*", "--ack", "quorum")
	d.MustRun("policy", "set", "single", "--pattern", "single*", "--target-group-size", "1")
	d.book = d.Fill("q", 10, 2)
	fast := d.Fill("fast", 10, 2)
	d.Fill("single", 5, 2)
	d.AwaitSeated()
	safe, risky := d.stuck(d.Queues("--pattern", "q*")), d.stuck(d.Queues("--pattern", "fast*"))
	d.Kill("n1", "n2")

	half, _ := d.makePlan("--dead-nodes", "n1", "--pattern", "q*")
	require.Len(t, half.Queues, len(safe))
	require.Equal(t, "blocked", half.Queues[0].Verdict)
	requireFailure(t, d.Run(recoverArgs()...), "nothing was changed", "--json --accept-loss")

	failed := func(more ...string) (result workflows.Result, causes map[string]int) {
		ran := d.Run(recoverArgs(more...)...)
		require.Equal(t, 1, ran.Status, ran.String())
		result, causes = testcluster.Decode[workflows.Result](t, ran), map[string]int{}
		for _, failure := range result.Failed {
			causes[strings.Split(failure.Cause, ":")[0]]++
		}
		return result, causes
	}
	result, causes := failed("--only-lossless")
	require.Equal(t, len(safe), result.Done)
	require.Equal(t, map[string]int{"unproven": len(risky), "lost": 2}, causes)
	require.Equal(t, len(risky), d.recover("--pattern", "fast*", "--accept-loss").Done)
	result, causes = failed("--accept-loss")
	require.Equal(t, map[string]int{"lost": 2}, causes)
	require.Contains(t, result.Failed[0].NextStep, "--recreate-lost")

	require.Equal(t, 2, d.recover("--recreate-lost").Done)
	require.Zero(t, d.Redis("n3").XLen(t.Context(), result.Failed[0].Queue).Val())
	require.NoError(t, d.Redis("n3").Do(t.Context(), "XADD", result.Failed[0].Queue, "*", "a", "b").Err())
	require.Zero(t, d.Check(d.book, "n3").Missing)
	d.Check(fast, "n3")
}

func TestTheFreshestSurvivorIsChosenQueueByQueue(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{Nodes: 5, Stores: 2})
	d.StartWorker()
	d.MustRun("policy", "set", "five", "--pattern", "*", "--target-group-size", "5")
	d.book = d.Fill("q", 20, 2)
	d.AwaitSeated()
	d.Terminate("n3", "n4")
	rollBack := []func(){d.setAside(d.Node("n3").Stores[0]), d.setAside(d.Node("n4").Stores[1])}
	d.Restart("n3", "n4")
	d.AwaitSeated()
	require.NoError(t, d.book.Fill(t.Context(), d.Redis("n1"), 2))
	d.AwaitSeated()
	d.Kill(d.Names()...)
	rollBack[0]()
	rollBack[1]()
	d.Restart("n3", "n4")
	d.AwaitStatus(func(status plan.Status) bool {
		return status.Queues.Total == 20 && status.Nodes[2].State == plan.NodeUp && status.Nodes[3].State == plan.NodeUp
	})

	file, path := d.makePlan()
	chosen := map[string]int{}
	for _, queue := range file.Queues {
		chosen[queue.Survivor]++
	}
	require.Equal(t, map[string]int{"n3": 10, "n4": 10}, chosen)
	d.MustRun("recover", "apply-plan", path, "--confirm", "y", "--accept-loss", "--confirm-powered-off")
	d.requireWhole(d.book.Queues())
}

func TestQueuesThatARolledBackCatalogLacksAreAdopted(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Stores: 2})
	d.StartWorker()
	d.Terminate("n3")
	rollBack := d.setAside(d.Node("n3").Stores[0])
	d.Restart("n3")
	d.AwaitSeated()
	d.Fill("new", 10, 2)
	d.AwaitSeated()
	d.Kill(d.Names()...)
	rollBack()

	info := filepath.Join(d.Dir, "info.json")
	d.MustRun("recover", "collect-info", "-o", info, "--store", d.Node("n3").Stores[0], "--store", d.Node("n3").Stores[1])
	file, path := d.makePlan(info)
	require.Len(t, file.Queues, 35, "the store that was not rolled back has half of the new queues")
	d.Restart("n3")
	d.AwaitStatus(func(status plan.Status) bool { return status.Queues.Total == 35 })

	refusal := d.Run("recover", "apply-plan", path, "--confirm", "y")
	requireFailure(t, refusal, "--confirm y --accept-loss --confirm-powered-off")
	require.Contains(t, refusal.Stdout, "no queue can be proved lossless")
	d.MustRun("recover", "apply-plan", path, "--confirm", "y", "--accept-loss", "--confirm-powered-off")
	adopted := d.Queues("--pattern", "new*")
	require.Len(t, adopted, 5)
	for _, queue := range adopted {
		require.EqualValues(t, 2, d.Redis("n3").XLen(t.Context(), queue.Name).Val())
	}
	require.Zero(t, d.Check(d.book, "n3").Missing)
	audit := d.audit("audit")[0]
	require.True(t, audit.CatalogForced)
	require.Equal(t, map[string]int{"unproven": 35}, audit.Verdicts)
	require.Equal(t, file.Queues[0].LastID, audit.Queues[0].Suspect.AfterID)
}

func TestWipedDisksCountAsGone(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5, Stores: 2})
	d.StartWorker()
	old := "n1@" + d.Status().Nodes[0].ID
	d.Wipe("n1")
	d.Wipe("n2", 1)
	d.Restart("n1", "n2")
	d.AwaitReady("n1", "n2")
	d.AwaitConnected()

	requireFailure(t, d.Run("recover", "--dead-nodes", "n1", "--confirm", "y"), "more than one node", old)
	result := testcluster.Decode[workflows.Result](t, d.MustRun("recover", "--dead-nodes", old, "--confirm", "y", "--json"))
	require.Positive(t, result.Done)
	require.Equal(t, result.Done, result.Plan.Counts["lossless"])
	d.AwaitHealthy()
	require.Zero(t, d.Check(d.book, "n1").Missing)
}

func TestTheMajorityDiesInTheMiddleOfAGrow(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	stuck := d.stuck(d.Queues())
	require.NoError(t, d.book.Fill(t.Context(), d.Redis("n3"), 20))
	d.AwaitSeated()
	admin := d.Admin()
	survey, err := admin.Survey(t.Context(), client.SurveyOptions{Names: stuck})
	require.NoError(t, err)
	view := survey.View()
	var changes []*api.Change
	for i, g := range view.Matching("") {
		node, store, _ := view.Placer().Pick(g.Members)
		change := view.NewStep(g).Change
		change.Add, change.BytesPerSecond = api.Pack(api.Member{Replica: api.ReplicaID(100 + i), Node: node, Store: store, Role: api.Voter}), 1
		changes = append(changes, change)
	}
	testcluster.Await(t, func() error {
		results, err := admin.ChangeMembers(t.Context(), 0, changes, 100*time.Millisecond)
		if err == nil && slices.ContainsFunc(results, func(r *api.ChangeResult) bool { return r.Members.Len() != 4 }) {
			return errors.New("a learner has yet to be added")
		}
		return err
	})
	d.Kill("n1", "n2")

	require.Equal(t, len(stuck), d.recover().Done)
	for range 2 {
		d.Restart("n3", "n4", "n5")
		d.AwaitHealthy()
	}
	d.requireWhole(stuck)
	for _, queue := range d.Queues() {
		require.ElementsMatch(t, []string{"n3", "n4", "n5"}, append(queue.Voters, queue.Learners...))
	}
}

func TestEventsBetweenThePlanAndItsApproval(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	queues := d.Queues()
	stuck := d.stuck(queues)
	voters := queues[slices.IndexFunc(queues, func(q plan.QueueHealth) bool { return q.Name == stuck[0] })].Voters
	survivor := slices.Max(voters)
	d.Kill("n1", "n2")
	_, path := d.makePlan()
	refused, worsened := d.propose(), d.propose()

	d.Restart("n1", "n2")
	d.AwaitSeated()
	requireFailure(t, d.Run("recover", "apply-plan", path, "--confirm", "y"), "n1 was named dead, but answers")
	requireFailure(t, d.Run("runs", "approve", refused.RunID, "--digest", "0123"), "has digest "+refused.Digest)
	requireFailure(t, d.Run("runs", "approve", refused.RunID, "--digest", refused.Digest), "n1 was named dead, but answers")

	d.Kill(survivor)
	require.NoError(t, d.book.Fill(t.Context(), d.Redis("n1"), 1))
	d.Kill("n1", "n2")
	d.Restart(survivor)
	d.AwaitReady("n3", "n4", "n5")
	d.AwaitConnected()
	requireFailure(t, d.Run("runs", "approve", worsened.RunID, "--digest", worsened.Digest, "--accept-loss"), "is not approved")
	second := testcluster.Decode[waitingRun](t, d.MustRun("runs", "show", worsened.RunID, "--json"))
	require.True(t, second.Progress.AwaitingApproval)
	require.Positive(t, second.Progress.Plan.Risks.Unproven)
	require.EqualValues(t, 1, d.Queues("--pattern", stuck[0])[0].Epoch, "it was forced without a new approval")

	d.MustRun("runs", "approve", worsened.RunID, "--digest", second.Digest, "--accept-loss")
	require.Equal(t, second.Progress.Plan.Risks.Unproven, d.Check(d.book, "n3").Missing)
}
