package store

import (
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

const scrubbedStateCount, scrubbedKeyCount = 6, 40

// openFilledStore returns a store whose one table holds several states, with every block in its cache.
func openFilledStore(t *testing.T, disk vfs.FS, valueBytes int) *Store {
	s, err := Open("/store", Options{Disk: disk, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	require.NoError(t, s.SaveIdentity(&api.Identity{}))
	batch := s.NewBatch()
	for data := range api.DataID(scrubbedStateCount) {
		require.NoError(t, batch.Update(data, func(state State) {
			for index := range uint64(scrubbedKeyCount) {
				state.Set(binary.BigEndian.AppendUint64(nil, index), make([]byte, valueBytes))
			}
		}))
	}
	require.NoError(t, errors.Join(batch.Commit(), s.db.Flush()))
	for data := range api.DataID(scrubbedStateCount) {
		require.Equal(t, scrubbedKeyCount, countKeys(t, s, data))
	}
	return s
}

func countKeys(t *testing.T, s *Store, data api.DataID) (count int) {
	require.NoError(t, s.NewBatch().Update(data, func(state State) {
		state.Ascend(nil, nil, func(_, _ []byte) bool { count++; return true })
	}))
	return count
}

// flipBit flips one bit in place, in the newest file whose name has that part.
func flipBit(t *testing.T, disk vfs.FS, namePart string, pickOffset func(size int) int) {
	names, err := disk.List("/store/db")
	require.NoError(t, err)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, namePart) || strings.HasPrefix(name, "marker") })
	file, err := disk.OpenReadWrite("/store/db/"+slices.Max(names), vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	contents, err := io.ReadAll(file)
	require.NoError(t, err)
	offset := pickOffset(len(contents))
	_, err = file.WriteAt([]byte{contents[offset] ^ 8}, int64(offset))
	require.NoError(t, errors.Join(err, file.Close()))
}

func scrubFiles(t *testing.T, s *Store) (spans []DamagedSpan, byteCount int, err error) {
	err = s.ScrubFiles(t.Context(), func(count int) error { byteCount += count; return nil }, func(span DamagedSpan) error {
		spans = append(spans, span)
		return nil
	})
	return spans, byteCount, err
}

func TestScrubFiles_IntactStore_ThrottlesEveryByte(t *testing.T) {
	spans, byteCount, err := scrubFiles(t, openFilledStore(t, vfs.NewMem(), 3000))
	require.NoError(t, err)
	require.Empty(t, spans)
	require.Greater(t, byteCount, scrubbedStateCount*scrubbedKeyCount*3000)
}

func TestScrubFiles_FlippedBit_IsFoundAndExcised(t *testing.T) {
	for seed := range uint64(4) { // Pebble searches each damaged block for the flipped bit, which is slow.
		random, disk := rand.New(rand.NewPCG(seed, 0)), vfs.NewMem()
		s := openFilledStore(t, disk, []int{700, 3000}[seed%2])
		flipBit(t, disk, ".sst", func(size int) int { return random.IntN(size * 3 / 4) }) // The rest holds the identity and the index.
		spans, _, err := scrubFiles(t, s)
		require.NoError(t, err, "seed %d", seed)
		require.Len(t, spans, 1, "seed %d", seed)

		require.NoError(t, s.Excise(t.Context(), spans[0]), "seed %d", seed)
		again, _, err := scrubFiles(t, s)
		require.NoError(t, err, "seed %d", seed)
		require.Empty(t, again, "seed %d", seed)
		// An overlapping table makes the compaction read and rewrite what is left of the damaged one.
		require.NoError(t, errors.Join(s.db.Set([]byte{stateKey}, nil, nil), s.db.Set([]byte{tombstoneKey}, nil, nil)))
		require.NoError(t, s.db.Compact(t.Context(), []byte{0}, []byte{0xff}, false), "seed %d", seed)
		require.NoError(t, s.Failure(), "seed %d", seed)
		affectedCount := 0
		for data := range api.DataID(scrubbedStateCount) {
			if spans[0].OverlapsState(data) {
				affectedCount++
			} else {
				require.Equal(t, scrubbedKeyCount, countKeys(t, s, data), "seed %d: state %d is outside the span", seed, data)
			}
		}
		require.Contains(t, []int{1, 2, 3}, affectedCount, "seed %d", seed)
	}
}

func TestScrubFiles_DamageOutsideReplicas_IsTheStores(t *testing.T) {
	for name, pickOffset := range map[string]func(int) int{
		".sst":     func(size int) int { return size - 200 },
		"MANIFEST": func(size int) int { return size / 2 },
	} {
		disk := vfs.NewMem()
		s := openFilledStore(t, disk, 3000)
		flipBit(t, disk, name, pickOffset)
		_, _, err := scrubFiles(t, s)
		require.ErrorIs(t, err, ErrDamaged, name)
	}
}
