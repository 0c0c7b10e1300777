// Package testcluster runs real clusters for end-to-end tests: node and worker
// processes of the built requorum, and an embedded Temporal. Every method fails
// the test if it cannot do as asked, and a failed test shows the logs.
package testcluster

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/founding"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/process"
)

// logExcerpt is how many bytes of each log a failed test shows.
const logExcerpt = 6000

// Options shape a cluster. The zero value is three founded nodes of one store.
type Options struct {
	// Nodes are named n1, n2 and so on.
	Nodes  int
	Stores int
	// Zones are dealt to the nodes in turn.
	Zones []string
	// Secure gives every listener TLS and credentials. Fill and Check know them, and StartLoad does not.
	Secure bool
	// SkipInit leaves the nodes empty.
	SkipInit bool
	// Proxies puts all admin and peer traffic through proxies, for Isolate. It needs Linux.
	Proxies bool
	// PrivateTemporal gives the cluster a server of its own, for StopTemporal.
	PrivateTemporal bool
	// RunStore is the workers'. By default it is a folder.
	RunStore string
	// Env adds to the environment of every node, worker and command.
	Env []string
}

// Cluster is a running cluster, which ends with its test. It has no worker until StartWorker.
type Cluster struct {
	// Dir holds the stores and logs.
	Dir      string
	Nodes    []*localstack.Node
	RunStore string
	// Namespace is the cluster's own in Temporal.
	Namespace string

	t          testing.TB
	options    Options
	executable string
	ports      process.Ports
	temporal   *localstack.Temporal
	network    *network
}

// Start starts the nodes and, unless told not to, runs init.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{Dir: t.TempDir(), t: t, options: options, executable: Executable(t, "requorum")}
	c.RunStore = cmp.Or(options.RunStore, filepath.Join(c.Dir, "runs"))
	t.Cleanup(c.end)
	c.attachTemporal()
	if options.Secure {
		c.foundAuthority()
	}
	if options.Proxies {
		c.network = newNetwork(t)
	}
	for i := range cmp.Or(options.Nodes, 3) {
		var zone string
		if len(options.Zones) > 0 {
			zone = options.Zones[i%len(options.Zones)]
		}
		c.newNode(zone)
	}
	c.start(c.Nodes...)
	c.awaitAnswers()
	if !options.SkipInit {
		c.MustRun("init")
	}
	return c
}

func (c *Cluster) end() {
	for _, n := range c.Nodes {
		if n.Process != nil {
			n.Kill()
		}
	}
	c.ports.Release()
	if !c.t.Failed() {
		return
	}
	logs, _ := filepath.Glob(filepath.Join(c.Dir, "*.log")) // The pattern is well formed.
	for _, log := range logs {
		c.t.Logf("%s ends:\n%s", filepath.Base(log), process.Tail(log, logExcerpt))
	}
}

// FreeAddress returns a loopback address that nothing else will be given during the test.
func (c *Cluster) FreeAddress() string { return c.reserve(1)[0].String() }

func (c *Cluster) reserve(count int) []netip.AddrPort {
	addresses, err := c.ports.Reserve(count)
	require.NoError(c.t, err)
	return addresses
}

func (c *Cluster) newNode(zone string) *localstack.Node {
	n := localstack.NewNode(c.Dir, fmt.Sprint("n", len(c.Nodes)+1), cmp.Or(c.options.Stores, 1), c.reserve(localstack.PortsPerNode))
	n.Zone, n.Env = zone, c.options.Env
	if c.network != nil {
		n.Advertise = c.network.proxy(n.Name, n.Admin)
	}
	if c.options.Secure {
		c.secureNode(n)
	}
	if shared.race { // The race detector makes a node several times slower.
		n.Flags = append(n.Flags, "--command-timeout", "14s")
	}
	c.Nodes = append(c.Nodes, n)
	return n
}

func (c *Cluster) start(nodes ...*localstack.Node) {
	c.t.Helper()
	require.NoError(c.t, localstack.StartNodes(c.t.Context(), c.executable, nodes...))
}

// awaitAnswers returns once every node has opened its stores, which on a busy machine takes longer than init waits.
func (c *Cluster) awaitAnswers() {
	c.t.Helper()
	admin := c.newAdmin()
	_, err := founding.Await(c.t.Context(), admin)
	require.NoError(c.t, errors.Join(err, admin.Close()))
}

// Node returns the node of that name.
func (c *Cluster) Node(name string) *localstack.Node {
	c.t.Helper()
	i := slices.IndexFunc(c.Nodes, func(n *localstack.Node) bool { return n.Name == name })
	require.NotEqual(c.t, -1, i, "there is no node %q", name)
	return c.Nodes[i]
}

// Names lists the names of all nodes, dead or alive.
func (c *Cluster) Names() []string {
	names := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		names[i] = n.Name
	}
	return names
}

// Seeds lists the admin addresses that commands and workers are given.
func (c *Cluster) Seeds() []string {
	seeds := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		seeds[i] = cmp.Or(n.Advertise, n.Admin)
	}
	return seeds
}

func (c *Cluster) signal(signal os.Signal, names []string) {
	for _, name := range names {
		c.Node(name).Signal(signal)
	}
}

// Kill sends SIGKILL to all the nodes at once, and returns when they are gone.
func (c *Cluster) Kill(names ...string) {
	c.signal(os.Kill, names)
	for _, name := range names {
		<-c.Node(name).Exited()
	}
}

// Terminate sends SIGTERM, and requires each node to exit with status 0.
func (c *Cluster) Terminate(names ...string) {
	c.t.Helper()
	for _, name := range names {
		require.NoError(c.t, c.Node(name).Terminate(), name)
	}
}

// Stop freezes the nodes with SIGSTOP.
func (c *Cluster) Stop(names ...string) { c.signal(syscall.SIGSTOP, names) }

// Continue thaws the nodes.
func (c *Cluster) Continue(names ...string) { c.signal(syscall.SIGCONT, names) }

// Restart starts the nodes with the same stores and ports, after killing any
// that still run. It returns when they are alive, which is before they serve.
func (c *Cluster) Restart(names ...string) {
	c.t.Helper()
	c.Kill(names...)
	nodes := make([]*localstack.Node, len(names))
	for i, name := range names {
		nodes[i] = c.Node(name)
	}
	c.start(nodes...)
}

// Wipe kills a node and empties the stores with these indexes, or all of them.
// If all are gone, Restart has it join as a new node of the same name.
func (c *Cluster) Wipe(name string, stores ...int) {
	c.t.Helper()
	c.Kill(name)
	n := c.Node(name)
	for i, store := range n.Stores {
		if len(stores) == 0 || slices.Contains(stores, i) {
			require.NoError(c.t, os.RemoveAll(store))
		}
	}
	n.Join = c.Seeds()
}

// AddNode starts one more node, and returns once it serves and the others can place replicas on it. The zone may be empty.
func (c *Cluster) AddNode(zone string) *localstack.Node {
	c.t.Helper()
	seeds := c.Seeds()
	n := c.newNode(zone)
	n.Join = seeds
	c.start(n)
	c.AwaitReady(n.Name)
	c.AwaitConnected()
	return n
}

// Isolate silences all traffic between these nodes and everything else: other
// nodes, commands and workers. They still reach one another, and Redis clients them.
func (c *Cluster) Isolate(names ...string) {
	c.t.Helper()
	require.NotNil(c.t, c.network, "Isolate needs Options.Proxies")
	isolated := map[string]int{}
	for _, name := range names {
		isolated[name] = c.Node(name).PID()
	}
	c.network.Isolate(isolated)
}

// Heal undoes Isolate. Traffic that was held up is then delivered.
func (c *Cluster) Heal() { c.Isolate() }
