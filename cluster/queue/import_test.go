package queue

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

func (r *replica) export() (records [][]byte) {
	require.NoError(r.t, r.pass(func(state store.State) {
		require.NoError(r.t, Export(state, func(part *api.ExportPart) error {
			return EachRecord(part.Records, func(record Record) error {
				records = append(records, record.Append(nil))
				return nil
			})
		}))
	}))
	return records
}

const answerOK = "+OK\r\n"

func step(op Op, origin, attempt uint64, records ...[]byte) Command {
	return Command{Op: op, Import: Import{Origin: origin, Attempt: attempt}, Body: slices.Concat(records...)}
}

func TestImportedQueueBehavesAsItsSource(t *testing.T) {
	source, target := newReplica(t), newReplica(t)
	rapid.Check(t, func(r *rapid.T) {
		source.data, source.machine, target.data, target.machine = source.data+1, nil, target.data+1, nil
		commands := rapid.SliceOfN(rapid.Custom(func(r *rapid.T) Command {
			some, consumer := ack(rapid.IntRange(0, 499).Draw(r, "from"), rapid.IntRange(1, 90).Draw(r, "count")), rapid.StringMatching("[abc]").Draw(r, "consumer")
			return rapid.SampledFrom([]Command{
				some, deliver(consumer, int64(3*len(some.IDs))), {Op: OpDelete, IDs: some.IDs}, {Op: OpReadGroup, Group: "g", Consumer: consumer},
				{Op: OpClaim, Group: "g", Consumer: consumer, IDs: some.IDs, Counter: Unset}, {Op: OpDeleteConsumer, Group: "g", Consumer: consumer},
			}).Draw(r, "command")
		}), 3, 8)
		source.fill(500, 200)
		for _, command := range commands.Draw(r, "before") {
			source.apply(command)
		}
		require.Equal(r, answerOK, target.apply(step(OpBeginImport, 1, 1)))
		for part := range slices.Chunk(source.export(), rapid.IntRange(20, 1000).Draw(r, "part")) {
			require.Equal(r, answerOK+answerOK, target.apply(step(OpImport, 1, 1, part...))+target.apply(step(OpImport, 1, 1, part...)))
		}
		require.Equal(r, answerOK, target.apply(step(OpFinishImport, 1, 1)))
		for _, command := range append(commands.Draw(r, "after"), Command{Op: OpFullStreamInfo}) {
			require.Equal(r, source.apply(command), target.apply(command))
		}
	})
}

func TestImportNeverOverwrites(t *testing.T) {
	r, entry := newReplica(t), Record{Type: EntryRecord, ID: ID{Ms: 1}, Body: body}.Append(nil)
	for i, expected := range []struct {
		command Command
		answer  string
	}{
		{step(OpBeginImport, 1, 1), answerOK},
		{step(OpImport, 1, 1, entry), answerOK},
		{add, "-IMPORTING "},
		{Command{Op: OpLength}, "-IMPORTING "},
		{step(OpBeginImport, 2, 2), "never overwrites"},
		{step(OpBeginImport, 1, 3), answerOK},
		{step(OpImport, 1, 1, entry), "another import"},
		{step(OpFinishImport, 1, 3), answerOK},
		{add, "1000-0"},
		{step(OpBeginImport, 1, 4), "never overwrites"},
		{Command{Op: OpLength}, ":2"},
	} {
		r.machine = nil
		require.Contains(t, r.apply(expected.command), expected.answer, i)
	}
}

func TestImportThatRetentionHasCutIsNotReopened(t *testing.T) {
	r := newReplica(t)
	r.apply(step(OpBeginImport, 1, 1))
	r.apply(step(OpImport, 1, 1, Record{Type: EntryRecord, ID: ID{Ms: 1}, Body: body}.Append(nil)))
	r.apply(step(OpFinishImport, 1, 1))
	r.nowMs += 11
	r.applyBytes(Retention{ageMs: 10}.Command())
	require.Zero(t, r.mark.Length)
	require.Contains(t, r.apply(step(OpBeginImport, 1, 2)), "never overwrites")
}

func TestFinishImport_RetentionWouldDrop_NeedsThoseLimitsAccepted(t *testing.T) {
	r, claim, limits := newReplica(t), Import{Origin: 1, Attempt: 1}, Retention{length: 1, ageMs: 50}
	r.apply(step(OpBeginImport, 1, 1))
	for ms := range uint64(3) {
		r.apply(step(OpImport, 1, 1, Record{Type: EntryRecord, ID: ID{Ms: ms + 1}, Body: body}.Append(nil)))
	}
	finish := func(accepted Retention) string {
		return string(r.applyBytes(limits.Command(), accepted.NewFinishImport(claim).Append(nil)))
	}
	require.Contains(t, finish(Retention{}), "not confirmed")
	require.Contains(t, finish(Retention{length: 2}), "not confirmed")
	require.Contains(t, r.apply(add), "-IMPORTING")
	require.EqualValues(t, 3, r.mark.Length)
	require.Equal(t, answerOK, finish(limits))
	r.applyBytes(limits.Command())
	require.EqualValues(t, 1, r.mark.Length)
}

// FuzzParseImportStep checks that no step that a node accepts from a caller can stop a replica.
func FuzzParseImportStep(f *testing.F) {
	record := Record{Type: EntryRecord, ID: ID{Ms: 1}, Body: body}.Append(nil)
	for _, command := range []Command{
		step(OpImport, 1, 1, record), step(OpImport, 1, 1, record[:9]), step(OpImport, 1, 1, record, []byte{99, 0, 0}),
		step(OpFinishImport, 1, 1), {Op: OpCountDrops}, {Op: OpTransaction, Body: []byte{1}},
	} {
		f.Add(command.Append(nil))
		f.Add(encodeLegacy(command))
	}
	r := newReplica(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		r.t, r.machine = t, nil
		r.data++
		if command, err := ParseImportStep(data); err == nil {
			r.apply(step(OpBeginImport, 1, 1))
			require.NotEmpty(t, r.apply(command))
		}
	})
}
