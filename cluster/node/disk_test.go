package node_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/node"
	"github.com/requorum/requorum/cluster/recoveryfile"
)

// faultyDisk is a disk whose size, failures and pauses a test controls.
type faultyDisk struct {
	vfs.FS
	faults *faults
}

type faults struct {
	free      atomic.Uint64
	failSyncs atomic.Pointer[string] // Of the files that match.
	listing   atomic.Pointer[func()] // Called when recovery files are listed.
}

func (f *faults) wrap(disk vfs.FS) vfs.FS {
	return faultyDisk{errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if pattern := f.failSyncs.Load(); pattern != nil && api.Matches(*pattern, op.Path) && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			return errorfs.ErrInjected
		}
		if pause := f.listing.Load(); pause != nil && op.Kind == errorfs.OpList && strings.HasSuffix(op.Path, "recovery") {
			(*pause)()
		}
		return nil
	})), f}
}

func (d faultyDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{TotalBytes: 100 << 30, AvailBytes: d.faults.free.Load()}, nil
}

func (n *testNode) readFile(path string) []byte {
	file, err := n.disk.Open(path)
	require.NoError(n.cluster.t, err)
	contents, err := io.ReadAll(file)
	require.NoError(n.cluster.t, errors.Join(err, file.Close()))
	return contents
}

// writeFile deletes the file if there are no contents.
func (n *testNode) writeFile(path string, contents []byte) {
	if contents == nil {
		require.NoError(n.cluster.t, n.disk.Remove(path))
		return
	}
	file, err := n.disk.Create(path, vfs.WriteCategoryUnspecified)
	require.NoError(n.cluster.t, err)
	_, err = file.Write(slices.Clone(contents))
	require.NoError(n.cluster.t, errors.Join(err, file.Sync(), file.Close()))
}

// dirOf returns the folder of the node's store that holds a replica of the queue.
func (n *testNode) dirOf(q *api.Queue) string {
	m, _ := q.Members.On(n.id)
	stores := n.status().Stores
	return stores[slices.IndexFunc(stores, func(s *api.StoreStatus) bool { return s.Id == m.Store })].Path
}

func (n *testNode) fileOf(q *api.Queue) string {
	m, _ := q.Members.On(n.id)
	return recoveryfile.In(n.disk, n.dirOf(q)).Path(m.Replica)
}

func (n *testNode) states() map[recoveryfile.State]int {
	states := map[recoveryfile.State]int{}
	for _, dir := range n.stores {
		listing, err := node.List(n.disk, dir)
		require.NoError(n.cluster.t, err)
		for _, finding := range listing.Findings {
			states[finding.State]++
		}
	}
	return states
}

func (n *testNode) awaitLength(q *api.Queue, length int) {
	n.cluster.waitUntil("the replica has applied all", func() bool { return n.report(q.Id).GetMark().GetLength() == uint64(length) })
}

var harms = map[string]func([]byte) []byte{
	"emptied": func([]byte) []byte { return []byte{} },
	"halved":  func(b []byte) []byte { return b[:len(b)/2] },
	"zeroed":  func(b []byte) []byte { return make([]byte, len(b)) },
	"deleted": func([]byte) []byte { return nil },
	"flipped": func(b []byte) []byte {
		if len(b) > 0 {
			b[len(b)/2] ^= 4
		}
		return b
	},
}

func TestBadRecoveryFileCostsOneRebuildAndOneLine(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	q := n.fill("q", "a")
	n.fill("other", "a")
	path := n.fileOf(q)
	n.stop()
	older := n.readFile(path)
	n.start()
	n.fill("q", "b")
	check := func(name string, harm func([]byte) []byte) {
		n.stop()
		require.Equal(t, map[recoveryfile.State]int{recoveryfile.Valid: 3}, n.states(), "before it was %s", name)
		n.writeFile(path, harm(n.readFile(path)))
		n.start()
		lines := n.logged("rebuilding")
		require.Len(t, lines, 1, name)
		require.Contains(t, lines[0], path)
		require.Contains(t, lines[0], "queue=q")
		require.EqualValues(t, 2, n.redis.XLen(t.Context(), "q").Val())
	}
	for name, harm := range harms {
		check(name, harm)
	}
	check("put back", func([]byte) []byte { return older })
	check("of a later version", func(b []byte) []byte { b[7]++; return b })
}

func TestFilesAreWrittenAsGroupsSleepAndGoWithTheirReplicas(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	path := n.fileOf(n.fill("q", "a", "b"))
	foreign := n.disk.PathJoin(n.disk.PathDir(path), "notes.recovery")
	exists := func(path string) bool { _, err := n.disk.Stat(path); return err == nil }
	n.cluster.waitUntil("the file is written", func() bool {
		if !exists(path) {
			return false
		}
		record, _ := recoveryfile.Decode(n.readFile(path))
		return record.GetProgress().GetMark().GetLength() == 2
	})
	n.writeFile(foreign, []byte("mine"))
	kept := n.readFile(path)
	require.NoError(t, n.redis.Del(t.Context(), "q").Err())
	n.cluster.waitUntil("the file is removed", func() bool { return !exists(path) })

	n.stop()
	n.writeFile(path, kept) // As if the node had been killed while it cleaned up.
	n.start()
	n.cluster.waitUntil("the leftover is removed", func() bool { return !exists(path) })
	require.Empty(t, n.survey().Replicas)
	require.True(t, exists(foreign))
}

// rollBack puts back the databases of an earlier moment, and keeps the recovery files.
func (n *testNode) rollBack(earlier *vfs.MemFS) {
	for _, dir := range n.stores {
		require.NoError(n.cluster.t, earlier.RemoveAll(dir+"/recovery"))
		_, err := vfs.Clone(n.disk, earlier, dir+"/recovery", dir+"/recovery")
		require.NoError(n.cluster.t, err)
	}
	n.disk = earlier
}

func TestStoreBehindItsFilesNeitherLeadsNorVotesAndIsRefilled(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	healthy, victim := c.nodes[0], c.nodes[1]
	old, _, untouched := healthy.fill("old", "a"), healthy.fill("on the other store", "a"), healthy.fill("untouched", "a")
	require.Equal(t, victim.dirOf(old), victim.dirOf(untouched))
	victim.awaitLength(old, 1)
	victim.awaitLength(untouched, 1)
	victim.stop()
	earlier := victim.disk.CrashClone(vfs.CrashCloneCfg{})
	victim.start()
	c.awaitWhole()
	healthy.fill("old", "b")
	young := healthy.fill("young", "a")
	victim.awaitLength(old, 2)
	victim.awaitLength(young, 1)
	victim.stop()
	c.powerOff(healthy, c.nodes[2])
	victim.rollBack(earlier)

	victim.start() // It stands alone, and first.
	require.NotEmpty(t, victim.status().Catalog.Damage)
	require.NotEmpty(t, victim.report(old.Id).Damage)
	require.Nil(t, victim.report(young.Id), "a replica that the store has lost is not created again")
	require.NotEmpty(t, victim.report(untouched.Id).Damage, "evidence against one replica is evidence against its store")
	for _, name := range []string{"old", "young", `""`} { // The last is the catalog.
		require.Len(t, victim.logged("shows that the store has lost.* queue="+name), 1)
	}

	healthy.start()
	c.nodes[2].start()
	c.waitUntil("the catalog's replica is replaced", func() bool { return victim.status().Catalog.Damage == "" })
	c.awaitWhole()
	for _, q := range []*api.Queue{old, young} {
		damaged, _ := q.Members.On(victim.id)
		fresh := victim.newMemberOn(victim.report(old.Id).Store)
		result := healthy.change(&api.Change{Group: q.Id, Epoch: q.Epoch, ConfigIndex: q.ConfigIndex, Add: api.Pack(fresh), Remove: []api.ReplicaID{damaged.Replica}, Verify: true})
		require.Equal(t, api.ChangeResult_DONE, result.Outcome, result.Cause)
		require.Equal(t, fresh.Replica, victim.report(q.Id).Replica)
	}
	require.Equal(t, []string{"a", "b"}, victim.read("old"))
}

func TestHarmToAnyDatabaseFileLosesNothingAndSparesTheOtherStore(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{".sst", ".log", "MANIFEST", "OPTIONS", "marker.manifest"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 3)
			victim, texts := c.nodes[2], numbered(strings.Repeat("m", 200), 20)
			queues := []*api.Queue{c.nodes[0].fill("q0", texts...), c.nodes[0].fill("q1", texts...)}
			if victim.dirOf(queues[0]) != "/b" {
				slices.Reverse(queues)
			}
			victim.stop()
			victim.start() // A start turns the log into a table.
			texts = append(texts, "last")
			for _, q := range queues {
				c.nodes[0].fill(q.Name, "last")
				victim.awaitLength(q, len(texts))
			}
			victim.stop()
			whole := victim.disk
			for name, harm := range harms {
				victim.disk = vfs.NewCrashableMem()
				_, err := vfs.Clone(whole, victim.disk, "/", "/")
				require.NoError(t, err)
				files, err := victim.disk.List("/b/db")
				require.NoError(t, err)
				files = slices.DeleteFunc(files, func(file string) bool { return !strings.Contains(file, kind) })
				path := "/b/db/" + slices.Max(files)
				victim.writeFile(path, harm(victim.readFile(path)))
				c.isolate(victim) // So that every round starts from the same disk.
				victim.start()
				if report := victim.report(queues[0].Id); report != nil && report.Damage == "" {
					require.EqualValues(t, len(texts), report.Mark.Length, "%s was %s, and the loss went unnoticed", path, name)
				}
				require.Empty(t, victim.report(queues[1].Id).Damage)
				victim.stop()
			}
			c.reconnect(victim)
			victim.disk = victim.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}) // A failed store stays locked.
			victim.start()
			c.awaitWhole()
			require.Equal(t, texts, victim.read(queues[0].Name))
		})
	}
}

func TestFlippedBitInABacklogTakesOutThatReplicaAlone(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	q := c.nodes[0].fill("q", largeTexts...)
	victim := c.leader(q)
	for _, name := range numbered("other", 4) {
		c.nodes[0].fill(name, "m")
	}
	victim.flipBitInBacklog(q)
	victim.start()
	c.awaitWhole()
	m, _ := q.Members.On(victim.id)
	require.Equal(t, api.ChangeResult_DONE, victim.change(&api.Change{Group: q.Id, Epoch: q.Epoch, Leader: m.Replica}).Outcome)
	require.Equal(t, largeTexts, victim.read("q"))
	for _, report := range victim.survey().Replicas {
		require.Equal(t, report.Group == q.Id, report.Damage != "")
	}
	require.Contains(t, victim.logged("will neither vote nor lead")[0], "queue=q")
	require.Contains(t, victim.logged("a file of the store is damaged")[0], ".sst")
}

func TestFailedFsyncTakesOutOneStoreEvenTheCatalogs(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	victim := c.nodes[1]
	queues := numbered("q", 6)
	for _, queue := range queues {
		victim.fill(queue, "before")
	}
	victim.faults.failSyncs.Store(new("/a/*"))
	for _, queue := range queues {
		require.NoError(t, c.nodes[0].publish(queue, "after"))
	}
	victim.faults.failSyncs.Store(nil)
	c.waitUntil("the catalog moves to the other store", func() bool {
		status := victim.status()
		return status.Serving && status.Catalog.GetStore() == status.Stores[1].Id && status.Catalog.LastIndex > 0
	})
	require.Contains(t, victim.status().Stores[0].Failure, "injected")
	for _, queue := range queues {
		require.Equal(t, []string{"before", "after"}, victim.read(queue))
	}
}

func TestNodeServesAgainAfterADiskWasMissingForOneStart(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	q := c.nodes[0].fill("q", "a")
	victim := c.leader(q)
	all := victim.stores
	for _, stores := range [][]string{{"/c", "/b"}, {"/a", "/c"}, all} {
		victim.stop()
		victim.stores = stores
		victim.start()
		c.awaitWhole()
		require.Equal(t, []string{"a"}, victim.read("q"))
	}
}

func TestFullDiskRefusesPublishesAndNothingElse(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	n, ctx := c.nodes[0], t.Context()
	q := n.fill("q", "a", "b")
	n.fill("doomed", "a")
	require.NoError(t, n.redis.XGroupCreate(ctx, "q", "g", "0").Err())
	c.nodes[2].faults.free.Store(1 << 20)
	c.waitUntil("publishes are refused", func() bool { return n.publish("doomed", "m") != nil })
	require.ErrorContains(t, n.publish("q", "m"), "a disk of node n3 is full")

	for _, full := range c.nodes {
		full.faults.free.Store(1 << 20)
		full.stop()
		full.start()
		c.awaitWhole()
		_, err := full.disk.Stat("/a/ballast")
		require.Error(t, err, "the ballast is given up")
	}
	c.waitUntil("no queue can be created", func() bool {
		return !slices.ContainsFunc(n.status().Head.Nodes, func(node *api.Node) bool { return len(node.StoresWithRoom()) > 0 })
	})
	require.ErrorContains(t, n.publish("new", "m"), "no store with free space")
	got, err := n.redis.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{"q", ">"}, Count: 1}).Result()
	require.NoError(t, err)
	require.EqualValues(t, 1, n.redis.XAck(ctx, "q", "g", got[0].Messages[0].ID).Val())
	require.EqualValues(t, 1, n.redis.XTrimMaxLen(ctx, "q", 1).Val())
	require.EqualValues(t, 1, n.redis.Del(ctx, "doomed").Val())
	require.Equal(t, api.ChangeResult_DONE, n.change(&api.Change{Group: q.Id, Epoch: q.Epoch, ConfigIndex: q.ConfigIndex, Remove: q.Members.Voters()[:1]}).Outcome)

	for _, full := range c.nodes {
		full.faults.free.Store(50 << 30)
	}
	c.waitUntil("publishing resumes", func() bool { return n.publish("q", "c") == nil })
	require.Equal(t, []string{"b", "c"}, n.read("q"))
}

func (n *testNode) tableBytes() (total int64) {
	for _, dir := range n.stores {
		files, err := n.disk.List(dir + "/db")
		require.NoError(n.cluster.t, err)
		for _, file := range files {
			if info, err := n.disk.Stat(dir + "/db/" + file); err == nil && strings.HasSuffix(file, ".sst") {
				total += info.Size()
			}
		}
	}
	return total
}

func TestSpaceOfTrimmedAndDeletedQueuesComesBack(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	for _, queue := range []string{"trimmed", "deleted"} {
		n.fill(queue, numbered(strings.Repeat("m", 1<<20), 24)...)
	}
	n.stop()
	n.start()
	require.Greater(t, n.tableBytes(), int64(30<<20))
	require.NoError(t, n.redis.XTrimMaxLen(t.Context(), "trimmed", 0).Err())
	require.NoError(t, n.redis.Del(t.Context(), "deleted").Err())
	n.cluster.waitUntil("the space is back", func() bool { return n.tableBytes() < 1<<20 })
}

func TestFailedFlushTakesOutTheStore(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	dir := n.dirOf(n.fill("q", "a"))
	n.faults.failSyncs.Store(new(dir + "/db/*.sst"))
	n.cluster.waitUntil("the store has failed", func() bool {
		_ = n.publish("q", strings.Repeat("m", 1<<20))
		return len(n.logged("a store has failed")) > 0
	})
}

func TestDiskThatFailsDuringAStartSparesTheOther(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"/b/db/*", "/b/db/MANIFEST*", "/b/db/*.sst"} {
		n := startCluster(t, 1).nodes[0]
		n.fill("q0", "a")
		n.fill("q1", "a")
		n.stop()
		n.faults.failSyncs.Store(&pattern)
		n.start()
		n.cluster.awaitWhole()
		require.Contains(t, n.status().Stores[1].Failure, "injected", pattern)
		require.Equal(t, []string{"a"}, n.read("q0"))
	}
}

func TestNewestOfTwoCatalogReplicasIsTheOneThatRuns(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	n := c.nodes[1]
	n.stop()
	n.stores = []string{"/b"}
	n.start()
	c.waitUntil("its seat has moved", func() bool {
		status := n.status()
		seat, _ := status.Catalog.GetMembers().On(n.id)
		return status.Serving && seat.Role == api.Voter && seat.Store == status.Stores[0].Id
	})
	c.awaitWhole()
	c.nodes[2].stop()
	n.stop()
	n.stores = []string{"/a", "/b"}
	n.start()
	c.awaitWhole()
	require.Contains(t, n.survey().Quarantined[0].Cause, "superseded")
}
