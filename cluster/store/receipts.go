package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble takes damage in the last 32 KiB of its log, or anywhere in its manifest,
// for a write that a crash tore, and opens without what follows. A replica would
// then have forgotten what it had promised. So each sync leaves a receipt, and a
// store opens only if its journals still match theirs.
const (
	receiptsFile   = "RECEIPTS"
	receiptVersion = 1
	receiptSize    = 64
	logSuffix      = ".log"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// slot is a receipt's place in the file.
type slot int64

const (
	logSlot slot = iota
	manifestSlot
	slots
)

// receipt says that the start of a file was durable, and what was in it.
type receipt struct {
	name string
	size int64
	sum  uint32
}

// encode gives a checksum of the rest, the version, the size, the sum, and the name padded with zeros.
func (r receipt) encode() []byte {
	encoded := make([]byte, receiptSize)
	encoded[4] = receiptVersion
	binary.BigEndian.PutUint64(encoded[5:], uint64(r.size))
	binary.BigEndian.PutUint32(encoded[13:], r.sum)
	copy(encoded[17:], r.name)
	binary.BigEndian.PutUint32(encoded, crc32.Checksum(encoded[4:], castagnoli))
	return encoded
}

func decodeReceipt(encoded []byte) (r receipt, sound bool) {
	r = receipt{string(bytes.TrimRight(encoded[17:], "\x00")), int64(binary.BigEndian.Uint64(encoded[5:])), binary.BigEndian.Uint32(encoded[13:])}
	return r, r.name != "" && bytes.Equal(encoded, r.encode())
}

// receipts are written after the sync that they record, so they are never ahead of the truth.
type receipts struct {
	file     vfs.File
	lock     io.Closer
	unsynced atomic.Bool
}

// checkReceipts holds the journals in a database's folder against their receipts, and returns
// those that still apply. One that is missing or cannot be read proves nothing.
func checkReceipts(disk vfs.FS, dir string) (contents []byte, err error) {
	files, err := disk.List(dir)
	if err != nil {
		return nil, err
	}
	contents = make([]byte, slots*receiptSize)
	if file, err := disk.Open(disk.PathJoin(dir, receiptsFile)); err == nil {
		_, _ = io.ReadFull(file, contents)
		_ = file.Close()
	}
	for encoded := range slices.Chunk(contents, receiptSize) {
		r, sound := decodeReceipt(encoded)
		if sound && err == nil {
			err = r.check(disk, dir, files)
		}
		// A start may remove the old log and fail to make the next. And Pebble may use a name again if the file's creation did not last.
		if strings.HasSuffix(r.name, logSuffix) || !slices.Contains(files, r.name) {
			clear(encoded)
		}
	}
	return contents, err
}

func (rs *receipts) open(disk vfs.FS, dir string, lock io.Closer) error {
	contents, err := checkReceipts(disk, dir)
	if err != nil {
		return err
	}
	file, err := disk.OpenReadWrite(disk.PathJoin(dir, receiptsFile), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(contents, 0)
	if err = errors.Join(err, file.Sync()); err != nil {
		return errors.Join(err, file.Close())
	}
	rs.file, rs.lock = file, lock
	return nil
}

func (r receipt) check(disk vfs.FS, dir string, files []string) error {
	path := disk.PathJoin(dir, r.name)
	file, err := disk.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		// A later log replaces an earlier one, and Pebble knows which manifest it needs.
		later := func(name string) bool {
			return strings.HasSuffix(name, logSuffix) && (len(name) > len(r.name) || name > r.name)
		}
		if !strings.HasSuffix(r.name, logSuffix) || slices.ContainsFunc(files, later) {
			return nil
		}
		return fmt.Errorf("%w: %s is missing", ErrDamaged, path)
	} else if err != nil {
		return err
	}
	sum := crc32.New(castagnoli)
	size, err := io.Copy(sum, io.LimitReader(file, r.size))
	if err = errors.Join(err, file.Close()); err == nil && (size != r.size || sum.Sum32() != r.sum) {
		return fmt.Errorf("%w: the first %d bytes of %s are not those that were synced", ErrDamaged, r.size, path)
	}
	return err
}

// enter ignores a failure, which leaves an older receipt or none.
func (rs *receipts) enter(at slot, r receipt) {
	_, _ = rs.file.WriteAt(r.encode(), int64(at)*receiptSize)
	rs.unsynced.Store(true)
}

func (rs *receipts) sync() {
	if rs.unsynced.Swap(false) {
		_ = rs.file.Sync()
	}
}

// Close gives up the lock too.
func (rs *receipts) Close() error {
	rs.sync()
	return errors.Join(rs.file.Close(), rs.lock.Close())
}

// ReceiptInterval is how often SyncReceipts should be called.
const ReceiptInterval = time.Second

// SyncReceipts makes the receipts outlast a power cut.
func (s *Store) SyncReceipts() { s.receipts.sync() }
