package plan_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func recovery(t require.TestingT, w *world, disaster plan.Disaster) *plan.Recovery {
	r, err := w.survey().Recover(disaster, 0)
	require.NoError(t, err)
	return r
}

// Nodes 6 and up hold no seat in the catalog, so it keeps its quorum when they die.
func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		name     string
		arrange  func(w *world) plan.Disaster
		verdict  api.Verdict
		survivor api.NodeID
		cause    string
	}{
		{"an in-sync survivor", func(w *world) plan.Disaster {
			w.queue("q", 1, 6, 7)
			return w.kill(6, 7)
		}, plan.Lossless, 1, ""},
		{"a lagging survivor", func(w *world) plan.Disaster {
			w.dropFromSet(w.queue("q", 1, 6, 7), 1)
			return w.kill(6, 7)
		}, plan.Unproven, 1, "not in sync"},
		{"in sync beats an abandoned entry of a higher term", func(w *world) plan.Disaster {
			q := w.queue("q", 1, 2, 6, 7, 8)
			w.dropFromSet(q, 2)
			w.report(q, 2).LastTerm, w.report(q, 2).LastIndex = 9, 99
			return w.kill(6, 7, 8)
		}, plan.Lossless, 1, ""},
		{"the last term beats a longer log", func(w *world) plan.Disaster {
			q := w.queue("q", 1, 2, 6, 7, 8)
			q.InSync = nil
			w.report(q, 1).LastTerm, w.report(q, 2).LastIndex = 3, 99
			return w.kill(6, 7, 8)
		}, plan.Unproven, 1, "not in sync"},
		{"a learner", func(w *world) plan.Disaster {
			w.queueOf("q", w.member(6, api.Voter), w.member(1, api.Learner))
			return w.kill(6)
		}, plan.Unproven, 1, "learner"},
		{"half a snapshot", func(w *world) plan.Disaster {
			w.report(w.queueOf("q", w.member(6, api.Voter), w.member(1, api.Learner)), 1).LastIndex = 0
			return w.kill(6)
		}, plan.Lost, 0, "no live node"},
		{"a silent member that was not named", func(w *world) plan.Disaster {
			w.queue("q", 1, 6, 7)
			w.kill(7)
			return w.kill(6)
		}, plan.Blocked, 0, "n7"},
		{"the old half of a joint configuration", func(w *world) plan.Disaster {
			w.queueOf("q", w.member(1, api.Voter), w.member(6, api.Voter), w.member(7, api.Outgoing), w.member(2, api.Incoming))
			w.dropFromSet(w.queues[0], 2)
			return w.kill(6, 7)
		}, plan.Lossless, 1, ""},
		{"a replaced store", func(w *world) plan.Disaster {
			w.queue("q", 1, 2, 6)
			w.head.Node(2).Stores, w.reports[2] = []api.StoreID{99}, nil
			return w.kill(6)
		}, plan.Lossless, 1, ""},
		{"a damaged replica, although in sync", func(w *world) plan.Disaster {
			q := w.queue("q", 1, 2, 6)
			w.dropFromSet(q, 1)
			w.report(q, 2).Damage = "checksum"
			return w.kill(6)
		}, plan.Unproven, 1, "not in sync"},
		{"a replica that a settled node lacks", func(w *world) plan.Disaster {
			w.queue("q", 1, 2, 6)
			w.reports[2] = nil
			return w.kill(6)
		}, plan.Lossless, 1, ""},
		{"survivors that have not applied the configuration that has a quorum", func(w *world) plan.Disaster {
			q := w.queue("q", 1, 6, 7)
			q.Members, q.ConfigIndex = api.Pack(q.Members.At(0)), 9
			return w.kill(6, 7)
		}, plan.Lossless, 1, ""},
		{"a copy from before an earlier recovery", func(w *world) plan.Disaster {
			q := w.queue("q", 1, 6, 7)
			q.Epoch, q.Members = q.Epoch.Next(api.FirstEpoch), api.Pack(w.member(6, api.Voter))
			return w.kill(6, 7)
		}, plan.Unproven, 1, "earlier recovery"},
		{"a catalog that must be forced", func(w *world) plan.Disaster {
			w.queue("q", 1, 2, 3)
			return w.kill(2, 3, 4)
		}, plan.Unproven, 1, "catalog"},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(8)
			r := recovery(t, w, c.arrange(w))
			require.Len(t, r.Queues, 1)
			require.Equal(t, c.verdict, r.Queues[0].Verdict)
			require.Equal(t, c.survivor, r.Queues[0].Survivor.Node)
			require.Contains(t, r.Queues[0].Cause, c.cause)
		})
	}
}

func TestAReplicaThatIsBeingCreatedIsNotGone(t *testing.T) {
	w := newWorld(8)
	w.queue("q", 1, 2, 6)
	w.reports[2] = nil
	disaster := w.kill(6)
	survey := w.survey()
	survey.Answer(2).Status.Backlog = 1
	r, err := survey.Recover(disaster, 0)
	require.NoError(t, err)
	require.Empty(t, r.Queues)
}

func TestADeadNodeThatAnswersIsRefusedByName(t *testing.T) {
	_, err := newWorld(3).survey().Recover(plan.Disaster{DeadNodes: []string{"n2"}}, 0)
	require.ErrorContains(t, err, "n2 was named dead, but answers")
}

func TestASilentNodeBlocksTheCatalog(t *testing.T) {
	w := newWorld(8)
	w.queue("q", 1, 2, 3)
	w.kill(8)
	r := recovery(t, w, w.kill(2, 3, 4))
	require.True(t, r.CatalogBlocked())
	require.Equal(t, plan.Blocked, r.Queues[0].Verdict)
}

func TestADecidedQueueKeepsItsVerdictAndTheDigest(t *testing.T) {
	w := newWorld(8)
	q := w.queue("q", 1, 6, 7)
	w.dropFromSet(q, 1)
	disaster := w.kill(6, 7)
	before := recovery(t, w, disaster)

	report, successor := w.report(q, 1), w.member(1, api.Voter)
	q.Decision = &api.Decision{Seal: 5, Verdict: plan.Unproven, Survivor: report.Replica, Node: 1, Store: 1, Successor: successor.Replica}
	q.Epoch, q.ConfigIndex, q.Members, q.InSync = q.Epoch.Next(api.FirstEpoch), 0, api.Pack(successor), []api.ReplicaID{successor.Replica}
	decided := recovery(t, w, disaster)
	require.True(t, decided.Queues[0].Decided)
	require.Equal(t, plan.Unproven, decided.Queues[0].Verdict)

	report.Replica, report.Epoch, report.ConfigIndex, report.Members = successor.Replica, q.Epoch, 11, q.Members
	forced := recovery(t, w, disaster)
	require.Empty(t, forced.Queues)
	require.Equal(t, 1, forced.Mends, "another run must regrow it")
	resumed, err := w.survey().Recover(disaster, 5)
	require.NoError(t, err)
	require.Equal(t, before.QueuesDigest(), resumed.QueuesDigest())
}

func TestAdoptionAfterARollback(t *testing.T) {
	w := newWorld(3)
	known, deleted, forgotten := w.queue("known", 1, 2, 3), w.queue("deleted", 1, 2, 3), w.queue("forgotten", 1, 2, 3)
	w.queues = w.queues[:2]
	w.report(known, 1).ConfigIndex = 9
	disaster := w.kill(2, 3)
	survey := w.survey()
	survey.Answer(1).Deleted = []api.GroupID{deleted.Id}

	r, err := survey.Recover(disaster, 0)
	require.NoError(t, err)
	require.Equal(t, []string{"forgotten", "known"}, []string{r.Queues[0].Name, r.Queues[1].Name})
	require.Len(t, r.Queues, 2)

	parts := r.View.Adoption()
	require.Equal(t, []api.GroupID{deleted.Id}, parts[1].Deleted)
	require.Equal(t, []api.GroupID{known.Id, forgotten.Id}, []api.GroupID{parts[2].Queues[0].Id, parts[2].Queues[1].Id})
	require.Equal(t, []bool{false, false, true}, []bool{parts[0].Last, parts[1].Last, parts[2].Last})
}

func TestWorseThan(t *testing.T) {
	at := func(verdict api.Verdict, ms uint64) plan.Rescue {
		return plan.Rescue{Verdict: verdict, Kept: &api.Mark{LastMs: ms}}
	}
	require.True(t, at(plan.Unproven, 9).WorseThan(at(plan.Lossless, 1)))
	require.True(t, at(plan.Unproven, 1).WorseThan(at(plan.Unproven, 2)))
	require.False(t, at(plan.Unproven, 2).WorseThan(at(plan.Unproven, 2)))
	require.False(t, at(plan.Lossless, 1).WorseThan(at(plan.Unproven, 2)))
}

func TestConsents(t *testing.T) {
	risks := plan.Risks{Unproven: 1, Lost: 1, ForcesCatalog: true}
	require.Equal(t, []string{"--accept-loss", "--confirm-powered-off"}, plan.Consents{}.Missing(risks))
	require.ErrorContains(t, plan.Consents{AcceptLoss: true}.Cover(risks), "--confirm-powered-off")
	require.Error(t, plan.Consents{AcceptLoss: true, OnlyLossless: true}.Cover(plan.Risks{}))
	leave := plan.Consents{OnlyLossless: true, ConfirmPoweredOff: true}
	require.NoError(t, leave.Cover(risks))
	require.False(t, leave.Allow(plan.Unproven))
	require.False(t, plan.Consents{AcceptLoss: true}.Allow(plan.Lost))
}

func TestSealsRiseAndDiffer(t *testing.T) {
	now := time.UnixMilli(1_800_000_000_000)
	first := plan.NextSeal(0, now, "a")
	require.NotEqual(t, first, plan.NextSeal(0, now, "b"))
	require.Greater(t, plan.NextSeal(first, now.Add(-time.Hour), "a"), first)
}

func BenchmarkPlan200kQueues(b *testing.B) {
	w := newWorld(16)
	for i := range 200_000 {
		w.queue(fmt.Sprint("q", i), api.NodeID(1+i%16), api.NodeID(1+(i+1)%16), api.NodeID(1+(i+2)%16))
	}
	disaster := w.kill(7, 8)
	for b.Loop() {
		require.NotEmpty(b, recovery(b, w, disaster).Digest())
	}
}

func TestRetiredNodesCountWhileTheyAnswerAndAreFencedOnceSilent(t *testing.T) {
	w := newWorld(8)
	w.queue("q", 1, 6, 7)
	w.head.Nodes[5].Retired, w.head.Nodes[6].Retired = true, true
	require.Empty(t, recovery(t, w, plan.Disaster{}).Queues)
	w.kill(6, 7)
	r := recovery(t, w, plan.Disaster{})
	require.Equal(t, plan.Lossless, r.Queues[0].Verdict)
	require.Equal(t, []api.NodeID{6, 7}, r.View.ToFence())
}

func TestSurvivorsThatAnEarlierRecoveryWroteOffNeedConsentToLoss(t *testing.T) {
	w := newWorld(5)
	w.queue("keeps its quorum", 1, 2, 3)
	disaster := w.kill(3, 4, 5)
	survey := w.survey()
	for _, fenced := range []bool{false, true} {
		survey.Answer(1).Status.Fenced = fenced
		recovery, err := survey.Recover(disaster, 0)
		require.NoError(t, err)
		refusal := plan.Consents{ConfirmPoweredOff: true, OnlyLossless: true}.Cover(recovery.Risks())
		require.Equal(t, fenced, refusal != nil, refusal)
		require.NoError(t, plan.Consents{ConfirmPoweredOff: true, AcceptLoss: true}.Cover(recovery.Risks()))
	}
}

func TestANodeThatKnowsItIsFencedIsNoPartOfTheCatalogsQuorum(t *testing.T) {
	w := newWorld(5)
	disaster := w.kill(4, 5)
	survey := w.survey()
	survey.Answer(3).Status.Fenced = true
	recovery, err := survey.Recover(disaster, 0)
	require.NoError(t, err)
	require.True(t, recovery.Risks().ForcesCatalog)
}
