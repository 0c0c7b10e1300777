package multiraft

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

// Editor looks at a host's replicas, and gives the orders that do not go through
// their logs. It is valid inside Edit only. It wakes no group.
type Editor struct{ host *Host }

// Edit runs edit in the host's loop, between passes, and returns once its
// changes are durable. If ctx ends first, edit may still run.
func (h *Host) Edit(ctx context.Context, edit func(Editor)) error {
	done := make(chan struct{})
	h.Post(edit, func() { close(done) })
	return h.inbox.await(ctx, done)
}

// Post is Edit without the wait: the loop calls done.
func (h *Host) Post(edit func(Editor), done func()) {
	h.inbox.post(func() {
		edit(Editor{h})
		h.must(h.batch.Commit())
		h.openCatalog()
		h.publishCatalog()
		done()
	})
}

// Groups lists the groups that have a replica here, in no order.
func (e Editor) Groups() []api.GroupID {
	return slices.AppendSeq(make([]api.GroupID, 0, len(e.host.groups)), maps.Keys(e.host.groups))
}

// Replica returns a group's replica, or nil. The caller must not change or keep it.
func (e Editor) Replica(id api.GroupID) *api.Replica {
	if g := e.host.groups[id]; g != nil {
		return g.Replica
	}
	return nil
}

// Lagging lists the groups whose leader here left a member behind when it went to sleep.
func (e Editor) Lagging() (groups []api.GroupID) {
	for id, g := range e.host.groups {
		if g.lagging {
			groups = append(groups, id)
		}
	}
	return groups
}

// Settled reports whether the replica leads and is at work on no change.
func (e Editor) Settled(id api.GroupID) bool {
	g := e.host.groups[id]
	return g != nil && g.instance != nil && g.instance.lead != nil && g.instance.lead.firstIndex != 0 &&
		len(g.Progress.PendingChanges) == 0 && !g.Replica.Members.Joint()
}

// Missing lists the members that have told this leader that they are not there.
func (e Editor) Missing(id api.GroupID) (missing []api.ReplicaID) {
	if e.Settled(id) {
		for _, p := range e.host.groups[id].instance.lead.peers {
			if p.absent {
				missing = append(missing, p.Replica)
			}
		}
	}
	return missing
}

// Report describes a group's replica, or is nil.
func (e Editor) Report(id api.GroupID, full bool) *api.Report {
	g := e.host.groups[id]
	if g == nil {
		return nil
	}
	report := Describe(g.Record, e.host.config.Store, full)
	report.Leader = g.instance != nil && g.instance.lead != nil
	return report
}

// Describe makes the report of a stored replica.
func Describe(record store.Record, on api.StoreID, full bool) *api.Report {
	r, p, m := record.Replica, record.Progress, record.Progress.Mark
	report := &api.Report{
		Group: r.Group, Replica: r.Id, Store: on, Epoch: r.Epoch, ConfigIndex: r.ConfigIndex, Members: r.Members,
		LastIndex: p.LastIndex, LastTerm: p.LastTerm, Applied: p.Applied, ChangePending: len(p.PendingChanges) > 0,
		Seal: r.Seal, LiftedSeal: r.LiftedSeal, Damage: r.Damage, DamageKind: r.DamageKind,
	}
	if m != nil {
		report.Mark = &api.Mark{LastMs: m.LastMs, LastSequence: m.LastSequence, Length: m.Length, Bytes: m.Bytes, WrittenMs: m.WrittenMs}
	}
	if full {
		report.Name, report.Kind, report.CreatedMs = r.Name, r.Kind, r.CreatedMs
	}
	return report
}

// Count counts the host's replicas.
func (e Editor) Count() *api.StoreStatus {
	h := e.host
	status := &api.StoreStatus{
		Replicas: uint64(len(h.groups)), Sealed: uint64(len(h.sealed)), Intact: uint64(len(h.groups) - len(h.damaged)),
		Awake: uint64(len(h.awake)), Loaded: uint64(len(h.awake) + h.asleep.Len()),
	}
	for id := range h.damaged {
		if h.groups[id].Replica.IsRolledBack() {
			status.RolledBackReplicas++
		}
	}
	return status
}

// Sealed lists the groups whose replicas are sealed, in order.
func (e Editor) Sealed() []api.GroupID { return slices.Sorted(maps.Keys(e.host.sealed)) }

// Found creates a founding member of a new group, unless that replica has been
// here before. Every founder starts from the same first entry.
func (e Editor) Found(replica *api.Replica) bool {
	if e.host.groups[replica.Group] != nil || e.host.buried(replica.Id) {
		return false
	}
	const first = api.FirstIndex
	replica.ConfigIndex = first
	e.host.add(store.Record{Replica: replica, Progress: &api.Progress{
		Term: 1, Commit: first, Applied: first, LastIndex: first, LastTerm: 1, TruncatedIndex: first, TruncatedTerm: 1,
	}})
	return true
}

func (h *Host) add(record store.Record) {
	record.Replica.Data = api.NewID[api.DataID](h.config.Random)
	h.list(record)
}

func (h *Host) list(record store.Record) {
	g := &group{Record: record}
	h.groups[record.Replica.Group] = g
	if record.Replica.Damage != "" {
		h.damaged[record.Replica.Group] = struct{}{}
	}
	h.putReplica(g)
	h.batch.PutProgress(record.Replica.Group, record.Progress)
	h.unpark(record.Replica.Group)
}

// Delete deletes a replica. The caller has seen a committed record of its removal.
func (e Editor) Delete(id api.GroupID, queueDeleted bool) {
	e.host.remove(e.host.groups[id], queueDeleted)
}

func (h *Host) remove(g *group, queueDeleted bool) {
	h.forget(g)
	h.batch.Delete(g.Record, queueDeleted)
}

// Quarantine takes a replica out of service for good, and keeps its data.
func (e Editor) Quarantine(id api.GroupID, cause string) { e.host.quarantine(e.host.groups[id], cause) }

func (h *Host) quarantine(g *group, cause string) {
	if g.Progress.LastIndex == 0 {
		h.remove(g, false) // It holds nothing.
		return
	}
	h.forget(g)
	mark, err := h.wholeMark(g)
	if g.Progress.Mark = mark; err != nil {
		g.Replica.Damage = cmp.Or(g.Replica.Damage, err.Error())
		cause += "; its log cannot be read, so it may hold more than is listed"
	}
	h.batch.Quarantine(&api.Quarantined{Replica: g.Replica, Progress: g.Progress, Cause: cause, TimeMs: h.now.UnixMilli(), Store: h.config.Store})
}

func (h *Host) forget(g *group) {
	h.unload(g)
	delete(h.groups, g.Replica.Group)
	delete(h.watches, g.Replica.Group)
	delete(h.sealed, g.Replica.Group)
	delete(h.damaged, g.Replica.Group)
	h.filing.removed = append(h.filing.removed, g.Replica.Id)
	h.batch.RequireSync()
}

// Reinstate puts a group's latest readable copy from quarantine in place of an
// empty replica. Its new ID is no member's, so it can be forced and nothing else.
func (e Editor) Reinstate(id api.GroupID) {
	h := e.host
	copies, err := h.config.Disk.Quarantined()
	h.must(err)
	copies = slices.DeleteFunc(copies, func(kept *api.Quarantined) bool {
		copied, epoch := kept.Replica, h.groups[id].Replica.Epoch
		isUsable := copied.Damage == "" && copied.Epoch < epoch || copied.IsRolledBack() && copied.Epoch <= epoch
		return copied.Group != id || !isUsable
	})
	if len(copies) == 0 {
		return
	}
	kept := slices.MaxFunc(copies, func(a, b *api.Quarantined) int { return cmp.Compare(a.TimeMs, b.TimeMs) })
	h.remove(h.groups[id], false)
	h.batch.Release(kept.Replica.Id)
	kept.Replica.Id, kept.Replica.Seal = api.NewID[api.ReplicaID](h.config.Random), 0
	h.list(store.Record{Replica: kept.Replica, Progress: kept.Progress})
}

// Purge deletes a quarantined copy, and reports whether there was one.
func (e Editor) Purge(replica api.ReplicaID) bool {
	e.host.batch.RequireSync()
	return e.host.batch.Purge(replica)
}

// Seal stops a replica from taking part in its group, unless it has seen a higher seal or this one was lifted.
func (e Editor) Seal(id api.GroupID, seal api.Seal) {
	if g := e.host.groups[id]; g != nil && seal > max(g.Replica.Seal, g.Replica.LiftedSeal) {
		e.host.unload(g)
		g.Replica.Seal, e.host.sealed[id] = seal, struct{}{}
		e.host.putReplica(g)
	}
}

// Unseal voids every seal up to this one, for good.
func (e Editor) Unseal(id api.GroupID, upTo api.Seal) {
	g := e.host.groups[id]
	if g == nil || upTo <= g.Replica.LiftedSeal {
		return
	}
	if g.Replica.LiftedSeal = upTo; g.Replica.Seal <= upTo {
		g.Replica.Seal = 0
		delete(e.host.sealed, id)
	}
	e.host.putReplica(g)
}

// Force makes a replica the sole voter of its group, in a new epoch and term and
// under a new ID, in one write. Its whole log is committed, and ends with the record.
func (e Editor) Force(id api.GroupID, successor api.ReplicaID, record *api.Forced) {
	h := e.host
	g := h.groups[id]
	h.unload(g)
	replica, progress := g.Replica, g.Progress
	if replica.Id != successor {
		h.batch.Bury(replica, false)
		h.filing.removed = append(h.filing.removed, replica.Id)
	}
	index, term := progress.LastIndex+1, max(progress.Term, progress.LastTerm)+1
	data := entry{op: wire.Force, nowMs: h.now.UnixMilli(), body: h.marshal(record)}.append(nil)
	h.batch.PutEntry(replica.Data, &raftpb.Entry{Index: &index, Term: &term, Data: data})
	progress.Term, progress.Vote, progress.PendingChanges = term, 0, nil
	progress.Commit, progress.LastIndex, progress.LastTerm = index, index, term
	h.batch.PutProgress(id, progress)

	replica.Id, replica.Epoch, replica.ConfigIndex, replica.ForcedIndex = successor, record.Epoch, index, index
	replica.Members = api.Pack(api.Member{Replica: successor, Node: h.config.Node, Store: h.config.Store, Role: api.Voter})
	replica.Seal, replica.LiftedSeal = 0, max(replica.Seal, replica.LiftedSeal)
	delete(h.sealed, id)
	if replica.IsRolledBack() { // Its verdict is unproven, and the new epoch promises only what it holds.
		replica.Damage, replica.DamageKind = "", 0
		delete(h.damaged, id)
	}
	h.putReplica(g)
	h.unpark(id)
}

// Campaign has a replica seek to lead now, as a group's only voter should.
func (e Editor) Campaign(id api.GroupID) {
	if g := e.host.groups[id]; g != nil && g.active() {
		e.host.wake(g).election.urged = true
	}
}

// HandOver asks other members to lead the groups that are at work here. It
// reports how many such groups this store still leads.
func (e Editor) HandOver() (leading int) {
	for _, in := range e.host.awake {
		if in.raft != nil && in.lead != nil && in.handOverWithin(in.Replica.Members) {
			in.touch()
			leading++
		}
	}
	return leading
}
