// Package router gets a request to the leader of a group, whichever node that
// is and through any election, and says truthfully how it ended.
package router

import (
	"errors"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// TickInterval is how often Tick should be called.
const TickInterval = 25 * time.Millisecond

// Why a request failed.
var (
	ErrDeleted  = errors.New("the queue has been deleted")
	ErrClosed   = errors.New("the queue is being deleted")
	ErrNoLease  = errors.New("this node cannot reach a quorum of the catalog, or is fenced")
	ErrNoQuorum = errors.New("too few of its replicas are up")
	ErrNoLeader = errors.New("no leader answered in time")
	ErrNoAnswer = errors.New("it took effect, but its answer was lost in a restart")
	ErrStopping = errors.New("this node is stopping")
)

// Cluster is what a router needs of its node.
type Cluster interface {
	// Locate returns a group's epoch and members, which are empty if it is unknown.
	Locate(api.GroupID) (api.Epoch, api.Members)
	Serving() bool
	Up(api.NodeID) bool
	// Send must not call back into the router.
	Send(*wire.Envelope)
	Flush()
}

// Request is something for a group's leader to do. A node may have one Write
// to a group in flight at a time; it then runs at most once.
type Request struct {
	Group api.GroupID
	Op    wire.Op
	Body  []byte
	// Leaving lists replicas that should not be woken to lead, if another voter is up.
	Leaving []api.ReplicaID
	// Timeout bounds the whole request. QuorumTimeout bounds the wait for a quorum or a lease.
	Timeout, QuorumTimeout time.Duration
	// Done is called once, with no lock held.
	Done func(Outcome)
}

// Outcome is how a request ended.
type Outcome struct {
	Body  []byte
	Index uint64
	Err   error
	// Unsure is set, with Err, if the request may have taken effect or may yet.
	Unsure bool
}

// Router is safe for concurrent use.
type Router struct {
	node    api.NodeID
	cluster Cluster
	clock   clockwork.Clock

	mu      sync.Mutex
	ticket  wire.Ticket
	calls   map[uint64]*call
	leaders map[api.GroupID]leader // Only where that is not the first member.
	stopped bool
}

type leader struct {
	epoch  api.Epoch
	member api.Member
}

// New makes the router of a node that has started boot times.
func New(node api.NodeID, boot uint64, cluster Cluster, clock clockwork.Clock) *Router {
	return &Router{
		node: node, cluster: cluster, clock: clock, ticket: wire.Ticket{Boot: boot},
		calls: map[uint64]*call{}, leaders: map[api.GroupID]leader{},
	}
}

// Start sends requests on their way. It never calls Done itself, unless the router has stopped.
func (r *Router) Start(requests ...Request) {
	now := r.clock.Now()
	r.mu.Lock()
	stopped := r.stopped
	for i := 0; i < len(requests) && !stopped; i++ {
		r.ticket.Sequence++
		c := &call{Request: requests[i], ticket: r.ticket, started: now}
		r.calls[c.ticket.Sequence] = c
		r.attempt(c, now)
	}
	r.mu.Unlock()
	r.cluster.Flush()
	for i := 0; i < len(requests) && stopped; i++ {
		requests[i].Done(Outcome{Err: ErrStopping})
	}
}

// Deliver takes a response. The caller flushes the network afterwards.
func (r *Router) Deliver(response *wire.Envelope) {
	r.mu.Lock()
	c := r.calls[response.Ticket.Sequence]
	ended := c != nil && c.ticket == response.Ticket && r.answered(c, response)
	if ended {
		delete(r.calls, c.ticket.Sequence)
	}
	r.mu.Unlock()
	if ended {
		c.Done(c.outcome)
	}
}

// Tick retries what is due, and ends what is overdue.
func (r *Router) Tick() {
	now := r.clock.Now()
	r.sweep(func(c *call) bool { return r.review(c, now) })
}

// Stop ends every request, and refuses more.
func (r *Router) Stop() {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	r.sweep(func(c *call) bool { return c.fail(ErrStopping) })
}

func (r *Router) sweep(ends func(*call) bool) {
	var ended []*call
	r.mu.Lock()
	for sequence, c := range r.calls {
		if ends(c) {
			delete(r.calls, sequence)
			ended = append(ended, c)
		}
	}
	r.mu.Unlock()
	for _, c := range ended {
		c.Done(c.outcome)
	}
	r.cluster.Flush()
}
