package hardware

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// Disk is a machine's file system. It outlasts the processes that use it.
type Disk struct {
	// Free is the space that it reports. At zero, writes fail too.
	Free uint64
	// SyncTime is about how long an fsync takes.
	SyncTime time.Duration
	// OnSync, unless nil, is called once, halfway through the next fsync. Its error is the fsync's.
	OnSync func() error

	random *rand.Rand
	files  *vfs.MemFS
}

// Capacity is the size of every disk.
const Capacity = 100 << 30

// NewDisk makes an empty disk.
func NewDisk(random *rand.Rand, syncTime time.Duration) *Disk {
	return &Disk{Free: Capacity / 2, SyncTime: syncTime, random: random, files: vfs.NewCrashableMem()}
}

// Mount gives a process its view of the disk. After Crash, what it writes goes nowhere.
func (d *Disk) Mount(processor *Processor) vfs.FS {
	files := d.files
	return mount{errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if processor.Awake(); d.files != files {
			return nil
		}
		switch op.Kind {
		case errorfs.OpFileSync, errorfs.OpFileSyncData:
			return d.sync(files)
		case errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileWriteAt:
			if d.Free == 0 {
				return syscall.ENOSPC
			}
		default:
		}
		return nil
	})), d}
}

func (d *Disk) sync(files *vfs.MemFS) error {
	time.Sleep(d.SyncTime/2 + time.Duration(d.random.Int64N(int64(d.SyncTime))))
	if hook := d.OnSync; hook != nil && d.files == files {
		d.OnSync = nil
		return hook()
	}
	return nil
}

type mount struct {
	vfs.FS
	disk *Disk
}

func (m mount) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{TotalBytes: Capacity, AvailBytes: m.disk.Free}, nil
}

// Crash keeps what was synced, and about that percentage of the other blocks and names. A write may so be torn.
func (d *Disk) Crash(unsyncedPercent int) {
	d.OnSync, d.files = nil, d.files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsyncedPercent, RNG: d.random})
}

// Durable is a copy of what would survive a power cut now.
func (d *Disk) Durable() vfs.FS { return d.files.CrashClone(vfs.CrashCloneCfg{}) }

// Snapshot is a copy of what was synced, and of about that percentage of the rest.
func (d *Disk) Snapshot(unsyncedPercent int) vfs.FS {
	return d.files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsyncedPercent, RNG: d.random})
}

// Restore durably replaces dir with its contents in snapshot.
func (d *Disk) Restore(snapshot vfs.FS, dir string) error {
	if err := d.files.RemoveAll(dir); err != nil {
		return err
	}
	if _, err := vfs.Clone(snapshot, d.files, dir, dir, vfs.CloneSync); err != nil {
		return err
	}
	return d.syncParent(dir)
}

// Wipe empties a directory, as a new disk would.
func (d *Disk) Wipe(dir string) error {
	if err := d.files.RemoveAll(dir); err != nil {
		return err
	}
	return d.syncParent(dir)
}

func (d *Disk) syncParent(dir string) error {
	parent, err := d.files.OpenDir(d.files.PathDir(dir))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// FlipBit corrupts one of the files in dir whose name ends in suffix, and says where.
func (d *Disk) FlipBit(dir, suffix string) (string, error) {
	var paths []string
	names, _ := d.files.List(dir) // A missing directory has nothing to corrupt.
	for _, name := range slices.Sorted(slices.Values(names)) {
		if info, err := d.files.Stat(dir + "/" + name); err == nil && info.Size() > 0 && strings.HasSuffix(name, suffix) {
			paths = append(paths, dir+"/"+name)
		}
	}
	if len(paths) == 0 {
		return "no file", nil
	}
	path := paths[d.random.IntN(len(paths))]
	file, err := d.files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return "", err
	}
	contents, err := io.ReadAll(file)
	if err != nil {
		return "", err
	}
	at := d.random.IntN(len(contents))
	_, err = file.WriteAt([]byte{contents[at] ^ 1<<d.random.IntN(8)}, int64(at))
	return fmt.Sprintf("byte %d of %d in %s", at, len(contents), path), errors.Join(err, file.Sync(), file.Close())
}
