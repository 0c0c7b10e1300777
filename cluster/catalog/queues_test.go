package catalog_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/store"
)

// writeOnlyState is enough for a catalog that starts empty, since it reads its store only in Open.
type writeOnlyState struct{ store.State }

func (writeOnlyState) Set(_, _ []byte)                              {}
func (writeOnlyState) Ascend(_, _ []byte, _ func(_, _ []byte) bool) {}
func (writeOnlyState) Err() error                                   { return nil }

func newQueueWithVoters(voterCount int) *api.Queue {
	q := &api.Queue{Id: 100, Name: "orders"}
	for i := 1; i <= voterCount; i++ {
		q.Members += api.Pack(api.Member{Replica: api.ReplicaID(i), Node: api.NodeID(i), Store: api.StoreID(i), Role: api.Voter})
	}
	return q
}

func TestCheckInitialVoters_RequiresMajorityOfTargetOrWholeCluster(t *testing.T) {
	for _, test := range []struct{ target, active, cordoned, fenced, retired, required int }{
		{target: 3, active: 1, required: 1},
		{target: 3, active: 2, required: 2},
		{target: 3, active: 5, required: 2},
		{target: 1, active: 3, required: 1},
		{target: 4, active: 5, required: 3},
		{target: 5, active: 2, required: 2},
		{target: 5, active: 5, required: 3},
		{target: 3, active: 1, cordoned: 2, required: 2},
		{target: 3, active: 1, fenced: 1, retired: 1, required: 1},
		{target: 3, retired: 1, required: 1},
	} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			head := &api.Head{Streams: &api.ReconcileSettings{TargetGroupSize: uint32(test.target)}}
			for node, count := range map[*api.Node]int{{}: test.active, {Cordoned: true}: test.cordoned, {Fenced: true}: test.fenced, {Retired: true}: test.retired} {
				for range count {
					head.Nodes = append(head.Nodes, node)
				}
			}
			require.NoError(t, catalog.CheckInitialVoters(head, newQueueWithVoters(test.required)))
			require.ErrorContains(t, catalog.CheckInitialVoters(head, newQueueWithVoters(test.required-1)), fmt.Sprintf("needs at least %d ", test.required))
		})
	}
}

func TestCreate_OneVoterOfThree_IsRejectedUnlessLoggedBeforeTheCheck(t *testing.T) {
	for _, requireMajority := range []bool{true, false} {
		replica := catalog.New()
		machine := replica.Open(writeOnlyState{})
		applyCommand := func(command *api.Command) *api.CommandResult {
			encoded, err := proto.Marshal(command)
			require.NoError(t, err)
			reply, _ := machine.Apply(writeOnlyState{}, 1, encoded, nil)
			result := &api.CommandResult{}
			require.NoError(t, proto.Unmarshal(reply, result))
			return result
		}
		for id := api.NodeID(1); id <= 3; id++ {
			applyCommand(&api.Command{Change: &api.Command_Register{Register: &api.Node{Id: id}}})
		}
		order := &api.Create{Queues: []*api.Queue{newQueueWithVoters(1)}, RequireMajority: requireMajority}
		result := applyCommand(&api.Command{Change: &api.Command_Create{Create: order}})
		require.Equal(t, requireMajority, result.Queues[0].Refusal != "")
		require.Equal(t, requireMajority, replica.Named("orders") == nil)
	}
}
