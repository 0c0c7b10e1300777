package store

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestASyncedLogHoldsAllThatWasWritten(t *testing.T) {
	dir, noise := t.TempDir(), make([]byte, 2*directBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	sizes := rapid.OneOf(rapid.IntRange(0, 2*directBlock), rapid.SampledFrom([]int{directBlock, directBytes - 1, directBytes, directBytes + 1}))
	rapid.Check(t, func(t *rapid.T) {
		old, path := filepath.Join(dir, "1.log"), filepath.Join(dir, "2.log")
		require.NoError(t, os.WriteFile(old, noise[:sizes.Draw(t, "old size")], 0o600))
		file, err := SystemDisk().ReuseForWrite(old, path, vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		var written []byte
		requireStored := func() {
			stored, err := os.ReadFile(path)
			require.NoError(t, err)
			require.True(t, bytes.HasPrefix(stored, written))
		}
		for i, size := range rapid.SliceOfN(sizes, 0, 4).Draw(t, "writes") {
			data := noise[i+1:][:size]
			taken, err := file.Write(data)
			require.NoError(t, err)
			require.Equal(t, size, taken)
			if written = append(written, data...); rapid.Bool().Draw(t, "sync") {
				require.NoError(t, file.SyncData())
				requireStored()
			}
		}
		require.NoError(t, file.Close())
		requireStored()
	})
}

func TestALogIsWrittenThoughTheDiskRefusesItsAlignment(t *testing.T) {
	path := filepath.Join(t.TempDir(), "1.log")
	file, err := SystemDisk().Create(path, vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	log, isDirect := file.(*directLog)
	if !isDirect {
		t.Skip("this file system has no direct writes")
	}
	log.offset = 1
	_, err = log.Write([]byte("entry"))
	require.NoError(t, errors.Join(err, log.SyncData(), log.Close()))
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "entry", string(stored[1:6]))
}

// Pebble reads a log strictly if another follows it, and leniently if a crash may have cut it.
func TestPebbleReadsToTheEndOfADirectLog(t *testing.T) {
	dir, config := t.TempDir(), record.LogWriterConfig{WriteWALSyncOffsets: func() bool { return true }}
	rapid.Check(t, func(t *rapid.T) {
		old, path := filepath.Join(dir, "1.log"), filepath.Join(dir, "2.log")
		file, err := SystemDisk().Create(old, vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		requireReadable(t, old, record.NewLogWriter(file, 1, config), func(r io.Reader) *record.Reader { return record.NewReader(r, 1) })
		file, err = SystemDisk().ReuseForWrite(old, path, vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		requireReadable(t, path, record.NewLogWriter(file, 2, config), func(r io.Reader) *record.Reader { return record.NewReader(r, 2) })
	})
}

func requireReadable(t *rapid.T, path string, writer *record.LogWriter, read func(io.Reader) *record.Reader) {
	const pebbleBlock = 32 << 10
	sizes := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(1, 3*pebbleBlock), rapid.IntRange(pebbleBlock-60, pebbleBlock)), 0, 3).Draw(t, "records")
	for _, size := range sizes {
		var synced sync.WaitGroup
		var failure error
		synced.Add(1)
		_, err := writer.SyncRecord(bytes.Repeat([]byte{1}, size), &synced, &failure)
		synced.Wait()
		require.NoError(t, errors.Join(err, failure))
	}
	readAll := func() error {
		stored, err := os.ReadFile(path)
		require.NoError(t, err)
		reader := read(bytes.NewReader(stored))
		for _, size := range sizes {
			next, err := reader.Next()
			require.NoError(t, err)
			length, err := io.Copy(io.Discard, next)
			require.NoError(t, err)
			require.EqualValues(t, size, length)
		}
		_, err = reader.Next()
		return err
	}
	require.Contains(t, []error{io.EOF, record.ErrUnexpectedEOF}, readAll())
	require.NoError(t, writer.Close())
	require.Equal(t, io.EOF, readAll())
}
