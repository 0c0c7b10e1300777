package multiraft

import (
	"cmp"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

// Mark says how far a replica's contents go, or is nil. The caller must not change or keep it.
func (e Editor) Mark(id api.GroupID) *api.Mark {
	if g := e.host.groups[id]; g != nil {
		return g.Progress.Mark
	}
	return nil
}

// Moment keeps a replica's state as it is now, until the caller closes it.
func (e Editor) Moment(id api.GroupID) *store.Moment {
	e.host.batch.Publish()
	return e.host.config.Disk.NewMoment(e.host.groups[id].Replica.Data)
}

// Replay shows read the state that a stopped replica would have if it were forced:
// its whole log counts, since entries are acknowledged before every replica has
// applied them, or even learned that they are committed. The store is not changed.
func Replay(disk *store.Store, record store.Record, open func(store.State, *api.Replica) Machine, read func(store.State) error) error {
	return replay(disk, record, open, &api.Mark{}, read)
}

// wholeMark says how far a replica's contents go if its whole log counts. An
// operator who is about to purge a copy must not be told that it holds less.
func (h *Host) wholeMark(g *group) (*api.Mark, error) {
	if g.Progress.Applied == g.Progress.LastIndex || h.config.Catalog {
		return g.Progress.Mark, nil
	}
	h.batch.Publish()
	mark := &api.Mark{}
	if err := replay(h.config.Disk, g.Record, h.config.Open, mark, func(store.State) error { return nil }); err != nil {
		return g.Progress.Mark, err
	}
	return mark, nil
}

func replay(disk *store.Store, record store.Record, open func(store.State, *api.Replica) Machine, mark *api.Mark, read func(store.State) error) (err error) {
	const bytesAtOnce = 8 << 20
	in := &instance{group: &group{Record: store.Record{Replica: record.Replica, Progress: &api.Progress{
		Sessions: append([]byte(nil), record.Progress.Sessions...), Closed: record.Progress.Closed,
	}}}, host: &Host{}}
	applyLog := func(state store.State) {
		in.machine = open(state, record.Replica)
		for next, last := record.Progress.Applied+1, record.Progress.LastIndex; next <= last; {
			entries, err := disk.Entries(record.Replica.Data, next, last+1, bytesAtOnce)
			in.host.must(err)
			for _, logged := range entries {
				if next++; logged.GetType() == raftpb.EntryNormal {
					in.applyEntry(state, logged)
				}
			}
		}
		in.machine.Flush(state, record.Progress.LastIndex, mark)
	}
	stored := disk.NewBatch().Update(record.Replica.Data, func(state store.State) {
		if err = in.host.guard(func() { applyLog(state) }); err == nil {
			err = read(state)
		}
	})
	return cmp.Or(err, stored)
}
