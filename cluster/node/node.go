package node

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soheilhy/cmux"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/requorum/requorum/cluster/bell"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/gateway"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/router"
	"github.com/requorum/requorum/cluster/transport"
)

// A stopping node gives its leaders this long to hand over.
const handoverTimeout = time.Second

// A stop waits this long for each of its two steps on a disk that has stalled.
const stopTimeout = time.Minute

// Node is a running node.
type Node struct {
	config Config
	disks  *disks

	catalog   *catalog.Catalog
	seat      atomic.Pointer[seat]
	verifier  *storeVerifier
	transport *transport.Transport
	router    *router.Router
	gateway   *gateway.Gateway
	standing  standing
	janitor   janitor

	clients  *resp.Server
	admin    *grpc.Server
	probes   *probes
	starting starting
	denials  rate.Sometimes

	// Each loop has a bell that starts its next turn early.
	bells struct{ lease, seats, refill, register, positions bell.Bell }
	// A refusal to join is logged once, not at every try.
	refusedOnce sync.Once
	enrolled    atomic.Bool
	stop        context.CancelFunc
	tasks       sync.WaitGroup
	// failure ends, with its cause, when the node can never take part in its cluster again.
	failure context.Context
	fail    context.CancelCauseFunc
}

// Start opens the stores and starts to serve. An empty node then waits to be founded or to join.
func Start(config Config) (*Node, error) {
	config.setDefaults()
	n := &Node{config: config, catalog: catalog.New()}
	n.verifier = newStoreVerifier(n)
	n.failure, n.fail = context.WithCancelCause(context.Background())
	n.bells.positions = bell.New()
	n.bells.lease, n.bells.seats, n.bells.refill, n.bells.register = bell.New(), bell.New(), bell.New(), bell.New()
	n.denials.Interval = time.Second
	n.starting.enter("opening the stores")
	defer n.starting.narrate(config.Clock, config.Log)()
	n.probes = serveProbes(config.HTTP, config.Web, n.starting.readiness)
	if err := n.open(); err != nil {
		n.probes.close()
		return nil, errors.Join(err, n.disks.close(), config.Listener.Close(), config.RESP.Close())
	}
	n.run()
	n.probes.attach(n)
	n.probes.ready.Store(new(n.readiness))
	config.Log.Info("node started", "name", config.Name, "id", n.disks.node, "address", config.Advertise, "resp", config.RESP.Addr().String())
	return n, nil
}

func (n *Node) open() (err error) {
	config := n.config
	if n.disks, err = openDisks(config); err != nil {
		return err
	}
	n.standing.start(config.GetUptime, n.disks.standing())
	n.transport = transport.New(transport.Config{
		Cluster: n.disks.cluster, Node: n.disks.node, Address: config.Advertise, Dial: config.Dial,
		Clock: config.Clock, Log: config.Log, Deliver: network{n}.deliver, Changed: n.peersChanged, Admit: n.admitPeer,
		Incarnation: n.disks.incarnation, Stores: n.verifier, ReportDuplicate: n.handleDuplicate,
	})
	n.router = router.New(n.disks.node, n.disks.boot, network{n}, config.Clock)
	n.gateway = gateway.New(gateway.Config{
		Node: n.disks.node, Cluster: network{n}, Catalog: n.catalog, Router: n.router, Clock: config.Clock, Random: config.Random,
		MaxQueues: config.MaxQueues,
	})
	return n.openHosts()
}

func (n *Node) run() {
	ctx, stop := context.WithCancel(context.Background())
	n.stop = stop
	n.tasks.Go(func() { n.runCatalog(ctx) })
	for _, d := range n.working() {
		n.runStore(ctx, d)
	}
	n.tasks.Go(func() { n.gateway.Run(ctx) })
	n.tasks.Go(func() { n.followCatalog(ctx) })
	n.every(ctx, router.TickInterval, nil, func(context.Context) { n.router.Tick() })
	n.every(ctx, transport.PingInterval, nil, n.ping)
	n.every(ctx, leaseRenewal, n.bells.lease, n.renewLease)
	n.every(ctx, registerInterval, n.bells.register, n.register)
	n.every(ctx, seatsInterval, n.bells.seats, n.keepSeats)
	n.every(ctx, sweepInterval, n.bells.refill, n.sweep)
	n.every(ctx, positionInterval, n.bells.positions, (&positionRecorder{n: n}).recordPositions)
	context.AfterFunc(n.failure, func() {
		n.config.Log.Error("this node has left the cluster", "cause", n.Failure())
		n.transport.Close()
	})
	n.every(ctx, expiryInterval, nil, n.expire)

	n.clients = resp.NewServer(n.gateway, resp.Options{Version: n.config.Version, Log: n.config.Log, Limits: n.config.Limits, Passwords: n.config.Passwords})
	n.admin = newAdminServer(n)
	shared := cmux.New(n.config.Listener)
	shared.SetReadTimeout(10 * time.Second)
	peers, operators := shared.Match(cmux.PrefixMatcher(transport.Preface)), shared.Match(cmux.HTTP2())
	// Each of these ends, with an error that says no more than that, when its listener is closed.
	n.tasks.Go(func() { _ = n.clients.Serve(n.config.RESP) })
	n.tasks.Go(func() { _ = n.admin.Serve(operators) })
	n.tasks.Go(func() { n.acceptPeers(peers) })
	go func() { _ = shared.Serve() }() // It waits for connections that have sent nothing yet, and Close need not.
	context.AfterFunc(ctx, shared.Close)
}

func (n *Node) acceptPeers(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		n.transport.Accept(conn)
	}
}

// Failed is closed when the node can never take part in its cluster again. The caller should then close it.
func (n *Node) Failed() <-chan struct{} { return n.failure.Done() }

// Failure returns the cause once Failed is closed, and nil before.
func (n *Node) Failure() error { return context.Cause(n.failure) }

// Close hands over the groups that are at work, stops, and closes the stores.
func (n *Node) Close() error {
	n.probes.ready.Store(new(func() error { return router.ErrStopping }))
	n.clients.Close()
	n.handOver()
	n.router.Stop()
	n.transport.Close()
	n.admin.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if err := n.eachStore(func(d *disk, _ *multiraft.Host) error { return n.writeFiles(ctx, d, true) }); err != nil {
		n.config.Log.Warn("cannot write recovery files; the next start rebuilds them", "cause", err)
	}
	n.stop()
	n.tasks.Wait()
	n.probes.close()
	return n.disks.close()
}

func (n *Node) handOver() {
	ctx, cancel := context.WithTimeout(context.Background(), handoverTimeout)
	defer cancel()
	for _, host := range append(n.queueHosts(), n.catalogHost()) {
		for leading := 1; leading > 0; n.config.Clock.Sleep(5 * time.Millisecond) {
			var count int
			if host.Edit(ctx, func(e multiraft.Editor) { count = e.HandOver() }) != nil {
				break
			}
			leading = count
		}
	}
}

// every starts a loop that takes a turn now, after each interval, and when its bell rings.
func (n *Node) every(ctx context.Context, interval time.Duration, early bell.Bell, turn func(context.Context)) {
	n.tasks.Go(func() { n.repeat(ctx, interval, early, turn) })
}

func (n *Node) repeat(ctx context.Context, interval time.Duration, early bell.Bell, turn func(context.Context)) {
	ticker := n.config.Clock.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		turn(ctx)
		select {
		case <-ctx.Done():
		case <-ticker.Chan():
		case <-early:
		}
	}
}

func (n *Node) peersChanged() {
	n.janitor.refillDue.Store(true)
	n.bells.seats.Ring()
	n.bells.register.Ring()
	n.bells.refill.Ring()
	n.bells.positions.Ring()
}

// readiness says why the node does not serve clients, or is nil if it does.
func (n *Node) readiness() error {
	switch {
	case n.Failure() != nil:
		return n.Failure()
	case n.disks.cluster() == 0:
		return errors.New("this node belongs to no cluster yet; run `requorum init`, or start it with --join")
	case n.standing.fenced():
		return errors.New("this node was named dead in a recovery and is fenced; `requorum recover unfence` readmits it")
	case !n.standing.serving():
		return cmp.Or(n.catalogHost().Failure(), errors.New("this node cannot reach a quorum of the catalog; `requorum status` says what to do"))
	default:
		return nil
	}
}
