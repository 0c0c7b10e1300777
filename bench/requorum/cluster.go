package requorum

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cenkalti/backoff/v5"

	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/partition"
	"github.com/requorum/requorum/internal/process"
)

// logExcerpt is how many bytes of a log go into an error.
const logExcerpt = 1000

type cluster struct {
	System
	dir   string
	env   []string
	ports process.Ports
	nodes []*localstack.Node
	// control is Temporal and the worker.
	control *process.Process
	proxies []net.Listener
	// tls is the clients', or nil.
	tls *tls.Config
	// shrunk is the node to retire once there is a spare.
	shrunk system.Node
}

func (c *cluster) start(ctx context.Context, withTLS bool) error {
	if withTLS {
		if err := c.foundAuthority(ctx); err != nil {
			return err
		}
	}
	for range cmp.Or(c.Nodes, system.Founders) {
		if _, err := c.newNode(ctx); err != nil {
			return err
		}
	}
	if err := c.Restart(ctx); err != nil {
		return err
	}
	if err := system.Poll(ctx, func() error { return c.run(ctx, "init") }); err != nil { // A node is alive before it takes calls.
		return err
	}
	return c.startControl(ctx)
}

func (c *cluster) newNode(ctx context.Context) (*localstack.Node, error) {
	addresses, err := c.ports.Reserve(localstack.PortsPerNode)
	if err != nil {
		return nil, err
	}
	n := localstack.NewNode(c.dir, fmt.Sprint("n", len(c.nodes)+1), 1, addresses)
	if c.Delay > 0 {
		if n.Advertise, err = c.delayedProxy(n); err != nil {
			return nil, err
		}
	}
	if c.tls != nil {
		certs, err := c.issue(ctx, n.Name, secure.Node)
		if err != nil {
			return nil, err
		}
		n.Flags, n.TLS = []string{"--certs", certs}, c.tls
	}
	c.nodes = append(c.nodes, n)
	return n, nil
}

func (c *cluster) delayedProxy(n *localstack.Node) (string, error) {
	network, err := partition.New()
	if err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	c.proxies = append(c.proxies, listener)
	network.Delay = c.Delay
	network.Proxy(listener, n.Name, n.Admin)
	return listener.Addr().String(), nil
}

func (c *cluster) authority() string { return filepath.Join(c.dir, "ca") }

func (c *cluster) foundAuthority(ctx context.Context) error {
	if err := c.run(ctx, "certs", "init", "--ca", c.authority()); err != nil {
		return err
	}
	certs, err := c.issue(ctx, "operator", secure.Operator)
	if err != nil {
		return err
	}
	c.env = append(c.env, "REQUORUM_CERTS="+certs)
	trust, err := secure.LoadTrust(ctx, certs, slog.New(slog.DiscardHandler))
	if err == nil {
		c.tls = trust.Config(process.Loopback.String() + ":0")
	}
	return err
}

func (c *cluster) issue(ctx context.Context, name string, role secure.Role) (string, error) {
	certs := filepath.Join(c.dir, "certs", name)
	return certs, c.run(ctx, "certs", "issue", name, "--role", role.String(), "--host", process.Loopback.String(), "--ca", c.authority(), "-o", certs)
}

func (c *cluster) startControl(ctx context.Context) error {
	addresses, err := c.ports.Reserve(2)
	if err != nil {
		return err
	}
	c.env = append(c.env, "TEMPORAL_ADDRESS="+addresses[0].String())
	spec := process.Spec{
		Path: filepath.Join(c.Programs, "requorum-local"), Env: c.environment(), Log: filepath.Join(c.dir, "control.log"),
		Args: []string{"up", "--nodes", "0", "--dir", filepath.Join(c.dir, "control"), "--ui", addresses[1].String()},
	}
	if c.control, err = spec.Start(); err != nil {
		return err
	}
	return system.Poll(ctx, func() error {
		if !c.control.Running() {
			return backoff.Permanent(fmt.Errorf("requorum-local exited: %s", process.Tail(spec.Log, logExcerpt)))
		}
		if !strings.Contains(process.Tail(spec.Log, 1<<16), addresses[1].String()) {
			return fmt.Errorf("requorum-local has yet to announce its UI: %s", process.Tail(spec.Log, logExcerpt))
		}
		return c.run(ctx, "runs", "list")
	})
}

// seeds has every node, dead or alive, as an operator's settings would.
func (c *cluster) seeds() (addresses []string) {
	for _, n := range c.nodes {
		addresses = append(addresses, cmp.Or(n.Advertise, n.Admin))
	}
	return addresses
}

func (c *cluster) environment() []string {
	return append([]string{"REQUORUM_CLUSTER=" + strings.Join(c.seeds(), ",")}, c.env...)
}

func (c *cluster) output(ctx context.Context, args ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, c.program(), args...)
	command.Env = append(os.Environ(), c.environment()...)
	return output(command)
}

func (c *cluster) run(ctx context.Context, args ...string) error {
	_, err := c.output(ctx, args...)
	return err
}

func (c *cluster) PID(node system.Node) int { return c.nodes[node].PID() }

func (c *cluster) Close() {
	if c.control != nil {
		c.control.Kill()
	}
	for _, n := range c.nodes {
		if n.Process != nil {
			n.Kill()
		}
	}
	for _, proxy := range c.proxies {
		_ = proxy.Close() // Nothing is written to a listener.
	}
	c.ports.Release()
}
