package store

import (
	"errors"
	"hash/crc32"
	"io"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// watchedDisk stands between Pebble and its two journals, the log and the manifest.
//
// It enters each sync in the receipts. And it takes the store out of service
// when the log cannot be written, or the options at a start, but tells Pebble that
// all is well: Pebble could end the process, and the node's other stores with it.
// From then on the disk takes no changes, and every Commit fails.
type watchedDisk struct {
	vfs.FS
	health   *health
	receipts *receipts
}

// Lock is Pebble's first step, and the receipts belong to whoever holds it.
func (d watchedDisk) Lock(path string) (io.Closer, error) {
	lock, err := d.FS.Lock(path)
	if err != nil {
		return nil, err
	}
	if err := d.receipts.open(d.FS, d.PathDir(path), lock); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return d.receipts, nil
}

func (d watchedDisk) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.watch(path, func() (vfs.File, error) { return d.FS.Create(path, category) })
}

func (d watchedDisk) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.watch(path, func() (vfs.File, error) { return d.FS.ReuseForWrite(old, path, category) })
}

func (d watchedDisk) watch(path string, create func() (vfs.File, error)) (file vfs.File, err error) {
	name := d.PathBase(path)
	err = d.health.attempt(func() error {
		file, err = create()
		return err
	})
	switch isLog, isOptions := strings.HasSuffix(name, logSuffix), strings.HasSuffix(name, ".dbtmp"); {
	case (isLog || isOptions) && err != nil:
		d.health.fail(err)
		return vfs.NewMem().Create(name, vfs.WriteCategoryUnspecified)
	case isOptions:
		return forgiving{file, d.health}, nil
	case isLog:
		return forgiving{&journal{file, d, logSlot, receipt{name: name}}, d.health}, nil
	case err == nil && strings.HasPrefix(name, "MANIFEST-"):
		// Pebble would name it in its marker first, and a power cut could then keep the marker alone.
		return &journal{file, d, manifestSlot, receipt{name: name}}, syncDirectory(d.FS, d.PathDir(path))
	default:
		return file, err
	}
}

func (d watchedDisk) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := d.FS.Open(path, options...)
	if err != nil {
		return nil, err
	}
	return table{file, d.health}, nil
}

// table cannot be read once the store has failed. Pebble tries a compaction
// for ever, and would spend a processor on studying the same damaged block.
type table struct {
	vfs.File
	health *health
}

func (t table) ReadAt(buffer []byte, offset int64) (int, error) {
	if t.health.hasFailed() {
		return 0, errOutOfService
	}
	return t.File.ReadAt(buffer, offset)
}

// OpenDir forgives too, since a new log's name has to be synced.
func (d watchedDisk) OpenDir(path string) (vfs.File, error) {
	dir, err := d.FS.OpenDir(path)
	if err != nil {
		return nil, err
	}
	return forgiving{dir, d.health}, nil
}

// Rename is the last step in writing the options.
func (d watchedDisk) Rename(old, path string) error {
	if err := d.health.attempt(func() error { return d.FS.Rename(old, path) }); err != nil {
		d.health.fail(err)
	}
	return nil
}

func (d watchedDisk) Remove(path string) error {
	return d.health.attempt(func() error { return d.FS.Remove(path) })
}

// journal is a file that is written from start to end.
type journal struct {
	vfs.File
	disk    watchedDisk
	slot    slot
	written receipt
}

func (j *journal) Write(data []byte) (size int, err error) {
	sum := crc32.Update(j.written.sum, castagnoli, data) // First, since a write may change its argument.
	err = j.disk.health.attempt(func() error {
		size, err = j.File.Write(data)
		return err
	})
	if err == nil {
		j.written.size, j.written.sum = j.written.size+int64(size), sum
	}
	return size, err
}

func (j *journal) Sync() error     { return j.synced(j.File.Sync) }
func (j *journal) SyncData() error { return j.synced(j.File.SyncData) }

func (j *journal) synced(sync func() error) error {
	err := j.disk.health.attempt(sync)
	if err == nil {
		j.disk.receipts.enter(j.slot, j.written)
	}
	return err
}

// forgiving is a file whose failures go to the store's health, and not to its caller.
type forgiving struct {
	vfs.File
	health *health
}

func (f forgiving) forgive(err error) error {
	if err != nil {
		f.health.fail(err)
	}
	return nil
}

func (f forgiving) Write(data []byte) (int, error) {
	_, err := f.File.Write(data)
	return len(data), f.forgive(err)
}

func (f forgiving) SyncTo(size int64) (bool, error) {
	whole, err := f.File.SyncTo(size)
	return whole, f.forgive(err)
}

func (f forgiving) Sync() error     { return f.forgive(f.File.Sync()) }
func (f forgiving) SyncData() error { return f.forgive(f.File.SyncData()) }
func (f forgiving) Close() error    { return f.forgive(f.File.Close()) }

var errOutOfService = errors.New("the store is out of service")

// attempt changes the disk, unless the store has failed.
func (h *health) attempt(change func() error) error {
	if h.hasFailed() {
		return errOutOfService
	}
	return change()
}
