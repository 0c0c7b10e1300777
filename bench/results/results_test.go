package results

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMedianAndP99(t *testing.T) {
	require.Equal(t, 2.0, Median([]float64{9, 1, 2}))
	require.Equal(t, 2.5, Median([]float64{9, 1, 2, 3}))
	require.Equal(t, 9.0, P99([]float64{9, 1, 2}))
	var descending []float64
	for i := range 200 {
		descending = append(descending, float64(200-i))
	}
	require.Equal(t, 198.0, P99(descending))
}

func TestFileComesBackAndOtherVersionsAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	written := File{Samples: []Sample{{Row: Shrink.ID, Queues: 10, System: Subject, Outcome: HitLimit, Value: 30}}}
	require.NoError(t, written.Write(path))
	read, err := Read(path)
	require.NoError(t, err)
	require.Equal(t, written.Samples, read.Samples)

	require.NoError(t, os.WriteFile(path, []byte(`{"version": 2}`), 0o600))
	_, err = Read(path)
	require.ErrorContains(t, err, "version 2")
}
