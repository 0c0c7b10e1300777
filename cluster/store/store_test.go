package store_test

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

func open(t require.TestingT, disk vfs.FS) *store.Store {
	s, err := store.Open("/store", store.Options{Disk: disk, Log: slog.Default()})
	require.NoError(t, err)
	return s
}

func update(batch *store.Batch, data api.DataID, change func(store.State)) {
	if err := batch.Update(data, change); err != nil {
		panic(err)
	}
}

func contents(batch *store.Batch, data api.DataID) map[string]string {
	found := map[string]string{}
	update(batch, data, func(state store.State) {
		state.Ascend(nil, nil, func(key, value []byte) bool {
			found[string(key)] = string(value)
			return true
		})
	})
	return found
}

func fill(batch *store.Batch, data api.DataID, count int) {
	update(batch, data, func(state store.State) {
		for i := range count {
			state.Set(fmt.Appendf(nil, "%04d", i), []byte("value"))
		}
	})
	batch.Publish()
}

func TestStateActsAsASortedMapAndSparesItsNeighbours(t *testing.T) {
	s := open(t, vfs.NewMem())
	defer func() { require.NoError(t, s.Close()) }()
	batch, data := s.NewBatch(), api.DataID(0)
	key := rapid.Custom(func(t *rapid.T) string { return fmt.Sprintf("%04d", rapid.IntRange(0, 700).Draw(t, "key")) })
	rapid.Check(t, func(t *rapid.T) {
		data += 2
		fill(batch, data+1, 1)
		fill(batch, data, 600)
		model := contents(batch, data)
		update(batch, data, func(state store.State) {
			for range 5 {
				from, to, set := key.Draw(t, "from"), key.Draw(t, "to"), key.Draw(t, "set")
				state.DeleteRange([]byte(from), []byte(to))
				maps.DeleteFunc(model, func(key, _ string) bool { return from <= key && key < to })
				state.Set([]byte(set), []byte(from))
				model[set] = from
				require.Equal(t, model[to], string(state.Get([]byte(to))))
			}
			state.Descend(nil, nil, func(key, _ []byte) bool {
				require.Equal(t, slices.Max(slices.Collect(maps.Keys(model))), string(key))
				return false
			})
		})
		require.NoError(t, batch.Commit())
		require.Equal(t, model, contents(batch, data))
		require.Len(t, contents(batch, data+1), 1)
	})
}

func TestCursorCopiesOneMomentAndACrashReclaimsHalfACopy(t *testing.T) {
	disk := vfs.NewCrashableMem()
	s := open(t, disk)
	batch := s.NewBatch()
	fill(batch, 1, 100)
	want, cursor := contents(batch, 1), s.NewCursor(1)
	fill(batch, 1, 200)
	batch.Stage(2)
	for last := false; !last; {
		var chunk []byte
		var err error
		chunk, last, err = cursor.Next(nil, 64)
		require.NoError(t, err)
		require.NoError(t, batch.PutChunk(2, chunk))
		require.ErrorIs(t, batch.PutChunk(3, chunk[:len(chunk)-1]), store.ErrBadChunk)
	}
	batch.RequireSync()
	require.NoError(t, batch.Commit())
	require.Equal(t, want, contents(batch, 2))
	require.NoError(t, cursor.Close())

	after := open(t, disk.CrashClone(vfs.CrashCloneCfg{}))
	require.NoError(t, after.ReclaimStaged())
	require.Empty(t, contents(after.NewBatch(), 2))
	require.Len(t, contents(after.NewBatch(), 1), 200)
	require.NoError(t, after.Close())
	require.NoError(t, s.Close())
}

func TestFailedSyncIsNeverRetried(t *testing.T) {
	var failing atomic.Bool
	s := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) && failing.Swap(false) {
			return errorfs.ErrInjected
		}
		return nil
	})))
	batch := s.NewBatch()
	failing.Store(true)
	for range 2 {
		batch.PutProgress(1, &api.Progress{Term: 1})
		batch.RequireSync()
		require.ErrorContains(t, batch.Commit(), "injected")
	}
}
