package node_test

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

func TestAnyNodeTakesAnyCommand(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 4)
	for _, n := range c.nodes {
		require.Empty(t, n.read("absent"))
		require.NoError(t, n.publish("q\x00\xff", n.name))
	}
	for _, n := range c.nodes {
		require.Equal(t, []string{"n1", "n2", "n3", "n4"}, n.read("q\x00\xff"))
	}
	require.Nil(t, c.nodes[0].queue("absent"))
}

func TestPipelineIsNeitherDoubledNorReorderedByElections(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	q := c.nodes[0].fill("q", "first")
	gateway := c.outside(q)
	sent := []string{"first"}
	var stop atomic.Bool
	var publishing sync.WaitGroup
	publishing.Go(func() {
		for round := 0; !stop.Load(); round++ {
			pipe := gateway.redis.Pipeline()
			for _, text := range numbered(strings.Repeat("r", round%7)+time.Now().String(), 20) {
				pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: "q", Values: []string{"m", text}})
				sent = append(sent, text)
			}
			if _, err := pipe.Exec(t.Context()); !assert.NoError(t, err) {
				return
			}
		}
	})
	for range 4 {
		leader := c.leader(q)
		term := gateway.queue("q").SetTerm
		c.isolate(leader)
		c.waitUntil("another replica leads", func() bool { return gateway.queue("q").SetTerm > term })
		c.reconnect(leader)
		c.awaitWhole()
		c.waitUntil("the old leader is back in sync", func() bool { return len(gateway.queue("q").InSync) == 3 })
	}
	stop.Store(true)
	publishing.Wait()
	require.Equal(t, sent, gateway.read("q"))
}

func TestPipelineOverManyQueuesKeepsEachInOrder(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 3).nodes[0]
	queues, texts := numbered("q", 64), numbered("m", 50)
	pipe := n.redis.Pipeline()
	for _, text := range texts {
		for _, queue := range queues {
			pipe.XAdd(t.Context(), &redis.XAddArgs{Stream: queue, Values: []string{"m", text}})
		}
	}
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
	for _, queue := range queues {
		require.Equal(t, texts, n.read(queue))
	}
}

func TestPowerLossOnEveryNodeLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	sleeper := c.nodes[0].fileOf(c.nodes[0].fill("sleeper", "m"))
	queues := numbered("q", 12)
	acknowledged := make([][]string, len(queues))
	var count atomic.Int64
	var publishing sync.WaitGroup
	for i, queue := range queues {
		publishing.Go(func() {
			for _, text := range numbered("m", 100_000) {
				if c.nodes[i%3].publish(queue, text) != nil {
					return
				}
				acknowledged[i] = append(acknowledged[i], text)
				count.Add(1)
			}
		})
	}
	c.waitUntil("many writes are acknowledged", func() bool {
		_, err := c.nodes[0].disk.Stat(sleeper)
		return count.Load() > 600 && err == nil
	})
	c.isolate(c.nodes...)
	for _, n := range c.nodes { // The worst case for the witness: every recovery file survives, and nothing else that was unsynced.
		files := vfs.NewCrashableMem()
		for _, dir := range n.stores {
			_, err := vfs.Clone(n.disk, files, dir+"/recovery", dir+"/recovery")
			require.NoError(t, err)
		}
		synced := n.disk.CrashClone(vfs.CrashCloneCfg{})
		n.stop()
		n.disk = files
		n.rollBack(synced)
	}
	c.reconnect(c.nodes...)
	publishing.Wait()
	for _, n := range c.nodes {
		n.start()
	}
	c.awaitWhole()
	for i, queue := range queues {
		kept := c.nodes[0].read(queue)
		require.GreaterOrEqual(t, len(kept), len(acknowledged[i]))
		require.True(t, slices.Equal(acknowledged[i], kept[:len(acknowledged[i])]))
	}
	for _, n := range c.nodes {
		for _, report := range n.survey().Replicas {
			require.Empty(t, report.Damage)
		}
	}
}

func TestIdleGroupsSleepAndARestartWakesNone(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	for _, queue := range numbered("q", 20) {
		c.nodes[0].fill(queue, "m")
	}
	for _, n := range c.nodes {
		c.waitUntil("all groups sleep", func() bool {
			return !slices.ContainsFunc(n.status().Stores, func(s *api.StoreStatus) bool { return s.Awake > 0 })
		})
	}
	c.nodes[1].stop()
	c.nodes[1].start()
	c.awaitWhole()
	require.Len(t, c.nodes[1].survey().Replicas, 20)
	for _, store := range c.nodes[1].status().Stores {
		require.Zero(t, store.Loaded)
	}
}

func TestBlockedReaderIsWokenByWhoeverLeadsNext(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	q := c.nodes[0].fill("q", "old")
	gateway, leader := c.outside(q), c.leader(q)
	last := gateway.redis.XRange(t.Context(), "q", "-", "+").Val()[0].ID
	before := leader.report(q.Id).LastIndex
	got := make(chan []redis.XStream)
	go func() {
		got <- gateway.redis.XRead(t.Context(), &redis.XReadArgs{Streams: []string{"q", last}, Block: patience}).Val()
	}()
	c.waitUntil("the reader has found nothing and the group sleeps", func() bool {
		return leader.report(q.Id).LastIndex > before &&
			!slices.ContainsFunc(leader.status().Stores, func(s *api.StoreStatus) bool { return s.Awake > 0 })
	})
	c.powerOff(leader)
	require.NoError(t, gateway.publish("q", "new"))
	require.Equal(t, "new", (<-got)[0].Messages[0].Values["m"])
}

// It runs alone: with a bare quorum and large messages, other tests' load on this process can outlast a lease.
func TestReturningNodeCatchesUpFromSnapshotUnasked(t *testing.T) {
	c := startCluster(t, 3)
	q := c.nodes[0].fill("q", "first")
	away := c.nodes[2]
	away.stop()
	for range 20 { // More than a log keeps for a member that is down.
		require.NoError(t, c.nodes[0].publish("q", strings.Repeat("x", 1<<20)))
	}
	require.Len(t, c.nodes[0].queue("q").InSync, 2)
	away.start()
	c.waitUntil("it is back in sync", func() bool { return len(c.nodes[0].queue("q").InSync) == 3 })
	require.Equal(t, api.ChangeResult_DONE, c.nodes[0].change(&api.Change{Group: q.Id, Epoch: q.Epoch, Verify: true}).Outcome)
	require.EqualValues(t, 21, away.report(q.Id).Mark.Length)
}

func TestQueueWithoutQuorumSaysSoAndIsNeverEmpty(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	q := c.nodes[0].fill("q", "m")
	gateway := c.outside(q)
	c.powerOff(c.node(q.Members.At(0).Node), c.node(q.Members.At(1).Node))
	require.ErrorContains(t, gateway.redis.XLen(t.Context(), "q").Err(), "TRYAGAIN")
	require.ErrorContains(t, gateway.publish("q", "refused"), "requorum status")
}

func TestCutOffNodeStopsServing(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	c.nodes[0].commit(&api.Command{Change: &api.Command_SetPolicy{SetPolicy: &api.Policy{Name: "one", Pattern: "*", TargetGroupSize: 1}}})
	alone := c.node(c.nodes[0].fill("q", "m").Members.At(0).Node)
	c.isolate(alone)
	c.waitUntil("its lease is over", func() bool { return !alone.status().Serving })
	require.ErrorContains(t, alone.publish("q", "refused"), "TRYAGAIN")
	c.reconnect(alone)
	c.awaitWhole()
	require.Equal(t, []string{"m"}, alone.read("q"))
}

func TestWipedNodeNeverVotesInItsOldPlace(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	a, b, lagging := c.nodes[0], c.nodes[1], c.nodes[2]
	a.fill("q", "early")
	c.isolate(lagging)
	require.NoError(t, a.publish("q", "late"))
	c.powerOff(a, b)
	oldID := b.id
	b.disk = vfs.NewCrashableMem()
	b.start()
	c.reconnect(lagging)
	require.NotEqual(t, oldID, b.id)
	require.Error(t, lagging.publish("q", "split"))
	require.Zero(t, b.status().Cluster)
	a.start()
	c.awaitWhole()
	require.Equal(t, []string{"early", "late"}, lagging.read("q"))
}

func TestStoreThatLostSyncedDataIsTakenOutOfVoting(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	q := c.nodes[0].fill("q", "early")
	leader := c.leader(q)
	victim := c.nodes[(slices.Index(c.nodes, leader)+1)%3]
	backup := victim.disk.CrashClone(vfs.CrashCloneCfg{})
	leader.fill("q", "late")
	c.powerOff(victim)
	victim.disk = backup
	victim.start()
	c.waitUntil("the replica knows that it is damaged", func() bool {
		require.NoError(t, leader.publish("q", "more"))
		return victim.report(q.Id).Damage != ""
	})
	require.Equal(t, []string{"early", "late"}, leader.read("q")[:2])
}

func TestDeletedQueueIsGoneAtOnceAndFromEveryDiskInTime(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	q := c.nodes[0].fill("q", "old")
	c.nodes[2].stop()
	require.EqualValues(t, 1, c.nodes[0].redis.Del(t.Context(), "q").Val())
	require.NoError(t, c.nodes[1].publish("q", "new"))
	require.Equal(t, []string{"new"}, c.nodes[0].read("q"))
	c.nodes[2].start()
	for _, n := range c.nodes {
		c.waitUntil("the old replica is deleted", func() bool { return n.report(q.Id) == nil })
		require.Empty(t, n.survey().Quarantined)
	}
}

func TestOldCatalogIsKeptInCaseItsSuccessorDies(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	survivor, other := c.nodes[0], c.nodes[1]
	q := other.fill("q", "m")
	c.powerOff(c.nodes[2:]...)
	dead := []api.NodeID{c.nodes[2].id, c.nodes[3].id, c.nodes[4].id}
	force := func(n *testNode, seal api.Seal) {
		c.waitUntil("the dead are seen to be", func() bool {
			sealed, err := n.admin.SealReplicas(t.Context(), &api.SealRequest{Seal: seal, Targets: []*api.SealTarget{{Group: api.CatalogGroup, Epoch: api.FirstEpoch}}})
			require.NoError(t, err)
			_, err = n.admin.ForceCatalog(t.Context(), &api.ForceCatalogRequest{Audit: &api.Audit{Seal: seal, DeadNodes: dead}, Survivor: sealed.Replicas[0].Replica})
			return err == nil
		})
	}
	survivor.dropChunks.Store(true)
	force(survivor, 1)
	c.waitUntil("the other node has only an invitation", func() bool { return other.status().Catalog.LastIndex == 0 })
	c.powerOff(survivor)
	c.waitUntil("it falls back on its old copy", func() bool { return other.status().Catalog.LastIndex > 0 })
	dead = append(dead, survivor.id)
	force(other, 2)
	require.Equal(t, q.Id, other.queue("q").Id)
	require.EqualValues(t, 3, other.status().Head.Epoch.Count())
}
