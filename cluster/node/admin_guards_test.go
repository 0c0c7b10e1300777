package node_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
)

func newNodeStateCommand(node api.NodeID, action api.SetNodeState_Action) *api.Command {
	return &api.Command{Change: &api.Command_SetNodeState{SetNodeState: &api.SetNodeState{Node: node, Action: action}}}
}

func newConfigureCommand(configure *api.Configure) *api.Command {
	return &api.Command{Change: &api.Command_Configure{Configure: configure}}
}

func (n *testNode) requireCommitRejected(command *api.Command, cause string) {
	t := n.cluster.t
	t.Helper()
	_, err := n.admin.Commit(t.Context(), command)
	require.ErrorContains(t, err, cause)
	require.Equal(t, codes.FailedPrecondition, status.Code(err))
}

func (n *testNode) waitUntilPeerIsDown(peer *testNode) {
	n.cluster.waitUntil(n.name+" reports "+peer.name+" down", func() bool {
		return !slices.ContainsFunc(n.status().Peers, func(p *api.PeerStatus) bool { return p.Node == peer.id && p.Up })
	})
}

func TestCommit_RetireRunningNodeWithReplicas_IsRejected(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 4)
	q := c.nodes[0].fill("q", "m")
	empty, holder := c.outside(q), c.node(q.Members.At(2).Node)
	retire := newNodeStateCommand(holder.id, api.SetNodeState_RETIRE)
	for _, via := range []*testNode{empty, holder} {
		via.requireCommitRejected(retire, "is running and holds 1 replica")
		require.False(t, via.status().Head.Node(holder.id).Cordoned)
	}
	empty.requireCommitRejected(newNodeStateCommand(holder.id, api.SetNodeState_UNSET), "action UNSET")

	holder.stop()
	for _, n := range c.nodes {
		if n != holder {
			n.waitUntilPeerIsDown(holder)
		}
	}
	empty.commit(retire)
	empty.commit(newNodeStateCommand(empty.id, api.SetNodeState_RETIRE))
	head := empty.status().Head
	require.True(t, head.Node(holder.id).Retired, "a node that is down may hold replicas")
	require.True(t, head.Node(empty.id).Retired, "an empty node may be running")
}

func TestCommit_ConcurrentSettingsPatches_AllTakeEffect(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2)
	var commits errgroup.Group
	for i, patch := range []*api.ReconcileSettingsPatch{
		{Enabled: new(false)}, {AutoRemove: new(true)}, {IntervalMs: new(int64(7000))},
		{TriggerIntervalMs: new(int64(0))}, {TargetGroupSize: new(uint32(5))}, {ReplaceAfterMs: new(int64(0))},
	} {
		commits.Go(func() error {
			_, err := c.nodes[i%2].admin.Commit(t.Context(), newConfigureCommand(&api.Configure{StreamsPatch: patch}))
			return err
		})
	}
	require.NoError(t, commits.Wait())
	c.nodes[0].commit(newConfigureCommand(&api.Configure{})) // Returns once this node has applied all of them.
	head := c.nodes[0].status().Head
	require.EqualExportedValues(t, &api.ReconcileSettings{AutoRemove: true, IntervalMs: 7000, TargetGroupSize: 5}, head.Streams)
	require.EqualExportedValues(t, api.DefaultReconcileSettings(), head.Queues)
}

func TestCommit_SettingOutOfRange_ChangesNothing(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	before := n.status().Head
	for cause, configure := range map[string]*api.Configure{
		"a hold lasts at most 168h": {HoldUntilMs: new(time.Now().AddDate(0, 0, 8).UnixMilli())},
		"at most 8760h":             {QueuesPatch: &api.ReconcileSettingsPatch{ReplaceAfterMs: new(int64(1) << 62)}},
		"target_group_size is 0":    {StreamsPatch: &api.ReconcileSettingsPatch{Enabled: new(false)}, QueuesPatch: &api.ReconcileSettingsPatch{TargetGroupSize: new(uint32(0))}},
	} {
		n.requireCommitRejected(newConfigureCommand(configure), cause)
	}
	require.EqualExportedValues(t, before, n.status().Head)
	n.commit(newConfigureCommand(&api.Configure{HoldUntilMs: new(time.Now().Add(168 * time.Hour).UnixMilli())}))
}

func TestAdmin_CallForAnotherCluster_IsRejected(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	own := n.status().Cluster
	lift := &api.Command{Change: &api.Command_Lift{Lift: &api.Lift{Seal: 7}}}
	_, err := n.admin.Commit(metadata.AppendToOutgoingContext(t.Context(), api.ClusterHeader, (own+1).String()), lift)
	require.ErrorContains(t, err, "belongs to cluster "+own.String())

	admin := client.New([]string{n.address})
	t.Cleanup(func() { require.NoError(t, admin.Close()) })
	foreign := client.BindCluster(t.Context(), own+1)
	_, err = admin.Commit(foreign, lift)
	require.ErrorIs(t, err, client.ErrWrongCluster)
	_, err = admin.Probe(t.Context()) // From here on the client knows the node, and calls it with no probe.
	require.NoError(t, err)
	_, err = admin.CommitOn(foreign, n.id, lift)
	require.ErrorContains(t, err, "this call is for cluster "+(own+1).String())
	require.True(t, client.Refused(err))
	_, err = admin.Commit(foreign, lift)
	require.ErrorIs(t, err, client.ErrWrongCluster)
	require.Zero(t, n.status().Head.LiftedSeal)

	_, err = admin.Commit(client.BindCluster(t.Context(), own), lift)
	require.NoError(t, err)
	require.EqualValues(t, 7, n.status().Head.LiftedSeal)
}
