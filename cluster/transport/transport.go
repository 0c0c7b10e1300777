// Package transport carries envelopes between nodes, and knows which nodes are alive.
//
// A node dials two connections to each peer and only writes on them: one for
// the catalog and pings, one for all queues. Delivery is in order but not
// assured: what cannot be sent is dropped, and its sender tries again.
package transport

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/time/rate"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// PingInterval is how often a node should ping each peer.
	PingInterval = 200 * time.Millisecond
	// A peer is down after this much silence, or at once when its connection breaks.
	silenceLimit = 1500 * time.Millisecond
	// A refused node dials again twice a second, which would flood both logs.
	refusalLogInterval = 30 * time.Second
	// Bounds both a frame and what waits for one peer. It is above the largest entry and the largest answer.
	maxBacklogBytes = 256 << 20
)

// Config says who this node is, and what to do with what arrives.
type Config struct {
	// Cluster is 0 until the node has joined one.
	Cluster func() api.ClusterID
	Node    api.NodeID
	// Incarnation tells this process from any other with the same Node.
	Incarnation api.IncarnationID
	Address     string
	Dial        secure.Dialer
	Clock       clockwork.Clock
	Log         *slog.Logger
	// Admit says why an accepted connection may not speak as a peer.
	Admit func(net.Conn) error
	// Deliver gets the envelopes of one frame. It must not block.
	Deliver func([]*wire.Envelope)
	// Changed is called after a peer has come up or gone down.
	Changed func()
	// Stores exchanges the positions of stores with peers.
	Stores StoreVerifier
	// ReportDuplicate is called each time that a peer refuses this process as a duplicate.
	ReportDuplicate func(*DuplicateError)
}

// StoreVerifier is how the transport has this node's stores and its peers' checked for rollbacks.
type StoreVerifier interface {
	// GetOwnPositions returns the durable position of each of this node's stores.
	GetOwnPositions() []*api.StorePosition
	// ObservePositions takes what a peer's GetOwnPositions returned. It must not block.
	ObservePositions(peer api.NodeID, positions []*api.StorePosition)
	// NewWelcome returns all that this node knows of those stores' positions.
	NewWelcome(stores []api.StoreID) *api.Welcome
	// VerifyOwnStores takes what a peer's NewWelcome returned, and returns once each store that is behind
	// it is out of service. Nothing is sent on a connection before, so no such store votes or acknowledges to that peer.
	VerifyOwnStores(ctx context.Context, peer api.NodeID, welcome *api.Welcome) error
}

// Transport is one node's connections. It is safe for concurrent use.
type Transport struct {
	config Config
	ctx    context.Context
	stop   context.CancelFunc
	tasks  sync.WaitGroup

	protocol string
	refusals rate.Sometimes
	// challenges numbers the challenges that this process has sent.
	challenges atomic.Uint64

	mu    sync.Mutex // Held to replace peers, or to start a task.
	peers atomic.Pointer[map[api.NodeID]*peer]
}

// New makes a transport that knows no peers yet.
func New(config Config) *Transport {
	t := &Transport{config: config, protocol: protocol, refusals: rate.Sometimes{Interval: refusalLogInterval}}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.peers.Store(&map[api.NodeID]*peer{})
	return t
}

// Close drops all connections, and returns once nothing more is delivered.
func (t *Transport) Close() {
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	t.tasks.Wait()
}

func (t *Transport) spawn(task func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		t.tasks.Go(task)
	}
	return t.ctx.Err() == nil
}

// Learn says where a node is. What a connected node says of itself counts for more.
func (t *Transport) Learn(node api.NodeID, address string) {
	if node != t.config.Node {
		t.peer(node, address).suggest(address)
	}
}

func (t *Transport) peer(node api.NodeID, address string) *peer {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := (*t.peers.Load())[node]; known != nil {
		return known
	}
	p := newPeer(t, node, address)
	peers := maps.Clone(*t.peers.Load())
	peers[node] = p
	t.peers.Store(&peers)
	if t.ctx.Err() == nil {
		t.tasks.Go(p.control.run)
		t.tasks.Go(p.queues.run)
	}
	return p
}

// Send queues an envelope until the next Flush.
func (t *Transport) Send(e *wire.Envelope) {
	p := (*t.peers.Load())[e.To.Node]
	switch {
	case p == nil:
	case e.Kind == wire.Ping || e.Group == api.CatalogGroup:
		p.control.add(e)
	default:
		p.queues.add(e)
	}
}

// Flush starts writing what was queued.
func (t *Transport) Flush() {
	for _, p := range *t.peers.Load() {
		p.control.flush()
		p.queues.flush()
	}
}

// Up reports whether traffic flows both ways between this node and that one.
func (t *Transport) Up(node api.NodeID) bool {
	p := (*t.peers.Load())[node]
	return p != nil && p.up.Load()
}

// Peer is what is known of another node.
type Peer struct {
	Node    api.NodeID
	Address string
	Up      bool
	// Since is when it last came up or went down, or else was first heard of.
	Since time.Time
}

// Peers lists the known nodes, in no order.
func (t *Transport) Peers() []Peer {
	var peers []Peer
	for _, p := range *t.peers.Load() {
		peers = append(peers, p.describe())
	}
	return peers
}

// CheckSilence marks silent peers as down. Call it once every PingInterval.
func (t *Transport) CheckSilence() {
	for _, p := range *t.peers.Load() {
		p.update(func() { p.silentChecks++ })
	}
}
