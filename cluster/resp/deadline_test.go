package resp

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

// slowDeletions is a backend whose deletions take a tenth of a second, and fail at their deadline.
type slowDeletions struct{ *oneStore }

func (s slowDeletions) Delete(ctx context.Context, names []string) (int, error) {
	select {
	case <-time.After(100 * time.Millisecond):
		return s.oneStore.Delete(ctx, names)
	case <-ctx.Done():
		return 0, fmt.Errorf("%w: it timed out", ErrNotApplied)
	}
}

func TestDeadline_BlockAfterDelete_EndsBeforeTheClientResends(t *testing.T) {
	t.Parallel()
	_, address := listen(t, newBackend(t, api.Kind_KIND_STREAM), Limits{CommandTimeout: 2 * time.Second})
	c := dial(t, "tcp", address)
	c.do("CLIENT SETINFO LIB-NAME redis-py")
	nilReply := c.do("XREAD STREAMS control 0")
	c.send("DEL orders", "XREAD BLOCK 0 STREAMS control $")
	c.read()
	require.Equal(t, nilReply, c.read().String())
}

func TestDeadline_LongHealthyPipelineOfRedisPy_Succeeds(t *testing.T) {
	t.Parallel()
	_, address := listen(t, slowDeletions{newBackend(t, api.Kind_KIND_STREAM)}, Limits{CommandTimeout: 2 * time.Second})
	c := dial(t, "tcp", address)
	c.do("CLIENT SETINFO LIB-NAME redis-py")
	commands := []string{"XADD log * m 1"}
	for index := range 25 {
		commands = append(commands, fmt.Sprint("DEL q", index))
	}
	c.send(commands...)
	for range commands {
		require.NotContains(t, c.read().String(), "timed out")
	}
}
