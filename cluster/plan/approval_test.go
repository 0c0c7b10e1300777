package plan_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// approvePlan returns what a run keeps of its approved plan, with the run store or without.
func approvePlan(r *plan.Reshaping, isStoreLost bool) *plan.ApprovedPlan {
	approved := &plan.ApprovedPlan{Fingerprint: r.ComputeFingerprint()}
	if !isStoreLost {
		approved.Changes = map[api.GroupID]*api.Change{}
		for _, move := range r.Moves {
			approved.Changes[move.Change.Group] = move.Change
		}
	}
	return approved
}

func (w *world) planLaterPass(t require.TestingT, first *plan.Reshaping, isStoreLost bool) *plan.Reshaping {
	later := mustReshape(t, w.look(0), first.Verb, first.Order)
	later.RestrictTo(approvePlan(first, isStoreLost))
	return later
}

func (w *world) applyMoves(t require.TestingT, moves []plan.Move) {
	w.carryOut(t, &plan.Reshaping{Moves: moves}, func(_, _ api.Members) {})
}

func newWorldWithQueues(nodeCount, queueCount int, nodes ...api.NodeID) *world {
	w := newWorld(nodeCount)
	for i := range queueCount {
		w.queue(fmt.Sprint("q", i), nodes...)
	}
	return w
}

func TestRestrictTo_TargetLoweredAfterApproval_StopsAtApprovedCount(t *testing.T) {
	w := newWorldWithQueues(5, 10, 1, 2, 3, 4, 5)
	first := mustReshape(t, w.look(0), plan.Shrink, plan.Order{ToTarget: true})
	w.applyMoves(t, first.Moves[5:])
	w.head.Streams.TargetGroupSize = 1

	second := w.planLaterPass(t, first, false)
	require.Len(t, second.Moves, 5)
	for i, move := range second.Moves {
		require.ElementsMatch(t, first.Moves[i].Change.Remove, move.Change.Remove)
	}
	w.applyMoves(t, second.Moves)
	for _, isStoreLost := range []bool{false, true} {
		last := w.planLaterPass(t, first, isStoreLost)
		require.Empty(t, last.Moves)
		require.Len(t, last.Refused, 10)
		require.Equal(t, "read and approve a new plan: requorum shrink --to-target", last.Refused[0].NextStep)
	}
}

func TestRestrictTo_TwoShrinks_SecondIsRejected(t *testing.T) {
	w := newWorldWithQueues(3, 10, 1, 2, 3)
	first := mustReshape(t, w.look(0), plan.Shrink, plan.Order{Node: "n2"})
	w.applyMoves(t, mustReshape(t, w.look(0), plan.Shrink, plan.Order{Node: "n3"}).Moves)
	require.NotEqual(t, first.Digest(), mustReshape(t, w.look(0), first.Verb, first.Order).Digest(), "it would leave 1 voter, not 2")
	for _, isStoreLost := range []bool{false, true} {
		later := w.planLaterPass(t, first, isStoreLost)
		require.Empty(t, later.Moves)
		require.Len(t, later.Refused, 10)
	}
}

func TestRestrictTo_QueueCreatedAfterApproval_IsMovedButNotShrunk(t *testing.T) {
	for _, isStoreLost := range []bool{false, true} {
		for verb, expectedMoveCount := range map[plan.Verb]int{plan.Shrink: 6, plan.Replace: 7} {
			w := newWorldWithQueues(6, 9, 1, 2, 3)
			w.queue("wide", 1, 2, 3, 4, 5)
			first := mustReshape(t, w.look(0), verb, plan.Order{Node: "n3"})
			w.applyMoves(t, first.Moves[:4])
			w.queue("new", 1, 2, 3).CreatedMs = 1
			later := w.planLaterPass(t, first, isStoreLost)
			require.Len(t, later.Moves, expectedMoveCount, "%s, store lost: %t", verb, isStoreLost)
			require.Len(t, later.Refused, 7-expectedMoveCount)
		}
	}
}

func TestRestrictTo_NodeAddedDuringRebalance_DefersNewMoves(t *testing.T) {
	w := placed(make([]string, 5), 3, 40)
	w.head.Node(5).Cordoned = true
	first := mustReshape(t, w.look(0), plan.Rebalance, plan.Order{})
	require.Equal(t, first.Digest(), w.planLaterPass(t, first, true).Digest(), "the same plan needs no run store")
	w.applyMoves(t, first.Moves)
	w.head.Node(5).Cordoned = false
	later := w.planLaterPass(t, first, false)
	require.Empty(t, later.Moves)
	require.Empty(t, later.Refused)
	require.Positive(t, later.Deferred)
}

func TestReshape_CatalogStillListsNode_WakesQueue(t *testing.T) {
	w := newWorld(4)
	q := w.queue("q", 1, 2, 3)
	q.ConfigIndex, q.Members = q.ConfigIndex-1, q.Members+api.Pack(w.member(4, api.Voter))
	moves := mustReshape(t, w.look(0), plan.Replace, plan.Order{Node: "n4"}).Moves
	require.Len(t, moves, 1)
	require.Empty(t, slices.Concat(moves[0].Gains, moves[0].Loses))
}

func TestReshape_VoterOnDownNode_IsPresumedDownUnlessTheOrderNamesIt(t *testing.T) {
	w := newWorld(5)
	q := w.queue("q", 1, 2, 3)
	w.kill(3)
	swap := mustReshape(t, w.look(time.Hour), plan.Reconcile, plan.Order{}).Moves[0].Change
	require.Equal(t, []api.ReplicaID{q.Members.At(2).Replica}, swap.PresumedDown)
	require.Empty(t, mustReshape(t, w.look(time.Hour), plan.Replace, plan.Order{Node: "n3"}).Moves[0].Change.PresumedDown)
}

func listFinalVoters(members api.Members) []api.Member {
	return slices.DeleteFunc(slices.Collect(members.All()), func(m api.Member) bool { return m.Role == api.Learner || m.Role == api.Outgoing })
}

// drawPlan returns nil if the order is rejected as a whole.
func drawPlan(t *rapid.T, w *world) *plan.Reshaping {
	verb := rapid.SampledFrom([]plan.Verb{plan.Shrink, plan.Replace, plan.Rebalance, plan.Reconcile, plan.Grow}).Draw(t, "verb")
	var order plan.Order
	switch {
	case verb == plan.Shrink && rapid.Bool().Draw(t, "to_target"):
		order.ToTarget = true
	case verb == plan.Shrink || verb == plan.Replace:
		order.Node = fmt.Sprint("n", rapid.IntRange(1, len(w.head.Nodes)).Draw(t, "node"))
	}
	r, err := reshape(w.look(time.Hour), verb, order)
	if err != nil {
		return nil
	}
	return r
}

func TestRestrictTo_AnyInterleavingOfRuns_StaysWithinEachApproval(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawCluster(t)
		runs := slices.DeleteFunc([]*plan.Reshaping{drawPlan(t, w), drawPlan(t, w), drawPlan(t, w)}, func(r *plan.Reshaping) bool { return r == nil })
		for pass := 0; pass < 8 && len(runs) > 0; pass++ {
			if rapid.IntRange(0, 3).Draw(t, "event") == 0 {
				w.head.Streams.TargetGroupSize = rapid.Uint32Range(1, 5).Draw(t, "target")
			}
			first := runs[rapid.IntRange(0, len(runs)-1).Draw(t, "run")]
			later, err := reshape(w.look(time.Hour), first.Verb, first.Order)
			if err != nil {
				continue
			}
			later.RestrictTo(approvePlan(first, rapid.Bool().Draw(t, "is_store_lost")))
			shownChanges := approvePlan(first, false).Changes
			for _, move := range later.Moves[:rapid.IntRange(0, len(later.Moves)).Draw(t, "move_count")] {
				shown := shownChanges[move.Change.Group]
				w.carryOut(t, &plan.Reshaping{Moves: []plan.Move{move}}, func(before, after api.Members) {
					for _, member := range listFinalVoters(before) {
						if w.isLive(member) && !after.Has(member.Replica) && (!first.Empties() || member.Node != first.Node.Id) {
							require.Contains(t, shown.GetRemove(), member.Replica)
						}
					}
					if len(after.Voters()) < len(listFinalVoters(before)) {
						expected := len(listFinalVoters(first.View.Matching(move.Name)[0].Members))
						if shown != nil {
							expected = int(shown.Voters)
						}
						require.GreaterOrEqual(t, len(after.Voters()), expected)
					}
				})
			}
		}
	})
}

func TestRebalance_OnePlan_LeavesNoReplicaToMove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		zones := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 3, 8).Draw(t, "zones")
		w := placed(zones, rapid.IntRange(3, len(zones)).Draw(t, "used"), 40)
		w.applyMoves(t, mustReshape(t, w.look(0), plan.Rebalance, plan.Order{}).Moves)
		for _, move := range mustReshape(t, w.look(0), plan.Rebalance, plan.Order{}).Moves {
			require.Empty(t, move.Loses, "a later pass could not move it without a new approval")
		}
	})
}
