package multiraft_test

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

func TestApply_UndecodableEntry_StopsThatReplicaBeforeIt(t *testing.T) {
	for name, corrupt := range map[string]func(data []byte) []byte{
		"unknown version":    func(data []byte) []byte { data[0] = 99; return data },
		"unknown operation":  func(data []byte) []byte { data[1] = 99; return data },
		"truncated commands": func(data []byte) []byte { return data[:len(data)-1] },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3, 3, 1)
			leader, victim := r.sites[0], r.sites[2]
			r.mustWrite(leader, "first")
			r.run(time.Second)
			applied := victim.report().Applied
			r.lose = func(e *wire.Envelope) bool {
				for _, logged := range e.Raft.GetEntries() {
					if e.To.Node == victim.Node {
						logged.Data = corrupt(logged.Data)
					}
				}
				return false
			}
			r.mustWrite(leader, "second")
			r.run(time.Second)
			r.mustWrite(leader, "third")

			require.Contains(t, victim.report().Damage, "cannot be decoded")
			require.Equal(t, applied, victim.stored().Progress.Applied)
			require.False(t, r.inSync(victim))
		})
	}
}

func TestReceive_HeartbeatBeyondTheLog_ReportsTheStore(t *testing.T) {
	r := newRig(t, 3, 3, 1)
	leader, victim := r.sites[0], r.sites[2]
	r.mustWrite(leader, "first")
	snapshot := victim.disk.CrashClone(vfs.CrashCloneCfg{})
	r.mustWrite(leader, "second")
	victim.disk = snapshot
	victim.start()
	r.run(time.Second)
	require.True(t, victim.report().IsRolledBack())
	require.Contains(t, victim.rollbackCause, "acknowledged entry")
}

func TestReceive_UnverifiedStore_NeitherVotesNorAcknowledges(t *testing.T) {
	r := newRig(t, 3, 3, 1)
	candidate, unverified := r.sites[0], r.sites[1]
	r.sites[2].cutOff, unverified.unverified = true, true
	r.lose = func(e *wire.Envelope) bool {
		require.False(t, unverified.unverified && e.From.Node == unverified.Node && e.Kind == wire.Raft, "it sent %s", e.Raft.GetType())
		return false
	}
	ticket := r.write(candidate, "first")
	r.run(300 * time.Millisecond)
	require.False(t, r.done(ticket))

	unverified.unverified = false
	unverified.host.RedeliverBuffered()
	r.run(time.Second)
	require.True(t, r.done(ticket))
}

// The rollback here is one that no position revealed in time.
func TestReceive_LeaderLacksACommittedEntry_MarksTheHolderDiverged(t *testing.T) {
	r := newRig(t, 3, 3, 1)
	holder, restored, lagging := r.sites[0], r.sites[1], r.sites[2]
	r.mustWrite(holder, "first")
	r.run(time.Second)
	snapshot := restored.disk.CrashClone(vfs.CrashCloneCfg{})
	lagging.cutOff = true
	for range 3 {
		r.mustWrite(holder, "only the holder keeps this")
	}
	holder.crash()
	holder.cutOff, lagging.cutOff, restored.disk = true, false, snapshot
	restored.start()
	r.mustWrite(lagging, "after the rollback")

	holder.cutOff = false
	r.lose = func(e *wire.Envelope) bool {
		require.False(t, e.From.Node == holder.Node && e.Raft.GetType() == raftpb.MsgAppResp && !e.Raft.GetReject(), "it acknowledged a log that differs from its own")
		return false
	}
	r.mustWrite(lagging, "wakes the group")
	r.run(time.Second)
	require.Equal(t, api.DamageKind_DAMAGE_KIND_DIVERGED, holder.report().DamageKind)
	require.False(t, r.inSync(holder))
}
