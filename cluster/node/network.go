package node

import (
	"context"
	"errors"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/wire"
)

var errNoCatalog = errors.New("the catalog has no leader that this node can reach; `requorum status` says what to do")

// network is the node as its router, gateway and hosts see it. No traffic but
// pings passes to or from a fenced node.
type network struct{ n *Node }

func (w network) Up(node api.NodeID) bool {
	return node == w.n.disks.node || w.n.transport.Up(node) && !w.cutOff(node)
}

func (w network) reaches(m api.Member) bool { return w.Up(m.Node) }

func (w network) cutOff(node api.NodeID) bool {
	return w.n.standing.fenced() || w.n.catalog.Head().Node(node).GetFenced() && !w.n.knowsBetter(node)
}

func (w network) Send(e *wire.Envelope) {
	if e.To.Node == w.n.disks.node {
		w.dispatch(e)
	} else if !w.cutOff(e.To.Node) {
		w.n.transport.Send(e)
	}
}

func (w network) Flush() { w.n.transport.Flush() }

// deliver takes a frame from one peer. Each host gets its share at once, to handle in one pass.
func (w network) deliver(envelopes []*wire.Envelope) {
	if len(envelopes) == 0 {
		return
	}
	cutOff := w.cutOff(envelopes[0].From.Node)
	var host *multiraft.Host
	share := envelopes[:0]
	for _, e := range envelopes {
		switch next := w.host(e); {
		case e.Kind == wire.Ping:
			w.n.hearPing(e)
		case cutOff:
		case next == nil:
			w.dispatch(e)
		case next != host:
			w.hand(host, share...)
			host, share = next, append(share[:0], e)
		default:
			share = append(share, e)
		}
	}
	w.hand(host, share...)
	w.Flush()
}

func (w network) host(e *wire.Envelope) *multiraft.Host {
	if e.Group != api.CatalogGroup {
		return w.n.getQueueHost(e.To.Store)
	}
	if seat := w.n.seat.Load(); e.To.Store == seat.disk.getID() {
		return seat.host
	}
	return nil
}

func (w network) dispatch(e *wire.Envelope) {
	switch e.Kind {
	case wire.Response:
		w.n.router.Deliver(e)
	case wire.News:
		w.n.gateway.DeliverNews(e)
	default:
		w.hand(w.host(e), e)
	}
}

// hand gives envelopes to a host, or bounces them if that store is gone.
func (w network) hand(host *multiraft.Host, envelopes ...*wire.Envelope) {
	if len(envelopes) == 0 || host != nil && host.Deliver(envelopes...) {
		return
	}
	for _, e := range envelopes {
		if answer := e.Bounce(); answer != nil && answer.To.Node == w.n.disks.node {
			go w.dispatch(answer) // The router may be the caller.
		} else if answer != nil {
			w.Send(answer)
		}
	}
}

func (w network) Locate(group api.GroupID) (api.Epoch, api.Members) {
	if group == api.CatalogGroup {
		return w.n.catalogHost().CatalogMembers()
	}
	q := w.n.catalog.Queue(group)
	return q.GetEpoch(), q.GetMembers()
}

func (w network) Serving() bool { return w.n.standing.serving() }

func (w network) IsStoreVerified() bool { return w.n.verifier.isVerified.Load() }

func (w network) Barrier(ctx context.Context) error {
	host, reached := w.n.catalogHost(), make(chan bool, 1)
	host.Barrier(func(ok bool) { reached <- ok })
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-host.Stopped(): // It never calls back, and the catalog may go on in another store.
		return host.Failure()
	case ok := <-reached:
		if !ok {
			return errNoCatalog
		}
		return nil
	}
}

func (w network) Epoch() api.Epoch { return w.n.catalog.Head().GetEpoch() }

func (w network) EpochOf(group api.GroupID) api.Epoch { return w.n.catalog.Queue(group).GetEpoch() }

func (w network) KeepsInSync(name string) bool { return w.n.catalog.Head().KeepsInSync(name) }

func (w network) UpdateSet(update *api.SetUpdate, done func(error)) {
	w.n.gateway.UpdateSet(update, done)
}

// hostNetwork also sends the set updates of a pass, together, when the pass flushes.
type hostNetwork struct{ network }

func (w hostNetwork) Flush() {
	w.n.gateway.FlushSets()
	w.network.Flush()
}
