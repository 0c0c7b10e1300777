package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

func TestFreeze_HoldsTheSetUntilLift(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	h.mustApply(h.newSetUpdate(id, 1, 2))
	frozen := h.apply(newFreeze(5, id)).Queues[0].Queue
	require.Len(t, frozen.InSync, 2)
	h.requireNoEffect(h.newSetUpdate(id, 1, 2, 3), "frozen")
	h.mustApply(newLift(4))
	h.requireNoEffect(h.newSetUpdate(id, 1, 2, 3), "frozen")
	h.mustApply(newLift(5), h.newSetUpdate(id, 1, 2, 3))
	require.Len(t, h.Queue(id).InSync, 3)
}

func TestLift_VoidsTheSealForGood(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	h.mustApply(newFreeze(5, id), newLift(5))
	h.requireNoEffect(newLift(2), "")
	h.reopen()
	h.requireNoEffect(newFreeze(5, id), "lifted")
	h.requireNoEffect(newDecide(&api.Audit{Seal: 5}, h.newDecision(id, lossless, 3)), "lifted")
}

func TestFreeze_HigherSeal_SupersedesTheLower(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	h.mustApply(newFreeze(5, id), newFreeze(6, id))
	stale := newDecide(&api.Audit{Seal: 5}, h.newDecision(id, lossless, 1))
	h.requireNoEffect(newFreeze(5, id), "later recovery")
	h.requireNoEffect(stale, "later recovery")
	h.mustApply(newDecide(&api.Audit{Seal: 6}, h.newDecision(id, lossless, 3)))
	h.requireNoEffect(newFreeze(5, id), "later recovery")
	h.requireNoEffect(stale, "later recovery")
}

func TestDecide_MakesTheSuccessorSoleVoterOnce(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	audit := &api.Audit{Seal: 5, RunId: "run", DeadNodes: []api.NodeID{1, 2}, CatalogForced: true}
	decision, other := h.newDecision(id, lossless, 3), h.newDecision(id, lost, 4)
	h.mustApply(newFence(1, 2), newFreeze(5, id), newDecide(audit, decision))
	h.requireNoEffect(newFreeze(5, id), "")
	h.requireNoEffect(newDecide(audit, other), "")
	h.reopen()

	queue := h.Queue(id)
	require.EqualValues(t, 2, queue.Epoch.Count())
	require.Equal(t, api.Pack(api.Member{Replica: decision.Successor, Node: 3, Store: 3, Role: api.Voter}), queue.Members)
	require.Equal(t, []api.ReplicaID{decision.Successor}, queue.InSync)
	require.False(t, h.Head().Frozen(queue))
	audits := h.Audits()
	require.Len(t, audits, 1)
	require.False(t, audits[0].Audit.CatalogForced, "only the catalog sets it")
	require.Len(t, audits[0].Decisions, 1)
	require.Equal(t, "q", audits[0].Decisions[0].Name)
	require.Empty(t, h.listUnresolvedRuns())
}

func TestDecide_UnsafeDecision_IsRejected(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*recoveryHarness, *api.Audit, *api.Decision)
		cause  string
	}{
		"dead node is not fenced": {func(_ *recoveryHarness, a *api.Audit, _ *api.Decision) { a.DeadNodes = []api.NodeID{1} }, "not fenced"},
		"frozen by a lower seal":  {func(_ *recoveryHarness, a *api.Audit, _ *api.Decision) { a.Seal++ }, "not frozen"},
		"queue is deleted":        {func(h *recoveryHarness, _ *api.Audit, d *api.Decision) { h.mustApply(newDelete(d.Queue)) }, "deleted"},
		"blocked":                 {func(_ *recoveryHarness, _ *api.Audit, d *api.Decision) { d.Verdict = api.Verdict_VERDICT_BLOCKED }, "incomplete"},
		"lost with a survivor":    {func(_ *recoveryHarness, _ *api.Audit, d *api.Decision) { d.Verdict = lost }, "incomplete"},
		"no successor":            {func(_ *recoveryHarness, _ *api.Audit, d *api.Decision) { d.Successor = 0 }, "incomplete"},
		"survivor is fenced":      {func(h *recoveryHarness, _ *api.Audit, _ *api.Decision) { h.mustApply(newFence(3)) }, "fenced"},
		"store is gone":           {func(_ *recoveryHarness, _ *api.Audit, d *api.Decision) { d.Store = 9 }, "no longer has that store"},
		"survivor of other epoch": {func(_ *recoveryHarness, _ *api.Audit, d *api.Decision) { d.SurvivorEpoch++ }, "cannot be called lossless"},
		"survivor is out of sync": {func(h *recoveryHarness, _ *api.Audit, d *api.Decision) {
			d.Survivor, d.Node, d.Store = h.newDecision(d.Queue, lossless, 2).Survivor, 2, 2
		}, "cannot be called lossless"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newRecoveryHarness(t)
			id := h.createQueue("q")
			h.mustApply(h.newSetUpdate(id, 1, 3), newFreeze(5, id))
			audit, decision := &api.Audit{Seal: 5}, h.newDecision(id, lossless, 3)
			c.change(h, audit, decision)
			h.requireNoEffect(newDecide(audit, decision), c.cause)
		})
	}
}

func TestDecide_EarlierEpoch_WaitsUntilTheChosenSurvivorIsFenced(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	second := newDecide(&api.Audit{Seal: 6}, h.newDecision(id, unproven, 1))
	h.forceQueue("first", 5, id, lossless)
	h.mustApply(newFreeze(6, id))
	h.requireNoEffect(second, "already chosen a survivor")
	h.requireNoEffect(newDecide(&api.Audit{Seal: 6}, h.newDecision(id, lost, 4)), "already chosen a survivor")
	h.mustApply(newFence(3), second)
	require.EqualValues(t, 3, h.Queue(id).Epoch.Count())
}

func TestDecide_ChosenSurvivorIsCorrupt_AllowsAnotherDecision(t *testing.T) {
	for _, verdict := range []api.Verdict{unproven, lost} {
		h := newRecoveryHarness(t)
		id := h.createQueue("q")
		second := h.newDecision(id, verdict, 1)
		h.forceQueue("first", 5, id, lossless)
		second.CorruptMembers = []api.ReplicaID{h.Queue(id).Decision.Successor}
		h.mustApply(newFreeze(6, id), newDecide(&api.Audit{Seal: 6}, second))
		require.EqualValues(t, 3, h.Queue(id).Epoch.Count())
	}
}

func TestForced_EmptiesEverySetAndStopsChangesUntilAdopted(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	staleUpdate := h.newSetUpdate(id, 1, 2, 3)
	h.mustApply(newFence(3))
	h.forceCatalog("run", 5, 1, 2)
	h.reopen()
	require.Empty(t, h.Queue(id).InSync)
	require.True(t, h.Head().Node(1).Fenced && h.Head().Node(2).Fenced)
	require.False(t, h.Head().Node(3).Fenced, "the survivor's own fence is lifted")
	h.requireNoEffect(newFreeze(5, id), "not finished")
	h.requireNoEffect(h.newSetUpdate(id, 3), "not finished")

	h.mustApply(newAdopt(&api.Adopt{Last: true}))
	h.requireNoEffect(staleUpdate, "another epoch")
	h.mustApply(newFreeze(5, id))
	h.requireNoEffect(newDecide(&api.Audit{Seal: 5}, h.newDecision(id, lossless, 3)), "cannot be called lossless")
}

func TestAdopt_Queues_OnlyMoveForward(t *testing.T) {
	h := newRecoveryHarness(t)
	advanced, unchanged, deleted := h.createQueue("advanced"), h.createQueue("unchanged"), h.createQueue("deleted")
	older, newer := h.createQueue("older"), h.createQueue("newer")
	members, original := h.newMembers(3, 4), h.Queue(unchanged).Members
	h.forceCatalog("run", 5, 1, 2)
	h.mustApply(newAdopt(&api.Adopt{Deleted: []api.GroupID{deleted}}), newAdopt(&api.Adopt{Last: true, Queues: []*api.Queue{
		{Id: advanced, Epoch: 2, ConfigIndex: 9, Members: members},
		{Id: unchanged, Epoch: 1, Members: members},
		{Id: deleted, Name: "deleted", Epoch: 1, Members: members},
		{Id: 50, Name: "unknown", Epoch: 1, Members: members, InSync: members.Voters()},
		{Id: 51, Name: "older", CreatedMs: h.Queue(older).CreatedMs + 1, Epoch: 1, Members: members},
		{Id: 52, Name: "newer", CreatedMs: h.Queue(newer).CreatedMs - 1, Epoch: 1, Members: members},
	}}))
	h.requireNoEffect(newAdopt(&api.Adopt{Deleted: []api.GroupID{advanced}, Last: true}), "")
	h.reopen()

	require.EqualValues(t, 2, h.Queue(advanced).Epoch)
	require.Equal(t, members, h.Queue(advanced).Members)
	require.Equal(t, original, h.Queue(unchanged).Members)
	require.Nil(t, h.Named("deleted"))
	require.Empty(t, h.Named("unknown").InSync)
	require.EqualValues(t, 51, h.Named("older").Id)
	require.Equal(t, newer, h.Named("newer").Id)
	require.False(t, h.Deleted(older) || h.Deleted(52), "the loser of a name is to be quarantined, not deleted")
}

func TestAdopt_Nodes_KeepEveryFence(t *testing.T) {
	h := newRecoveryHarness(t)
	h.forceCatalog("run", 5, 1, 8)
	h.mustApply(newAdopt(&api.Adopt{Nodes: []*api.Node{{Id: 1}, {Id: 4, Fenced: true}, {Id: 8, Name: "n8"}, {Id: 9, Name: "n9"}}}))
	head := h.Head()
	require.True(t, head.Adopting)
	require.True(t, head.Node(1).Fenced && head.Node(4).Fenced && head.Node(8).Fenced)
	require.Equal(t, []string{"n1", "n8", "n9"}, []string{head.Node(1).Name, head.Node(8).Name, head.Node(9).Name})
}
