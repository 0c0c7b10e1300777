package node_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLease_MachineWasSuspended_HasExpired(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	n := c.nodes[2]
	c.isolate(n)
	require.True(t, n.status().Serving)
	n.suspendedFor.Store(int64(time.Minute))
	// A renewal that was in flight gives a lease that is timed from before the suspension.
	require.False(t, n.status().Serving)
}
