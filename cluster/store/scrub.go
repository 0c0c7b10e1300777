package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
)

// DamagedSpan is a range of keys, within replicas' states or within their logs, that one table cannot be read across.
type DamagedSpan struct {
	Cause string
	// The range is [start, end).
	start, end []byte
}

func (d DamagedSpan) overlaps(start, end []byte) bool {
	return bytes.Compare(start, end) < 0 && bytes.Compare(start, d.end) < 0 && bytes.Compare(d.start, end) < 0
}

// OverlapsState reports whether the span includes part of the state with that ID.
func (d DamagedSpan) OverlapsState(data api.DataID) bool {
	return d.overlaps(makeKey(stateKey, data), makeKey(stateKey, data+1))
}

// OverlapsRecord reports whether the span includes part of a replica's state, or of its untruncated log.
func (d DamagedSpan) OverlapsRecord(record Record) bool {
	data, progress := record.Replica.Data, record.Progress
	return d.OverlapsState(data) || d.overlaps(appendEntryKey(nil, data, progress.TruncatedIndex+1), appendEntryKey(nil, data, progress.LastIndex+1))
}

// Excise deletes every key in the span, without reading the damaged blocks. Compaction, which
// would fail on them and take the store with it, then never meets them.
func (s *Store) Excise(ctx context.Context, span DamagedSpan) error {
	return s.describe(s.db.Excise(ctx, pebble.KeyRange{Start: span.start, End: span.end}))
}

// ScrubFiles reads the manifest and every table from the disk, past all caches, and checks their checksums. It calls
// throttle before each read, and report for each damaged span. Damage to anything but replicas' data is an ErrDamaged.
func (s *Store) ScrubFiles(ctx context.Context, throttle func(byteCount int) error, report func(DamagedSpan) error) error {
	if err := s.checkManifest(); err != nil {
		return s.describe(err)
	}
	levels, err := s.db.SSTables()
	if err != nil {
		return s.describe(err)
	}
	isIntact := true
	for _, table := range slices.Concat(levels...) {
		span, err := s.scrubTable(ctx, table, throttle)
		if err == nil && span != nil {
			isIntact, err = false, report(*span)
		}
		if isUnreadable(err) {
			return s.describe(fmt.Errorf("%w: table %s: %w", ErrDamaged, table.BackingSSTNum, err))
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) { // Compaction has read and replaced a table that is gone.
			return s.describe(err)
		}
	}
	if !isIntact { // A flush can start a compaction, which would fail on the damage before that is excised.
		return nil
	}
	// Idle data can stay in the write-ahead log for months. A flush writes it anew from memory, and retires that file.
	return s.describe(s.db.Flush())
}

func isUnreadable(err error) bool {
	return pebble.IsCorruptionError(err) || errors.Is(err, syscall.EIO)
}

func (s *Store) checkManifest() error {
	encoded := make([]byte, receiptSize)
	if _, err := s.receipts.file.ReadAt(encoded, int64(manifestSlot)*receiptSize); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	manifest, isValid := decodeReceipt(encoded)
	if !isValid {
		return nil
	}
	return manifest.check(s.disk, s.disk.PathJoin(s.dir, "db"), nil)
}

// throttledFile is a table's file, read at a bounded rate.
type throttledFile struct {
	vfs.File
	throttle func(byteCount int) error
}

func (f throttledFile) ReadAt(buffer []byte, offset int64) (int, error) {
	if err := f.throttle(len(buffer)); err != nil {
		return 0, err
	}
	return f.File.ReadAt(buffer, offset)
}

// scrubTable returns nil and no error for an intact table.
func (s *Store) scrubTable(ctx context.Context, table pebble.SSTableInfo, throttle func(int) error) (span *DamagedSpan, err error) {
	path := s.disk.PathJoin(s.dir, "db", table.BackingSSTNum.String()+".sst")
	file, err := s.disk.Open(path)
	if err != nil {
		return nil, err
	}
	dropPageCache(file)
	readable, err := sstable.NewSimpleReadable(throttledFile{file, throttle})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	reader, err := sstable.NewReader(ctx, readable, s.readerOptions)
	if err != nil {
		return nil, errors.Join(err, readable.Close())
	}
	defer func() { err = errors.Join(err, reader.Close()) }()

	// A virtual table is what an excision left of a file, whose other blocks may be damaged.
	var damage error
	if !table.Virtual {
		if damage = reader.ValidateBlockChecksums(); !isUnreadable(damage) {
			return nil, damage
		}
	}
	span = &DamagedSpan{start: table.Smallest.UserKey, end: append(bytes.Clone(table.Largest.UserKey), 0)}
	switch err := span.narrow(reader); {
	case err == nil:
		return nil, damage
	case !isUnreadable(err) || span.start[0] != span.end[0] || span.start[0] != stateKey && span.start[0] != logKey:
		return nil, err
	default:
		span.Cause = fmt.Sprintf("%s cannot be read: %v", path, err)
		return span, nil
	}
}

// narrow reads the table from both ends of the span, and shrinks the span to what lies between the readable
// keys. It returns the error that stopped it. The last readable key stays inside, so that a reader of the
// keys below the span finds its upper bound without loading a damaged block.
func (d *DamagedSpan) narrow(reader *sstable.Reader) error {
	lower, upper := d.start, d.end
	ascending, err := reader.NewIter(sstable.NoTransforms, lower, upper, sstable.AssertNoBlobHandles)
	if err != nil {
		return err
	}
	d.start = bytes.Clone(lower)
	for entry := ascending.SeekGE(lower, 0); entry != nil; entry = ascending.Next() {
		d.start = append(d.start[:0], entry.K.UserKey...)
	}
	damage := cmp.Or(ascending.Error(), ascending.Close())
	if !isUnreadable(damage) {
		return damage
	}
	descending, err := reader.NewIter(sstable.NoTransforms, lower, upper, sstable.AssertNoBlobHandles)
	if err != nil {
		return err
	}
	d.end = bytes.Clone(upper)
	for entry := descending.SeekLT(upper, 0); entry != nil; entry = descending.Prev() {
		d.end = append(d.end[:0], entry.K.UserKey...)
	}
	// A span is valid only if both scans stopped at damage. Otherwise the first failure did not last.
	if err := cmp.Or(descending.Error(), descending.Close()); !isUnreadable(err) || bytes.Compare(d.start, d.end) >= 0 {
		return cmp.Or(err, fmt.Errorf("a read failed once: %s", damage.Error()))
	}
	return damage
}

// CheckReadable reads a replica's state and log, until it has read maxBytes, and returns how much that was.
func (s *Store) CheckReadable(record Record, maxBytes int) (byteCount int, err error) {
	visit := func(key, value []byte) (bool, error) {
		byteCount += len(key) + len(value)
		return byteCount < maxBytes, nil
	}
	data, progress := record.Replica.Data, record.Progress
	if progress.TruncatedIndex < progress.LastIndex {
		err = s.scan(appendEntryKey(nil, data, progress.TruncatedIndex+1), appendEntryKey(nil, data, progress.LastIndex+1), visit)
	}
	if err == nil {
		err = s.scan(makeKey(stateKey, data), makeKey(stateKey, data+1), visit)
	}
	return byteCount, err
}
