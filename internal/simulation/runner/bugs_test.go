//go:build simulation

package runner

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/mutation"
	"github.com/requorum/requorum/internal/simulation"
)

// bug is a deliberate one. It exists only in the build that its test makes.
type bug struct {
	name string
	// within is how many seeds, from 1, may be needed to catch it, by a violation that matches.
	// The seed that last did so is tried first.
	within, last simulation.Seed
	violation    string
	edits        []mutation.Edit
}

func in(file string, oldAndNew ...string) (edits []mutation.Edit) {
	for pair := range slices.Chunk(oldAndNew, 2) {
		edits = append(edits, mutation.Edit{File: "cluster/" + file, Old: pair[0], New: pair[1]})
	}
	return edits
}

const anyLoss = `^(history|in-sync set) of`

var bugs = []bug{
	{"skip the fsync", 50, 3, anyLoss, in("multiraft/round.go", "if ready.MustSync {", "if false {")},
	{"acknowledge before the in-sync wait", 200, 15, anyLoss, in("multiraft/request.go", "!in.heldInSync(w.index) || ", "")},
	{"stop waiting for a replica before the catalog has dropped it", 300, 42, anyLoss,
		in("multiraft/insync.go", "s.inFlight = true", "s.inFlight, s.listed = true, nil")},
	{"list a voter that has not caught up", 600, 160, `^in-sync set`,
		in("multiraft/insync.go", "listed || p.joinsAt != 0 && p.match >= p.joinsAt", "true", "|| in.stalls(p) {", "{")},
	{"rank by applied index", 300, 51, `^survivor of`, in("plan/verdict.go",
		`compareBools(v.doubt(g, c) == "", v.doubt(g, best) == ""),`, "", "cmp.Compare(c.LastTerm, best.LastTerm),", "", "cmp.Compare(c.LastIndex, best.LastIndex),", "")},
	{"force only what was applied", 200, 13, anyLoss, in("multiraft/editor.go", "index, term := progress.LastIndex+1,", "index, term := progress.Applied+1,")},
	{"call every survivor lossless", 100, 11, `^history of`, slices.Concat(
		in("plan/verdict.go", "rescue.Verdict = Unproven", "rescue.Verdict = Lossless"),
		in("catalog/recovery.go", "case verdict == api.Verdict_VERDICT_LOSSLESS && (", "case false && ("))},
	{"keep the pending change after truncation", 200, 18, `change pending|^no convergence`, in("multiraft/log.go", "return index >= first })", "return false })")},
	{"skip the lease", 1000, 216, `^(two epochs|history of)`, in("node/standing.go", "int64(s.getUptime()) < s.leaseEnd.Load()", "s.leaseEnd.Load() > 0")},
	{"apply a retry again", 50, 3, `^history of`, in("multiraft/apply.go", "e.ticket) <= 0 {", "e.ticket) < 0 {")},
	{"say that an unanswered write took no effect", 50, 2, `refused.*and yet it was read`, in("router/call.go", "c.open > 0 && c.Op != wire.Read", "false")},
	{"keep the sets of a forced catalog", 300, 24, anyLoss, in("catalog/recovery.go", "len(q.InSync) > 0", "len(q.InSync) < 0")},
	{"apply entries by each replica's own clock", 10, 1, `^(disks: .*differ|history of|in-sync set)`,
		in("multiraft/apply.go", "in.machine.Apply(state, e.nowMs, command,", "in.machine.Apply(state, in.host.now.UnixMilli(), command,")},
	{"keep a removed replica", 50, 8, `which the catalog does not list`, in("node/janitor.go", "e.Delete(id, false)", "_ = id")},
	{"report a sync sequence before it is durable", 200, 11, `^false rollback`,
		in("store/batch.go", "b.write(b.sync)", "if counted { b.sequence.durable.Add(1) }\nb.write(b.sync)", "if counted && b.err == nil {", "if false {")},
}

// The bugs of a group share one build, since none can cause the violation of another.
var bugGroups = [][]bug{{
	{"skip the store check in the handshake", 100, 6, `^rollback`,
		in("transport/handshake.go", "t.config.Stores.VerifyOwnStores(ctx, l.peer.node, accepted)", "nil")},
	{"keep a replica whose checksum is outvoted", 200, 16, `^(disks: .*differ|no convergence: each of \d+ scrubs)`, in("multiraft/checksum.go", "in.envelope(wire.SumMismatch,", "in.envelope(wire.SumMatch,")},
	{"return from a policy change before all nodes have it", 500, 106, `^history of lasting-retained`,
		in("node/policy_change.go", "a.n.waitForPolicies(ctx)", "nil")},
}, {
	{"forget the positions that peers have sent", 200, 23, `^rollback`, in("node/verifier.go", "known = append(known, v.observed[store]...)", "_ = store")},
}, {
	{"admit a second process of a node", 100, 2, `^clone`, in("transport/admission.go", "p.incarnation != hello.Incarnation && len(p.inbound) > 0", "false")},
	{"record no store position", 200, 45, `^store position`, in("node/position_recorder.go", "if len(report) == 0 {", "if true {")},
	{"never wake a blocked read", 20, 1, `^blocked read`, in("multiraft/watch.go", "if w.after >= g.Progress.NewsIndex {", "if true {")},
	{"hide a possible loss", 100, 13, `^hidden loss`, in("catalog/recovery_resolution.go", "if revision > getResolvedRevision(part.Audit) &&", "if revision > 1<<62 &&")},
	{"shrink beyond the approved plan", 200, 8, `^approval`, in("plan/approval.go", "if r.Digest() == approved.Digest {", "if true {")},
	{"create a queue on a minority", 200, 3, `^initial voters`, in("catalog/queues.go", "voterCount < required {", "voterCount < 1 {")},
	{"retire a live node", 10, 1, `^retire guard`, in("catalog/nodes.go", "&& order.RequireEmpty {", "&& false {")},
	{"accept a call for another cluster", 10, 1, `^cluster ID`, in("node/admin.go", "expected != own {", "false {")},
}}

// requireCaught builds the simulator with all the bugs, and runs seeds until each has shown its violation.
func requireCaught(t *testing.T, group ...bug) {
	var edits []mutation.Edit
	var lastSeeds []simulation.Seed
	var maxSeed simulation.Seed
	uncaught := map[string]bug{}
	for _, b := range group {
		edits, lastSeeds, maxSeed = append(edits, b.edits...), append(lastSeeds, b.last), max(maxSeed, b.within)
		uncaught[b.name] = b
	}
	runAll(t, build(t, edits...), append(lastSeeds, span(1, maxSeed)...), func(report simulation.Report) bool {
		for name, b := range uncaught {
			index := slices.IndexFunc(report.Violations, regexp.MustCompile("(?m)"+b.violation).MatchString)
			if index >= 0 && report.Seed <= b.within {
				t.Logf("%s: seed %d: %.200s", name, report.Seed, report.Violations[index])
				delete(uncaught, name)
			}
		}
		return len(uncaught) > 0
	})
	require.Empty(t, slices.Sorted(maps.Keys(uncaught)), "these bugs caused no expected violation within their seeds")
}

func TestEachBugIsCaught(t *testing.T) {
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) { requireCaught(t, b) })
	}
	for index, group := range bugGroups {
		t.Run(fmt.Sprint("group ", index+1), func(t *testing.T) { requireCaught(t, group...) })
	}
}
