package multiraft_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

func TestAnEpochThatTheCatalogNeverIssuedOverrulesNobody(t *testing.T) {
	r := newRig(t, 3, 3, 1)
	leader, rival := r.sites[0], api.FirstEpoch.Next(api.FirstEpoch)
	r.mustWrite(leader, "a")
	invitation, err := proto.Marshal(&api.Replica{Group: group, Id: 999, Epoch: rival})
	require.NoError(t, err)
	r.deliver(&wire.Envelope{Kind: wire.Absent, Group: group, Epoch: rival, From: r.sites[2].Member, To: leader.Member})
	r.deliver(&wire.Envelope{Kind: wire.Invite, Group: group, Epoch: rival, From: r.sites[2].Member, To: leader.Member, Body: invitation})
	r.settle()
	require.Equal(t, leader.Replica, leader.report().GetReplica())
	r.mustWrite(leader, "b")
}

func TestWakingAGroupFindsAMemberThatWasGivenUp(t *testing.T) {
	r := newRig(t, 3, 3, 1)
	leader, silent := r.sites[0], r.sites[2]
	r.mustWrite(leader, "a")
	r.lose = to(silent)
	leader.crash() // A new leader probes each member once, and then waits for an answer.
	r.write(leader, "b")
	r.run(10 * time.Second)
	r.lose = nil
	r.run(time.Second)
	require.False(t, r.inSync(silent))
	r.change(leader, &api.Change{})
	r.run(time.Second)
	require.True(t, r.inSync(silent))
}

func TestAForcedCatalogFreesItsSurvivorOfItsOwnFence(t *testing.T) {
	r := newRig(t, 3, 3, 1)
	survivor := r.sites[0].Node
	r.commit(&api.Command{Change: &api.Command_Fence{Fence: &api.Fence{Nodes: []api.NodeID{survivor}}}})
	require.True(t, r.catalog.Head().Node(survivor).Fenced)
	r.editCatalog(func(state store.State) {
		r.catalogLog.Forced(state, 0, &api.Forced{Audit: &api.Audit{Seal: 1}, Decision: &api.Decision{Node: survivor}, Epoch: 2})
	})
	require.False(t, r.catalog.Head().Node(survivor).Fenced)
}
