package recoveryfile

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
)

const (
	suffix = ".recovery"
	// How many files are read or written at once. More gains nothing on a warm cache, and a cold disk needs some.
	parallelism = 8
)

// Folder is the recovery files of one store.
type Folder struct {
	disk vfs.FS
	path string
}

// In returns the folder of the store in dir.
func In(disk vfs.FS, dir string) Folder { return Folder{disk, disk.PathJoin(dir, "recovery")} }

// Path is where a replica's file is.
func (f Folder) Path(id api.ReplicaID) string { return f.disk.PathJoin(f.path, id.String()+suffix) }

// File is one file as it was read: its record, or why it has none.
type File struct {
	Replica api.ReplicaID
	Record  *api.RecoveryRecord
	Err     error
}

// Read passes every file to visit, from several goroutines. It ignores files that are named otherwise.
func (f Folder) Read(visit func(File)) error {
	names, err := f.disk.List(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return inParallel(names, func(names []string) error {
		buffer := make([]byte, maxSize)
		for _, name := range names {
			if id, err := api.ParseID[api.ReplicaID](strings.TrimSuffix(name, suffix)); err == nil && name == id.String()+suffix {
				record, err := f.read(id, buffer)
				visit(File{Replica: id, Record: record, Err: err})
			}
		}
		return nil
	})
}

func (f Folder) read(id api.ReplicaID, buffer []byte) (*api.RecoveryRecord, error) {
	file, err := f.disk.Open(f.Path(id))
	if err != nil {
		return nil, err
	}
	size, err := file.Read(buffer)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	record, err := Decode(buffer[:size])
	if err == nil && record.Replica.Id != id {
		return nil, errors.New("it is another replica's")
	}
	return record, err
}

// Update is a replica's new file. With no contents, the file is removed.
type Update struct {
	Replica  api.ReplicaID
	Contents []byte
}

// Write overwrites files in place and syncs none, which is many times faster
// than replacing them. A crash can leave one stale or torn, and then it is
// rebuilt. The data that they describe must be durable already.
func (f Folder) Write(updates []Update) error {
	if len(updates) == 0 {
		return nil
	}
	if err := f.disk.MkdirAll(f.path, 0o700); err != nil {
		return err
	}
	return inParallel(updates, func(updates []Update) error {
		for _, update := range updates {
			if err := f.write(update); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f Folder) write(update Update) error {
	if update.Contents == nil {
		if err := f.disk.Remove(f.Path(update.Replica)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	file, err := f.disk.OpenReadWrite(f.Path(update.Replica), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(update.Contents, 0)
	return errors.Join(err, file.Close())
}

func inParallel[Item any](items []Item, work func([]Item) error) error {
	var group errgroup.Group
	for share := range slices.Chunk(items, len(items)/parallelism+64) {
		group.Go(func() error { return work(share) })
	}
	return group.Wait()
}
