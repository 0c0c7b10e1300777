package runstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/time/rate"
)

// blobFolder carries the version of the layout. Nothing outside it is touched.
const blobFolder = "requorum-runs-v1"

// folderStore keeps each blob in a file, followed by its checksum. It never
// syncs: a blob that a power cut has torn is one that was lost.
type folderStore struct {
	path      string
	retention time.Duration
	sweeps    rate.Sometimes
}

func openFolder(location string, retention time.Duration) (Store, error) {
	store := &folderStore{path: filepath.Join(location, blobFolder), retention: retention}
	store.sweeps.Interval = min(retention, time.Hour)
	if err := store.Put(context.Background(), "", "writable", nil); err != nil {
		return nil, err
	}
	return store, nil
}

func (s *folderStore) Put(_ context.Context, run, key string, blob []byte) error {
	if err := checkSize(key, blob); err != nil {
		return err
	}
	s.sweeps.Do(s.sweep)
	return s.explain(s.replace(s.file(run, key), blob))
}

func (s *folderStore) replace(path string, blob []byte) error {
	if err := os.MkdirAll(s.path, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(s.path, "partial-")
	if err != nil {
		return err
	}
	_, blobErr := file.Write(blob)
	_, checksumErr := file.Write(checksum(blob))
	if err := errors.Join(blobErr, checksumErr, file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}

func (s *folderStore) Get(_ context.Context, run, key string) ([]byte, error) {
	path := s.file(run, key)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || s.expired(path) {
		return nil, notFound(run, key)
	} else if err != nil {
		return nil, s.explain(err)
	}
	end := len(content) - crc32.Size
	if end < 0 || !bytes.Equal(content[end:], checksum(content[:end])) {
		return nil, notFound(run, key)
	}
	return content[:end], nil
}

func (s *folderStore) Close() error { return nil }

func (s *folderStore) file(run, key string) string {
	return filepath.Join(s.path, fmt.Sprintf("%x", sha256.Sum256([]byte(blobName(run, key)))))
}

func (s *folderStore) expired(path string) bool {
	info, err := os.Stat(path)
	return err == nil && time.Since(info.ModTime()) > s.retention
}

// sweep frees the space of expired blobs. What it cannot remove waits for the next sweep.
func (s *folderStore) sweep() {
	entries, _ := os.ReadDir(s.path)
	for _, entry := range entries {
		if path := filepath.Join(s.path, entry.Name()); s.expired(path) {
			_ = os.Remove(path)
		}
	}
}

func (s *folderStore) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot use the run store, the folder %q: %w; make it writable, or give the worker another with --run-store",
		filepath.Dir(s.path), err)
}

func checksum(blob []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(blob))
}
