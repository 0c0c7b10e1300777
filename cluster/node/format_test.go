package node_test

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
)

// recoveredFixture holds the two stores of a one-node cluster as commit c8cec0c wrote them,
// after a forced recovery. It must never be regenerated.
const recoveredFixture = "testdata/format-1-recovered"

func TestStoreFormat1_AfterRecovery_OpensWhole(t *testing.T) {
	t.Parallel()
	n, ctx := startCluster(t, 1).nodes[0], t.Context()
	n.stop()
	n.disk = vfs.NewCrashableMem()
	_, err := vfs.Clone(vfs.Default, n.disk, recoveredFixture, "/")
	require.NoError(t, err)

	// The second start reads what the first one migrated.
	for range 2 {
		n.start()
		for name, expected := range map[string][]string{
			"events":    {"acked", "pending", "new"},
			"jobs":      {"pending", "new"},
			"forced":    {"acked", "pending", "new", "after"},
			"recreated": {"after"},
			"capped":    {"c2", "c3", "c4"},
			"aged":      {"a0", "a1"},
		} {
			require.Equal(t, expected, n.read(name), name)
		}
		require.Nil(t, n.queue("deleted"))
		for _, name := range []string{"events", "jobs", "forced"} {
			require.Equal(t, map[string]int64{"c": 1}, n.redis.XPending(ctx, name, "g").Val().Consumers, name)
		}

		head := n.status().Head
		require.Len(t, head.Policies, 3)
		require.EqualValues(t, 3, head.Policy("capped").Retention.MaxLength)
		require.EqualValues(t, 120_000, head.Streams.IntervalMs)

		stream, err := n.admin.ReadAudit(ctx, &api.ReadAuditRequest{})
		audits := drain(t, stream, err)
		require.Len(t, audits, 1)
		require.Equal(t, "recover-fixture", audits[0].Audit.RunId)
		verdicts := map[string]api.Verdict{}
		for _, decision := range audits[0].Decisions {
			verdicts[decision.Name] = decision.Verdict
		}
		require.Equal(t, map[string]api.Verdict{"forced": api.Verdict_VERDICT_UNPROVEN, "recreated": api.Verdict_VERDICT_LOST}, verdicts)

		quarantined := n.survey().Quarantined
		require.Len(t, quarantined, 1)
		require.Equal(t, "recreated", quarantined[0].Replica.Name)
		require.EqualValues(t, 2, quarantined[0].Progress.Mark.Length)
		require.NoError(t, n.publish("later", "m"))
		n.stop()
	}
}
