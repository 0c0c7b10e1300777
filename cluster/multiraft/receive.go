package multiraft

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

func (h *Host) receive(e *wire.Envelope) {
	g := h.groups[e.Group]
	switch {
	case e.Kind == wire.Watch:
		h.receiveWatch(g, e)
	case e.To.Store != h.config.Store: // It was routed here before a rollback changed the store's ID.
		h.bounce(nil, e)
	case !h.config.Catalog && !h.config.Registry.IsStoreVerified():
		h.park(g, e)
	case e.Kind == wire.Invite:
		h.receiveInvite(e)
	case g == nil || g.Replica.Id != e.To.Replica:
		h.receiveForStranger(g, e)
	case !g.active():
		h.bounce(g, e)
	case e.Kind == wire.Absent && e.Epoch > g.Replica.Epoch && !h.config.Catalog && h.issued(e.Group, e.Epoch): // The catalog's waits for its successor.
		h.quarantine(g, fmt.Sprintf("overruled: the group has gone on to epoch %d", e.Epoch.Count()))
	case e.Kind == wire.SumMatch:
		g.matchMs = h.now.UnixMilli()
	case e.Kind == wire.SumMismatch:
		h.markCorrupt(g, fmt.Sprintf("its contents at entry %d differ from those of a quorum", e.Index))
	case e.Kind == wire.Absent || e.Epoch == g.Replica.Epoch:
		h.wake(g).receive(e)
	default:
		h.bounce(g, e)
	}
}

// issued reports whether an epoch may overrule a replica. A node that returns
// from a recovery which the catalog has forgotten can bring one that may not.
func (h *Host) issued(group api.GroupID, epoch api.Epoch) bool {
	return h.config.Catalog || epoch <= h.config.Registry.EpochOf(group)
}

func (in *instance) receive(e *wire.Envelope) {
	defer in.host.contain(in.group)
	if e.From.Replica != 0 && !in.Replica.Members.Has(e.From.Replica) {
		in.stranger = e.From
	}
	switch e.Kind {
	case wire.Raft:
		in.step(e)
	case wire.Request:
		in.receiveRequest(e)
	case wire.Chunk:
		in.receiveChunk(e)
	case wire.Absent, wire.ChunkTaken, wire.Sum:
		if p := in.lead.peer(e.From.Replica); p != nil {
			in.hearPeer(p, e)
		}
	default:
	}
}

func (in *instance) step(e *wire.Envelope) {
	m := e.Raft
	current := m.GetTerm() >= in.Progress.Term
	switch m.GetType() {
	case raftpb.MsgApp, raftpb.MsgHeartbeat:
		if current && !in.checkAgainstLeader(m) {
			return
		}
		if current {
			in.election.heardAt, in.floor = in.host.now, e.Index
		}
	case raftpb.MsgAppResp, raftpb.MsgHeartbeatResp:
		if p := in.lead.peer(e.From.Replica); p != nil && m.GetTerm() == in.lead.term {
			in.hearPeer(p, e)
		}
	case raftpb.MsgPreVote:
		if in.host.isAbstaining() || !in.considerCandidate(e) {
			return
		}
	case raftpb.MsgVote:
		if in.host.isAbstaining() {
			return
		}
		in.election.holdOff(in.host)
	case raftpb.MsgTimeoutNow:
		in.election.noteCatalogEpoch(in.host)
	case raftpb.MsgReadIndex:
		if !in.admitRead(e.From.Node) {
			return
		}
	case raftpb.MsgPreVoteResp, raftpb.MsgVoteResp, raftpb.MsgReadIndexResp:
	default:
		return // No peer has cause to send anything else.
	}
	_ = in.raft.Step(m) // It fails only for a sender that is no longer a member.
}

func (h *Host) putReplica(g *group) {
	h.markUnfiled(g)
	h.batch.PutReplica(g.Replica)
	h.batch.RequireSync()
}

func (h *Host) bounce(g *group, e *wire.Envelope) {
	answer := e.Bounce()
	if answer == nil {
		return
	}
	if g != nil && answer.Kind == wire.Absent && g.Progress.LastIndex > 0 {
		answer.Epoch = g.Replica.Epoch
	}
	h.config.Network.Send(answer)
}

// receiveInvite creates an empty learner. Its configuration is a committed
// record, so it also settles the fate of an earlier replica on this store.
func (h *Host) receiveInvite(e *wire.Envelope) {
	invited := &api.Replica{}
	if proto.Unmarshal(e.Body, invited) != nil || invited.Group != e.Group {
		return
	}
	old := h.groups[e.Group]
	if old != nil && old.Replica.Id == invited.Id || h.buried(invited.Id) {
		return
	}
	switch {
	case old == nil:
	case old.Replica.Epoch > invited.Epoch || old.Replica.Epoch < invited.Epoch && !h.issued(e.Group, invited.Epoch):
		return
	case old.Replica.Epoch < invited.Epoch:
		h.quarantine(old, fmt.Sprintf("overruled: the group has gone on to epoch %d", invited.Epoch.Count()))
	case old.Replica.Seal != 0 || old.Replica.ConfigIndex >= invited.ConfigIndex:
		return
	case old.Replica.Damage != "":
		h.quarantine(old, "damaged: "+old.Replica.Damage)
	case invited.Members.Has(old.Replica.Id):
		return
	default:
		h.remove(old, false)
	}
	h.add(store.Record{Replica: invited, Progress: &api.Progress{}})
}

func (h *Host) buried(id api.ReplicaID) bool {
	h.batch.Publish()
	buried, err := h.config.Disk.Buried(id)
	h.must(err)
	return buried
}

const (
	// Mail can overtake the order that creates its replica, so it waits this long.
	parkingTime      = 500 * time.Millisecond
	maxParkedGroups  = 1 << 16
	maxParkedInGroup = 16
)

type parking map[api.GroupID]*parkedMail

type parkedMail struct {
	since     time.Time
	envelopes []*wire.Envelope
}

// receiveForStranger takes mail for a replica that is not here, or not yet.
func (h *Host) receiveForStranger(g *group, e *wire.Envelope) {
	if e.Kind != wire.Request && e.Kind != wire.Raft || g != nil && g.Replica.Epoch > e.Epoch || h.buried(e.To.Replica) {
		h.bounce(g, e)
		return
	}
	h.park(g, e)
}

// park buffers an envelope for parkingTime, and then bounces it.
func (h *Host) park(g *group, e *wire.Envelope) {
	mail := h.parked[e.Group]
	if mail == nil && len(h.parked) < maxParkedGroups {
		mail = &parkedMail{since: h.now}
		h.parked[e.Group] = mail
	}
	if mail == nil || len(mail.envelopes) == maxParkedInGroup {
		h.bounce(g, e)
		return
	}
	mail.envelopes = append(mail.envelopes, e)
}

func (h *Host) unpark(id api.GroupID) {
	if mail := h.parked[id]; mail != nil {
		delete(h.parked, id)
		h.Deliver(mail.envelopes...)
	}
}

// RedeliverBuffered delivers again the envelopes that arrived before the store was verified.
func (h *Host) RedeliverBuffered() {
	h.inbox.post(func() {
		for _, id := range slices.Sorted(maps.Keys(h.parked)) {
			h.unpark(id)
		}
	})
}

func (h *Host) expireParked() {
	for _, id := range slices.Sorted(maps.Keys(h.parked)) {
		if mail := h.parked[id]; h.now.Sub(mail.since) >= parkingTime {
			delete(h.parked, id)
			for _, e := range mail.envelopes {
				h.bounce(h.groups[id], e)
			}
		}
	}
}
