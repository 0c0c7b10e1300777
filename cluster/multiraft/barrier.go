package multiraft

import (
	"encoding/binary"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/requorum/requorum/cluster/api"
)

// A barrier that has had no answer for this long fails.
const barrierTimeout = 3 * time.Second

// barrier is one read index request to the catalog, for all who asked in one pass.
type barrier struct {
	id      uint64
	since   time.Time
	due     bool
	index   uint64 // 0 until the leader has answered.
	waiting []func(reached bool)
}

// Barrier calls done, in the host's loop, once this node's catalog has applied
// all that was committed before the call, or when that has failed.
func (h *Host) Barrier(done func(reached bool)) {
	h.inbox.post(func() {
		if n := len(h.barriers); n == 0 || h.barriers[n-1].id != 0 {
			h.barriers = append(h.barriers, &barrier{since: h.now, due: true})
		}
		b := h.barriers[len(h.barriers)-1]
		b.waiting = append(b.waiting, done)
	})
}

func (h *Host) catalogInstance() *instance {
	if g := h.groups[api.CatalogGroup]; g != nil {
		return g.instance
	}
	return nil
}

// retryBarriers asks again, since Raft drops a request when there is no leader.
func (h *Host) retryBarriers() {
	for _, b := range h.barriers {
		b.due = b.index == 0
		h.inbox.ready.Ring()
	}
}

func (h *Host) requestBarriers() {
	for _, b := range h.barriers {
		if b.id == 0 {
			b.id = h.config.Random() | 1
		}
		if in := h.catalogInstance(); b.due && in != nil && in.admitRead(h.config.Node) {
			h.wake(in.group).raft.ReadIndex(binary.BigEndian.AppendUint64(nil, b.id))
		}
		b.due = false
	}
}

// admitRead notes a request for a read index, and reports whether Raft may have it.
// A sole voter would answer before it knows its own commit index.
func (in *instance) admitRead(from api.NodeID) bool {
	l := in.lead
	if l == nil {
		return in.raft.BasicStatus().RaftState != raft.StateLeader
	}
	if l.readAt == nil {
		l.readAt = map[api.NodeID]time.Time{}
	}
	l.readAt[from] = in.host.now
	return l.firstIndex != 0 || len(in.Replica.Members.Voters()) > 1
}

func (h *Host) resolveBarriers(states []raft.ReadState) {
	for _, state := range states {
		for _, b := range h.barriers {
			if b.index == 0 && len(state.RequestCtx) == 8 && binary.BigEndian.Uint64(state.RequestCtx) == b.id {
				b.index, h.hasReadIndex = state.Index, true
			}
		}
	}
}

func (h *Host) releaseBarriers() {
	in := h.catalogInstance()
	h.barriers = slices.DeleteFunc(h.barriers, func(b *barrier) bool {
		reached := in != nil && b.index != 0 && in.Progress.Applied >= b.index
		if !reached && h.now.Sub(b.since) < barrierTimeout {
			return false
		}
		for _, done := range b.waiting {
			done(reached)
		}
		return true
	})
}

// LastRead returns the latest time at which one of the nodes can have asked for
// a read index that was granted. Only the catalog's leader knows better than "now":
// an earlier leader needed a quorum that had not yet voted for this one.
func (e Editor) LastRead(nodes []api.NodeID) time.Time {
	in := e.host.catalogInstance()
	if in == nil || in.lead == nil || in.lead.firstIndex == 0 {
		return e.host.now
	}
	last := in.lead.since
	for _, node := range nodes {
		if at := in.lead.readAt[node]; at.After(last) {
			last = at
		}
	}
	return last
}

// CatalogMembers returns the catalog's epoch and members, as its replica here knows them.
func (h *Host) CatalogMembers() (api.Epoch, api.Members) {
	replica := h.published.Load()
	return replica.GetEpoch(), replica.GetMembers()
}

func (h *Host) publishCatalog() {
	if g := h.groups[api.CatalogGroup]; g != nil {
		if epoch, members := h.CatalogMembers(); epoch != g.Replica.Epoch || members != g.Replica.Members {
			h.published.Store(&api.Replica{Epoch: g.Replica.Epoch, Members: g.Replica.Members})
		}
	}
}
