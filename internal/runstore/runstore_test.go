package runstore_test

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/internal/process"
	"github.com/requorum/requorum/internal/runstore"
	"github.com/requorum/requorum/internal/testneed"
)

func freeAddress(t *testing.T) netip.AddrPort {
	var ports process.Ports
	t.Cleanup(ports.Release)
	addresses, err := ports.Reserve(1)
	require.NoError(t, err)
	return addresses[0]
}

// startRedis returns the URL of a new server, and its process.
func startRedis(t *testing.T) (string, *process.Process) {
	path := testneed.Program(t, "redis-server")
	address, dir := freeAddress(t), t.TempDir()
	server, err := process.Spec{Path: path, Log: filepath.Join(dir, "log"), Args: []string{
		"--bind", address.Addr().String(), "--port", strconv.Itoa(int(address.Port())), "--dir", dir, "--save", "", "--requirepass", "hunter2",
	}}.Start()
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	url := "redis://:hunter2@" + address.String()
	require.Eventually(t, func() bool {
		store, err := runstore.Open(t.Context(), url, time.Hour)
		return err == nil && store.Close() == nil
	}, 10*time.Second, 10*time.Millisecond)
	return url, server
}

func open(t *testing.T, location string, retention time.Duration) runstore.Store {
	store, err := runstore.Open(t.Context(), location, retention)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func TestRedis(t *testing.T) {
	url, _ := startRedis(t)
	suite(t, url)
}

func TestFolder(t *testing.T) { suite(t, filepath.Join(t.TempDir(), "new", "folder")) }

func suite(t *testing.T, location string) {
	for name, test := range map[string]func(*testing.T, string){
		"two workers share one map":     behavesLikeAMap,
		"readers see only whole blobs":  replacesAtomically,
		"blobs expire":                  expires,
		"an oversized blob is not kept": refusesOversized,
	} {
		t.Run(name, func(t *testing.T) { test(t, location) })
	}
}

func behavesLikeAMap(t *testing.T, location string) {
	writer, reader := open(t, location, time.Hour), open(t, location, time.Hour)
	model := map[[2]string]string{}
	names := rapid.SampledFrom([]string{"", "a", "A", "a:", ":a", "1:a", "../../x", "a/b", "\x00\xff", string(bytes.Repeat([]byte("n"), 300))})
	rapid.Check(t, func(t *rapid.T) {
		run, key := names.Draw(t, "run"), names.Draw(t, "key")
		got, err := reader.Get(t.Context(), run, key)
		if want, found := model[[2]string{run, key}]; found {
			require.NoError(t, err)
			require.Equal(t, want, string(got))
		} else {
			require.ErrorIs(t, err, runstore.ErrNotFound)
		}
		blob := rapid.SliceOf(rapid.Byte()).Draw(t, "blob")
		require.NoError(t, writer.Put(t.Context(), run, key, blob))
		model[[2]string{run, key}] = string(blob)
	})
}

func replacesAtomically(t *testing.T, location string) {
	const size = 200_000
	store := open(t, location, time.Hour)
	var writers errgroup.Group
	require.NoError(t, store.Put(t.Context(), "race", "plan", make([]byte, size)))
	for fill := range byte(50) {
		writers.Go(func() error { return store.Put(t.Context(), "race", "plan", bytes.Repeat([]byte{fill}, size)) })
		blob, err := store.Get(t.Context(), "race", "plan")
		require.NoError(t, err)
		require.Equal(t, size, bytes.Count(blob, blob[:1]))
	}
	require.NoError(t, writers.Wait())
}

func expires(t *testing.T, location string) {
	const retention = 300 * time.Millisecond
	store, began := open(t, location, retention), time.Now()
	require.NoError(t, store.Put(t.Context(), "old", "plan", []byte("x")))
	var err error
	require.Eventually(t, func() bool {
		_, err = store.Get(t.Context(), "old", "plan")
		return err != nil
	}, 10*time.Second, 5*time.Millisecond)
	require.ErrorIs(t, err, runstore.ErrNotFound)
	require.Greater(t, time.Since(began), retention*9/10)
}

func refusesOversized(t *testing.T, location string) {
	store := open(t, location, time.Hour)
	require.ErrorIs(t, store.Put(t.Context(), "big", "plan", make([]byte, runstore.MaxBlobBytes+1)), runstore.ErrTooLarge)
	_, err := store.Get(t.Context(), "big", "plan")
	require.ErrorIs(t, err, runstore.ErrNotFound)
}

func files(t *testing.T, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*", "*"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	return paths
}

func TestFolderTreatsDamageAsLoss(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir, time.Hour)
	for _, size := range []int64{0, 3, 50, 200} {
		require.NoError(t, store.Put(t.Context(), "run", "plan", bytes.Repeat([]byte("x"), 100)))
		for _, path := range files(t, dir) {
			require.NoError(t, os.Truncate(path, size))
		}
		_, err := store.Get(t.Context(), "run", "plan")
		require.ErrorIs(t, err, runstore.ErrNotFound)
	}
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, store.Put(t.Context(), "run", "plan", nil), "a deleted folder is made again")
}

func TestFolderFreesOnlyItsOwnExpiredFiles(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, open(t, dir, time.Hour).Put(t.Context(), "run", "plan", nil))
	foreign, yesterday := filepath.Join(dir, "notes"), time.Now().Add(-24*time.Hour)
	require.NoError(t, os.WriteFile(foreign, nil, 0o600))
	before := files(t, dir)
	for _, path := range append(before, foreign) {
		require.NoError(t, os.Chtimes(path, yesterday, yesterday))
	}
	open(t, dir, time.Hour)
	require.Len(t, files(t, dir), len(before)-1)
	require.FileExists(t, foreign)
}

func TestDeadRedisIsNotAMissingBlob(t *testing.T) {
	url, server := startRedis(t)
	store := open(t, url, time.Hour)
	server.Kill()
	_, err := store.Get(t.Context(), "run", "plan")
	require.ErrorContains(t, err, "Redis at 127.0.0.1:")
	require.NotErrorIs(t, err, runstore.ErrNotFound)
}

func TestOpenNamesTheCauseAndNoPassword(t *testing.T) {
	closed := freeAddress(t).String()
	for location, cause := range map[string]string{
		"":                           "not set",
		"http://:hunter2@" + closed:  `"http"`,
		"redis://:hunter2@" + closed: "Redis at " + closed,
		"redis://:hunter2%@host":     "malformed",
		"/dev/null/runs":             "/dev/null/runs",
	} {
		_, err := runstore.Open(t.Context(), location, time.Hour)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
