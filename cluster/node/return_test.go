package node_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

// forceCatalog makes the node's copy the catalog, as a recovery at that time would.
func (n *testNode) forceCatalog(ms api.Seal, dead ...api.NodeID) {
	ctx, seal := n.cluster.t.Context(), ms<<api.SealHashBits
	n.cluster.waitUntil("the catalog is forced", func() bool {
		sealed, err := n.admin.SealReplicas(ctx, &api.SealRequest{Seal: seal, Targets: []*api.SealTarget{{Group: api.CatalogGroup, Epoch: api.FirstEpoch}}})
		if err == nil {
			_, err = n.admin.ForceCatalog(ctx, &api.ForceCatalogRequest{Audit: &api.Audit{Seal: seal, DeadNodes: dead}, Survivor: sealed.Replicas[0].Replica})
		}
		return err == nil
	})
	n.commit(&api.Command{Change: &api.Command_Adopt{Adopt: &api.Adopt{Last: true}}})
}

func TestANodeThatOnlyAnOverruledCatalogKnewJoinsAgain(t *testing.T) {
	c := startCluster(t, 3)
	first, second, third := c.nodes[0], c.nodes[1], c.nodes[2]
	c.powerOff(second, third)
	first.forceCatalog(1000, second.id, third.id)
	newcomer := c.add()
	c.waitUntil("the newcomer serves", func() bool { return newcomer.status().Serving })
	c.powerOff(first)
	c.isolate(newcomer)
	second.start()
	second.forceCatalog(2000, first.id, third.id)
	c.reconnect(newcomer)
	c.waitUntil("the newcomer serves under the later catalog", func() bool {
		status := newcomer.status()
		return status.Serving && status.Head.GetEpoch() == second.status().Head.Epoch
	})
}

func TestMembersThatADeadLeaderNeverReportedReachTheCatalog(t *testing.T) {
	c := startCluster(t, 3)
	c.nodes[0].commit(&api.Command{Change: &api.Command_SetPolicy{SetPolicy: &api.Policy{Name: "one", Pattern: "*", TargetGroupSize: 1}}})
	q := c.nodes[0].fill("q", "kept")
	leader := c.leader(q)
	var others []*testNode
	change := &api.Change{Group: q.Id, Epoch: q.Epoch, ConfigIndex: q.ConfigIndex}
	for _, n := range c.nodes {
		if n != leader {
			others, change.Add = append(others, n), change.Add+api.Pack(n.newMember())
		}
	}
	leader.commit(&api.Command{Change: &api.Command_Freeze{Freeze: &api.Freeze{Seal: 1, Queues: []api.GroupID{q.Id}}}})
	c.waitUntil("the group has grown, unknown to the catalog", func() bool {
		_, err := leader.admin.ChangeMembers(t.Context(), &api.ChangeMembersRequest{Changes: []*api.Change{change}})
		require.NoError(t, err)
		members := others[0].report(q.Id).GetMembers()
		return len(members.Voters()) == 3 && !members.Joint()
	})
	c.powerOff(leader)
	c.waitUntil("the survivors have given up, and sleep", func() bool {
		var awake uint64
		for _, n := range others {
			for _, store := range n.status().Stores {
				awake += store.Awake
			}
		}
		return awake == 0 && others[0].status().Serving
	})
	others[0].commit(&api.Command{Change: &api.Command_Lift{Lift: &api.Lift{Seal: 1}}})
	c.waitUntil("the catalog has the members", func() bool { return others[0].queue("q").Members.Len() == 3 })
	require.Equal(t, []string{"kept"}, others[0].read("q"))
}
