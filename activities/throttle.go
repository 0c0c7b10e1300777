package activities

import (
	"context"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

// A leader paces a queue's chunks, but sends the first at once, and for a small
// queue that is all. So under a rate a batch also starts its queues a few at a
// time, and waits until the rate has paid for what they copied.

// admit counts the steps, from the first, that may be asked for now.
func admit(steps []openStep, bytesPerSecond uint64) int {
	if bytesPerSecond == 0 {
		return len(steps)
	}
	var load uint64
	for i, step := range steps {
		if load += step.Bytes - min(step.Bytes, step.CopiedBytes); i > 0 && !step.Asked && step.Bytes > 0 && load > bytesPerSecond/2 {
			return i
		}
	}
	return len(steps)
}

// cost is how many bytes a step has copied since its last result.
func (s *openStep) cost(result *api.ChangeResult) uint64 {
	copied := result.CopiedBytes
	if result.Outcome == api.ChangeResult_DONE {
		copied = max(copied, s.Bytes) // A new leader does not know what the last one sent.
	}
	return copied - min(copied, s.CopiedBytes)
}

// repay waits until the rate has paid for a debt of bytes, or the turn ends, and returns what is left of it.
func repay(ctx context.Context, debt, bytesPerSecond uint64, since, end time.Time) (uint64, error) {
	if bytesPerSecond == 0 {
		return 0, nil
	}
	due := time.Duration(min(float64(debt)/float64(bytesPerSecond), time.Hour.Seconds()) * float64(time.Second))
	select {
	case <-ctx.Done():
		return debt, ctx.Err()
	case <-time.After(min(due-time.Since(since), time.Until(end))):
	}
	return debt - min(debt, uint64(time.Since(since).Seconds()*float64(bytesPerSecond))), nil
}
