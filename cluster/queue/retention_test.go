package queue

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/store"
)

func TestRetentionDropsTheOldest(t *testing.T) {
	size := int64(len(body))
	for retention, kept := range map[Retention]uint64{
		{}: 300, {length: 7}: 7, {bytes: 10*size + 1}: 10, {bytes: 1}: 1, {ageMs: 1000}: 200, {ageMs: 999}: 100, {length: 150, ageMs: 1000}: 150,
	} {
		r := newReplica(t)
		for _, r.nowMs = range []int64{1000, 2000, 3000} {
			r.applyBytes(append([][]byte{retention.Command()}, slices.Repeat([][]byte{add.Append(nil)}, 100)...)...)
		}
		require.Equal(t, kept, r.mark.Length, retention)
		require.False(t, retention.Exceeded(&r.mark, r.nowMs))
		require.Equal(t, retention.ageMs > 0, retention.Exceeded(&r.mark, r.nowMs+2000))
	}
}

func TestRetentionEndsWithItsLogEntry(t *testing.T) {
	r := newReplica(t)
	require.NoError(t, r.pass(func(state store.State) { // Replicas differ in how many entries they apply in a pass.
		r.machine.Apply(state, r.nowMs, Retention{length: 1}.Command(), nil)
		r.machine.EndEntry(state)
		r.machine.Apply(state, r.nowMs, add.Append(nil), nil)
		r.machine.Apply(state, r.nowMs, add.Append(nil), nil)
	}))
	require.EqualValues(t, 2, r.mark.Length)
}
