//go:build mutation

package mutation

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type bug struct{ name, file, guard, without, test string }

const (
	inSync  = "cluster/multiraft/insync.go"
	sets    = "cluster/catalog/queues.go"
	forcing = "cluster/catalog/recovery.go"

	answerUnconfirmed = "return l.set.configIndex != 0 &&"
)

var bugs = []bug{
	{"ignore an update's sequence", sets, "cmp.Compare(update.Sequence, q.SetSequence)", "0", "TestDelayedAddLosesToLaterRemove"},
	{"ignore an update's term", sets, "cmp.Compare(update.Term, q.SetTerm)", "0", "TestOldLeadersAddLosesToNewLeader"},
	{"add a voter that lacks the commit", inSync, "listed || p.joinsAt != 0 && p.match >= p.joinsAt", "listed || p.match+1 > 0", "TestNewLeaderJudgesByItsOwnCommit"},
	{"stop waiting for a removed member", "cluster/multiraft/leader.go", "p != nil && p.match >= index", "p == nil || p.match >= index", "TestNewLeaderWaitsForCatalogAfterRemoval"},
	{"answer before the catalog, after a removal", inSync, answerUnconfirmed, "return true &&", "TestNewLeaderWaitsForCatalogAfterRemoval"},
	{"answer before the catalog, after a promotion", inSync, answerUnconfirmed, "return true &&", "TestLeaderElectedBeforeAPromotionWaitsForCatalog"},
	{"let reads skip the wait", "cluster/multiraft/apply.go", "waiter.index, waiter.since = progress.Applied, in.host.now",
		"waiter.index, waiter.since = progress.Applied, in.host.now\nif e.op == wire.Read { in.host.config.Network.Send(waiter.response) }", "TestReadWaitsForInSyncReplicas"},
	{"wait for a newcomer only once confirmed", inSync, "	l := in.lead\n	return l.set", "	l := in.lead\n	return l.set.inFlight || l.set", "TestWaitForANewcomerStartsWhenItsAddIsSent"},
	{"keep the sets of a forced catalog", forcing, "len(q.InSync) > 0", "len(q.InSync) < 0", "TestForcedCatalogEmptiesEverySet"},
	{"ignore an update's catalog epoch", sets, "case update.CatalogEpoch != head.Epoch:", "case false:", "TestAddFromBeforeAForcedCatalogIsRefused"},
	{"trust the survey's verdict", forcing, "!slices.Contains(q.InSync, decision.Survivor)", "false", "TestWriteBetweenSurveyAndFreezeSpoilsTheVerdict"},
	{"update a frozen set", sets, "case head.Frozen(q):", "case false:", "TestFrozenSetLetsNoWriteBeAcknowledged"},
	{"skip the fsync", "cluster/multiraft/round.go", "if ready.MustSync {", "if false {", "TestSeededFaults"},
	{"apply a retry again", "cluster/multiraft/apply.go", "e.ticket) <= 0 {", "e.ticket) < 0 {", "TestSeededFaults"},
	{"keep a truncated change pending", "cluster/multiraft/log.go", "return index >= first })", "return false })", "TestTruncatedChangeLeavesNothingInProgress"},
	{"publish half a round", "cluster/multiraft/log.go", "if len(l.cache) > 0 {", "in.host.batch.Publish()\nif len(l.cache) > 0 {", "TestReadingAnOldLogPublishesNoHalfRound"},
	{"rank a higher term above being in sync", "cluster/plan/verdict.go", `compareBools(v.doubt(g, c) == "", v.doubt(g, best) == ""),`, "", "TestVerdicts"},
	{"heed any higher epoch", "cluster/multiraft/receive.go", "return h.config.Catalog || epoch <=", "return true || epoch <=", "TestAnEpochThatTheCatalogNeverIssuedOverrulesNobody"},
	{"never probe a member that was given up", "cluster/multiraft/change.go", "in.host.up(p.Member) && !in.reachable(p)", "false", "TestWakingAGroupFindsAMemberThatWasGivenUp"},
	{"replay membership after a force", "cluster/multiraft/configuration.go", "step.PreviousIndex != in.Replica.ConfigIndex", "false", "TestForceKeepsTheWholeLogButNotItsMembershipEntries"},
}

func TestEachBugIsCaught(t *testing.T) {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	for _, b := range slices.Concat(bugs, storeBugs, consentBugs, clientBugs) {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			overlay, err := Overlay(t.TempDir(), root, Edit{b.file, b.guard, b.without})
			require.NoError(t, err)
			cmd := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-ldflags=-s -w", "-overlay", overlay, "-run", "^"+b.test+"$", findTestPackage(t, root, b.test))
			cmd.Dir = root
			output, _ := cmd.CombinedOutput()
			require.Contains(t, string(output), "--- FAIL: "+b.test)
		})
	}
}

// findTestPackage returns the directory of the one package that defines the test.
func findTestPackage(t *testing.T, root, test string) string {
	search := exec.CommandContext(t.Context(), "git", "grep", "--untracked", "-lF", "func "+test+"(", "--", "*_test.go")
	search.Dir = root
	output, err := search.Output()
	require.NoError(t, err, "no file defines %s", test)
	files := strings.Fields(string(output))
	require.Len(t, files, 1)
	return "./" + filepath.Dir(files[0])
}
