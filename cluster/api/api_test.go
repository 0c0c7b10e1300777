package api_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/quorum"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
)

// The generated code relies on protobuf taking named types, and strings for bytes.
func TestRetypedFieldsSurviveEncoding(t *testing.T) {
	member := api.Member{Replica: 1 << 62, Node: 2, Store: 3, Role: api.Learner}
	sent := &api.Queue{Id: 1 << 61, Name: "\xff\x00not UTF-8", Members: api.Pack(member), InSync: []api.ReplicaID{4, 5}, Epoch: 1 << 32}
	data, err := proto.Marshal(sent)
	require.NoError(t, err)
	got := &api.Queue{}
	require.NoError(t, proto.Unmarshal(data, got))
	require.True(t, proto.Equal(sent, proto.CloneOf(got)))
	require.Equal(t, sent.Name, got.Name)
	require.Equal(t, []api.Member{member}, slices.Collect(got.Members.All()))
}

func TestQuorumAgreesWithRaft(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := api.Pack(api.Member{Replica: 100, Role: api.Voter})
		for i, role := range rapid.SliceOfN(rapid.SampledFrom([]api.Role{api.Voter, api.Learner, api.Incoming, api.Outgoing}), 0, 8).Draw(t, "roles") {
			members += api.Pack(api.Member{Replica: api.ReplicaID(i + 1), Role: role})
		}
		halves, votes := quorum.JointConfig{{}, {}}, map[uint64]bool{}
		for m := range members.All() {
			id := uint64(m.Replica)
			votes[id] = rapid.Bool().Draw(t, "up")
			if m.Role == api.Voter || m.Role == api.Incoming {
				halves[0][id] = struct{}{}
			}
			if m.Role == api.Voter || m.Role == api.Outgoing {
				halves[1][id] = struct{}{}
			}
		}
		require.Equal(t, halves.VoteResult(votes) == quorum.VoteWon, members.Quorum(func(m api.Member) bool { return votes[uint64(m.Replica)] }))
	})
}

func TestEpochOfALaterCatalogOutranksAnyThatItForgot(t *testing.T) {
	forgotten := api.FirstEpoch.Next(1).Next(1).Next(1)
	next := api.FirstEpoch.Next(2)
	require.Greater(t, next, forgotten)
	require.EqualValues(t, 2, next.Count())
}

func TestALaterRecoveryOutranksOneThatItNeverHeardOf(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const year2027 = 1_800_000_000_000
		seal := func(ms int) api.Seal { return api.Seal(year2027+ms) << api.SealHashBits }
		rival, rivalQueue := api.FirstEpoch, api.FirstEpoch
		forces := rapid.IntRange(1, 50).Draw(t, "forces of the rival")
		for i := range forces {
			rival = rival.NextOfCatalog(seal(i))
			rivalQueue = rivalQueue.Next(rival)
		}
		require.EqualValues(t, forces+1, rival.Count())
		require.EqualValues(t, forces+1, rivalQueue.Count())
		later := api.FirstEpoch.NextOfCatalog(seal(forces))
		require.Greater(t, later, rival)
		require.Greater(t, api.FirstEpoch.Next(later), rivalQueue)
		require.Greater(t, later.NextOfCatalog(1), later, "a clock that went back")
	})
}
