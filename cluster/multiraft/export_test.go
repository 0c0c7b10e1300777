package multiraft_test

import (
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/store"
)

func TestReplayFindsWhatWasAcknowledgedButNotApplied(t *testing.T) {
	r := newRig(t, 3, 3, 1)
	r.mustWrite(r.sites[0], "a")
	r.mustWrite(r.sites[0], "b")
	follower := r.sites[1]
	record := follower.stored()
	require.Less(t, record.Progress.Applied, record.Progress.LastIndex)

	disk, err := store.Open("/store", store.Options{Disk: follower.disk.CrashClone(vfs.CrashCloneCfg{}), Log: slog.Default(), ReadOnly: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, disk.Close()) }()
	var texts []string
	open := func(state store.State, _ *api.Replica) multiraft.Machine { return openList(state) }
	require.NoError(t, multiraft.Replay(disk, record, open, func(state store.State) error {
		state.Ascend(nil, nil, func(_, value []byte) bool {
			texts = append(texts, string(value))
			return true
		})
		return nil
	}))
	require.Equal(t, []string{"a", "b"}, texts)
}
