package store_test

import (
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

// written is a store that has flushed once, and has synced writes in its log.
func written(t *testing.T) (*vfs.MemFS, *store.Store) {
	disk := vfs.NewCrashableMem()
	s := open(t, disk)
	for i := range 20 {
		require.NoError(t, s.SaveIdentity(&api.Identity{Boots: uint64(i + 1)}))
		if i == 10 {
			s.Freed(1, 1)
			require.NoError(t, s.Reclaim(t.Context(), true))
		}
	}
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return disk, s
}

func TestNoFlippedBitInAJournalGoesUnnoticed(t *testing.T) {
	original, s := written(t)
	s.SyncReceipts()
	names, err := original.List("/store/db")
	require.NoError(t, err)
	slices.Sort(names)
	var log, manifest string
	for _, name := range names {
		if strings.HasSuffix(name, ".log") {
			log = name
		} else if strings.HasPrefix(name, "MANIFEST") {
			manifest = name
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		disk := original.CrashClone(vfs.CrashCloneCfg{})
		file, err := disk.OpenReadWrite("/store/db/"+rapid.SampledFrom([]string{log, manifest}).Draw(t, "file"), vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		contents, err := io.ReadAll(file)
		require.NoError(t, err)
		at := rapid.IntRange(0, len(contents)-1).Draw(t, "byte")
		_, err = file.WriteAt([]byte{contents[at] ^ 1<<rapid.IntRange(0, 7).Draw(t, "bit")}, int64(at))
		require.NoError(t, err)
		_, err = store.Open("/store", store.Options{Disk: disk, Log: slog.Default()})
		require.ErrorIs(t, err, store.ErrDamaged)
		_, err = store.Open("/store", store.Options{Disk: disk, Log: slog.Default(), ReadOnly: true})
		require.Error(t, err)
		if salvaged, err := store.Open("/store", store.Options{Disk: disk, Log: slog.Default(), ReadOnly: true, Salvage: true}); err == nil {
			require.ErrorIs(t, salvaged.Loss(), store.ErrDamaged)
			require.NoError(t, salvaged.Close())
		}
	})
}

func TestAPowerCutNeverPassesForDamage(t *testing.T) {
	original, s := written(t)
	fill(s.NewBatch(), 1, 300) // It is not synced.
	for seed := range uint64(30) {
		reopened := open(t, original.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(seed, 0))}))
		identity, err := reopened.Identity()
		require.NoError(t, err)
		require.EqualValues(t, 20, identity.Boots)
		require.NoError(t, reopened.Close())
	}
}

func TestALogThatCannotBeStartedFailsTheStoreAndNotTheProcess(t *testing.T) {
	var full atomic.Bool
	disk := vfs.NewCrashableMem()
	s := open(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && op.Kind == errorfs.OpCreate {
			return syscall.ENOSPC
		}
		return nil
	})))
	require.NoError(t, s.SaveIdentity(&api.Identity{Boots: 1}))
	full.Store(true)
	s.Freed(1, 1)
	go func() { _ = s.Reclaim(t.Context(), true) }() // A call into a failed store may never return.
	<-s.Failed()
	require.ErrorIs(t, s.SaveIdentity(&api.Identity{Boots: 2}), syscall.ENOSPC)
	identity, err := open(t, disk.CrashClone(vfs.CrashCloneCfg{})).Identity()
	require.NoError(t, err)
	require.EqualValues(t, 1, identity.Boots)
}

func TestAStartThatFailsBetweenTwoLogsLeavesASoundStore(t *testing.T) {
	original, s := written(t)
	s.SyncReceipts()
	disk := original.CrashClone(vfs.CrashCloneCfg{})
	var old string
	_, err := store.Open("/store", store.Options{Log: slog.Default(), Disk: errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if strings.HasSuffix(op.Path, ".log") && op.Kind == errorfs.OpOpen {
			old = op.Path
		} else if strings.HasSuffix(op.Path, ".log") && op.Kind == errorfs.OpCreate {
			_ = disk.Remove(old) // It has been flushed, so Pebble may have got to it by now.
			return syscall.ENOSPC
		}
		return nil
	}))})
	require.ErrorIs(t, err, syscall.ENOSPC)
	dir, err := disk.OpenDir("/store/db")
	require.NoError(t, err)
	require.NoError(t, dir.Sync())
	identity, err := open(t, disk.CrashClone(vfs.CrashCloneCfg{})).Identity()
	require.NoError(t, err)
	require.EqualValues(t, 20, identity.Boots)
}
