package node_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

func TestLeaderIsSwappedOutAndItsDataDeleted(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 4)
	texts := numbered("m", 50)
	q := c.nodes[0].fill("q", texts...)
	spare, leader := c.outside(q), c.leader(q)
	leaving, _ := q.Members.On(leader.id)
	swap := &api.Change{Group: q.Id, Epoch: q.Epoch, ConfigIndex: q.ConfigIndex, Add: api.Pack(spare.newMember()), Remove: []api.ReplicaID{leaving.Replica}, Verify: true}
	for range 2 { // A repeat is harmless.
		result := spare.change(swap)
		require.Equal(t, api.ChangeResult_DONE, result.Outcome, result.Cause)
		require.Len(t, result.Members.Voters(), 3)
		require.False(t, result.Members.Has(leaving.Replica))
	}
	c.waitUntil("the old replica is deleted", func() bool { return leader.report(q.Id) == nil })
	require.Equal(t, texts, leader.read("q"))

	late := &api.Change{Group: q.Id, Epoch: q.Epoch, ConfigIndex: q.ConfigIndex, Add: api.Pack(leader.newMember())}
	require.Equal(t, api.ChangeResult_STALE, spare.change(late).Outcome)
}

func TestOnlyReplicaCanBeMoved(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2)
	c.nodes[0].commit(&api.Command{Change: &api.Command_SetPolicy{SetPolicy: &api.Policy{Name: "one", Pattern: "*", TargetGroupSize: 1}}})
	q := c.nodes[0].fill("q", "m")
	to := c.outside(q).newMember()
	result := c.nodes[0].change(&api.Change{Group: q.Id, Epoch: q.Epoch, ConfigIndex: q.ConfigIndex, Add: api.Pack(to), Remove: q.Members.Voters()})
	require.Equal(t, api.ChangeResult_DONE, result.Outcome, result.Cause)
	require.Equal(t, api.Pack(to), result.Members)
	require.Equal(t, []string{"m"}, c.nodes[1].read("q"))
}

func TestRemovalNeedsNoWordFromTheDeadAndSparesTheQuorum(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	q := c.nodes[0].fill("q", "m")
	dead, _ := q.Members.On(c.nodes[2].id)
	live, _ := q.Members.On(c.nodes[1].id)
	c.powerOff(c.nodes[2])
	remove := func(m api.Member) *api.ChangeResult {
		return c.nodes[0].change(&api.Change{Group: q.Id, Epoch: q.Epoch, ConfigIndex: q.ConfigIndex, Remove: []api.ReplicaID{m.Replica}})
	}
	require.Contains(t, remove(live).Cause, "without a live quorum")
	require.Equal(t, api.ChangeResult_DONE, remove(dead).Outcome)
	c.nodes[2].start()
	c.waitUntil("the returning node deletes its copy", func() bool { return c.nodes[2].report(q.Id) == nil })
}

func TestChosenLeaderIsPutFirst(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	q := c.nodes[0].fill("q", "m")
	last := q.Members.At(2)
	result := c.nodes[0].change(&api.Change{Group: q.Id, Epoch: q.Epoch, Leader: last.Replica})
	require.Equal(t, api.ChangeResult_DONE, result.Outcome, result.Cause)
	require.Equal(t, api.Pack(last, q.Members.At(0), q.Members.At(1)), result.Members)
	require.Equal(t, last.Node, c.leader(q).id)
	require.Equal(t, []string{"m"}, c.nodes[1].read("q"))
}
