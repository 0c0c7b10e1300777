package gateway

import (
	"context"

	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp"
)

// Expire has queues drop what their policies no longer keep. A queue that fails stays as it was.
func (g *Gateway) Expire(ctx context.Context, names []string) error {
	calls := make([]resp.Call, len(names))
	for i, name := range names {
		calls[i] = resp.Call{Queue: name, Command: (&queue.Command{Op: queue.OpExists}).Append(nil)} // As a write, it gets the limits.
	}
	_, err := g.Ask(ctx, calls...)
	return err
}
