package queue

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/store"
)

// encodeLegacy returns command as version 1 logged it.
func encodeLegacy(command Command) []byte {
	data := command.Append(nil)
	if command.Op == OpFinishImport {
		data = data[:len(data)-2] // Length and Count, both 0.
	}
	data[0] = 1
	return data
}

// The expected digest is what the code of commit c8cec0c computes for the same log. It must never change.
func TestApply_LegacyLog_MatchesTheReleasedState(t *testing.T) {
	r, random, digest := newReplica(t), rand.New(rand.NewPCG(1, 2)), sha256.New()
	applyEntry := func(commands ...Command) {
		require.NoError(t, r.pass(func(state store.State) {
			for _, command := range commands {
				reply, _ := r.machine.Apply(state, r.nowMs, encodeLegacy(command), nil)
				digest.Write(reply)
			}
		}))
		require.NoError(t, r.batch.Update(r.data, func(state store.State) {
			state.Ascend(nil, nil, func(key, value []byte) bool {
				digest.Write(fmt.Appendf(nil, "%q=%q", key, value))
				return true
			})
		}))
		digest.Write(fmt.Append(nil, r.mark.FirstMs, r.mark.Length, r.mark.WrittenMs))
	}
	encodeRecord := func(ms uint64) []byte { return Record{Type: EntryRecord, ID: ID{Ms: ms}, Body: body}.Append(nil) }
	applyEntry(step(OpBeginImport, 1, 1), step(OpImport, 1, 1, encodeRecord(1), encodeRecord(2), []byte{99}))
	applyEntry(Command{Op: OpRetain, Length: 1}, step(OpFinishImport, 1, 1), add, createGroup)
	for i := range 300 {
		r.nowMs += random.Int64N(300) - 50
		explicit := Command{Op: OpAdd, ID: ID{Ms: uint64(r.nowMs + random.Int64N(400) - 200)}, Body: body}
		if i == 250 {
			explicit.ID.Ms *= 1000
		}
		applyEntry(Command{Op: OpRetain, Length: 40, TimeMs: 1000 * random.Int64N(4)}, explicit, add, deliver("c", 1))
	}
	require.Equal(t, "740f7e758e62d49163cacde8c633338522d39735880c561b5a9b1670c714f9d6", fmt.Sprintf("%x", digest.Sum(nil)))
}
