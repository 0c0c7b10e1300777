package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

func TestVerifyLossIsVisible_NeedsUnresolvedRecoveryOnlyAfterLoss(t *testing.T) {
	s, queues := script{NewHistory()}, []string{"q"}
	s.publish(1, 2, 3)
	s.do(TrimByID, Done, 2)
	s.do(Lose, Done, 2)
	s.read(2, 3)
	require.NoError(t, s.VerifyLossIsVisible(queues, 0))
	s.read(2)
	require.ErrorContains(t, s.VerifyLossIsVisible(queues, 0), "hidden loss")
	require.NoError(t, s.VerifyLossIsVisible(queues, 1))
}

func TestVerifyInitialVoters_NeedsMajorityUnlessNodesHaveLeft(t *testing.T) {
	first, second := api.Member{Replica: 1, Node: 1, Role: api.Voter}, api.Member{Replica: 2, Node: 2, Role: api.Voter}
	whole := &api.Head{Nodes: []*api.Node{{Id: 1}, {Id: 2, Cordoned: true}, {Id: 3, Cordoned: true}}}
	reduced := &api.Head{Nodes: []*api.Node{{Id: 1}, {Id: 2, Fenced: true}, {Id: 3, Retired: true}}}
	q := &api.Queue{Epoch: api.FirstEpoch, ConfigIndex: api.FirstIndex, Members: api.Pack(first)}
	require.ErrorContains(t, VerifyInitialVoters(q, 3, whole, whole), "initial voters")
	require.NoError(t, VerifyInitialVoters(q, 3, whole, reduced))
	require.NoError(t, VerifyInitialVoters(q, 3, reduced, whole))
	q.Members = api.Pack(first, second)
	require.NoError(t, VerifyInitialVoters(q, 3, whole, whole))
}

func TestVerifyShrink_RejectsOnlyRemovalsBelowApprovedTarget(t *testing.T) {
	require.NoError(t, VerifyShrink(&api.Change{Voters: 3}, 5, 3))
	require.NoError(t, VerifyShrink(&api.Change{Voters: 2}, 2, 3))
	require.ErrorContains(t, VerifyShrink(&api.Change{Voters: 2}, 3, 3), "approval")
}
