package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

func (h *recoveryHarness) newSetPolicy(name string, maxLength int64) *api.Command {
	_, version := h.GetPolicies()
	policy := &api.Policy{Name: name, Pattern: "*", Retention: &api.Retention{MaxLength: maxLength}}
	return &api.Command{Change: &api.Command_ChangePolicy{ChangePolicy: &api.PolicyAudit{
		Base: version, Change: &api.PolicyChange{Operation: &api.PolicyChange_Set{Set: policy}},
	}}}
}

func (h *recoveryHarness) applyForced(epoch api.Epoch, suspendRetention bool) {
	forced := &api.Forced{Epoch: epoch, Audit: &api.Audit{Seal: api.Seal(epoch)}, SuspendRetention: suspendRetention}
	h.updateState(func(state store.State) { h.machine.Forced(state, h.nowMs, forced) })
}

func TestChangePolicy_StaleBase_IsRejected(t *testing.T) {
	h := newRecoveryHarness(t)
	first, concurrent := h.newSetPolicy("a", 0), h.newSetPolicy("b", 1)
	h.mustApply(first)
	h.requireNoEffect(concurrent, "previewed at revision 0")
	beforeForce := h.newSetPolicy("b", 1)
	h.applyForced(api.FirstEpoch+1, true)
	h.requireNoEffect(beforeForce, "run the command again")
	h.requireNoEffect(h.newSetPolicy("a", 0), "")
	h.requireNoEffect(h.newSetPolicy("a", -1), "negative")
}

func TestForced_SuspendRetention_HoldsUntilEachPolicyIsSet(t *testing.T) {
	h := newRecoveryHarness(t)
	for name, maxLength := range map[string]int64{"a": 1, "b": 1, "unlimited": 0} {
		h.mustApply(h.newSetPolicy(name, maxLength))
	}
	h.applyForced(api.FirstEpoch+1, true)
	h.reopen()
	require.Equal(t, []string{"a", "b"}, h.Head().ListSuspendedPolicies())
	h.mustApply(h.newSetPolicy("a", 1))
	require.Equal(t, []string{"b"}, h.Head().ListSuspendedPolicies())
	require.Len(t, h.ListPolicyAudits(), 5)
}

func TestApply_LegacyPolicyEntries_WriteNoAuditAndSuspendNothing(t *testing.T) {
	h := newRecoveryHarness(t)
	policy := &api.Policy{Name: "a", Pattern: "*", Retention: &api.Retention{MaxLength: 1}}
	h.mustApply(&api.Command{Change: &api.Command_SetPolicy{SetPolicy: policy}})
	h.applyForced(api.FirstEpoch+1, false)
	require.True(t, proto.Equal(policy, h.Head().FindPolicy("a")))
	h.mustApply(&api.Command{Change: &api.Command_DeletePolicy{DeletePolicy: "a"}})
	require.Empty(t, h.Head().Policies)
	require.Empty(t, h.ListPolicyAudits())
}

func TestChangePolicy_ManyChanges_KeepsTheLatestRecords(t *testing.T) {
	const keptCount = 10_000
	h := newRecoveryHarness(t)
	h.updateState(func(state store.State) {
		for i := range int64(keptCount + 2) {
			command, err := proto.Marshal(h.newSetPolicy("a", i))
			require.NoError(t, err)
			h.machine.Apply(state, h.nowMs, command, nil)
		}
	})
	for range 2 {
		audits := h.ListPolicyAudits()
		require.Len(t, audits, keptCount)
		require.EqualValues(t, 3, audits[0].Revision)
		require.EqualValues(t, 1, audits[0].Previous.Retention.MaxLength)
		h.reopen()
	}
}

func TestApply_UndecodableCatalogCommand_FailsTheState(t *testing.T) {
	h := newRecoveryHarness(t)
	err := h.disk.NewBatch().Update(h.data, func(state store.State) { h.machine.Apply(state, h.nowMs, []byte{0xff}, nil) })
	require.ErrorIs(t, err, store.ErrDamaged)
}
