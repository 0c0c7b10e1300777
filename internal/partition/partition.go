// Package partition cuts node processes on one machine off from one another, or slows the links between them.
package partition

import (
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// Network is a proxy in front of each node, which can hold traffic up as a broken link would.
type Network struct {
	// Delay is how long all bytes take, each way. Set it before the first Proxy.
	Delay time.Duration

	proc procfs.FS

	mutex   sync.Mutex
	changed *sync.Cond
	// isolated has the process ID of each node on the far side of the cut.
	isolated map[string]int
	links    map[*link]struct{}
	ended    bool
}

// link is one connection to a node.
type link struct {
	caller net.Conn
	node   string
	cut    bool
}

// New returns a network with no proxies yet. It needs Linux.
func New() (*Network, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, fmt.Errorf("proxies tell callers apart through /proc: %w", err)
	}
	n := &Network{proc: proc, links: map[*link]struct{}{}}
	n.changed = sync.NewCond(&n.mutex)
	return n, nil
}

// Close lets go of all that was held up, for good.
func (n *Network) Close() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.ended = true
	n.changed.Broadcast()
}

// Proxy leads the listener's callers to the node's address, until the listener is closed.
func (n *Network) Proxy(listener net.Listener, node, address string) {
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go n.carry(&link{caller: caller, node: node}, address)
		}
	}()
}

func (n *Network) carry(l *link, address string) {
	n.mutex.Lock()
	n.links[l] = struct{}{}
	n.judge(l, n.isolatedPorts())
	n.mutex.Unlock()
	defer func() {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		delete(n.links, l)
		_ = l.caller.Close()
	}()

	n.awaitOpen(l)
	callee, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = callee.Close() }()
	finished := make(chan struct{}, 2)
	for _, way := range [][2]net.Conn{{l.caller, callee}, {callee, l.caller}} {
		go func() {
			copyLate(way[0], gate{way[1], func() { n.awaitOpen(l) }}, n.Delay)
			finished <- struct{}{}
		}()
	}
	<-finished
}

// gate holds back what was read, the end of the stream included, until pass returns.
type gate struct {
	source io.Reader
	pass   func()
}

func (g gate) Read(buffer []byte) (int, error) {
	defer g.pass()
	return g.source.Read(buffer)
}

func (n *Network) awaitOpen(l *link) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for l.cut && !n.ended {
		n.changed.Wait()
	}
}

// Isolate silences all traffic between these nodes, given with their process IDs, and
// everything else. It replaces the last cut, and what that held up is delivered.
func (n *Network) Isolate(nodes map[string]int) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.isolated = nodes
	ports := n.isolatedPorts()
	for l := range n.links {
		n.judge(l, ports)
	}
	n.changed.Broadcast()
}

func (n *Network) judge(l *link, isolatedPorts map[[2]int]bool) {
	_, toIsolated := n.isolated[l.node]
	ends := [2]int{l.caller.RemoteAddr().(*net.TCPAddr).Port, l.caller.LocalAddr().(*net.TCPAddr).Port}
	l.cut = toIsolated != isolatedPorts[ends]
}

// isolatedPorts finds the local and remote port of each connection that an
// isolated node holds. On loopback, nothing else tells one caller from another.
func (n *Network) isolatedPorts() map[[2]int]bool {
	var sockets []string
	for _, pid := range n.isolated {
		if node, err := n.proc.Proc(pid); err == nil {
			targets, _ := node.FileDescriptorTargets() // A node that has died holds none.
			sockets = append(sockets, targets...)
		}
	}
	ports := map[[2]int]bool{}
	const readings = 2 // One can skip a line if the table changes under it.
	for i := 0; i < readings && len(sockets) > 0; i++ {
		table, _ := n.proc.NetTCP() //nolint:staticcheck // Its replacement, netlink, matters only for very many sockets.
		for _, socket := range table {
			if socket.Inode != 0 && slices.Contains(sockets, fmt.Sprintf("socket:[%d]", socket.Inode)) {
				ports[[2]int{int(socket.LocalPort), int(socket.RemPort)}] = true
			}
		}
	}
	return ports
}
