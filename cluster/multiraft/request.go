package multiraft

import (
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// waiter is a request that the leader has proposed and not yet answered.
type waiter struct {
	request *wire.Envelope
	// Once it is applied: the answer, and the entry that every in-sync replica must hold first.
	response *wire.Envelope
	index    uint64
	since    time.Time
}

func sameRequest(a, b *wire.Envelope) bool { return a.From.Node == b.From.Node && a.Ticket == b.Ticket }

// waiter finds a request that is not yet applied. It may be called on a replica that does not lead.
func (l *leadership) waiter(node api.NodeID, ticket wire.Ticket) *waiter {
	if l != nil {
		for _, w := range l.waiters {
			if w.response == nil && w.request.From.Node == node && w.request.Ticket == ticket {
				return w
			}
		}
	}
	return nil
}

// receiveRequest holds a request for this pass's decision. A retry of one that
// is here already adds nothing, so a flood of retries cannot swell the log.
func (in *instance) receiveRequest(e *wire.Envelope) {
	if in.lead != nil && slices.ContainsFunc(in.lead.waiters, func(w *waiter) bool { return sameRequest(w.request, e) }) {
		return
	}
	if len(in.held) == 0 {
		in.election.heldSince = in.host.now
	}
	// A node has one request of commands in flight, so it has given up on any earlier one.
	superseded := func(held *wire.Envelope) bool {
		return sameRequest(held, e) ||
			held.From.Node == e.From.Node && held.Op != wire.Change && e.Op != wire.Change && held.Ticket.Compare(e.Ticket) < 0
	}
	in.held = append(slices.DeleteFunc(in.held, superseded), e)
}

// turnAway answers the held requests, none of which was proposed here.
func (in *instance) turnAway(status wire.Status, body []byte) {
	for _, e := range in.held {
		in.host.config.Network.Send(e.Respond(status, body))
	}
	in.held = nil
}

// A leader that cannot commit takes on no more requests than this.
const maxWaiters = 256

func (in *instance) proposeHeld() {
	if len(in.held) > 0 && (!in.host.serving() || len(in.lead.waiters) >= maxWaiters) {
		in.turnAway(wire.NoQuorum, nil)
	}
	in.held = slices.DeleteFunc(in.held, func(e *wire.Envelope) bool {
		switch e.Op {
		case wire.Change:
			return in.acceptChange(e)
		case wire.Write, wire.Read, wire.Close:
			if in.Progress.Closed && e.Op != wire.Close { // Were it logged, the replica's deletion could leave its outcome open.
				in.host.config.Network.Send(e.Respond(wire.Closed, nil))
				return true
			}
			proposed := in.propose(entry{op: e.Op, origin: e.From.Node, ticket: e.Ticket, retention: in.getRetentionCommand(e.Op), body: e.Body})
			if proposed {
				in.lead.waiters = append(in.lead.waiters, &waiter{request: e})
			}
			return proposed
		default:
			return true
		}
	})
}

// getRetentionCommand returns the limits for an entry that is about to be proposed, or nil.
// The caller must have checked the lease first: the local catalog is then at most one lease
// old. A node that attached the limits earlier, or without a lease, could apply a deleted policy.
func (in *instance) getRetentionCommand(op wire.Op) []byte {
	if op != wire.Write || in.host.config.Catalog {
		return nil
	}
	return in.host.config.Registry.GetRetentionCommand(in.Replica.Name)
}

// propose reports false during a handover.
func (in *instance) propose(e entry) bool {
	e.nowMs = in.host.now.UnixMilli()
	scratch := &in.host.scratch.entry
	*scratch = e.append((*scratch)[:0])
	err := in.raft.Propose(*scratch) // Raft copies it.
	if cap(*scratch) > 4<<20 {
		*scratch = nil
	}
	return err == nil
}

// releaseAnswers sends the answers whose entries every in-sync replica holds.
func (in *instance) releaseAnswers() {
	l := in.lead
	released := 0
	for _, w := range l.waiters {
		if w.response == nil || !in.heldInSync(w.index) || !in.host.serving() {
			break
		}
		in.host.config.Network.Send(w.response)
		released++
	}
	l.waiters = slices.Delete(l.waiters, 0, released)
}
