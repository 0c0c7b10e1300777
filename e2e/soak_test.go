//go:build soak

package e2e

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/soak"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/internal/testneed"
)

var soakSeed = flag.String("soak-seed", "1", "the seed of TestSoak")

func TestSoak(t *testing.T) {
	testneed.Program(t, "redis-server")
	scratch := t.TempDir()
	drill := testcluster.Launch(t, "requorum-local", []string{"TMPDIR=" + scratch}, "drill", "--seed", *soakSeed, "--json", "--keep")
	const slowest = 8 * time.Minute
	require.Eventually(t, func() bool { return !drill.Running() || strings.HasSuffix(drill.SoFar().Stdout, "\n}\n") }, slowest, 100*time.Millisecond)

	result := testcluster.Decode[struct {
		soak.Result
		Stack keptStack
	}](t, drill.SoFar())
	require.True(t, result.Passed, drill.SoFar().String())
	require.Equal(t, "redis", result.RunStore)
	for _, fault := range []soak.Fault{
		soak.NodesKilled, soak.NodesFrozen, soak.NodesCutOff, soak.ControlPlaneDown, soak.Disaster, soak.FalseDisaster, soak.LossyDisaster,
		soak.NodeKilledInRun, soak.WorkerKilledInRun, soak.TemporalKilledInRun, soak.RedisKilledInRun,
	} {
		require.Positive(t, result.Faults[fault], fault)
	}
	require.Positive(t, result.Lossless)
	require.Positive(t, result.Missing, "the ledger must see the loss that was caused on purpose")
	require.Greater(t, result.Acknowledged, 1000)
	require.GreaterOrEqual(t, result.Acked, result.Acknowledged-result.Missing)
	t.Logf("in %.0f s: %+v, %d lossless, %d unproven, faults %v", result.Seconds, *result.Report, result.Lossless, result.Unproven, result.Faults)

	require.Len(t, result.Stack.Nodes, 5)
	requireServed(t, result.Stack.UI)
	drill.Signal(os.Interrupt)
	require.Zero(t, drill.Result().Status, drill.SoFar().String())
	left, err := os.ReadDir(scratch)
	require.NoError(t, err)
	require.Empty(t, left)
}
