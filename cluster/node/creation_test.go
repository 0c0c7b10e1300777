package node_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

func TestCreate_TwoOfThreeNodesUnavailable_IsRejectedWithCause(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	first := c.nodes[0]
	setState := func(action api.SetNodeState_Action) {
		first.commit(&api.Command{Change: &api.Command_SetNodeState{SetNodeState: &api.SetNodeState{Node: c.nodes[2].id, Action: action}}})
	}
	setState(api.SetNodeState_CORDON)
	c.nodes[1].faults.free.Store(1 << 30)
	c.waitUntil("the stores of n2 are full", func() bool { return len(first.status().Head.Node(c.nodes[1].id).StoresWithRoom()) == 0 })

	err := first.publish("orders", "rejected")
	require.ErrorContains(t, err, "needs at least 2 of the cluster's 3 nodes, and 1 can take a replica")
	require.ErrorContains(t, err, "n2 has no store with free space (add space")
	require.ErrorContains(t, err, "n3 is cordoned (see `requorum nodes uncordon`)")
	_, err = first.admin.CreateQueues(t.Context(), &api.CreateQueuesRequest{Names: []string{"orders"}})
	require.ErrorContains(t, err, "needs at least 2")
	require.Nil(t, first.queue("orders"))

	setState(api.SetNodeState_UNCORDON)
	require.NoError(t, first.publish("orders", "accepted"))
	require.Equal(t, 2, first.queue("orders").Members.Len())
	require.Equal(t, []string{"accepted"}, first.read("orders"))
}
