package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cenkalti/backoff/v5"
	"github.com/dustin/go-humanize/english"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/partition"
	"github.com/requorum/requorum/internal/process"
)

// TemporalCommand is the program's own command that runs Temporal on --temporal. It takes a folder, and an address for the UI.
const TemporalCommand = "drill-temporal"

const (
	nodeCount, workerCount = 5, 2
	// logExcerpt is how many bytes of a log go into an error.
	logExcerpt = 3000
)

// server is a process that can be killed, and started again on the same address.
type server struct {
	// Process is nil while it is meant to be down.
	*process.Process
	name string
	spec process.Spec
	// address takes connections once it has started.
	address string
	// proxied is set for a node that is reached through a proxy. That listens only while the node runs, so that a dead one refuses callers.
	proxied *localstack.Node
	proxy   net.Listener
}

// rig is the processes of a soak. The first node and the first worker are never killed, so that a leak can show.
type rig struct {
	Nodes []*localstack.Node

	dir, executable string
	env             []string
	ports           process.Ports
	// network is nil where there can be no proxies, and redis without redis-server.
	network             *partition.Network
	nodes               map[*localstack.Node]*server
	workers             []*server
	temporal, redis     *server
	temporalAddress, ui netip.AddrPort
	// servers are all of them, each after those that it needs.
	servers []*server

	cluster *client.Client
	runs    temporal.Client
	// crashed tells of the servers that had already exited when they were to be killed.
	crashed error
}

// lay gives every process its addresses and its files.
func (r *rig) lay() (err error) {
	if r.executable, err = os.Executable(); err != nil {
		return err
	}
	// The user's own settings must never point a command at a real cluster.
	if err := process.ClearEnvironment("REQUORUM_", "TEMPORAL_"); err != nil {
		return err
	}
	addresses, err := r.ports.Reserve(3 + workerCount)
	if err != nil {
		return err
	}
	if err := r.layNodes(); err != nil {
		return err
	}
	r.temporalAddress, r.ui = addresses[0], addresses[1]
	r.env = []string{
		"REQUORUM_CLUSTER=" + strings.Join(r.seeds(), ","), "REQUORUM_RUN_STORE=" + r.layRunStore(addresses[2]),
		"TEMPORAL_ADDRESS=" + r.temporalAddress.String(), "REQUORUM_TEMPORAL_UI=http://" + r.ui.String(), "TEMPORAL_CONFIG_FILE=" + os.DevNull,
	}
	r.temporal = r.add("temporal", r.ui.String(), r.executable, TemporalCommand, filepath.Join(r.dir, "temporal"), r.ui.String())
	for i, address := range addresses[3:] {
		r.workers = append(r.workers, r.add(fmt.Sprint("worker", i+1), address.String(), r.executable, "worker", "--http", address.String()))
	}
	r.cluster = client.New(r.seeds())
	r.runs, err = temporal.NewLazyClient(temporal.Options{HostPort: r.temporalAddress.String(), Logger: slog.New(slog.DiscardHandler)})
	return err
}

func (r *rig) layNodes() error {
	r.network, _ = partition.New() // Without it, there are no partitions.
	r.nodes = map[*localstack.Node]*server{}
	for i := range nodeCount {
		addresses, err := r.ports.Reserve(localstack.PortsPerNode + 1)
		if err != nil {
			return err
		}
		n := localstack.NewNode(r.dir, fmt.Sprint("n", i+1), 1, addresses)
		var proxied *localstack.Node
		if r.network != nil {
			proxied, n.Advertise = n, addresses[localstack.PortsPerNode].String()
		}
		r.Nodes, r.nodes[n] = append(r.Nodes, n), r.add(n.Name, n.HTTP, r.executable, n.Args()...)
		r.nodes[n].proxied = proxied
	}
	return nil
}

// layRunStore returns its location. Redis saves nothing, so that each kill loses all that it holds.
func (r *rig) layRunStore(address netip.AddrPort) string {
	path, err := exec.LookPath("redis-server")
	if err != nil {
		return filepath.Join(r.dir, "runs")
	}
	r.redis = r.add("redis", address.String(), path, "--bind", address.Addr().String(), "--port", fmt.Sprint(address.Port()), "--dir", r.dir, "--save", "")
	return "redis://" + address.String()
}

func (r *rig) add(name, address, path string, args ...string) *server {
	added := &server{name: name, address: address, spec: process.Spec{Path: path, Args: args, Env: r.env, Log: filepath.Join(r.dir, name+".log")}}
	r.servers = append(r.servers, added)
	return added
}

func (r *rig) seeds() (seeds []string) {
	for _, n := range r.Nodes {
		seeds = append(seeds, cmp.Or(n.Advertise, n.Admin))
	}
	return seeds
}

func (r *rig) sparedNode() *localstack.Node { return r.Nodes[0] }

func (r *rig) sparedWorker() *server { return r.workers[0] }

func (r *rig) serversOf(nodes []*localstack.Node) (servers []*server) {
	for _, n := range nodes {
		servers = append(servers, r.nodes[n])
	}
	return servers
}

// start starts those of the servers that are down, in order.
func (r *rig) start(ctx context.Context, servers ...*server) (err error) {
	for _, s := range servers {
		if s.Process != nil {
			continue
		}
		if s.Process, err = s.spec.Start(); err != nil {
			return err
		}
		if err := localstack.Await(ctx, s.listening); err != nil {
			return fmt.Errorf("%s does not start: %w", s.name, err)
		}
		if n := s.proxied; n != nil {
			if s.proxy, err = net.Listen("tcp", n.Advertise); err != nil {
				return err
			}
			r.network.Proxy(s.proxy, n.Name, n.Admin)
		}
	}
	return nil
}

// revive starts every server that is down.
func (r *rig) revive(ctx context.Context) error { return r.start(ctx, r.servers...) }

func (s *server) listening() error {
	if !s.Running() {
		return backoff.Permanent(errors.New("it has exited"))
	}
	connection, err := net.Dial("tcp", s.address)
	if err != nil {
		return err
	}
	return connection.Close()
}

// kill sends SIGKILL to all of the servers at once.
func (r *rig) kill(servers ...*server) {
	r.crashed = errors.Join(r.crashed, crashesOf(servers))
	signal(os.Kill, servers)
	for _, s := range servers {
		<-s.Exited()
		if s.proxy != nil {
			_ = s.proxy.Close() // Nothing is written to a listener.
		}
		s.Process, s.proxy = nil, nil
	}
}

func signal(signal os.Signal, servers []*server) {
	for _, s := range servers {
		s.Signal(signal)
	}
}

// isolate cuts these nodes off from everything but one another and Redis clients. With none, it heals.
func (r *rig) isolate(nodes ...*localstack.Node) {
	isolated := map[string]int{}
	for _, n := range nodes {
		isolated[n.Name] = r.nodes[n].PID()
	}
	r.network.Isolate(isolated)
}

// crashes tells, once, of each server that has exited by itself.
func (r *rig) crashes() error {
	r.kill(slices.DeleteFunc(slices.Clone(r.servers), func(s *server) bool { return s.Process == nil || s.Running() })...)
	crashed := r.crashed
	r.crashed = nil
	return crashed
}

func crashesOf(servers []*server) (err error) {
	for _, s := range servers {
		if !s.Running() {
			err = errors.Join(err, fmt.Errorf("%s exited by itself (%s). Its log ends:\n%s", s.name, s.Ending(), process.Tail(s.spec.Log, logExcerpt)))
		}
	}
	return err
}

// Stack says where everything is, and which nodes run.
func (r *rig) Stack(program cli.Program) *localstack.Stack {
	stack := &localstack.Stack{Program: program, Dir: r.dir, Cluster: r.seeds(), Temporal: r.temporalAddress, UI: r.ui}
	for _, n := range r.Nodes {
		if n.Process = r.nodes[n].Process; n.Process != nil {
			stack.Nodes = append(stack.Nodes, n)
		}
	}
	return stack
}

// Close kills every process, and leaves their files.
func (r *rig) Close() (err error) {
	if r.runs != nil {
		r.runs.Close()
	}
	if r.cluster != nil {
		err = r.cluster.Close()
	}
	r.kill(slices.DeleteFunc(slices.Clone(r.servers), func(s *server) bool { return s.Process == nil })...)
	if r.network != nil {
		r.network.Close()
	}
	r.ports.Release()
	return err
}

func names(servers []*server) string {
	words := make([]string, len(servers))
	for i, s := range servers {
		words[i] = s.name
	}
	slices.Sort(words)
	return english.WordSeries(words, "and")
}
