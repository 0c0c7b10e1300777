package multiraft

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

// markDamaged takes a replica out of its group, permanently. Corruption overrides a rollback,
// since an unreadable copy cannot be a survivor; any other earlier cause stays.
func (h *Host) markDamaged(g *group, kind api.DamageKind, cause string) {
	if g.Replica.Damage != "" && (kind != api.DamageKind_DAMAGE_KIND_CORRUPT || !g.Replica.IsRolledBack()) {
		return
	}
	if kind != api.DamageKind_DAMAGE_KIND_ROLLED_BACK { // A rollback is logged once for its store.
		h.config.Log.Error("a replica is damaged, and will neither vote nor lead; reconciliation replaces it",
			"queue", g.Replica.Name, "group", g.Replica.Group, "store", h.config.Disk.Dir(), "cause", cause)
	}
	h.unload(g)
	g.Replica.Damage, g.Replica.DamageKind = cause, kind
	h.damaged[g.Replica.Group] = struct{}{}
	h.putReplica(g)
}

func (h *Host) markCorrupt(g *group, cause string) {
	h.markDamaged(g, api.DamageKind_DAMAGE_KIND_CORRUPT, cause)
}

// MarkSpanCorrupt takes out of service every replica that has data in a damaged span.
func (e Editor) MarkSpanCorrupt(span store.DamagedSpan) {
	for _, id := range slices.Sorted(maps.Keys(e.host.groups)) {
		if g := e.host.groups[id]; span.OverlapsRecord(g.Record) {
			e.host.markCorrupt(g, span.Cause)
		}
	}
}

// UsesSpan reports whether any replica, or any snapshot that is arriving, has data in the span.
func (e Editor) UsesSpan(span store.DamagedSpan) bool {
	e.host.batch.Publish() // The caller goes on to read the quarantined copies.
	for _, g := range e.host.groups {
		if span.OverlapsRecord(g.Record) || g.instance != nil && g.instance.incoming != nil && span.OverlapsState(g.instance.incoming.data) {
			return true
		}
	}
	return false
}

// CheckReadable reads up to maxBytes of a group's replica, and returns how much that was. It marks the replica corrupt if a read fails.
func (e Editor) CheckReadable(id api.GroupID, maxBytes int) (byteCount int) {
	g := e.host.groups[id]
	defer e.host.contain(g)
	e.host.batch.Publish()
	byteCount, err := e.host.config.Disk.CheckReadable(g.Record, maxBytes)
	e.host.must(err)
	return byteCount
}

// MarkRolledBack takes every replica out of service, and gives the host its store's new ID.
// No group has a member on that ID, so no replica that the store has lost is created again empty.
func (e Editor) MarkRolledBack(store api.StoreID, cause string) {
	h := e.host
	h.config.Store = store
	for _, id := range slices.Sorted(maps.Keys(h.groups)) {
		h.markUnfiled(h.groups[id]) // Its recovery file names the store.
		h.markDamaged(h.groups[id], api.DamageKind_DAMAGE_KIND_ROLLED_BACK, "its store was rolled back: "+cause)
	}
}

// GetStoreID returns the ID under which the host takes part in groups.
func (e Editor) GetStoreID() api.StoreID { return e.host.config.Store }

// Damaged lists the groups whose replicas here are damaged, in order.
func (e Editor) Damaged() []api.GroupID { return slices.Sorted(maps.Keys(e.host.damaged)) }

// checkAgainstLeader takes the replica out of service if a message from the current
// leader contradicts its log, and reports whether it may step that message.
func (in *instance) checkAgainstLeader(m *raftpb.Message) bool {
	progress := in.Progress
	// A heartbeat's commit index is at most what this replica has acknowledged.
	if m.GetType() == raftpb.MsgHeartbeat && m.GetCommit() > progress.LastIndex {
		cause := fmt.Sprintf("its replica of group %s acknowledged entry %d, but that log ends at %d", in.Replica.Group, m.GetCommit(), progress.LastIndex)
		in.host.markDamaged(in.group, api.DamageKind_DAMAGE_KIND_ROLLED_BACK, "its store was rolled back: "+cause)
		in.host.config.ReportRollback(in.host.config.Store, cause)
		return false
	}
	// Only the vote of a store that was rolled back undetected can elect a leader that lacks a committed
	// entry. Raft does not compare entries below the commit index, and would call the two logs equal.
	conflicts := func(index, term uint64) bool { return index <= progress.Commit && term > progress.LastTerm }
	diverged := conflicts(m.GetIndex(), m.GetLogTerm())
	for _, logged := range m.Entries {
		diverged = diverged || conflicts(logged.GetIndex(), logged.GetTerm())
	}
	if diverged {
		cause := fmt.Sprintf("it holds committed entries up to %d that the leader of term %d lacks; export its quarantined copy", progress.Commit, m.GetTerm())
		in.host.markDamaged(in.group, api.DamageKind_DAMAGE_KIND_DIVERGED, cause)
	}
	return !diverged
}

// contain is deferred around work on one replica. It turns damage that the work
// finds into the end of that replica alone.
func (h *Host) contain(g *group) {
	switch cause := recover().(type) {
	case nil:
	case storeFailure:
		// Damage that meets a replica's successor too lies where new ones are put, so the store is of no more use.
		earlier, again := h.spoiled[g.Replica.Group]
		if !errors.Is(cause.error, store.ErrDamaged) || again && earlier != g.Replica.Id {
			panic(cause)
		}
		h.spoiled[g.Replica.Group] = g.Replica.Id
		h.markCorrupt(g, cause.Error())
	default:
		panic(cause)
	}
}
