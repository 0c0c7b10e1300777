package e2e

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/internal/process"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/internal/testneed"
)

type transferResult struct {
	Queues, Entries, Groups, Pending, Skipped int
}

func runTransfer(t *testing.T, c *testcluster.Cluster, args ...string) transferResult {
	t.Helper()
	return testcluster.Decode[transferResult](t, c.MustRun(append(args, "--json")...))
}

func requirePartlyDone(t *testing.T, result testcluster.Result, texts ...string) {
	t.Helper()
	require.Equal(t, 1, result.Status, result.String())
	for _, text := range texts {
		require.Contains(t, result.Stdout, text)
	}
}

func redisDo(t *testing.T, server *redis.Client, line string) string {
	t.Helper()
	var words []any
	for word := range strings.FieldsSeq(line) {
		words = append(words, word)
	}
	reply, err := server.Do(t.Context(), words...).Result()
	require.NoError(t, err, line)
	return fmt.Sprint(reply)
}

// awkwardName is not UTF-8.
const awkwardName = "caf\xe9"

// fillAwkwardly makes a stream of 600 entries with a gap, repeated fields, and pending entries of which one is deleted.
func fillAwkwardly(t *testing.T, server *redis.Client, name string) {
	_, err := server.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		for i := 1; i <= 601; i++ {
			pipe.Do(t.Context(), "XADD", name, fmt.Sprint(i, "-1"), "z", i, "a", "\x00\xff\r\n", "z", strings.Repeat("v", 2000))
		}
		return nil
	})
	require.NoError(t, err)
	for _, line := range []string{
		"XGROUP CREATE ? g 0", "XGROUP CREATE ? late $", "XGROUP CREATECONSUMER ? g idle", "XREADGROUP GROUP g a COUNT 300 STREAMS ? >",
		"XACK ? g 1-1", "XCLAIM ? g b 0 5-1", "XDEL ? 7-1", "XSETID ? 900-0",
	} {
		redisDo(t, server, strings.ReplaceAll(line, "?", name))
	}
}

// seenByClients is all that a client can see of a stream, but for idle times.
func seenByClients(t *testing.T, server *redis.Client, name string) string {
	info, err := server.XInfoStream(t.Context(), name).Result()
	require.NoError(t, err)
	pending, err := server.XPendingExt(t.Context(), &redis.XPendingExtArgs{Stream: name, Group: "g", Start: "-", End: "+", Count: 1000}).Result()
	require.NoError(t, err)
	for i := range pending {
		pending[i].Idle = 0
	}
	return fmt.Sprint(info.LastGeneratedID, info.MaxDeletedEntryID, info.EntriesAdded, pending,
		redisDo(t, server, "XINFO GROUPS "+name), redisDo(t, server, "XRANGE "+name+" - +"))
}

func TestExportAndImport(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	server, file := c.Redis("n2"), filepath.Join(c.Dir, "backup.jsonl")
	fillAwkwardly(t, server, awkwardName)
	c.MustRun("queues", "create", "empty")
	before, whole := redisDo(t, server, "XINFO STREAM "+awkwardName+" FULL COUNT 0"), transferResult{Queues: 2, Entries: 600, Groups: 2, Pending: 299}
	require.Equal(t, whole, runTransfer(t, c, "export", "-o", file))
	requireFailure(t, c.Run("export", "-o", file), "never replaces")

	redisDo(t, server, "DEL empty "+awkwardName)
	require.Equal(t, whole, runTransfer(t, c, "import", file))
	require.Equal(t, before, redisDo(t, server, "XINFO STREAM "+awkwardName+" FULL COUNT 0"))
	require.Equal(t, 2, runTransfer(t, c, "import", file).Skipped)
	redisDo(t, server, "XACK "+awkwardName+" g 2-1")
	requirePartlyDone(t, c.Run("import", file), "was left as it is", "--prefix")
	require.EqualValues(t, 298, server.XPending(t.Context(), awkwardName, "g").Val().Count)

	requireFailure(t, c.Run("export", "--store", c.Node("n3").Stores[0], "-o", file+".early"), "stop that one first")
	redisDo(t, server, "XADD empty 5-5 last word")
	c.AwaitHealthy() // Only while n3 is in sync must its disk have everything.
	c.Kill("n3")
	require.Equal(t, 601, runTransfer(t, c, "export", "--store", c.Node("n3").Stores[0], "-o", file+".disk").Entries)
	require.Equal(t, 601, runTransfer(t, c, "import", file+".disk", "--prefix", "copy.").Entries)
	require.Equal(t, seenByClients(t, server, awkwardName), seenByClients(t, server, "copy."+awkwardName))
}

func TestExportIsOfOneMoment(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	server := c.Redis("n1")
	fillAwkwardly(t, server, "q")
	keepBusy(t, func() { server.Do(t.Context(), "XADD", "q", "MAXLEN", 600, "*", "f", strings.Repeat("v", 2000)) })
	for i := range 3 {
		file := filepath.Join(c.Dir, fmt.Sprint(i))
		require.Equal(t, 600, runTransfer(t, c, "export", "-o", file).Entries)
		c.MustRun("import", "--dry-run", file)
	}
}

// keepBusy repeats a turn until the test ends, or stop is called.
func keepBusy(t *testing.T, turn func()) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var busy sync.WaitGroup
	busy.Go(func() {
		for ctx.Err() == nil {
			turn()
		}
	})
	stop = func() {
		cancel()
		busy.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func startRedis(t *testing.T, address string) *redis.Client {
	_, port, _ := net.SplitHostPort(address)
	return startRedisWith(t, &redis.Options{Addr: address}, "--port", port)
}

func startRedisWith(t *testing.T, options *redis.Options, args ...string) *redis.Client {
	path := testneed.Program(t, "redis-server")
	host, _, _ := net.SplitHostPort(options.Addr)
	dir := t.TempDir()
	server, err := process.Spec{Path: path, Log: filepath.Join(dir, "log"), Args: append(args, "--bind", host, "--dir", dir, "--save", "")}.Start()
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	source := redis.NewClient(options)
	t.Cleanup(func() { require.NoError(t, source.Close()) })
	testcluster.Await(t, func() error { return source.Ping(t.Context()).Err() })
	return source
}

func TestImportFromLiveRedis(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	source, target := startRedis(t, c.FreeAddress()), c.Redis("n1")
	fillAwkwardly(t, source, "busy")
	fillAwkwardly(t, source, awkwardName)
	redisDo(t, source, "SET not-a-stream 1")
	migrate := []string{"import", "--from", "redis://" + source.Options().Addr}

	stop := keepBusy(t, func() { source.Do(t.Context(), "XCLAIM", "busy", "g", "b", 0, "9-1") })
	requirePartlyDone(t, c.Run(migrate...), "busy: it changed at the source", "run the same command again")
	require.ErrorContains(t, target.XLen(t.Context(), "busy").Err(), "being imported")
	requirePartlyDone(t, c.Run("export", "-o", filepath.Join(c.Dir, "half")), "busy: its import is not finished")
	stop()

	for _, name := range []string{"busy", awkwardName} {
		redisDo(t, source, "XADD "+name+" * late entry")
		redisDo(t, source, "XACK "+name+" g 3-1")
	}
	require.Equal(t, 2*601, runTransfer(t, c, migrate...).Entries)
	for _, name := range []string{"busy", awkwardName} {
		require.Equal(t, seenByClients(t, source, name), seenByClients(t, target, name))
	}
	require.Equal(t, 2, runTransfer(t, c, migrate...).Skipped)
}

func TestSalvageAfterUnprovenRecovery(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{})
	d.AwaitSeated()
	redisDo(t, d.Redis("n1"), "XADD q 1-0 kept yes")
	admin := d.Admin()
	testcluster.Await(t, func() error { // A recovery vouches only for what its survivor had applied.
		behind := func(r *api.Report) bool { return r.Mark.GetLength() == 0 }
		replicas := replicasByName(t, admin)["q"]
		return errorIf(len(replicas) < 3 || slices.ContainsFunc(replicas, behind), "a replica has yet to apply the entry")
	})
	d.Terminate("n3")
	testcluster.Await(t, func() error {
		return d.Redis("n1").XAdd(t.Context(), &redis.XAddArgs{Stream: "other", Values: []string{"f", "v"}}).Err()
	})
	redisDo(t, d.Redis("n1"), "XADD q 2-0 kept no")
	d.Kill("n1", "n2")
	d.Restart("n3")
	d.StartWorker()
	d.recover("--accept-loss", "--confirm-powered-off")
	require.Equal(t, "[[1-0 [kept yes]]]", redisDo(t, d.Redis("n3"), "XRANGE q - +"))

	store, file := d.Node("n2").Stores[0], filepath.Join(d.Dir, "salvage")
	require.Equal(t, 2, runTransfer(t, d.Cluster, "export", "--store", store, "--after-recovery", "-o", file).Entries,
		"one of q, and the queue that the forced catalog lacks")
	withoutPrefix := d.Run("import", file, "--pattern", "q")
	requirePartlyDone(t, withoutPrefix, "keep the queue that is there", "--prefix imported.")
	require.NotContains(t, withoutPrefix.String(), "delete")
	d.MustRun("import", file, "--prefix", "salvaged.")
	require.Equal(t, "[[2-0 [kept no]]]", redisDo(t, d.Redis("n3"), "XRANGE salvaged.q - +"))

	d.Restart("n2")
	d.MustRun("recover", "unfence", "n2")
	testcluster.Await(t, func() error {
		return errorIf(!strings.Contains(d.Run("quarantine", "list", "--json").Stdout, `"q"`), "q is not in quarantine")
	})
	d.Terminate("n2")
	require.Equal(t, 2, runTransfer(t, d.Cluster, "export", "--store", store, "--quarantined", "--pattern", "q", "-o", file+".quarantined").Entries)
}
