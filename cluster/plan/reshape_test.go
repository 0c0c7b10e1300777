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

func refusedNames(r *plan.Reshaping) (names []string) {
	for _, failure := range r.Refused {
		names = append(names, failure.Queue)
	}
	return names
}

func TestEveryQueueLeavesTheNodeOrIsRefusedByName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawCluster(t)
		node := rapid.SampledFrom(w.head.Nodes).Draw(t, "node")
		verb := rapid.SampledFrom([]plan.Verb{plan.Shrink, plan.Replace}).Draw(t, "verb")
		r, err := reshape(w.look(0), verb, plan.Order{Node: node.Name})
		if err != nil {
			require.Equal(t, plan.Replace, verb)
			require.ErrorContains(t, err, "nowhere to go")
			return
		}
		w.carryOut(t, r, func(before, after api.Members) {
			if least := min(w.head.Streams.TargetGroupSize, w.head.Queues.TargetGroupSize); verb == plan.Replace && !before.Joint() {
				require.GreaterOrEqual(t, len(after.Voters()), min(len(before.Voters()), int(least)), "a replacement keeps redundancy")
			}
		})
		for _, q := range w.queues {
			_, holds := q.Members.On(node.Id)
			require.Equal(t, holds, slices.Contains(refusedNames(r), q.Name), q.Name)
		}
	})
}

func TestShrinkRefusesWhatWouldLoseItsQuorum(t *testing.T) {
	w := newWorld(5)
	w.queue("fine", 1, 2, 3)
	w.queue("exposed", 1, 2, 4)
	w.queue("stuck", 1, 4, 5)
	w.queue("alone", 1)
	w.queue("sealed", 1, 2, 3).Seal = 9
	w.kill(4, 5)
	r := mustReshape(t, w.look(0), plan.Shrink, plan.Order{Node: "n1"})
	require.Len(t, r.Moves, 1)
	require.Equal(t, api.NodeID(2), r.Moves[0].Via, "the call goes to a node that stays")
	require.Equal(t, 1, r.Short)
	require.Equal(t, []string{"alone", "exposed", "sealed", "stuck"}, refusedNames(r))
	require.Contains(t, r.Refused[1].NextStep, "requorum replace n1")
	require.Contains(t, r.Refused[3].NextStep, "requorum recover --dead-nodes n4,n5")
}

func TestTrimmingFollowsTheStatedOrder(t *testing.T) {
	w := newWorld(8)
	w.zones("a", "a", "b", "c", "d", "e", "f", "g")
	w.dropFromSet(w.queue("q", 1, 2, 3, 4, 5, 6, 7, 8), 6)
	w.queue("small", 4)
	w.head.Node(3).Cordoned = true
	w.kill(7)
	w.head.Streams.TargetGroupSize = 2
	r := mustReshape(t, w.look(0), plan.Shrink, plan.Order{ToTarget: true})
	require.Len(t, r.Moves, 1)
	require.Equal(t, []api.NodeID{7, 6, 2, 3, 4, 8}, r.Moves[0].Loses, "dead, lagging, crowded zone, cordoned, fullest, last by name")
}

func TestTrimmingIsDeterministicAndDropsTheDeadFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, order := drawCluster(t), plan.Order{ToTarget: true}
		r := mustReshape(t, w.look(0), plan.Shrink, order)
		w.queues = rapid.Permutation(w.queues).Draw(t, "order")
		require.Equal(t, r.Digest(), mustReshape(t, w.look(0), plan.Shrink, order).Digest())
		w.carryOut(t, r, func(before, after api.Members) {
			if !before.Joint() && w.liveVoters(after) < w.liveVoters(before) {
				require.Len(t, after.Voters(), w.liveVoters(after), "a live voter went while a dead one stayed")
			}
		})
		for _, q := range w.queues {
			require.True(t, len(q.Members.Voters()) <= w.head.Target(q) || slices.Contains(refusedNames(r), q.Name), q.Name)
		}
	})
}

func TestGrowOnlyAddsAndSaysWhatItCannotDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, order := drawCluster(t), plan.Order{ToSize: rapid.IntRange(1, 7).Draw(t, "size")}
		w.carryOut(t, mustReshape(t, w.look(0), plan.Grow, order), func(before, after api.Members) {
			require.LessOrEqual(t, len(after.Voters()), order.ToSize)
			for m := range before.All() {
				require.True(t, m.Role != api.Voter || after.Has(m.Replica))
			}
		})
		again := mustReshape(t, w.look(0), plan.Grow, order)
		require.Empty(t, again.Moves)
		for _, q := range w.queues {
			require.True(t, len(q.Members.Voters()) >= order.ToSize || slices.Contains(refusedNames(again), q.Name), q.Name)
		}
	})
}

func TestOrdersThatCannotWorkAreRefusedWithTheReason(t *testing.T) {
	w := newWorld(5)
	w.queue("q", 1, 2, 3)
	w.head.Node(4).Cordoned = true
	w.kill(5)
	for _, c := range []struct {
		verb  plan.Verb
		order plan.Order
		says  string
	}{
		{plan.Replace, plan.Order{Node: "n1"}, "already holds it"},
		{plan.Replace, plan.Order{Node: "n1", With: "n2"}, "n2 already holds it"},
		{plan.Replace, plan.Order{Node: "n1", With: "n1"}, "with itself"},
		{plan.Replace, plan.Order{Node: "n1", With: "n4"}, "requorum nodes uncordon n4"},
		{plan.Replace, plan.Order{Node: "n1", With: "n5"}, "n5 is down"},
		{plan.Replace, plan.Order{Node: "n9"}, `no node "n9"`},
		{plan.Replace, plan.Order{}, "takes the node"},
		{plan.Grow, plan.Order{Node: "n4"}, "cordoned"},
		{plan.Grow, plan.Order{Pattern: "x*"}, "no queue matches"},
		{plan.Grow, plan.Order{ToSize: 10}, "from 1 to 9"},
		{plan.Shrink, plan.Order{Node: "n1", ToTarget: true}, "either"},
		{plan.Shrink, plan.Order{Node: "n1", Pattern: "q"}, "does not take"},
		{plan.Rebalance, plan.Order{Node: "n1"}, "does not take"},
	} {
		_, err := reshape(w.look(0), c.verb, c.order)
		require.ErrorContains(t, err, c.says, "%s %+v", c.verb, c.order)
	}
	w.kill(3)
	_, err := reshape(w.look(0), plan.Rebalance, plan.Order{})
	require.ErrorContains(t, err, "requorum replace n3")
	w.kill(2)
	_, err = reshape(w.look(0), plan.Shrink, plan.Order{Node: "n3"})
	require.ErrorContains(t, err, "the catalog is unavailable")
}

// loads counts each node's replicas, and the queues that it leads.
func (w *world) loads() (replicas, leaders []int) {
	replicas, leaders = make([]int, len(w.head.Nodes)), make([]int, len(w.head.Nodes))
	for _, q := range w.queues {
		leaders[q.Members.At(0).Node-1]++
		for m := range q.Members.All() {
			replicas[m.Node-1]++
		}
	}
	return replicas, leaders
}

func TestRebalanceEvensOutWithTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		used := rapid.IntRange(3, 6).Draw(t, "used")
		w := placed(make([]string, used+rapid.IntRange(0, 4).Draw(t, "new")), used, rapid.IntRange(1, 120).Draw(t, "queues"))
		before, _ := w.loads()
		slices.Sort(before)
		total, nodes, fewest, moved := 3*len(w.queues), len(before), 0, 0
		for i, load := range before {
			fewest += max((total+i)/nodes-load, 0) // The fullest keep the remainder.
		}
		r := mustReshape(t, w.look(0), plan.Rebalance, plan.Order{})
		for _, move := range r.Moves {
			moved += len(move.Gains)
		}
		require.Equal(t, fewest, moved)
		w.carryOut(t, r, func(_, after api.Members) { require.Len(t, after.Voters(), 3) })
		replicas, leaders := w.loads()
		require.LessOrEqual(t, slices.Max(replicas)-slices.Min(replicas), 1)
		require.LessOrEqual(t, slices.Max(leaders)-slices.Min(leaders), 2, "a lead passes only between a queue's own voters: %v", leaders)
		require.Empty(t, mustReshape(t, w.look(0), plan.Rebalance, plan.Order{}).Moves)
	})
}

func TestRebalanceNeverNarrowsTheZones(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		zones := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 3, 8).Draw(t, "zones")
		w := placed(zones, rapid.IntRange(3, len(zones)).Draw(t, "used"), 40)
		for passes := 0; ; passes++ {
			r := mustReshape(t, w.look(0), plan.Rebalance, plan.Order{})
			if len(r.Moves) == 0 {
				break
			}
			require.Less(t, passes, 3, "it must settle within one run")
			w.carryOut(t, r, func(before, after api.Members) { require.GreaterOrEqual(t, w.zoneCount(after), w.zoneCount(before)) })
		}
		for _, q := range w.queues {
			require.Equal(t, min(3, len(slices.Compact(slices.Sorted(slices.Values(zones))))), w.zoneCount(q.Members))
		}
	})
}

func TestCheckStopAllowsOnlyWhatKeepsEveryQuorum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawCluster(t)
		stopping := rapid.SliceOfNDistinct(rapid.SampledFrom(w.look(0).Nodes.IDs()), 1, 2, rapid.ID).Draw(t, "stop")
		check := w.look(0).CheckStop(stopping)
		stays := func(m api.Member) bool { return w.isLive(m) && !slices.Contains(stopping, m.Node) }
		for _, q := range w.queues {
			if q.Members.Quorum(w.isLive) && !q.Members.Quorum(stays) {
				require.Equal(t, plan.Unsafe, check.Answer)
				require.True(t, slices.ContainsFunc(check.AtRisk, func(f plan.Failure) bool { return f.Queue == q.Name }), q.Name)
			}
		}
		require.True(t, w.seats.Quorum(stays) || check.Answer == plan.Unsafe)
	})
}

func TestChecksSayUnknownWhenTheyCannotTell(t *testing.T) {
	w := newWorld(6)
	q := w.queue("q", 1, 2, 3)
	require.Equal(t, plan.Safe, w.look(0).CheckStop([]api.NodeID{1}).Answer)
	survey := w.surveyAfter(time.Hour)
	survey.Answers = slices.Delete(survey.Answers, 1, 2) // Its peers still hear from n2.
	require.Equal(t, plan.Unsure, survey.View().CheckStop([]api.NodeID{1}).Answer)
	w.dropFromSet(q, 2)
	require.Equal(t, plan.Unsafe, w.look(0).CheckStop([]api.NodeID{1}).Answer)

	destroy := func(node api.NodeID) string {
		v := w.look(0)
		return fmt.Sprint(v.CheckDestroy(v.Nodes.Get(node)))
	}
	require.Regexp(t, "unsafe.*it has a replica there", destroy(1))
	require.Regexp(t, "unsafe.*seat in the catalog", destroy(4))
	require.Regexp(t, "unsafe.*may be given new replicas", destroy(6))
	w.head.Node(6).Cordoned = true
	require.Regexp(t, "^&{safe", destroy(6))
	w.kill(2, 3)
	require.Regexp(t, "^&{unknown", destroy(6))
}
