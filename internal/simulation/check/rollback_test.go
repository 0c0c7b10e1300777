package check

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

func TestStoreCopy_IsBehind_OnlyLaterPositionsOfItsStore(t *testing.T) {
	copied := StoreCopy{Position: &api.StorePosition{Store: 1, IncarnationNumber: 2, QueueSequence: 5, CatalogSequence: 5}}
	for name, c := range map[string]struct {
		seen     *api.StorePosition
		expected bool
	}{
		"same position":      {copied.Position, false},
		"later queue sync":   {&api.StorePosition{Store: 1, IncarnationNumber: 2, QueueSequence: 6}, true},
		"later catalog sync": {&api.StorePosition{Store: 1, IncarnationNumber: 2, CatalogSequence: 6}, true},
		"later start":        {&api.StorePosition{Store: 1, IncarnationNumber: 3}, true},
		"earlier start":      {&api.StorePosition{Store: 1, IncarnationNumber: 1, QueueSequence: 4}, false},
		"other store":        {&api.StorePosition{Store: 2, IncarnationNumber: 3}, false},
	} {
		require.Equal(t, c.expected, copied.IsBehind([]*api.StorePosition{c.seen}), name)
	}
}

func TestStoreCopy_IsRecorded_NeedsItsQueueSequence(t *testing.T) {
	copied := StoreCopy{Position: &api.StorePosition{Store: 1, QueueSequence: 5, CatalogSequence: 5}}
	require.True(t, copied.IsRecorded([]*api.StorePosition{{Store: 1, QueueSequence: 5}}))
	require.False(t, copied.IsRecorded([]*api.StorePosition{{Store: 1, QueueSequence: 4}, {Store: 2, QueueSequence: 5}}))
}

func TestVerifyAbstains_RejectsVotesAndAcknowledgements(t *testing.T) {
	verify := func(replica api.ReplicaID, messageType raftpb.MessageType, isRejection bool) error {
		message := &wire.Envelope{From: api.Member{Replica: replica}, Raft: &raftpb.Message{Type: &messageType, Reject: &isRejection}}
		return VerifyAbstains("n1", []api.ReplicaID{7}, message)
	}
	require.ErrorContains(t, verify(7, raftpb.MsgVoteResp, false), "rollback")
	require.ErrorContains(t, verify(7, raftpb.MsgAppResp, false), "rollback")
	require.NoError(t, verify(7, raftpb.MsgVoteResp, true))
	require.NoError(t, verify(8, raftpb.MsgAppResp, false))
	require.NoError(t, VerifyAbstains("n1", []api.ReplicaID{7}, &wire.Envelope{From: api.Member{Replica: 7}}))
}

func TestVerifyRollbackIsReal_NeedsACopyOrCorruption(t *testing.T) {
	rolledBack := &api.Identity{Rollback: &api.Rollback{}}
	require.ErrorContains(t, verifyRollbackIsReal("n1/a", rolledBack, StoreFaults{}), "false rollback")
	require.NoError(t, verifyRollbackIsReal("n1/a", rolledBack, StoreFaults{IsCopied: true}))
	require.NoError(t, verifyRollbackIsReal("n1/a", &api.Identity{}, StoreFaults{}))
}
