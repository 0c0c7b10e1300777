package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

func TestFindRefutedDecision_OnlyForACorruptSoleSurvivor(t *testing.T) {
	survivor, other := api.Member{Replica: 7, Role: api.Voter}, api.Member{Replica: 8, Role: api.Voter}
	frozen := &api.Queue{Decision: &api.Decision{Verdict: api.Verdict_VERDICT_LOSSLESS, Successor: 7}}
	find := func(report *api.Report) *api.Decision { return FindRefutedDecision(frozen, []*api.Report{report}) }
	require.Same(t, frozen.Decision, find(&api.Report{Replica: 7, Members: api.Pack(survivor), Damage: "checksum"}))
	require.Nil(t, find(&api.Report{Replica: 7, Members: api.Pack(survivor)}))
	require.Nil(t, find(&api.Report{Replica: 7, Members: api.Pack(survivor, other), Damage: "checksum"}))
	require.Nil(t, find(&api.Report{Replica: 7, Members: api.Pack(survivor), Damage: "old", DamageKind: api.DamageKind_DAMAGE_KIND_ROLLED_BACK}))
}

func TestVerifyVerdictsLowered_RejectsARefutedLosslessVerdict(t *testing.T) {
	recorded := &api.Decision{Verdict: api.Verdict_VERDICT_LOSSLESS, Successor: 7}
	audits := []*api.AuditPart{{Decisions: []*api.Decision{recorded}}}
	require.NoError(t, VerifyVerdictsLowered([]*api.Decision{{Successor: 8}}, audits))
	require.ErrorContains(t, VerifyVerdictsLowered([]*api.Decision{{Successor: 7}}, audits), "unreadable survivor")
	recorded.Verdict = api.Verdict_VERDICT_UNPROVEN
	require.NoError(t, VerifyVerdictsLowered([]*api.Decision{{Successor: 7}}, audits))
}
