package catalog_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
)

// recoveryModel applies the commands of overlapping runs in any order, late repeats included,
// and tracks what each run may have lost independently of the catalog's summary.
type recoveryModel struct {
	*recoveryHarness
	queues []api.GroupID
	sent   []*api.Command
	// unresolved has the runs with a possible loss that no accepted Resolve has followed.
	unresolved map[string]bool
	// frozenSets has the ISR that Freeze returned for each queue and seal.
	frozenSets map[[2]uint64][]api.ReplicaID
}

// getRunID gives each run two seals.
func getRunID(seal api.Seal) string { return fmt.Sprint("run", int(seal)/2) }

func (m *recoveryModel) drawCommand(t *rapid.T) *api.Command {
	id := rapid.SampledFrom(m.queues).Draw(t, "queue")
	queue, node := m.Queue(id), api.NodeID(rapid.IntRange(1, 3).Draw(t, "node"))
	seal := max(m.Head().LiftedSeal, queue.Seal, queue.Decision.GetSeal(), 2) + api.Seal(rapid.SampledFrom([]int{0, 0, 1, -1}).Draw(t, "seal"))
	switch kind := rapid.IntRange(0, 13).Draw(t, "kind"); {
	case kind < 3:
		return newFreeze(seal, id)
	case kind < 7:
		verdict := rapid.SampledFrom([]api.Verdict{lossless, unproven, lost}).Draw(t, "verdict")
		return newDecide(&api.Audit{Seal: seal, RunId: getRunID(seal)}, m.newDecision(id, verdict, node))
	case kind == 7:
		return m.newSetUpdate(id, node)
	case kind == 8:
		return newLift(seal)
	case kind == 9:
		return newLowerVerdict(id, queue.Epoch)
	case kind == 10:
		return m.newResolve(getRunID(seal))
	case kind == 11 && len(m.sent) > 0:
		return rapid.SampledFrom(m.sent).Draw(t, "repeat")
	default:
		return newAdopt(&api.Adopt{Last: true})
	}
}

func (m *recoveryModel) applyAndCheck(t *rapid.T, command *api.Command) {
	head, before := m.Head(), map[api.GroupID]*api.Queue{}
	for _, id := range m.queues {
		before[id] = m.Queue(id)
	}
	decisions := m.indexDecisions()
	m.sent = append(m.sent, command)
	rejection := m.getRejection(command)

	if order := command.GetResolve(); order != nil && rejection == "" {
		delete(m.unresolved, order.RunId)
		for _, summary := range head.UnresolvedRecoveries {
			require.False(t, summary.RunId == order.RunId && summary.Revision != order.Revision, "a stale Resolve was accepted")
		}
	}
	for key, decision := range m.indexDecisions() {
		old := decisions[key]
		require.GreaterOrEqual(t, decision.Verdict, old.GetVerdict(), "a verdict never improves")
		if decision.Verdict != lossless && !proto.Equal(decision, old) {
			m.unresolved[getRunID(decision.Seal)] = true
		}
	}
	for id, old := range before {
		queue := m.Queue(id)
		if order := command.GetFreeze(); rejection == "" && slices.Contains(order.GetQueues(), id) && queue.Seal != old.Seal {
			m.frozenSets[[2]uint64{uint64(id), uint64(order.Seal)}] = queue.InSync
		}
		if queue.Epoch == old.Epoch {
			require.True(t, !head.Frozen(old) || slices.Equal(old.InSync, queue.InSync), "a frozen set changed")
			continue
		}
		decision := queue.Decision
		require.Greater(t, queue.Epoch, old.Epoch)
		require.Greater(t, decision.Seal, max(head.LiftedSeal, old.Decision.GetSeal()), "one decision for each seal, and none for a lifted one")
		require.Equal(t, old.Seal, decision.Seal)
		if decision.Verdict == lossless {
			require.Contains(t, m.frozenSets[[2]uint64{uint64(id), uint64(decision.Seal)}], decision.Survivor)
		}
	}
}

func (m *recoveryModel) indexDecisions() map[[2]uint64]*api.Decision {
	decisions := map[[2]uint64]*api.Decision{}
	for _, part := range m.Audits() {
		for _, decision := range part.Decisions {
			decisions[[2]uint64{uint64(decision.Queue), uint64(decision.Seal)}] = decision
		}
	}
	return decisions
}

func TestRecovery_AnyOrderOfCommands_KeepsItsInvariants(t *testing.T) {
	disk := openRecoveryStore(t)
	rapid.Check(t, func(t *rapid.T) {
		m := &recoveryModel{recoveryHarness: disk.newHarness(t), unresolved: map[string]bool{}, frozenSets: map[[2]uint64][]api.ReplicaID{}}
		m.queues = []api.GroupID{m.createQueue("a"), m.createQueue("b")}
		for step := range 80 {
			if rapid.IntRange(0, 40).Draw(t, "fault") == 20 {
				seal := api.Seal(1000 + 2*step)
				m.forceCatalog(getRunID(seal), seal)
				m.unresolved[getRunID(seal)] = true
				clear(m.frozenSets)
			}
			m.applyAndCheck(t, m.drawCommand(t))
			require.ElementsMatch(t, slices.Collect(maps.Keys(m.unresolved)), m.listUnresolvedRuns())
		}
		restarted := m.cloneReplica()
		require.True(t, proto.Equal(m.Head(), restarted.Head()), "%v after a restart, and %v before", restarted.Head(), m.Head())
		for _, id := range m.queues {
			require.True(t, proto.Equal(m.Queue(id), restarted.Queue(id)))
		}
	})
}
