package localcli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/ledger"
)

func TestDemoFailsUnlessEveryCheckHolds(t *testing.T) {
	require.NoError(t, (&demoResult{Stuck: 3, Recovered: 3, Lossless: 3}).judge())
	require.NoError(t, (&demoResult{Stuck: 3, Recovered: 2, Unproven: 2, CatalogLost: true}).judge())

	lost := ledger.Report{Problems: []ledger.Problem{{Fault: ledger.Missing, Queue: "q", ID: "1-0"}}}
	for cause, result := range map[string]demoResult{
		"nothing was shown":      {},
		"but 2 were forced":      {Stuck: 3, Recovered: 2, Lossless: 2},
		"but 4 were forced":      {Stuck: 3, Recovered: 4, Lossless: 4},
		"but 0 were forced":      {Stuck: 3, CatalogLost: true},
		"verdicts are lossless":  {Stuck: 3, Recovered: 3, Lossless: 2, Unproven: 1},
		"nothing can be proved":  {Stuck: 3, Recovered: 3, Lossless: 3, CatalogLost: true},
		"disagrees with the led": {Stuck: 3, Recovered: 3, Lossless: 3, Report: lost},
	} {
		require.ErrorContains(t, result.judge(), cause)
		require.Contains(t, result.conclusion(), "FAILED")
	}
}
