package queue

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

// replica is a machine on a real store.
type replica struct {
	t       testing.TB
	batch   *store.Batch
	data    api.DataID
	kind    api.Kind
	machine *Machine
	mark    api.Mark
	nowMs   int64
	// reads counts the keys that the machine has asked for or visited.
	reads int
}

func openReplica(t testing.TB, disk vfs.FS, kind api.Kind) *replica {
	s, err := store.Open(t.TempDir(), store.Options{Disk: disk, Log: slog.Default()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return &replica{t: t, batch: s.NewBatch(), kind: kind, nowMs: 1000}
}

func newReplica(t testing.TB) *replica { return openReplica(t, vfs.NewMem(), api.Kind_KIND_STREAM) }

type countingState struct {
	store.State
	reads *int
}

func (s countingState) Get(key []byte) []byte {
	*s.reads++
	return s.State.Get(key)
}

func (s countingState) Ascend(from, to []byte, visit func(key, value []byte) bool) {
	*s.reads++
	s.State.Ascend(from, to, func(key, value []byte) bool {
		*s.reads++
		return visit(key, value)
	})
}

func (r *replica) pass(change func(state store.State)) error {
	err := r.batch.Update(r.data, func(state store.State) {
		if r.machine == nil {
			r.machine = Open(state, r.kind)
		}
		state = countingState{state, &r.reads}
		change(state)
		r.machine.EndEntry(state)
		r.machine.Flush(state, 0, &r.mark)
	})
	return errors.Join(err, r.batch.Commit())
}

// applyBytes applies one log entry and returns its last answer.
func (r *replica) applyBytes(commands ...[]byte) (answer []byte) {
	require.NoError(r.t, r.pass(func(state store.State) {
		for _, command := range commands {
			answer, _ = r.machine.Apply(state, r.nowMs, command, answer[:0])
		}
	}))
	return answer
}

func (r *replica) apply(command Command) string { return string(r.applyBytes(command.Append(nil))) }

func (r *replica) keys() (keys []string) {
	require.NoError(r.t, r.batch.Update(r.data, func(state store.State) {
		state.Ascend(nil, nil, func(key, _ []byte) bool {
			keys = append(keys, string(key))
			return true
		})
	}))
	return keys
}

var (
	body        = []byte("*2\r\n$1\r\nf\r\n$256\r\n" + strings.Repeat("v", 256) + "\r\n")
	add         = Command{Op: OpAdd, Flags: AutoID, Body: body}
	createGroup = Command{Op: OpCreateGroup, Group: "g", Counter: Unset}
)

func deliver(consumer string, count int64) Command {
	return Command{Op: OpReadGroup, Flags: Undelivered, Group: "g", Consumer: consumer, Count: count}
}

// ack acknowledges entries by their places among those that fill added.
func ack(from, count int) Command {
	command := Command{Op: OpAck, Group: "g"}
	for i := range count {
		command.IDs = append(command.IDs, ID{1000, uint64(from + i)})
	}
	return command
}

// fill adds entries, and makes the first ones pending in group g.
func (r *replica) fill(entries, pending int) {
	for range entries / 500 {
		r.applyBytes(slices.Repeat([][]byte{add.Append(nil)}, 500)...)
	}
	r.apply(createGroup)
	for range pending / 100 {
		r.apply(deliver("c", 100))
	}
}

func bulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

func TestIDsRiseWhenTimeGoesBack(t *testing.T) {
	r := newReplica(t)
	require.Equal(t, bulk("1000-0"), r.apply(add))
	r.nowMs, r.machine = 900, nil
	require.Equal(t, bulk("1000-1"), r.apply(add))
	r.nowMs = 2000
	r.apply(Command{Op: OpLength})
	want := &api.Mark{FirstMs: 1000, LastMs: 1000, LastSequence: 1, Length: 2, Bytes: uint64(2 * len(body)), WrittenMs: 900}
	require.True(t, proto.Equal(want, &r.mark), &r.mark)
}

func TestForcedRecovery(t *testing.T) {
	for verdict, next := range map[api.Verdict]string{
		api.Verdict_VERDICT_LOSSLESS: "1000-1", api.Verdict_VERDICT_UNPROVEN: "6001-0", api.Verdict_VERDICT_LOST: "6001-0",
	} {
		r := newReplica(t)
		r.apply(add)
		forced := &api.Forced{Epoch: 2, Audit: &api.Audit{Who: "ada"}, Decision: &api.Decision{Verdict: verdict}}
		require.NoError(t, r.pass(func(state store.State) {
			r.machine.Forced(state, r.nowMs, forced)
			require.Contains(t, string(state.Get(numberKey(auditPrefix, 2))), "ada")
		}))
		require.Equal(t, "1000-0", r.mark.LastID())
		r.machine = nil
		require.Equal(t, bulk(next), r.apply(add))
	}
}

func TestForcedRecoveryPassesIDsThatWereAheadOfTheClock(t *testing.T) {
	r := newReplica(t)
	r.apply(Command{Op: OpAdd, ID: ID{90_000, 3}, Body: body})
	require.NoError(t, r.pass(func(state store.State) { r.machine.Forced(state, r.nowMs, &api.Forced{}) }))
	require.Equal(t, bulk("90001-0"), r.apply(add))
}

func TestForced_DeadNodeClockWasAhead_PassesThatClock(t *testing.T) {
	r := newReplica(t)
	require.NoError(t, r.pass(func(state store.State) { r.machine.Forced(state, r.nowMs, &api.Forced{HighestClockMs: 60_000}) }))
	require.Equal(t, bulk("65001-0"), r.apply(add))
}

func TestIdempotentAdditionExpiresAndLeavesNothing(t *testing.T) {
	r, once := newReplica(t), add
	once.Flags, once.Producer, once.Token = AutoID|Idempotent, Digest([]byte("p")), Digest([]byte("1"))
	require.Equal(t, bulk("1000-0"), r.apply(once))
	r.nowMs, r.machine = 100_999, nil
	require.Equal(t, bulk("1000-0"), r.apply(once))
	r.nowMs++
	require.Equal(t, bulk("101000-0"), r.apply(once))
	r.nowMs += 100_000
	r.apply(Command{Op: OpTrim, Flags: TrimLength})
	require.Equal(t, []string{headerKey}, r.keys())
}

func TestAdditionNeitherReadsNorAllocates(t *testing.T) {
	r, command, reply := newReplica(t), add.Append(nil), make([]byte, 0, 64)
	require.NoError(t, r.pass(func(state store.State) {
		require.Zero(t, testing.AllocsPerRun(1000, func() { r.machine.Apply(state, r.nowMs, command, reply) }))
	}))
	require.Zero(t, r.reads)
	require.Less(t, len(r.keys()), 15)
}

func TestReadsDoNotGrowWithTheQueue(t *testing.T) {
	r := openReplica(t, vfs.NewMem(), api.Kind_KIND_QUEUE)
	r.fill(50_000, 30_000)
	r.apply(deliver("late", 1))
	for name, command := range map[string]Command{
		"XACK":            ack(15_000, 100),
		"XRANGE":          {Op: OpRange, ID: ID{1000, 25_000}, End: MaxID, Count: 10},
		"XREADGROUP":      deliver("c", 100),
		"history":         {Op: OpReadGroup, Group: "g", Consumer: "late"},
		"XAUTOCLAIM":      {Op: OpAutoClaim, Group: "g", Consumer: "d", Count: 10},
		"XPENDING":        {Op: OpPendingSummary, Group: "g"},
		"XADD and MAXLEN": {Op: OpAdd, Flags: AutoID | TrimLength, Length: 49_999, Body: body},
	} {
		r.reads = 0
		require.False(t, IsError([]byte(r.apply(command))), name)
		require.Less(t, r.reads, 16, name)
	}
}

func TestConsumedQueueKeepsOnlyItsRecords(t *testing.T) {
	r := openReplica(t, vfs.NewMem(), api.Kind_KIND_QUEUE)
	r.fill(1000, 1000)
	for _, from := range []int{500, 900, 0, 200, 100, 300, 800, 400, 700, 600} {
		require.Equal(t, ":100\r\n", r.apply(ack(from, 100)))
	}
	require.Zero(t, r.mark.Length+r.mark.Bytes)
	require.Len(t, r.keys(), 3, "the header, the group and the consumer")
}

func TestDamageFailsTheState(t *testing.T) {
	intact := newReplica(t)
	intact.fill(500, 100)
	for _, key := range intact.keys() {
		if strings.Contains(key, ownersSection+"\x00\x00\x00\x01c") {
			continue // Its value is never read.
		}
		r := newReplica(t)
		r.fill(500, 100)
		require.NoError(t, r.pass(func(state store.State) { state.Set([]byte(key), append(state.Get([]byte(key)), 0)) }))
		r.machine = nil
		require.ErrorContains(t, r.pass(func(state store.State) {
			r.machine.Apply(state, r.nowMs, (&Command{Op: OpFullStreamInfo}).Append(nil), nil)
		}), "is damaged", "%q", key)
	}
}

func TestApply_UndecodableCommand_FailsTheState(t *testing.T) {
	r, whole := newReplica(t), add.Append(nil)
	r.apply(step(OpBeginImport, 1, 1))
	encode := func(c Command) []byte { return c.Append(nil) }
	inTransaction := func(part []byte) []byte { return encode(Command{Op: OpTransaction, Body: AppendPart(nil, part)}) }
	commands := [][]byte{
		append([]byte{commandVersion + 1}, whole[1:]...), append(slices.Clone(whole), 0),
		encode(Command{}), encode(Command{Op: opLimit}), inTransaction(whole[:5]), inTransaction(inTransaction(whole)),
		encode(Command{Op: OpTransaction, Body: []byte{0}}), encode(Command{Op: OpCountDrops}), encode(step(OpImport, 1, 1, []byte{99})),
	}
	for size := range whole {
		commands = append(commands, whole[:size])
	}
	for _, command := range commands {
		r.machine = nil
		err := r.pass(func(state store.State) { r.machine.Apply(state, r.nowMs, command, nil) })
		require.ErrorIs(t, err, store.ErrDamaged, "%x", command)
		require.ErrorContains(t, err, "cannot decode a committed command")
	}
}

// FuzzApply checks that no bytes make a machine panic, or disagree with its own header.
func FuzzApply(f *testing.F) {
	for op := range opLimit + 1 {
		for _, flags := range []Flags{0, Undelivered | TrimLength | Force, TrimID | OnlyAcknowledged | AutoID} {
			command := ack(90, 20)
			command.Op, command.Flags, command.Count, command.Body = op, flags, 5, AppendPart(nil, add.Append(nil))
			f.Add(command.Append(nil), add.Append(nil))
		}
	}
	r := openReplica(f, vfs.NewMem(), api.Kind_KIND_QUEUE)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r.t, r.machine = t, nil
		r.data++
		small := Command{Op: OpAdd, Flags: AutoID}
		r.applyBytes(slices.Repeat([][]byte{small.Append(nil)}, 200)...)
		r.apply(createGroup)
		r.apply(deliver("c", 100))
		err := r.pass(func(state store.State) {
			for _, command := range [][]byte{first, second, first} {
				r.machine.Apply(state, r.nowMs, command, nil)
			}
		})
		if err != nil {
			require.ErrorContains(t, err, "cannot decode a committed command")
			return
		}
		require.True(t, strings.HasPrefix(r.apply(Command{Op: OpRange, End: MaxID}), fmt.Sprintf("*%d\r", r.mark.Length)))
	})
}
