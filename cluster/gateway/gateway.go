// Package gateway is a node's way into the cluster. It keeps commands in order
// for each queue, batches them, creates and deletes queues, and writes to the catalog.
package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/bell"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/gather"
	"github.com/requorum/requorum/cluster/router"
)

const (
	// internalTimeout bounds the wait for an election, a slow disk or a lagging replica, for work without a client's deadline.
	internalTimeout = 10 * time.Second
	// quorumTimeout bounds the wait for a quorum or a lease to come back.
	quorumTimeout = 2500 * time.Millisecond
)

// Cluster is what a gateway needs of its node.
type Cluster interface {
	router.Cluster
	// Barrier returns once the local catalog has all that was committed before the call.
	Barrier(context.Context) error
}

// Config gives a gateway its node's parts.
type Config struct {
	Node    api.NodeID
	Cluster Cluster
	Catalog *catalog.Catalog
	Router  *router.Router
	Clock   clockwork.Clock
	Random  func() uint64
	// MaxQueues is the count of queues at which this node creates no more. Zero leaves only the catalog's limit.
	MaxQueues int
}

// Gateway is safe for concurrent use.
type Gateway struct {
	Config
	startedAt time.Time

	mu         sync.Mutex
	lanes      map[string]*lane // Those with commands, by queue name.
	catalog    *lane
	lingering  map[*lane]struct{} // Nil unless endLinger is due.
	unresolved []*lane
	resolve    bell.Bell

	sets    setUpdates
	watches watches
	counts  counts
}

// New makes a gateway. Call Run to have it find and create queues.
func New(config Config) *Gateway {
	return &Gateway{
		Config: config, startedAt: config.Clock.Now(), lanes: map[string]*lane{}, catalog: &lane{}, resolve: bell.New(),
		watches: watches{byGroup: map[api.GroupID]*watched{}, byName: map[string]*watched{}},
	}
}

// Run enforces deadlines, and does the work that has to wait on the catalog, until ctx ends.
func (g *Gateway) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { g.enforceDeadlines(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-g.resolve:
			g.resolveLanes(ctx)
		}
	}
}

// awaitLease waits a little for the node to be allowed to serve.
func (g *Gateway) awaitLease(ctx context.Context) error {
	for deadline := g.Clock.Now().Add(quorumTimeout); !g.Cluster.Serving(); {
		if g.Clock.Now().After(deadline) {
			return router.ErrNoLease
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-g.Clock.After(router.TickInterval):
		}
	}
	return nil
}

// CatchUp returns once this node may serve, and its catalog is current.
func (g *Gateway) CatchUp(ctx context.Context) error {
	if err := g.awaitLease(ctx); err != nil {
		return err
	}
	return g.Cluster.Barrier(ctx)
}

// askAll sends requests together, and waits for all. The router ends each in bounded time.
func (g *Gateway) askAll(ctx context.Context, requests []router.Request) ([]router.Outcome, error) {
	outcomes := gather.New[router.Outcome](len(requests))
	for i := range requests {
		requests[i].Done = outcomes.Done(i)
	}
	g.Router.Start(requests...)
	return outcomes.Wait(ctx)
}

// OutlastLease returns once any lease that was asked for by then is over, even on a clock that runs 5% slow.
func (g *Gateway) OutlastLease(ctx context.Context, askedAt time.Time) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-g.Clock.After(g.Clock.Until(askedAt.Add(api.LeaseDuration + api.LeaseDuration/20))):
		return nil
	}
}
