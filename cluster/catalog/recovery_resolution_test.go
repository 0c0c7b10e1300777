package catalog_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

func TestResolve_CoversEverySealOfOneRun(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("a")
	events := h.Head().Events
	h.forceQueue("run", 5, id, unproven)
	h.forceQueue("run", 6, h.createQueue("b"), lost)
	h.forceQueue("other", 7, h.createQueue("c"), unproven)
	h.forceQueue("later", 8, id, lossless)
	h.mustApply(newDelete(id))
	require.Equal(t, events, h.Head().Events, "the summary is no event")
	require.Equal(t, []string{"run", "other"}, h.listUnresolvedRuns())
	summary := h.Head().UnresolvedRecoveries[0]
	require.Equal(t, []uint64{1, 1}, []uint64{summary.Unproven, summary.Lost})

	resolve, before := h.newResolve("run"), h.Audit(5)
	h.mustApply(resolve)
	resolvedMs := h.nowMs
	h.requireNoEffect(resolve, "")
	require.Empty(t, before.Resolutions, "a record that was handed out never changes")
	h.reopen()
	require.Equal(t, []string{"other"}, h.listUnresolvedRuns())
	for _, seal := range []api.Seal{5, 6} {
		resolution := h.Audit(seal).Resolutions[0]
		require.Equal(t, []any{"ada", "sent again", resolvedMs}, []any{resolution.Who, resolution.Reason, resolution.TimeMs})
	}
}

func TestResolve_BadOrder_IsRejected(t *testing.T) {
	h := newRecoveryHarness(t)
	h.forceQueue("run", 5, h.createQueue("a"), unproven)
	h.requireNoEffect(h.newResolve("typo"), `no recovery with run ID "typo"`)
	for cause, resolutions := range map[string][]*api.Resolution{
		"needs both":      {nil, {Who: "ada", Reason: " \n"}, {Reason: "why"}},
		"above the limit": {{Who: "ada", Reason: strings.Repeat("x", 5000)}},
	} {
		for _, resolution := range resolutions {
			command := h.newResolve("run")
			command.GetResolve().Resolution = resolution
			h.requireNoEffect(command, cause)
		}
	}
}

func TestResolve_LaterDecision_IsNotCovered(t *testing.T) {
	h := newRecoveryHarness(t)
	h.forceQueue("run", 5, h.createQueue("a"), unproven)
	resolve := h.newResolve("run")
	h.mustApply(resolve)
	h.forceQueue("run", 5, h.createQueue("b"), unproven)
	h.requireNoEffect(resolve, "possible loss has changed")
	require.Equal(t, []string{"run"}, h.listUnresolvedRuns())
}

func TestDecide_ResolutionInItsAudit_IsIgnored(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	audit := &api.Audit{Seal: 5, RunId: "run", Resolutions: []*api.Resolution{{Revision: 9}}}
	h.mustApply(newFreeze(5, id), newDecide(audit, h.newDecision(id, unproven, 3)))
	require.Equal(t, []string{"run"}, h.listUnresolvedRuns())
}

func TestLowerVerdict_MakesTheRecoveryUnresolvedAgain(t *testing.T) {
	for _, verdict := range []api.Verdict{lossless, unproven} {
		h := newRecoveryHarness(t)
		id, recreated := h.createQueue("q"), h.createQueue("recreated")
		h.forceQueue("run", 5, id, verdict)
		h.forceQueue("run", 5, recreated, lost)
		h.mustApply(h.newResolve("run"))
		epoch, before := h.Queue(id).Epoch, h.Audits()[0].Decisions
		h.requireNoEffect(newLowerVerdict(id, epoch+1), "no decision")
		h.requireNoEffect(newLowerVerdict(recreated, epoch), "")

		h.mustApply(newLowerVerdict(id, epoch))
		require.Nil(t, before[0].Lowering, "a record that was handed out never changes")
		require.EqualValues(t, 1, h.Head().UnresolvedRecoveries[0].Lowered)
		h.reopen()
		for _, decision := range []*api.Decision{h.Queue(id).Decision, h.Audits()[0].Decisions[0]} {
			require.Equal(t, unproven, decision.Verdict)
			require.Nil(t, decision.Kept)
			require.Equal(t, []any{verdict, "bad block"}, []any{decision.Lowering.OriginalVerdict, decision.Lowering.Cause})
		}

		h.mustApply(h.newResolve("run"))
		h.requireNoEffect(newLowerVerdict(id, epoch), "")
		require.Empty(t, h.listUnresolvedRuns())
		require.Len(t, h.Audit(5).Resolutions, 2)
	}
}

func TestLowerVerdict_EarlierEpoch_LeavesTheQueueAlone(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	h.forceQueue("first", 5, id, lossless)
	epoch := h.Queue(id).Epoch
	h.forceQueue("second", 6, id, lossless)
	h.mustApply(newLowerVerdict(id, epoch))
	require.Equal(t, []string{"first"}, h.listUnresolvedRuns())
	require.EqualValues(t, 6, h.Queue(id).Decision.Seal)
}

func TestForced_FromAnOlderCopy_NeverHidesAPossibleLoss(t *testing.T) {
	h := newRecoveryHarness(t)
	id := h.createQueue("q")
	beforeAudit := h.cloneReplica()
	h.forceQueue("first", 5, id, unproven)
	beforeResolution := h.cloneReplica()
	h.mustApply(h.newResolve("first"))

	for replica, expected := range map[*recoveryHarness][]string{beforeAudit: {"second"}, beforeResolution: {"first", "second"}, h: {"second"}} {
		replica.forceCatalog("second", 6, 1, 2)
		require.Equal(t, expected, replica.listUnresolvedRuns())
		require.True(t, replica.Head().UnresolvedRecoveries[len(expected)-1].CatalogForced)
	}
}

// A replica that applied the decision under the first release, which had no summary, must store the same head.
func TestHead_SummaryOfTheAudit_IsNotStored(t *testing.T) {
	var heads []string
	for _, verdict := range []api.Verdict{lossless, unproven} {
		h := newRecoveryHarness(t)
		h.forceQueue("run", 5, h.createQueue("q"), verdict)
		h.mustApply(newLift(5))
		heads = append(heads, h.dumpState()["h"])
	}
	require.NotEmpty(t, heads[0])
	require.Equal(t, heads[0], heads[1])
}
