package system

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// RetryPause is how long every retry waits, for every system. It bounds what retrying adds to a time.
const RetryPause = 20 * time.Millisecond

// Poll returns once there is no obstacle. If the context ends first, the error holds both that and the last obstacle.
func Poll(ctx context.Context, obstacle func() error) error {
	var last error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		last = obstacle()
		return struct{}{}, last
	}, backoff.WithBackOff(backoff.NewConstantBackOff(RetryPause)), backoff.WithMaxElapsedTime(0))
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), last)
	}
	return err
}
