package node

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// A lease is renewed this often, so it rides out an election in the catalog.
const leaseRenewal = 400 * time.Millisecond

// standing is whether this node may serve: it is not fenced, and holds a lease.
type standing struct {
	// getUptime is the time since the node started, including any for which its machine was suspended.
	getUptime func() time.Duration
	// leaseEnd is the uptime at which the lease ends.
	leaseEnd atomic.Int64

	mu   sync.Mutex // Held to replace word.
	word atomic.Pointer[api.Standing]
	// How far along the catalog each peer is, of those that this node's copy shows as fenced.
	fencedPeers sync.Map
}

func (s *standing) start(getSystemUptime func() time.Duration, saved *api.Standing) {
	started := getSystemUptime()
	s.getUptime = func() time.Duration { return getSystemUptime() - started }
	s.word.Store(saved)
}

func (s *standing) fenced() bool { return s.word.Load().GetFenced() }

func (s *standing) serving() bool {
	return int64(s.getUptime()) < s.leaseEnd.Load() && !s.fenced()
}

// later reports whether a comes from further along the catalog's history than b.
func later(a, b *api.Standing) bool {
	return cmp.Or(cmp.Compare(a.GetCatalogEpoch(), b.GetCatalogEpoch()), cmp.Compare(a.GetCatalogIndex(), b.GetCatalogIndex())) > 0
}

// standingOf is what this node's catalog says of a node.
func (n *Node) standingOf(node api.NodeID) *api.Standing {
	applied, _ := n.catalog.Applied() // Before the head, which is then at least that new.
	head := n.catalog.Head()
	return &api.Standing{CatalogEpoch: head.GetEpoch(), CatalogIndex: applied, Fenced: head.Node(node).GetFenced()}
}

// hear takes the word of whoever has the newest catalog, and remembers a fence across restarts.
func (n *Node) hear(word *api.Standing) {
	s := &n.standing
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.word.Load()
	if !later(word, old) {
		return
	}
	s.word.Store(word)
	if old.GetCatalogEpoch() != 0 && word.CatalogEpoch > old.CatalogEpoch {
		n.verifier.forgetObserved()
	}
	if word.Fenced == old.GetFenced() {
		return
	}
	s.leaseEnd.Store(0)
	n.janitor.strangersDue.Store(true)
	if word.Fenced {
		n.config.Log.Warn("this node was named dead in a recovery: it keeps its data and serves nothing until `requorum recover unfence`")
	} else {
		n.config.Log.Info("this node is no longer fenced")
	}
	if err := n.disks.save(word); err != nil {
		n.config.Log.Error("cannot record the fence", "cause", err)
	}
	n.peersChanged()
}

// outdated reports whether the catalog has been forced since this node's copy was made.
func (n *Node) outdated() bool {
	return n.catalog.Head().GetEpoch() < n.standing.word.Load().GetCatalogEpoch()
}

func (n *Node) hearPing(e *wire.Envelope) {
	word := &api.Standing{CatalogEpoch: e.Epoch, CatalogIndex: e.Index, Fenced: e.Status == wire.Fenced}
	if n.catalog.Head().Node(e.From.Node).GetFenced() {
		n.standing.fencedPeers.Store(e.From.Node, word)
	}
	n.hear(word)
}

// knowsBetter reports whether a peer that is fenced in this node's catalog has a
// later one. It would then keep quiet by itself unless it had been readmitted,
// and it may be the only one that can bring this node's copy up to date.
func (n *Node) knowsBetter(peer api.NodeID) bool {
	theirs, heard := n.standing.fencedPeers.Load(peer)
	return heard && later(theirs.(*api.Standing), n.standingOf(peer))
}

func (n *Node) ping(context.Context) {
	n.transport.CheckSilence()
	for _, peer := range n.transport.Peers() {
		word := n.standingOf(peer.Node)
		e := &wire.Envelope{Kind: wire.Ping, Epoch: word.CatalogEpoch, Index: word.CatalogIndex, To: api.Member{Node: peer.Node}}
		if word.Fenced {
			e.Status = wire.Fenced
		}
		n.transport.Send(e)
	}
	n.transport.Flush()
	n.gateway.ReviewWatches(false)
}

// renewLease times the lease from before the request, so that whoever commits a
// fence knows when every lease that missed it is over.
func (n *Node) renewLease(ctx context.Context) {
	s := &n.standing
	askedAt := s.getUptime()
	if (network{n}).Barrier(ctx) != nil || n.outdated() || n.verifier.verifyAgainstCatalog(ctx) != nil {
		return
	}
	if head := n.catalog.Head(); head.Node(n.disks.node) == nil || head.Node(n.disks.node).Fenced || head.Adopting || n.outdated() {
		return
	}
	lapsed := !s.serving()
	s.leaseEnd.Store(int64(askedAt + api.LeaseDuration))
	if lapsed {
		n.janitor.refillDue.Store(true)
		n.bells.refill.Ring()
		n.bells.positions.Ring()
	}
}
