package catalog_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

// A log may hold commands that a node would reject today. Every replica must apply them as the first did.
func TestApply_CommandsLoggedWithoutGuards_TakeEffect(t *testing.T) {
	h := newRecoveryHarness(t)
	members := api.Pack(api.Member{Replica: 11, Node: 1, Store: 1, Role: api.Voter}, api.Member{Replica: 12, Node: 2, Store: 2, Role: api.Voter})
	h.mustApply(&api.Command{Change: &api.Command_Create{Create: &api.Create{Queues: []*api.Queue{{Id: 100, Name: "q", Members: members}}}}})
	retire := &api.SetNodeState{Node: 1, Action: api.SetNodeState_RETIRE, RequireEmpty: true}
	require.Contains(t, h.getRejection(&api.Command{Change: &api.Command_SetNodeState{SetNodeState: retire}}), "holds 1 replica")
	require.False(t, h.Head().Node(1).Retired)

	retire.RequireEmpty = false
	settings := &api.ReconcileSettings{IntervalMs: math.MaxInt64, TargetGroupSize: 5}
	h.mustApply(
		&api.Command{Change: &api.Command_SetNodeState{SetNodeState: retire}},
		&api.Command{Change: &api.Command_SetNodeState{SetNodeState: &api.SetNodeState{Node: 2}}},
		&api.Command{Change: &api.Command_Configure{Configure: &api.Configure{Streams: settings, HoldUntilMs: new(int64(math.MaxInt64))}}},
	)
	h.reopen()
	require.True(t, h.Head().Node(1).Retired)
	require.EqualValues(t, math.MaxInt64, h.Head().HoldUntilMs)
	require.EqualExportedValues(t, settings, h.Head().Streams)
	require.EqualExportedValues(t, api.DefaultReconcileSettings(), h.Head().Queues)
}
