package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

type inspection struct {
	Failure  string
	Replicas []struct {
		Queue, File string
		Catalog     bool
		Length      int
	}
}

func TestCountsAreExactAfterAKillAndAnInterruptedStart(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	book := c.Fill("q", 200, 3)
	lengths := func() (all []string) {
		connected := c.Redis("n2")
		for _, queue := range book.Queues() {
			all = append(all, redisDo(t, connected, "XLEN "+queue))
		}
		return all
	}
	before := lengths()     // Fill may have repeated a publish whose outcome it never learned.
	c.Restart(c.Names()...) // It returns as soon as /livez answers, which is the first thing a start does.
	c.Terminate(c.Names()...)
	c.Restart(c.Names()...)
	c.AwaitHealthy()
	require.Equal(t, before, lengths())
	c.Check(book, "n1")
}

func TestInspectListsAStoppedDiskAndADamagedOne(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	c.Fill("q\n", 3, 2)
	dir := c.Node("n1").Stores[0]
	for _, args := range [][]string{
		{"inspect", "--store", dir},
		{"node", "--name", "second", "--store", dir, "--listen", c.FreeAddress(), "--resp", c.FreeAddress()},
	} {
		refused := c.Run(args...)
		require.Equal(t, 1, refused.Status)
		require.Contains(t, refused.Stderr, dir+": another process has it open")
	}
	c.Terminate("n1")
	check := func(found inspection) {
		require.Len(t, found.Replicas, 4)
		for _, replica := range found.Replicas {
			require.Equal(t, "valid", replica.File)
			require.True(t, replica.Catalog || replica.Length == 2)
		}
	}
	check(testcluster.Decode[inspection](t, c.MustRun("inspect", "--store", dir, "--json")))
	require.NotContains(t, c.MustRun("inspect", "--store", dir).Stdout, "q\n0")

	manifests, err := filepath.Glob(filepath.Join(dir, "db", "MANIFEST-*"))
	require.NoError(t, err)
	for _, manifest := range manifests {
		require.NoError(t, os.Remove(manifest))
	}
	damaged := c.Run("inspect", "--store", dir, "--json")
	require.Equal(t, 1, damaged.Status)
	require.Contains(t, testcluster.Decode[inspection](t, damaged).Failure, "MANIFEST")
	check(testcluster.Decode[inspection](t, damaged))
	require.Contains(t, c.Run("inspect", "--store", t.TempDir()).Stderr, "holds no store")
}

func TestReplicasThatTheWitnessCondemnsAreRefilledUnaided(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	c.MustRun("reconcile", "set", "trigger_interval=200ms")
	book := c.Fill("q", 20, 2)
	db, earlier := filepath.Join(c.Node("n3").Stores[0], "db"), filepath.Join(c.Dir, "earlier")
	c.Terminate("n3")
	require.NoError(t, os.CopyFS(earlier, os.DirFS(db)))
	c.Restart("n3")
	c.AwaitHealthy()
	c.Check(book, "n1")
	c.Terminate("n3")
	require.NoError(t, os.RemoveAll(db))
	require.NoError(t, os.Rename(earlier, db))
	require.Contains(t, c.Run("inspect", "--store", c.Node("n3").Stores[0]).Stdout, "ahead")

	c.Restart("n3")
	require.Equal(t, 1, c.Run("status").Status)
	c.StartWorker()
	c.AwaitHealthy()
	require.Contains(t, c.MustRun("quarantine", "list").Stdout, "damaged")
	c.Check(book, "n3")
}
