package store

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

const (
	// Direct writes start and end on a multiple of this, in memory and on disk.
	directBlock = 4096
	// directBytes is the most that one direct write carries, and the step by which a log grows.
	directBytes = 1 << 20
)

// SystemDisk is the machine's file system. Pebble's logs bypass the page cache
// where it allows that: they are synced at once, and read only after a crash.
func SystemDisk() vfs.FS { return directDisk{vfs.Default} }

type directDisk struct{ vfs.FS }

func (d directDisk) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.Create(path, category)
	if err != nil {
		return nil, err
	}
	return direct(path, file), nil
}

func (d directDisk) ReuseForWrite(old, path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.ReuseForWrite(old, path, category)
	if err != nil {
		return nil, err
	}
	return direct(path, file), nil
}

// direct returns the file as it is, unless it is a log that can be written directly.
func direct(path string, file vfs.File) vfs.File {
	if !strings.HasSuffix(path, logSuffix) {
		return file
	}
	info, err := file.Stat()
	if err != nil {
		return file
	}
	buffer, err := unix.Mmap(-1, 0, directBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return file
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT); err != nil {
		_ = unix.Munmap(buffer)
		return file
	}
	return &directLog{File: file, buffer: buffer, size: info.Size()}
}

// directLog gathers what is written, and sends it to the disk in whole blocks.
// Zeros follow its end, which Pebble reads as it does the rest of a reused log.
type directLog struct {
	vfs.File
	// buffer[:filled] belongs at offset, and buffer[:sent] is there already.
	buffer       []byte
	offset       int64
	sent, filled int
	size         int64
	// failure is final: a write is never tried again.
	failure error
}

func (l *directLog) Write(data []byte) (taken int, err error) {
	for taken < len(data) && err == nil {
		size := copy(l.buffer[l.filled:], data[taken:])
		if taken, l.filled = taken+size, l.filled+size; l.filled == len(l.buffer) {
			err = l.send()
		}
	}
	return taken, err
}

// send keeps the last block if that is not full, to write it again with more.
func (l *directLog) send() error {
	if l.sent == l.filled || l.failure != nil {
		return l.failure
	}
	end := (l.filled + directBlock - 1) / directBlock * directBlock
	if l.offset+int64(end) > l.size {
		// A sync that makes the file longer has to write its inode too, so few do.
		end, l.size = len(l.buffer), l.offset+directBytes
	}
	clear(l.buffer[l.filled:end])
	if l.failure = l.writeBlocks(l.buffer[:end]); l.failure != nil {
		return l.failure
	}
	whole := l.filled / directBlock * directBlock
	l.offset, l.filled = l.offset+int64(whole), copy(l.buffer, l.buffer[whole:l.filled])
	l.sent = l.filled
	return nil
}

// writeBlocks goes back to the page cache on a disk that needs larger blocks, which shows only now.
func (l *directLog) writeBlocks(blocks []byte) error {
	_, err := l.WriteAt(blocks, l.offset)
	if errors.Is(err, unix.EINVAL) {
		if _, err = unix.FcntlInt(l.Fd(), unix.F_SETFL, 0); err == nil {
			_, err = l.WriteAt(blocks, l.offset)
		}
	}
	return err
}

func (l *directLog) Sync() error     { return l.sendThen(l.File.Sync) }
func (l *directLog) SyncData() error { return l.sendThen(l.File.SyncData) }

func (l *directLog) sendThen(sync func() error) error {
	if err := l.send(); err != nil {
		return err
	}
	return sync()
}

func (l *directLog) Close() error {
	err := errors.Join(l.send(), l.File.Close(), unix.Munmap(l.buffer))
	l.buffer = nil
	return err
}
