// Package store keeps the logs, state and records of many replicas in one Pebble database.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// Format is the version of the keys and records in a store.
const Format = 2

const (
	memTableBytes = 32 << 20
	// Pebble takes its two memtables out of the cache's budget.
	cacheBytes = 2*memTableBytes + 24<<20
)

// Options say how to open a store.
type Options struct {
	Disk     vfs.FS
	Log      *slog.Logger
	ReadOnly bool
	// Salvage, with ReadOnly, opens a store that no longer matches its receipts. Loss then says so.
	Salvage bool
}

// Store is one disk of a node. It is safe for concurrent use.
type Store struct {
	dir      string
	disk     vfs.FS
	db       *pebble.DB
	health   *health
	receipts *receipts
	garbage  garbage
	loss     error
	backlog  atomic.Int32

	sequences [writerCount]sequence
	// readerOptions open a table outside the database, with no cache.
	readerOptions sstable.ReaderOptions
}

// Open opens the store in dir, or makes an empty one.
func Open(dir string, options Options) (*Store, error) {
	health := &health{log: options.Log.With("store", dir), failed: make(chan struct{})}
	receipts := &receipts{}
	db, err := openDatabase(dir, options, health, receipts)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return nil, fmt.Errorf("%w %s: another process has it open; stop that one first", ErrRefused, dir)
	case errors.Is(err, pebble.ErrDBDoesNotExist):
		return nil, fmt.Errorf("%s holds no store, or its database has lost its manifest", dir)
	case err != nil:
		return nil, fmt.Errorf("open store %s: %w", dir, err)
	}
	s := &Store{dir: dir, disk: options.Disk, db: db, health: health, receipts: receipts, readerOptions: pebble.DefaultOptions().MakeReaderOptions()}
	identity, err := s.Identity()
	if err == nil && identity.Format <= Format {
		err = s.loadSequences()
	}
	if options.ReadOnly {
		if _, s.loss = checkReceipts(options.Disk, options.Disk.PathJoin(dir, "db")); !options.Salvage {
			err = cmp.Or(s.loss, err)
		}
	}
	if err == nil && identity.Format > Format {
		err = fmt.Errorf("%w %s: it has format %d, and this release reads up to %d; run a newer release", ErrRefused, dir, identity.Format, Format)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func openDatabase(dir string, options Options, health *health, receipts *receipts) (*pebble.DB, error) {
	disk := options.Disk
	if !options.ReadOnly {
		if err := options.Disk.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		checkSpace(options.Disk, dir, false) // Opening writes, so it may need the ballast's space.
		if err := syncDirectory(options.Disk, options.Disk.PathDir(dir)); err != nil {
			return nil, err
		}
		disk = watchedDisk{disk, health, receipts}
	}
	path := options.Disk.PathJoin(dir, "db")
	files, _ := options.Disk.List(path) // Opening reports whatever is wrong with it.
	if options.ReadOnly && len(files) == 0 {
		return nil, pebble.ErrDBDoesNotExist
	}
	settings := &pebble.Options{
		// Without its manifest, Pebble would start afresh and delete the data as strays.
		ErrorIfNotExists: slices.ContainsFunc(files, func(name string) bool { return strings.HasSuffix(name, ".sst") || strings.HasSuffix(name, ".log") }),
		FS:               disk,
		Logger:           health,
		EventListener:    health.events(),
		ReadOnly:         options.ReadOnly,
		// Older formats cannot tell a damaged log from a torn tail.
		FormatMajorVersion:    pebble.FormatValueSeparation,
		CacheSize:             cacheBytes,
		MemTableSize:          memTableBytes,
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: stoppedSublevels,
		LBaseMaxBytes:         512 << 20,
	}
	settings.Levels[0] = pebble.LevelOptions{
		BlockSize:    32 << 10,
		FilterPolicy: bloom.FilterPolicy(10),
		// Most of what reaches level 0 is soon rewritten or deleted.
		Compression: func() *sstable.CompressionProfile { return sstable.NoCompression },
	}
	settings.Levels[1].Compression = func() *sstable.CompressionProfile { return sstable.FastestCompression }
	settings.TargetFileSizes[0] = 16 << 20
	return health.open(path, settings)
}

func syncDirectory(disk vfs.FS, path string) error {
	dir, err := disk.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Loss says why a salvaged store may lack writes that it had synced, or is nil.
func (s *Store) Loss() error { return s.loss }

// Dir is where the store is.
func (s *Store) Dir() string { return s.dir }

// Close makes everything written durable, and releases the store.
func (s *Store) Close() error {
	if s.Failure() != nil {
		return nil
	}
	return cmp.Or(s.db.Close(), s.Failure())
}

// Identity says whose store this is. It is empty for a new one.
func (s *Store) Identity() (*api.Identity, error) {
	identity := &api.Identity{}
	_, err := s.read([]byte{identityKey}, identity)
	return identity, err
}

// SaveIdentity replaces the identity, durably.
func (s *Store) SaveIdentity(identity *api.Identity) error {
	identity.Format = Format
	batch := s.NewBatch()
	batch.put([]byte{identityKey}, identity)
	batch.RequireSync()
	return batch.Commit()
}

func (s *Store) read(key []byte, into proto.Message) (found bool, err error) {
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	}
	if err == nil {
		err = errors.Join(proto.Unmarshal(value, into), closer.Close())
	}
	return true, s.describe(err)
}

// scan visits [from, to) until visit returns false or fails.
func (s *Store) scan(from, to []byte, visit func(key, value []byte) (bool, error)) error {
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return s.describe(err)
	}
	for more := iterator.First(); more; more = more && err == nil && iterator.Next() {
		more, err = visit(iterator.Key(), iterator.Value())
	}
	return s.describe(errors.Join(err, iterator.Close()))
}

func (s *Store) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("store %s: %w", s.dir, markDamage(err))
}
