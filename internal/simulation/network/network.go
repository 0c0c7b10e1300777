// Package network is a simulated network of byte streams, with the faults of a real one and some more.
//
// Like the rest of the simulator it takes no locks, since only one goroutine runs at a time and none is preempted.
package network

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/requorum/requorum/cluster/wire"
)

// Host names a machine, a client or an operator.
type Host string

// Link is one direction between two hosts.
type Link struct{ From, To Host }

// Network connects endpoints.
type Network struct {
	// Weather is what happens to the messages between nodes for now.
	Weather Weather
	// Tap sees each message between nodes as it is sent.
	Tap func(Link, *wire.Envelope)

	random    *rand.Rand
	latency   time.Duration
	listeners map[string]*listener
	cuts      []*func(Link) bool
	conns     []*conn
	changed   chan struct{} // Closed, and replaced, when a host may have come within reach.
	powered   map[Host]bool
}

// New makes a network whose links take between one and two times that latency.
func New(random *rand.Rand, latency time.Duration) *Network {
	return &Network{random: random, latency: latency, listeners: map[string]*listener{}, changed: make(chan struct{}), powered: map[Host]bool{}}
}

// Cut holds up all traffic on the links that match, until heal is called.
func (n *Network) Cut(matches func(Link) bool) (heal func()) {
	n.cuts = append(n.cuts, &matches)
	return func() {
		n.cuts = slices.DeleteFunc(n.cuts, func(cut *func(Link) bool) bool { return cut == &matches })
		n.announce()
	}
}

// Reset breaks the connections on the links that match, and loses what was on its way.
func (n *Network) Reset(matches func(Link) bool) {
	for _, c := range n.live() {
		if matches(c.out.link) {
			c.in.abort()
			c.out.abort()
		}
	}
}

func (n *Network) live() []*conn {
	n.conns = slices.DeleteFunc(n.conns, func(c *conn) bool { return c.closed })
	return n.conns
}

func (n *Network) passes(link Link) bool {
	return n.powered[link.From] && n.powered[link.To] && !slices.ContainsFunc(n.cuts, func(cut *func(Link) bool) bool { return (*cut)(link) })
}

func (n *Network) announce() {
	close(n.changed)
	n.changed = make(chan struct{})
	for _, c := range n.live() {
		c.in.news.Ring()
	}
}

func (n *Network) delay() time.Duration {
	return n.latency + time.Duration(n.random.Int64N(int64(n.latency)))
}

// Endpoint is one process's use of the network.
type Endpoint struct {
	network *Network
	host    Host
	// awake returns once the process is not paused.
	awake func()
	dead  bool
}

// Attach powers a host on, and gives a process on it its endpoint.
func (n *Network) Attach(host Host, awake func()) *Endpoint {
	n.powered[host] = true
	n.announce()
	return &Endpoint{network: n, host: host, awake: awake}
}

// Kill ends the process. Its peers are told at once, unless the power has gone
// too: they then hear nothing until the host is on again.
func (e *Endpoint) Kill(powerCut bool) {
	n := e.network
	e.dead, n.powered[e.host] = true, !powerCut
	for _, l := range n.listeners {
		if l.owner == e {
			_ = l.Close()
		}
	}
	for _, c := range n.live() {
		if c.owner == e {
			if powerCut {
				c.out.chunks = nil
			}
			_ = c.Close()
		}
	}
}

// Dial connects to host:port. It waits for as long as the host is out of reach.
func (e *Endpoint) Dial(ctx context.Context, target string) (net.Conn, error) {
	n := e.network
	host, _, err := net.SplitHostPort(target)
	if err != nil {
		return nil, err
	}
	there, back := Link{e.host, Host(host)}, Link{Host(host), e.host}
	for !e.dead && (!n.passes(there) || !n.passes(back)) {
		select {
		case <-ctx.Done():
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: ctx.Err()}
		case <-n.changed:
		}
	}
	time.Sleep(2 * n.delay())
	e.awake()
	l := n.listeners[target]
	if e.dead || l == nil || len(l.backlog) == cap(l.backlog) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	up, down := newPipe(n, there), newPipe(n, back)
	near, far := &conn{owner: e, in: down, out: up}, &conn{owner: l.owner, in: up, out: down}
	n.conns = append(n.conns, near, far)
	l.backlog <- far
	return near, nil
}

// Listen takes connections to a port of the endpoint's host.
func (e *Endpoint) Listen(port string) net.Listener {
	const backlog = 256
	l := &listener{owner: e, address: address(net.JoinHostPort(string(e.host), port)), backlog: make(chan *conn, backlog), closed: make(chan struct{})}
	e.network.listeners[l.address.String()] = l
	return l
}

type listener struct {
	owner   *Endpoint
	address address
	backlog chan *conn
	closed  chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.backlog:
		l.owner.awake()
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	if listeners := l.owner.network.listeners; listeners[l.address.String()] == l {
		delete(listeners, l.address.String())
		close(l.closed)
	}
	return nil
}

func (l *listener) Addr() net.Addr { return l.address }

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }
