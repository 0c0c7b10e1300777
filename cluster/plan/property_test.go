package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// drawDisaster makes a cluster of queues in any state, and kills some of its nodes.
func drawDisaster(t *rapid.T) (*world, plan.Disaster) {
	size := rapid.IntRange(3, 9).Draw(t, "nodes")
	w := newWorld(size)
	nodes := func(label string, least, most int) []api.NodeID {
		node := rapid.Map(rapid.IntRange(1, size), func(i int) api.NodeID { return api.NodeID(i) })
		return rapid.SliceOfNDistinct(node, least, most, rapid.ID).Draw(t, label)
	}
	for i := range rapid.IntRange(1, 6).Draw(t, "queues") {
		voters := nodes("voters", 1, min(size, 5))
		q := w.queue(fmt.Sprint("q", i), voters...)
		for _, node := range voters {
			report := w.report(q, node)
			report.LastTerm, report.LastIndex = rapid.Uint64Range(1, 3).Draw(t, "term"), rapid.Uint64Range(10, 13).Draw(t, "index")
			if rapid.Bool().Draw(t, "lags") {
				w.dropFromSet(q, node)
			}
		}
	}
	return w, w.kill(nodes("dead", 1, size-1)...)
}

func (w *world) living(members api.Members) (living []api.Member) {
	for member := range members.All() {
		if !slices.Contains(w.silent, member.Node) {
			living = append(living, member)
		}
	}
	return living
}

func TestEveryVerdictIsEarned(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, disaster := drawDisaster(t)
		r := recovery(t, w, disaster)
		seated := slices.DeleteFunc(w.living(w.seats), func(m api.Member) bool { return m.Role != api.Voter })
		catalogStands := 2*len(seated) > len(w.seats.Voters())
		require.Equal(t, catalogStands, r.Catalog == nil)
		for _, q := range w.queues {
			living := w.living(q.Members)
			at := slices.IndexFunc(r.Queues, func(rescue plan.Rescue) bool { return rescue.Group == q.Id })
			require.Equal(t, 2*len(living) <= q.Members.Len(), at >= 0, "exactly the queues without a quorum are forced")
			if at >= 0 {
				checkVerdict(t, w, q, r.Queues[at], catalogStands)
			}
		}
	})
}

func checkVerdict(t *rapid.T, w *world, q *api.Queue, rescue plan.Rescue, catalogStands bool) {
	living := w.living(q.Members)
	switch {
	case len(living) == 0:
		require.Equal(t, plan.Lost, rescue.Verdict)
	case catalogStands && slices.ContainsFunc(living, func(m api.Member) bool { return slices.Contains(q.InSync, m.Replica) }):
		require.Equal(t, plan.Lossless, rescue.Verdict)
		require.Contains(t, q.InSync, rescue.Survivor.Replica)
		require.NotContains(t, w.silent, rescue.Survivor.Node)
	default:
		require.Equal(t, plan.Unproven, rescue.Verdict)
		kept := w.report(q, rescue.Survivor.Node)
		for _, member := range living {
			other := w.report(q, member.Node)
			require.False(t, other.LastTerm > kept.LastTerm || other.LastTerm == kept.LastTerm && other.LastIndex > kept.LastIndex)
		}
	}
}

func TestTheOrderOfRepliesDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, disaster := drawDisaster(t)
		shuffled := w.survey()
		shuffled.Answers = rapid.Permutation(shuffled.Answers).Draw(t, "answers")
		shuffled.Catalog.Queues = rapid.Permutation(shuffled.Catalog.Queues).Draw(t, "catalog")
		again, err := shuffled.Recover(plan.Disaster{DeadNodes: rapid.Permutation(disaster.DeadNodes).Draw(t, "names")}, 0)
		require.NoError(t, err)
		require.Equal(t, recovery(t, w, disaster).Digest(), again.Digest())
	})
}

func TestTheDigestCoversEachSurvivorAndVerdict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, disaster := drawDisaster(t)
		r := recovery(t, w, disaster)
		digest := r.Digest()
		for i, rescue := range r.Queues {
			r.Queues[i].Verdict++
			require.NotEqual(t, digest, r.Digest())
			r.Queues[i] = rescue
			r.Queues[i].Survivor.Replica++
			require.NotEqual(t, digest, r.Digest())
			r.Queues[i] = rescue
		}
		r.Dead = r.Dead[1:]
		require.NotEqual(t, digest, r.Digest())
	})
}

func TestRegrowthDropsOnlyTheDeadAndReachesTheTarget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, _ := drawDisaster(t)
		steps := w.survey().View(w.silent...).Regrow(plan.RegrowOrder{}, w.id).Steps
		for _, q := range w.queues {
			living := w.living(q.Members)
			if len(living) == q.Members.Len() || 2*len(living) <= q.Members.Len() {
				continue
			}
			change := steps[slices.IndexFunc(steps, func(s plan.Step) bool { return s.Change.Group == q.Id })].Change
			require.Len(t, change.Remove, q.Members.Len()-len(living))
			hosts := map[api.NodeID]bool{}
			for _, member := range slices.Concat(living, slices.Collect(change.Add.All())) {
				require.NotContains(t, change.Remove, member.Replica)
				require.NotContains(t, w.silent, member.Node)
				require.False(t, hosts[member.Node], "two voters on one node")
				hosts[member.Node] = true
			}
			require.Len(t, hosts, max(len(living), min(3, len(w.head.Nodes)-len(w.silent))))
		}
	})
}

func TestBatchesKeepEveryStepWithTheMostExposedFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		steps := rapid.SliceOf(rapid.Custom(func(t *rapid.T) plan.Step {
			return plan.Step{Via: api.NodeID(rapid.IntRange(1, 3).Draw(t, "via")), Margin: rapid.IntRange(0, 2).Draw(t, "margin")}
		})).Draw(t, "steps")
		batches := plan.Batches(slices.Clone(steps), 3)
		require.ElementsMatch(t, steps, slices.Concat(batches...))
		require.True(t, slices.IsSortedFunc(slices.Concat(batches...), func(a, b plan.Step) int { return a.Margin - b.Margin }))
		for _, batch := range batches {
			require.LessOrEqual(t, len(batch), 3)
			require.Equal(t, batch[0].Via, batch[len(batch)-1].Via)
		}
	})
}
