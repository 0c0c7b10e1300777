package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

func TestInterruptedDrillLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for _, moment := range []string{"Starting", "(exit status 1)"} {
		scratch := t.TempDir()
		env := []string{"TMPDIR=" + scratch, "PATH=", "REQUORUM_RESP_PASSWORD=that-of-another-cluster", "TEMPORAL_NAMESPACE=elsewhere"}
		drill := testcluster.Launch(t, "requorum-local", env, "drill", "--seed", "1", "--queues", "10")
		drill.AwaitOutput("The run store is a folder")
		drill.AwaitOutput(moment)
		drill.Signal(os.Interrupt)
		requireFailure(t, drill.Result(), "interrupted")
		left, err := os.ReadDir(scratch)
		require.NoError(t, err)
		require.Empty(t, left)
	}
}

func TestDrillRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	for cause, args := range map[string][]string{
		"--queues must be": {"--queues", "1"},
		"--rate must be":   {"--rate", "0"},
		"raise --rate":     {"--rate", "10", "--queues", "1000"},
		"negative":         {"--duration", "-1s"},
		"--flat needs":     {"--flat", "--duration", "1m"},
		"the ledger holds": {"--duration", "100h"},
	} {
		result := testcluster.Launch(t, "requorum-local", nil, append([]string{"drill"}, args...)...).Result()
		require.Equal(t, 2, result.Status, result.String())
		require.Contains(t, result.Stderr, cause)
	}
}
