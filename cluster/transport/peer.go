package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/requorum/requorum/cluster/api"
)

// peer is another node, and whether it is alive.
type peer struct {
	transport       *Transport
	node            api.NodeID
	control, queues *lane
	up              atomic.Bool
	refusals        rate.Sometimes

	mu       sync.Mutex
	address  string
	outbound int // Open connections.
	// All inbound connections are from one process, which incarnation names.
	inbound     map[*inboundConnection]struct{}
	incarnation api.IncarnationID
	// echoedChallenge is the highest challenge that an admitted process has echoed.
	echoedChallenge uint64
	// Silence is counted in checks, not by the clock, so that a node which was
	// itself paused does not wake to find all others dead.
	silentChecks int
	since        time.Time
}

func newPeer(t *Transport, node api.NodeID, address string) *peer {
	p := &peer{transport: t, node: node, address: address, inbound: map[*inboundConnection]struct{}{}, since: t.config.Clock.Now()}
	p.refusals.Interval = refusalLogInterval
	p.control, p.queues = newLane(p), newLane(p)
	return p
}

// update makes a change under the lock, and announces its effect on liveness.
func (p *peer) update(change func()) {
	p.mu.Lock()
	change()
	up := len(p.inbound) > 0 && p.outbound == 2 && !p.isSilent()
	changed := p.up.Swap(up) != up
	if changed {
		p.since = p.transport.config.Clock.Now()
	}
	p.mu.Unlock()
	if changed && p.transport.ctx.Err() == nil {
		p.transport.config.Log.Info("peer changed", "peer", p.node, "address", p.describe().Address, "up", up)
		p.transport.config.Changed()
	}
}

// isSilent requires p.mu.
func (p *peer) isSilent() bool { return p.silentChecks > int(silenceLimit/PingInterval) }

func (p *peer) suggest(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.inbound) == 0 {
		p.address = address
	}
}

func (p *peer) describe() Peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Peer{Node: p.node, Address: p.address, Up: p.up.Load(), Since: p.since}
}
