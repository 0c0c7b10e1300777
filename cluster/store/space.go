package store

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
)

const (
	// A disk with less than this free, or a twentieth of its size if that is less,
	// is full: the rest is for acknowledgements, deletions and compaction.
	maxReserveBytes = 2 << 30
	minReserveBytes = 256 << 20
	// Space that is set aside, so that a node can start after something else has filled its disk.
	ballastBytes = 128 << 20
	// Less garbage than this is left to Pebble's own compactions.
	minReclaimBytes = 16 << 20
)

// Full reports whether the disk is down to its reserve. Once full it stays so
// until a quarter more is free, so that service does not flap. It gives up the
// ballast when space is very short, and takes it again when there is plenty.
func (s *Store) Full(wasFull bool) bool { return checkSpace(s.disk, s.dir, wasFull) }

func checkSpace(disk vfs.FS, dir string, wasFull bool) (full bool) {
	usage, err := disk.GetDiskUsage(dir)
	if err != nil {
		return wasFull
	}
	reserve := min(max(usage.TotalBytes/20, minReserveBytes), maxReserveBytes)
	// The ballast is a courtesy, so failing to make or remove it is no reason to stop.
	if ballast := disk.PathJoin(dir, "ballast"); usage.AvailBytes < ballastBytes {
		_ = disk.Remove(ballast)
	} else if _, err := disk.Stat(ballast); errors.Is(err, fs.ErrNotExist) && usage.AvailBytes > 2*reserve+ballastBytes {
		if file, err := disk.Create(ballast, vfs.WriteCategoryUnspecified); err == nil {
			_ = errors.Join(file.Preallocate(0, ballastBytes), file.Close())
		}
	}
	if wasFull {
		reserve += reserve / 4
	}
	return usage.AvailBytes < reserve
}

// garbage is deleted data that may still take up space.
type garbage struct {
	mu          sync.Mutex
	bytes, seen uint64
	first, last api.DataID
}

// Freed notes that about that many bytes of a replica's data have been deleted.
func (s *Store) Freed(data api.DataID, bytes uint64) {
	g := &s.garbage
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.bytes == 0 {
		g.first, g.last = data, data
	}
	g.bytes, g.first, g.last = g.bytes+bytes, min(g.first, data), max(g.last, data)
}

// Reclaim gives the space of deleted data back, once deleting has paused since
// the last call, or at once on a full disk. Pebble does the same by itself only
// as more is written.
func (s *Store) Reclaim(ctx context.Context, full bool) error {
	g := &s.garbage
	g.mu.Lock()
	freed, first, last := g.bytes, g.first, g.last
	due := freed > 0 && full || freed >= minReclaimBytes && freed == g.seen
	if g.seen = freed; due {
		g.bytes, g.seen = 0, 0
	}
	g.mu.Unlock()
	if !due {
		return nil
	}
	// A flushed range tombstone lets Pebble drop whole files, which needs no free space.
	err := s.db.Flush()
	for _, kind := range []byte{logKey, stateKey} {
		from, to := makeKey(kind, first), makeKey(kind, last+1)
		size, sizeErr := s.db.EstimateDiskUsage(from, to)
		// Rewriting is worth it only where much of the range is garbage.
		if err = errors.Join(err, sizeErr); err == nil && size > 0 && size/4 <= freed {
			err = s.db.Compact(ctx, from, to, true)
		}
	}
	return s.describe(err)
}
