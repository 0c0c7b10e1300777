// Package nats drives NATS JetStream for the benchmark.
//
// A queue is a stream of three replicas in file storage. With "sync_interval:
// always", a majority has synced a message before it is acknowledged. Limits
// on payloads and buffers are raised so that 1 MiB messages meet no refusal.
// All else is at its default.
//
//   - Create: 64 requests at a time. NATS picks the leaders.
//   - Publish: asynchronous, one acknowledgement for each message. It is what the
//     library's PublishAsync sends, without that call's futures and retries.
//   - Consume: a durable pull consumer of three replicas, so that acknowledgements
//     are as safe as messages. One acknowledgement covers a quarter of the window.
//     It is made, and its leader moved to the client's node, before the clock starts.
//   - Stop: SIGTERM to all at once. Lame duck mode would only add a wait.
//   - Shrink: $JS.API.SERVER.REMOVE, which takes the server out of every stream.
//   - Regrow: start the spare. NATS moves streams to a server as soon as it
//     joins, so its start is the command, and is timed.
//   - Recover: $JS.API.META.RESCUE, then remove each dead server. Neither works where
//     the survivor still believes it leads, which lasts up to 20 s, so it is told to
//     step down from the cluster and from every stream.
//
// Those requests return before the streams have changed, so a repair is done when
// each stream's leader says so. They go through the API, and no CLI's start is timed.
package nats

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/requorum/requorum/bench/fleet"
	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/internal/process"
)

const program = "nats-server"

// The two accounts. Each has one user of the same name, which is also the password.
const (
	application = "application"
	operator    = "operator"
)

// System is NATS, found on PATH.
type System struct{}

// Name implements system.System.
func (System) Name() string { return "NATS" }

// Version implements system.System.
func (System) Version(ctx context.Context) (string, error) {
	output, err := exec.CommandContext(ctx, program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%w; run `go install github.com/nats-io/nats-server/v2@v2.15.3`, and put %s on PATH", err, program)
	}
	return strings.TrimPrefix(strings.TrimSpace(string(output)), program+": v"), nil
}

// Start implements system.System.
func (System) Start(ctx context.Context, options system.Options) (system.Cluster, error) {
	nodes, err := fleet.New(options)
	if err != nil {
		return nil, err
	}
	c := &cluster{Fleet: nodes}
	if err := c.form(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	return c, nil
}

type cluster struct {
	*fleet.Fleet
	clients, routes []netip.AddrPort
	// streams are all that were created.
	streams []string
}

func (c *cluster) form(ctx context.Context) (err error) {
	if c.clients, err = c.Ports.Reserve(fleet.MaxNodes); err != nil {
		return err
	}
	if c.routes, err = c.Ports.Reserve(fleet.MaxNodes); err != nil {
		return err
	}
	if err := c.Restart(ctx); err != nil {
		return err
	}
	for _, node := range fleet.Founders() {
		if err := c.Await(ctx, node, func() error { return c.tryStream(ctx, node) }); err != nil {
			return err
		}
	}
	return nil
}

// tryStream makes and deletes a stream. Nothing less shows that all three servers can be given one.
func (c *cluster) tryStream(ctx context.Context, node system.Node) error {
	ctx, cancel := context.WithTimeout(ctx, requestPatience)
	defer cancel()
	streams, err := c.connect(node)
	if err != nil {
		return err
	}
	defer streams.Conn().Close()
	const name = "_trial"
	if _, err := streams.CreateStream(ctx, streamConfig(name)); err != nil {
		return err
	}
	return streams.DeleteStream(ctx, name)
}

func (c *cluster) Restart(context.Context) error {
	for _, node := range fleet.Founders() {
		if err := c.launch(node); err != nil {
			return err
		}
	}
	return nil
}

const configFormat = `server_name: %q
listen: %q
max_payload: 8MB
max_pending: 1GB
jetstream { store_dir: %q, sync_interval: always, max_buffered_size: 1GB }
cluster {
  name: bench
  listen: %q
  routes: [%s]
  %s
}
%s
accounts {
  application { jetstream: enabled, users: [{user: application, password: application}] }
  operator { users: [{user: operator, password: operator}] }
}
system_account: operator
`

func (c *cluster) launch(node system.Node) error {
	var routes []string
	for _, founder := range fleet.Founders() {
		routes = append(routes, strconv.Quote("nats://"+c.routes[founder].String()))
	}
	var tls string
	if c.TLS != nil {
		tls = fmt.Sprintf("tls { ca_file: %q, cert_file: %q, key_file: %q }", c.TLS.BundleFile, c.TLS.CertificateFile, c.TLS.KeyFile)
	}
	config := fmt.Sprintf(configFormat, serverName(node), c.clients[node], c.NodePath(node, "data"),
		c.routes[node], strings.Join(routes, ", "), tls, tls)
	return c.Launch(node, config, process.Spec{Path: program, Args: []string{"--config", c.NodePath(node, "conf")}})
}

func serverName(node system.Node) string { return "n" + strconv.Itoa(int(node)) }

func nodeNamed(server string) system.Node {
	number, err := strconv.Atoi(strings.TrimPrefix(server, "n"))
	if err != nil {
		return system.NoLeader
	}
	return system.Node(number)
}

// dial connects to that node, and never to another.
func (c *cluster) dial(node system.Node, account string, options ...nats.Option) (*nats.Conn, error) {
	options = append(options, nats.UserInfo(account, account), nats.NoReconnect())
	if c.TLS != nil {
		options = append(options, nats.Secure(c.TLS.Client))
	}
	return nats.Connect(c.clients[node].String(), options...)
}

func (c *cluster) connect(node system.Node) (jetstream.JetStream, error) {
	connection, err := c.dial(node, application)
	if err != nil {
		return nil, err
	}
	streams, err := jetstream.New(connection)
	if err != nil {
		connection.Close()
	}
	return streams, err
}
