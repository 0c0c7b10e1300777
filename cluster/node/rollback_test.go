package node_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// snapshotDisk returns what a block-level snapshot would hold: all that was synced.
func (n *testNode) snapshotDisk() *vfs.MemFS { return n.disk.CrashClone(vfs.CrashCloneCfg{}) }

// restoreStores puts those directories of a snapshot in place of the stopped node's.
func (n *testNode) restoreStores(snapshot *vfs.MemFS, directories ...string) {
	for _, directory := range directories {
		require.NoError(n.cluster.t, n.disk.RemoveAll(directory))
		_, err := vfs.Clone(snapshot, n.disk, directory, directory, vfs.CloneSync)
		require.NoError(n.cluster.t, err)
	}
}

func (n *testNode) hasStore(store api.StoreID) bool {
	return slices.Contains(n.status().Node.Stores, store)
}

func (n *testNode) waitUntilStoreIsReplaced(q *api.Queue) {
	member, _ := q.Members.On(n.id)
	n.cluster.waitUntil("the rolled-back store has a new ID", func() bool { return !n.hasStore(member.Store) })
}

// splitMembers returns the node of a follower that does not lead the catalog, and those of the queue's other members.
func (c *cluster) splitMembers(q *api.Queue) (follower *testNode, others []*testNode) {
	leader := c.leader(q)
	for member := range q.Members.All() {
		if n := c.node(member.Node); follower == nil && n != leader && !n.status().Catalog.GetLeader() {
			follower = n
		} else {
			others = append(others, n)
		}
	}
	return follower, others
}

// waitUntilPositionIsRecorded waits until observer's catalog shows that the store of a snapshot is behind.
func (c *cluster) waitUntilPositionIsRecorded(observer *testNode, store api.StoreID, snapshot *vfs.MemFS, directory string) {
	history := readHistory(c.t, snapshot, directory)
	c.waitUntil("the catalog has recorded a later position", func() bool {
		stream, err := observer.admin.ReadCatalog(c.t.Context(), &api.ReadCatalogRequest{})
		recorded := slices.DeleteFunc(drain(c.t, stream, err)[0].StorePositions, func(p *api.StorePosition) bool { return p.Store != store })
		return history.CheckPositions(recorded) != nil
	})
}

func TestRollback_RestoredSurvivor_IsUnproven(t *testing.T) {
	t.Parallel()
	for _, scenario := range []struct{ stopped, oneStore, othersDieFirst, beforeCreation bool }{
		{stopped: true},
		{oneStore: true},
		{othersDieFirst: true},
		{othersDieFirst: true, beforeCreation: true},
	} {
		t.Run(fmt.Sprintf("%+v", scenario), func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 5)
			snapshots := map[*testNode]*vfs.MemFS{}
			for _, n := range c.nodes {
				snapshots[n] = n.snapshotDisk()
			}
			q := c.nodes[0].fill("q", "early")
			gateway := c.outside(q)
			victim, others := c.splitMembers(q)
			directories := victim.stores
			if scenario.oneStore {
				directories = []string{victim.dirOf(q)}
			}
			victim.awaitLength(q, 1)
			if scenario.stopped {
				victim.stop()
			}
			if !scenario.beforeCreation {
				snapshots[victim] = victim.snapshotDisk()
			}
			if scenario.stopped {
				victim.start()
				c.awaitWhole()
			}
			gateway.fill("q", numbered("m", 20)...)
			victim.awaitLength(q, 21)
			if scenario.othersDieFirst {
				member, _ := q.Members.On(victim.id)
				c.waitUntilPositionIsRecorded(gateway, member.Store, snapshots[victim], victim.dirOf(q))
				c.powerOff(others...)
			}
			victim.stop()
			victim.restoreStores(snapshots[victim], directories...)
			victim.start()
			victim.waitUntilStoreIsReplaced(q)
			require.NotEmpty(t, victim.logged("a store was rolled back"))
			if !scenario.othersDieFirst {
				c.awaitWhole()
				require.Equal(t, plan.Degraded, c.surveyView().Status().Health)
				c.powerOff(others...)
			}

			recovery := c.recoverQueues(plan.Consents{AcceptLoss: true, ConfirmPoweredOff: true}, others...)
			if scenario.beforeCreation {
				require.Equal(t, 1, recovery.Summary.Risks.Lost)
				require.Nil(t, victim.report(q.Id), "the lost replica was created again, empty")
				return
			}
			require.Equal(t, 1, recovery.Summary.Risks.Unproven)
			require.Equal(t, []string{"early"}, gateway.read("q"))
			require.Equal(t, plan.Unproven, gateway.queue("q").Decision.Verdict)
		})
	}
}

func TestRollback_RestoredVoter_ElectsNoLeader(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	q := c.nodes[0].fill("q", "early")
	leader, gateway := c.leader(q), c.outside(q)
	restored, others := c.splitMembers(q)
	lagging := others[1-slices.Index(others, leader)]
	snapshot := restored.snapshotDisk()
	lagging.stop()
	for _, text := range numbered("m", 20) {
		require.NoError(t, gateway.publish("q", text))
	}
	member, _ := q.Members.On(restored.id)
	c.waitUntilPositionIsRecorded(gateway, member.Store, snapshot, restored.dirOf(q))

	// The restored node starts when the only other replica with the writes is down.
	restored.stop()
	c.powerOff(leader)
	restored.disk = snapshot
	restored.start()
	lagging.start()
	restored.waitUntilStoreIsReplaced(q)
	c.waitUntil("the nodes serve", func() bool { return gateway.status().Serving && lagging.status().Serving })
	require.Error(t, gateway.redis.XLen(t.Context(), "q").Err(), "a leader was elected without the acknowledged writes")

	leader.start()
	c.waitUntil("the queue responds", func() bool { return gateway.redis.XLen(t.Context(), "q").Err() == nil })
	require.Len(t, gateway.read("q"), 21)
}

func TestRollback_PowerLoss_StaysLossless(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	q := c.nodes[0].fill("q", "early")
	survivor, others := c.splitMembers(q)
	gateway := c.outside(q)
	for _, nodes := range [][]*testNode{{survivor}, c.nodes, {survivor}} {
		gateway.fill("q", numbered("m", 5)...)
		c.powerOff(nodes...)
		for _, n := range nodes {
			n.start()
		}
		c.awaitWhole()
		for _, n := range c.nodes {
			require.Empty(t, n.logged("rolled back"))
		}
	}
	gateway.fill("q", "last")
	c.powerOff(others...)
	recovery := c.recoverQueues(plan.Consents{}, others...)
	require.Equal(t, plan.Risks{}, recovery.Summary.Risks)
	require.Len(t, gateway.read("q"), 17)
	require.Equal(t, plan.Lossless, gateway.queue("q").Decision.Verdict)
}

func TestRollback_SecondProcessOnACopy_IsRefused(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	original := c.nodes[2]
	q := c.nodes[0].fill("q", "early")
	stores := original.status().Node.Stores
	clone := &testNode{cluster: c, name: original.name, disk: original.snapshotDisk(), stores: original.stores, address: reserve(t), resp: reserve(t)}
	clone.faults.free.Store(50 << 30)
	t.Cleanup(clone.stop)
	clone.start()
	<-clone.running.Failed()
	require.ErrorContains(t, clone.running.Failure(), "is already running at "+original.address)
	clone.stop()

	c.nodes[0].fill("q", "late")
	require.Equal(t, original.address, c.nodes[0].status().Head.Node(original.id).Address)
	require.Equal(t, stores, original.status().Node.Stores)
	require.NoError(t, original.running.Failure())

	// With the original dead, the copy is admitted as what it is: a store that lacks writes.
	original.awaitLength(q, 2)
	c.powerOff(original)
	clone.start()
	clone.waitUntilStoreIsReplaced(q)
	require.True(t, clone.report(q.Id).IsRolledBack())
}

func TestRollback_IdleCluster_StopsRecordingPositions(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	n := c.nodes[0]
	n.fill("q", "m")
	const quietPolls = 250 // At 10 ms or more each, this spans two recording intervals.
	var applied, unchangedCount uint64
	c.waitUntil("the catalog's log stops growing", func() bool {
		if unchangedCount++; n.status().Catalog.Applied != applied {
			applied, unchangedCount = n.status().Catalog.Applied, 0
		}
		return unchangedCount == quietPolls
	})
}

func (n *testNode) newMemberOn(store api.StoreID) api.Member {
	return api.Member{Replica: api.NewID[api.ReplicaID](rand.Uint64), Node: n.id, Store: store, Role: api.Voter}
}
