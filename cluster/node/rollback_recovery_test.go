package node_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

var allConsents = plan.Consents{AcceptLoss: true, ConfirmPoweredOff: true}

// The only live node that knows of the write is the one that relayed its response.
func TestRollback_RestoredLeaderDiesWithItsFollowers_IsUnproven(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	q := c.nodes[0].fill("q", "early")
	leader, gateway := c.leader(q), c.outside(q)
	followers := slices.DeleteFunc(slices.Clone(c.nodes), func(n *testNode) bool {
		_, isMember := q.Members.On(n.id)
		return !isMember || n == leader
	})
	snapshot := leader.snapshotDisk()
	require.NoError(t, gateway.publish("q", "acknowledged"))
	c.powerOff(append(followers, leader)...)
	leader.disk = snapshot
	leader.start()
	leader.waitUntilStoreIsReplaced(q)
	c.recoverQueues(allConsents, followers...)
	require.Equal(t, []string{"early"}, gateway.read("q"))
	require.Equal(t, plan.Unproven, gateway.queue("q").Decision.Verdict)
}

func TestRollback_DeadNodeReturnsAfterAForcedCatalog_ChangesNothing(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	survivor, returning := c.nodes[0], c.nodes[1]
	q := survivor.fill("q", "early")
	survivor.awaitLength(q, 1)
	snapshot := survivor.snapshotDisk()
	survivor.fill("q", "lost")
	member, _ := q.Members.On(survivor.id)
	c.waitUntilPositionIsRecorded(returning, member.Store, snapshot, survivor.dirOf(q))
	returning.stop()
	c.powerOff(survivor, c.nodes[2])
	survivor.disk = snapshot
	survivor.start()
	c.recoverQueues(allConsents, c.nodes[1:]...)
	survivor.fill("q", "after")

	returning.start()
	c.waitUntil("the survivor has connected to the fenced node", func() bool { return returning.status().Fenced })
	require.Empty(t, survivor.logged("rolled back"))
	require.Equal(t, []string{"early", "after"}, survivor.read("q"))
}

func TestRollback_OthersDieDuringTheCatalogsRefill_RecoversFromTheOldCopy(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	victim, others := c.nodes[2], c.nodes[:2]
	q := others[0].fill("q", "early")
	victim.awaitLength(q, 1)
	snapshot := victim.snapshotDisk()
	others[0].fill("q", "late")
	oldReplica := victim.status().Catalog.Replica
	victim.stop()
	victim.disk = snapshot
	for _, n := range others {
		n.dropChunks.Store(true)
	}
	victim.start()
	c.waitUntil("a new catalog replica is invited", func() bool { return victim.status().Catalog.GetReplica() != oldReplica })
	c.powerOff(others...)
	c.waitUntil("the old copy is reinstated", func() bool { return victim.status().Catalog.IsForceable() })
	c.recoverQueues(allConsents, others...)
	require.Equal(t, []string{"early"}, victim.read("q"))
}

func TestLease_CatalogsStoreFailsDuringARenewal_IsRenewedOnTheOther(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	victim := c.nodes[2]
	c.isolate(victim)
	c.waitUntil("the lease has expired, so a renewal is waiting", func() bool { return !victim.status().Serving })
	victim.faults.failSyncs.Store(new("/a/db/*"))
	_, err := victim.admin.UnsealCatalog(t.Context(), &api.Lift{Seal: 1}) // It syncs the catalog's store.
	require.Error(t, err)
	c.reconnect(victim)
	c.waitUntil("the node serves again", func() bool { return victim.status().Serving })
}
