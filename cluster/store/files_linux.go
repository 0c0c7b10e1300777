package store

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// GetBirthTimeNs returns when the file system created the store's receipts file, or 0 if it does not record that.
// No program can set that time, so it changes when the store is copied file by file, and not in a block-level snapshot.
func (s *Store) GetBirthTimeNs() int64 {
	var status unix.Statx_t
	if s.receipts.file == nil || unix.Statx(int(s.receipts.file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &status) != nil || status.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return status.Btime.Sec*1e9 + int64(status.Btime.Nsec)
}

// dropPageCache has the next reads of a file come from its disk. It is advice, so a failure changes nothing else.
func dropPageCache(file vfs.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }
