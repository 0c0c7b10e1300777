package node_test

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

func TestResolve_AuditOfStoreFormat1_IsUnresolvedUntilThen(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	n, ctx := c.nodes[0], t.Context()
	n.stop()
	n.disk = vfs.NewCrashableMem()
	_, err := vfs.Clone(vfs.Default, n.disk, recoveredFixture, "/")
	require.NoError(t, err)
	n.start()
	require.NoError(t, n.publish("events", "m"))
	c.waitUntil("the catalog records the quarantined copy", func() bool { return n.status().Head.Nodes[0].HasQuarantine })

	unresolved := n.status().Head.UnresolvedRecoveries
	require.Len(t, unresolved, 1)
	summary := unresolved[0]
	require.Equal(t, []any{"recover-fixture", uint64(1), uint64(1)}, []any{summary.RunId, summary.Unproven, summary.Lost})

	forced := n.queue("forced")
	_, err = n.admin.Commit(ctx, &api.Command{Change: &api.Command_LowerVerdict{LowerVerdict: &api.LowerVerdict{Queue: forced.Id, Epoch: forced.Epoch}}})
	require.ErrorContains(t, err, "for nodes alone")
	_, err = n.admin.Commit(ctx, &api.Command{Change: &api.Command_Resolve{Resolve: &api.Resolve{
		RunId: summary.RunId, Revision: summary.Revision, Resolution: &api.Resolution{Who: "ada", Reason: "sent again", Caller: "claimed"},
	}}})
	require.NoError(t, err)
	_, err = n.admin.PurgeQuarantine(ctx, &api.PurgeRequest{Replicas: []api.ReplicaID{n.survey().Quarantined[0].Replica.Id}})
	require.NoError(t, err)
	c.waitUntil("the catalog records the purge", func() bool { return !n.status().Head.Nodes[0].HasQuarantine })

	n.stop()
	n.start()
	require.NoError(t, n.publish("events", "m"))
	require.Empty(t, n.status().Head.UnresolvedRecoveries)
	stream, err := n.admin.ReadAudit(ctx, &api.ReadAuditRequest{})
	resolution := drain(t, stream, err)[0].Audit.Resolutions[0]
	require.Equal(t, []string{"ada", "sent again", ""}, []string{resolution.Who, resolution.Reason, resolution.Caller})
}
