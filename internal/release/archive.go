package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// contents are the files of an archive, by path.
type contents map[string]file

type file struct {
	data       []byte
	executable bool
}

func (c contents) addFile(name, source string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(source)
	c[name] = file{data, info.Mode()&0o100 != 0}
	return err
}

// write makes name.tar.gz, with the files in a folder of that name, and beside it a checksum as sha256sum writes one.
func (c contents) write(folder, name string, modified time.Time) (written string, err error) {
	var packed bytes.Buffer
	compressed := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressed)
	for _, inside := range slices.Sorted(maps.Keys(c)) {
		f := c[inside]
		header := &tar.Header{Name: path.Join(name, inside), Mode: 0o644, Size: int64(len(f.data)), ModTime: modified}
		if f.executable {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return "", err
		}
		if _, err := archive.Write(f.data); err != nil {
			return "", err
		}
	}
	if err := errors.Join(archive.Close(), compressed.Close(), os.MkdirAll(folder, 0o755)); err != nil {
		return "", err
	}
	written = filepath.Join(folder, name+".tar.gz")
	if err := os.WriteFile(written, packed.Bytes(), 0o644); err != nil {
		return "", err
	}
	return written, os.WriteFile(written+".sha256", fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(packed.Bytes()), filepath.Base(written)), 0o644)
}
