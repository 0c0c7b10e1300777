package queue

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const testEpochMs = 1_800_000_000_000

func addWithID(ms uint64) Command { return Command{Op: OpAdd, ID: ID{Ms: ms}, Body: body} }

// requireLengthAt reopens the machine and expires the queue at nowMs, as a node does for an idle one.
func (r *replica) requireLengthAt(limits Retention, nowMs int64, expected uint64) {
	r.t.Helper()
	r.nowMs, r.machine = nowMs, nil
	if limits.Exceeded(&r.mark, nowMs) {
		r.applyBytes(limits.Command())
	}
	require.Equal(r.t, expected, r.mark.Length)
	require.False(r.t, limits.Exceeded(&r.mark, nowMs), "the queue would be woken again")
}

func TestMaxAge_ExplicitID_CountsFromTheAddition(t *testing.T) {
	limits := Retention{ageMs: 2000}
	for _, ms := range []uint64{1, testEpochMs, testEpochMs * 1000} {
		r := newReplica(t)
		r.nowMs = testEpochMs
		r.applyBytes(limits.Command(), new(addWithID(ms)).Append(nil))
		r.requireLengthAt(limits, testEpochMs+1000, 1)
		r.applyBytes(limits.Command(), add.Append(nil))
		r.requireLengthAt(limits, testEpochMs+2000, 2)
		r.requireLengthAt(limits, testEpochMs+2001, 1)
		r.requireLengthAt(limits, testEpochMs+3001, 0)
	}
}

func TestMaxAge_ImportedEntry_CountsFromTheImport(t *testing.T) {
	r, limits := newReplica(t), Retention{ageMs: 2000}
	r.nowMs = testEpochMs
	r.apply(step(OpBeginImport, 1, 1))
	r.apply(step(OpImport, 1, 1, Record{Type: EntryRecord, ID: ID{Ms: 1}, Body: body}.Append(nil)))
	require.Equal(t, answerOK, string(r.applyBytes(limits.Command(), new(step(OpFinishImport, 1, 1)).Append(nil))))
	r.requireLengthAt(limits, testEpochMs+2000, 1)
	r.requireLengthAt(limits, testEpochMs+2001, 0)
}

func TestMaxAge_LegacyIDInMicroseconds_Expires(t *testing.T) {
	limits := Retention{ageMs: 2000}
	for _, isBusy := range []bool{false, true} {
		r := newReplica(t)
		r.nowMs = testEpochMs
		r.applyBytes(encodeLegacy(addWithID(testEpochMs*1000)), encodeLegacy(add))
		var added uint64
		for ; isBusy && added < 3; added++ {
			r.nowMs += 500
			r.applyBytes(limits.Command(), add.Append(nil))
		}
		r.requireLengthAt(limits, testEpochMs+2000, 2+added)
		r.requireLengthAt(limits, testEpochMs+2001, added)
	}
}

func TestMaxAge_LeaderClockBehind_AgesNothingEarly(t *testing.T) {
	r, limits := newReplica(t), Retention{ageMs: 2000}
	for _, r.nowMs = range []int64{testEpochMs, testEpochMs - 60_000, testEpochMs - 59_000} {
		r.applyBytes(limits.Command(), add.Append(nil))
	}
	r.nowMs = testEpochMs + 2000
	r.applyBytes(limits.Command())
	require.EqualValues(t, 3, r.mark.Length)
	r.requireLengthAt(limits, testEpochMs+2001, 0)
}

func TestMaxAge_AnyIDs_MatchesAModel(t *testing.T) {
	r, limits := newReplica(t), Retention{ageMs: 2000}
	rapid.Check(t, func(draw *rapid.T) {
		r.data, r.machine, r.nowMs = r.data+1, nil, testEpochMs
		type modelEntry struct {
			id      ID
			addedMs int64
		}
		var model []modelEntry
		for range 30 {
			r.nowMs += rapid.Int64Range(0, 700).Draw(draw, "elapsedMs")
			model = slices.DeleteFunc(model, func(e modelEntry) bool { return e.addedMs < r.nowMs-limits.ageMs })
			command := add
			switch rapid.IntRange(0, 5).Draw(draw, "operation") {
			case 0, 1:
				command = addWithID(rapid.SampledFrom([]uint64{1, testEpochMs - 9000, uint64(r.nowMs) + 6000, uint64(r.nowMs) * 1000}).Draw(draw, "ms"))
			case 2:
				command = Command{Op: OpSetID, ID: ID{Ms: 5}, Counter: Unset}
			case 3:
				if len(model) > 0 {
					index := rapid.IntRange(0, len(model)-1).Draw(draw, "index")
					command = Command{Op: OpDelete, IDs: []ID{model[index].id}}
					model = slices.Delete(model, index, index+1)
				}
			}
			if reply := r.applyBytes(limits.Command(), command.Append(nil)); command.Op == OpAdd && !IsError(reply) {
				model = append(model, modelEntry{r.machine.header.last, r.nowMs})
			}
			require.EqualValues(draw, len(model), r.mark.Length)
			require.EqualValues(draw, len(model)*len(body), r.mark.Bytes)
			if r.machine = nil; len(model) > 0 {
				require.EqualValues(draw, model[0].addedMs, r.mark.FirstMs)
			}
		}
	})
}

func TestMaxAge_ResumedImport_CountsFromItsEnd(t *testing.T) {
	r, limits := newReplica(t), Retention{ageMs: 1000}
	r.nowMs = testEpochMs
	for attempt := range uint64(2) {
		r.nowMs += 5000
		record := Record{Type: EntryRecord, ID: ID{Ms: attempt + 1}, Body: body}.Append(nil)
		for _, command := range []Command{step(OpBeginImport, 1, attempt+1), step(OpImport, 1, attempt+1, record)} {
			r.applyBytes(limits.Command(), command.Append(nil))
		}
	}
	r.applyBytes(limits.Command(), Retention{}.NewFinishImport(Import{Origin: 1, Attempt: 2}).Append(nil))
	finishedMs := r.nowMs
	r.requireLengthAt(limits, finishedMs+1000, 2)
	r.requireLengthAt(limits, finishedMs+1001, 0)
}
