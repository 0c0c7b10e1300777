package suite

import (
	"context"
	"time"

	"github.com/requorum/requorum/bench/machine"
	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/system"
)

// Limits measures the disk and the loopback interface with no broker running.
func (r *Runner) Limits(ctx context.Context) {
	const block = 1 << 20
	t := r.newTrial("This machine", 0, results.RowsOf(results.Limits))
	t.end(ctx, r.inFolder(func(dir string) error {
		t.limit(ctx, results.DiskLatency, messageBytes, func() ([]float64, error) { return machine.SyncedAppends(ctx, dir, 1, messageBytes) })
		t.limit(ctx, results.DiskRate, block, func() ([]float64, error) { return machine.SyncedAppends(ctx, dir, system.Founders, block) })
		t.limit(ctx, results.LoopbackLatency, messageBytes, func() ([]float64, error) { return machine.Transfers(ctx, messageBytes, true) })
		t.limit(ctx, results.LoopbackRate, block, func() ([]float64, error) { return machine.Transfers(ctx, block, false) })
		return nil
	}))
}

// limit turns the times of blocks of that size into the row's unit.
func (t *trial) limit(ctx context.Context, row results.Row, size int, transfer func() ([]float64, error)) {
	if !t.wants(row) {
		return
	}
	_ = t.measure(ctx, row, func(context.Context) (float64, error) { // The sample has the error, and the next row does not depend on it.
		began := time.Now()
		took, err := transfer()
		if err != nil || row.Unit == results.MBPerSecond {
			return float64(len(took)*size) / 1e6 / time.Since(began).Seconds(), err
		}
		return results.Median(took), nil
	})
}
