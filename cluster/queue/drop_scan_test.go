package queue

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
)

func (r *replica) runDropScan(limits Retention) (count *api.DropCount, stepCount int) {
	scan := NewDropScan(limits)
	for ; !scan.IsDone(); stepCount++ {
		require.NoError(r.t, scan.Advance(r.applyBytes(scan.EncodeCommand())))
	}
	return scan.GetCount(), stepCount
}

func TestDropScan_LongQueue_ClassifiesEntriesInBoundedSteps(t *testing.T) {
	r := newReplica(t)
	r.fill(10_000, 3000)
	r.apply(ack(100, 1000))
	count, stepCount := r.runDropScan(Retention{length: 10})
	require.Equal(t, []uint64{9990, 6990, 2000}, []uint64{count.Entries, count.Undelivered, count.Pending})
	require.Equal(t, 9990*len(body)/maxScanBytes+1, stepCount)
	require.EqualValues(t, 10_000, r.mark.Length)
}

func TestDropScan_AnyLimits_CountsWhatRetentionDrops(t *testing.T) {
	r := newReplica(t)
	rapid.Check(t, func(draw *rapid.T) {
		r.data, r.machine, r.nowMs = r.data+1, nil, testEpochMs
		for range 20 {
			r.nowMs += rapid.Int64Range(0, 100).Draw(draw, "elapsedMs")
			r.apply(Command{Op: OpAdd, Flags: AutoID, Body: body[:rapid.IntRange(1, 100).Draw(draw, "size")]})
		}
		limits := Retention{
			rapid.Int64Range(0, 25).Draw(draw, "length"), rapid.Int64Range(0, 2000).Draw(draw, "bytes"), rapid.Int64Range(0, 2000).Draw(draw, "ageMs"),
		}
		count, _ := r.runDropScan(limits)
		r.applyBytes(limits.Command())
		require.Equal(draw, 20-r.mark.Length, count.Entries)
		require.Equal(draw, count.Entries, count.Undelivered)
	})
}
