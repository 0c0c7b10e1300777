package api

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestStoreHistory_CheckPositions_Seeded runs a store through writes and restarts, and restores a random snapshot.
func TestStoreHistory_CheckPositions_Seeded(t *testing.T) {
	const store StoreID = 7
	for seed := range uint64(300) {
		random, observed := rand.New(rand.NewPCG(seed, 0)), ObservedPositions{}
		restart := func(history StoreHistory) StoreHistory {
			last := history[len(history)-1]
			return history.Extend(store, NewID[IncarnationID](random.Uint64), last.QueueSequence, last.CatalogSequence)
		}
		history := StoreHistory(nil).Extend(store, 2, 0, 0)
		var snapshot StoreHistory
		var isSnapshotBehind, hasChanged bool
		stepCount := 1 + random.IntN(1000)
		snapshotStep := random.IntN(stepCount)
		for step := range stepCount {
			last := history[len(history)-1]
			switch random.IntN(3) {
			case 0:
				history = restart(history)
			case 1:
				history = history.Advance(last.QueueSequence+1, last.CatalogSequence)
			default:
				history = history.Advance(last.QueueSequence, last.CatalogSequence+1)
			}
			if hasChanged = step > snapshotStep; step == snapshotStep {
				snapshot = history
			}
			if position := history[len(history)-1]; random.IntN(20) == 0 {
				observed.Merge(position)
				require.True(t, position.IsCoveredBy(observed[store]), "seed %d", seed)
				isSnapshotBehind = isSnapshotBehind || hasChanged
			}
			require.NoError(t, history.CheckPositions(observed[store]), "seed %d: an honest store was rejected", seed)
		}
		require.LessOrEqual(t, len(history), maxHistoryLength)
		require.Equal(t, isSnapshotBehind, restart(snapshot).CheckPositions(observed[store]) != nil, "seed %d", seed)
	}
}

func TestStoreHistory_CheckPositions_CopyThatKeepsRestarting(t *testing.T) {
	copied := StoreHistory(nil).Extend(7, 2, 10, 10)
	original := copied.Advance(11, 10)
	for start := range 2 * maxHistoryLength {
		copied = copied.Extend(7, IncarnationID(3+start), 10, 10)
	}
	require.ErrorContains(t, copied.CheckPositions(original), "lacks 1 synced writes")
}
