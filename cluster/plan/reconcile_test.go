package plan_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func pass(t require.TestingT, v *plan.View, runs ...plan.Run) *plan.Reshaping {
	return mustReshape(t, v, plan.Reconcile, plan.Order{}, runs...)
}

// voting counts the live voters of the configuration that a group has, or is halfway to.
func (w *world) voting(t require.TestingT, members api.Members) int {
	return w.liveVoters(api.Pack(w.changed(t, members, &api.Change{})...))
}

func TestReconcileConvergesAndNeverLowersTheLiveVoters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, down := drawCluster(t), rapid.SampledFrom([]time.Duration{time.Second, time.Hour}).Draw(t, "down")
		r := pass(t, w.look(down))
		for passes := 0; len(r.Moves) > 0; r, passes = pass(t, w.look(down)), passes+1 {
			require.Less(t, passes, 3, "it must settle within one run")
			w.carryOut(t, r, func(before, after api.Members) {
				require.GreaterOrEqual(t, w.liveVoters(after), w.voting(t, before))
				for m := range before.All() {
					node := w.head.Node(m.Node)
					if m.Role != api.Voter || after.Has(m.Replica) {
						continue
					}
					require.True(t, w.isLive(m) || node.Retired || node.Fenced || down == time.Hour, "a voter went within its grace period")
					require.True(t, !w.isLive(m) || w.liveVoters(after) == len(after.Voters()), "a live voter went while a dead one stayed")
				}
			})
		}
		explained := refusedNames(r)
		for _, hold := range r.Held {
			explained = append(explained, hold.Queues...)
		}
		for _, q := range w.queues {
			whole := w.liveVoters(q.Members) == q.Members.Len() && q.Members.Len() >= w.head.Target(q)
			require.Equal(t, !whole, slices.Contains(explained, q.Name), "%s must be whole, or else say why not", q.Name)
		}
	})
}

func TestReconcilePlansNothingForAHealthyCluster(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		zones := rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "b", "c"}), 3, 9).Draw(t, "zones")
		r := pass(t, placed(zones, len(zones), rapid.IntRange(0, 30).Draw(t, "queues")).look(0))
		require.True(t, r.Idle())
		require.Empty(t, r.Held)
		require.Empty(t, r.Refused)
	})
}

func TestReconcileSaysWhyItHoldsBack(t *testing.T) {
	var runs []plan.Run
	for name, c := range map[string]struct {
		arrange func(w *world)
		down    time.Duration
		reason  plan.HoldReason
		until   time.Time
	}{
		"grace":       {func(*world) {}, time.Minute, plan.HeldForGrace, noon.Add(4 * time.Minute)},
		"never":       {func(w *world) { w.head.Streams.ReplaceAfterMs = 0 }, time.Hour, plan.HeldForGrace, time.Time{}},
		"disabled":    {func(w *world) { w.head.Streams.Enabled = false }, time.Hour, plan.HeldForOperator, time.Time{}},
		"maintenance": {func(w *world) { w.head.HoldUntilMs = noon.Add(time.Hour).UnixMilli() }, time.Hour, plan.HeldForMaintenance, noon.Add(time.Hour)},
		"outage":      {func(w *world) { w.kill(5) }, time.Hour, plan.HeldForOutage, time.Time{}},
		"sealed":      {func(w *world) { w.queues[0].Seal = 3 }, time.Hour, plan.HeldForRecovery, time.Time{}},
		"recovery":    {func(*world) { runs = []plan.Run{{ID: "r", Recovery: true}} }, time.Hour, plan.HeldForRecovery, time.Time{}},
		"being replaced": {func(w *world) {
			w.head.Node(3).Cordoned, runs = true, []plan.Run{{ID: "r"}}
		}, time.Hour, plan.HeldForRun, time.Time{}},
		"no spare": {func(w *world) {
			w.head.Node(4).Cordoned, w.head.Node(5).Cordoned, w.head.Streams.AutoRemove = true, true, true
		}, time.Hour, plan.HeldForSpare, time.Time{}},
	} {
		w := newWorld(5)
		w.queue("q", 1, 2, 3)
		w.kill(3)
		runs = nil
		require.Len(t, pass(t, w.look(time.Hour)).Moves, 1)
		c.arrange(w)
		r := pass(t, w.look(c.down), runs...)
		require.Empty(t, r.Moves, name)
		require.Len(t, r.Held, 1, name)
		require.Equal(t, c.reason, r.Held[0].Reason, name)
		require.Equal(t, []string{"q"}, r.Held[0].Queues, name)
		require.True(t, c.until.Equal(r.Held[0].Until), name)
	}
}

func TestNothingIsRemovedOnAnIncompleteSurvey(t *testing.T) {
	w := newWorld(5)
	w.queue("a", 1, 2, 3, 4, 5)
	w.queue("b", 1, 2, 3, 4, 5)
	w.kill(5)
	w.head.Node(5).Retired = true
	w.head.Streams.TargetGroupSize = 5
	require.Empty(t, pass(t, w.look(time.Hour)).Moves, "without auto_remove it only adds and swaps")
	w.head.Streams.AutoRemove = true
	require.Equal(t, []api.NodeID{5}, pass(t, w.look(time.Hour)).Moves[0].Loses)

	for name, spoil := range map[string]func(*plan.Survey){
		"a node is missing":    func(s *plan.Survey) { s.Answers = s.Answers[1:] },
		"a node lists nothing": func(s *plan.Survey) { s.Answers[0].Replicas = nil },
		"two list a part": func(s *plan.Survey) {
			s.Answers[0].Replicas, s.Answers[1].Replicas = s.Answers[0].Replicas[:1], s.Answers[1].Replicas[1:]
		},
		"the catalog is empty": func(s *plan.Survey) { s.Catalog.Queues = nil },
	} {
		survey := w.surveyAfter(time.Hour)
		spoil(survey)
		r := pass(t, survey.View())
		require.Empty(t, r.Moves, name)
		require.Len(t, r.Held, 1, name)
		require.Equal(t, plan.HeldForSurvey, r.Held[0].Reason, name)
	}
}

func TestReconcileFinishesWhatWasLeftHalfDone(t *testing.T) {
	w := newWorld(5)
	learner := w.member(4, api.Learner)
	w.queueOf("a needs its learner", w.member(1, api.Voter), w.member(2, api.Voter), learner)
	w.queueOf("b does not", w.member(1, api.Voter), w.member(2, api.Voter), w.member(3, api.Voter), w.member(4, api.Learner))
	w.queue("c is ahead of the catalog", 1, 2, 3).ConfigIndex--
	w.dropFromSet(w.queue("d is out of sync", 1, 2, 3), 2)
	w.report(w.queue("e is damaged", 1, 2, 3), 3).Damage = "a checksum is wrong"
	r := pass(t, w.look(0))
	require.Len(t, r.Moves, 5)
	require.True(t, r.Moves[0].Change.Add.Has(learner.Replica))
	for i, want := range [][2]int{{1, 0}, {0, 1}, {0, 0}, {0, 0}, {1, 1}} {
		require.Equal(t, want, [2]int{len(r.Moves[i].Gains), len(r.Moves[i].Loses)}, r.Moves[i].Name)
	}

	beside := pass(t, w.look(0), plan.Run{ID: "grow-1"})
	require.Len(t, beside.Moves, 1, "beside an operator's run it replaces only the dead")
	require.Equal(t, "e is damaged", beside.Moves[0].Name)
	require.Equal(t, plan.HeldForRun, beside.Held[0].Reason)
}

func TestQueueWithoutQuorumIsReportedAndNeverTouched(t *testing.T) {
	w := newWorld(7)
	w.queue("q", 1, 6, 7)
	w.kill(6, 7)
	r := pass(t, w.look(time.Hour))
	require.Empty(t, r.Moves)
	require.Contains(t, r.Refused[0].NextStep, "requorum recover --dead-nodes n6,n7")
}

func TestNewNodeDoesNotRestartTheGracePeriod(t *testing.T) {
	w := newWorld(4)
	w.kill(3)
	survey := w.surveyAfter(time.Hour)
	survey.Answer(4).Status.Peers[2].DownMs = 5
	require.Equal(t, map[api.NodeID]time.Duration{3: time.Hour}, survey.View().DownFor())

	early, late := w.look(time.Minute).Pulse(noon), w.look(6*time.Minute).Pulse(noon)
	require.Equal(t, early.State, late.State)
	require.Greater(t, late.Expired, early.Expired)
	require.Equal(t, noon.Add(-time.Minute), late.ExpiredAt)
}
