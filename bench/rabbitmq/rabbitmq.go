// Package rabbitmq drives RabbitMQ for the benchmark.
//
// A queue is a quorum queue of three members, which confirms a message once a
// majority has synced it. Three settings differ from the defaults. Schedulers are
// not bound to cores, since the nodes share a machine. A channel may have as many
// messages in flight as the benchmark does, not 32. Only warnings are logged.
//
//   - Create: 64 declarations at a time, a third on each node, which becomes the leader.
//   - Publish: asynchronous confirms, taken in the order in which they come. Queues
//     are spread over several channels, since a channel waits for each queue that is
//     new to it. Writes are buffered, which the library does not do by itself.
//   - Consume: the window is the prefetch. One acknowledgement covers a quarter of it.
//   - Stop: SIGTERM to all at once, which spares it the start of a CLI.
//   - Shrink and regrow: `rabbitmq-queues shrink` and `grow` take one queue at a time.
//     One `rabbitmqctl eval` calls the functions behind them on 64 at a time. The spare
//     has joined beforehand, and is added as a voter, so no promotion is waited for.
//     Nor is a removal's last step, which deletes the files on the node that is gone
//     and hangs if it is frozen. RabbitMQ's own command does wait for that.
//   - Recover: one `rabbitmqctl eval` does what `force_standalone_khepri_boot` does,
//     then forces 64 queues at a time down to the survivor.
//
// Each repair's time includes one start of rabbitmqctl.
package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/requorum/requorum/bench/fleet"
	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/process"
)

const howToInstall = "run `micromamba create -p DIR -c conda-forge rabbitmq-server=4.2.5`, and put DIR/bin on PATH"

// System is RabbitMQ, found on PATH.
type System struct{}

// Name implements system.System.
func (System) Name() string { return "RabbitMQ" }

// Version reads it from the installation, since `rabbitmqctl version` leaves an epmd listening on every interface.
func (System) Version(context.Context) (string, error) {
	var server string
	for _, program := range []string{"erl", "epmd", "rabbitmqctl", "rabbitmq-server"} {
		var err error
		if server, err = exec.LookPath(program); err != nil {
			return "", fmt.Errorf("%w; %s", err, howToInstall)
		}
	}
	script, err := filepath.EvalSymlinks(server)
	if err != nil {
		return "", err
	}
	plugins := filepath.Join(script, "..", "..", "plugins")
	found, err := fs.Glob(os.DirFS(plugins), "rabbit-*")
	if err != nil || len(found) != 1 {
		return "", fmt.Errorf("%s does not hold one release of RabbitMQ; %s", plugins, howToInstall)
	}
	return strings.TrimPrefix(found[0], "rabbit-"), nil
}

// Start implements system.System.
func (System) Start(ctx context.Context, options system.Options) (system.Cluster, error) {
	nodes, err := fleet.New(options)
	if err != nil {
		return nil, err
	}
	c := &cluster{Fleet: nodes, gone: map[system.Node]bool{}}
	if err := c.form(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("start RabbitMQ: %w", err)
	}
	return c, nil
}

type cluster struct {
	*fleet.Fleet
	clients, distribution []netip.AddrPort
	// epmd is the cluster's own directory of Erlang nodes.
	epmd *process.Process
	// environment and erlangFlags are common to the nodes and the CLI.
	environment, erlangFlags []string
	// gone are the nodes that were shrunk away and are not yet forgotten.
	gone map[system.Node]bool
}

func (c *cluster) form(ctx context.Context) error {
	ports, err := c.Ports.Reserve(1 + 2*fleet.MaxNodes)
	if err != nil {
		return err
	}
	c.clients, c.distribution = ports[1:1+fleet.MaxNodes], ports[1+fleet.MaxNodes:]
	if err := c.startErlang(ctx, ports[0]); err != nil {
		return err
	}
	if err := c.Restart(ctx); err != nil {
		return err
	}
	for _, node := range fleet.Founders() {
		if err := c.awaitNode(ctx, node); err != nil {
			return err
		}
	}
	// A node that failed to join would serve too, and queues would silently get fewer members.
	return c.eval(ctx, 0, fmt.Sprintf("%d = length(rabbit_nodes:list_running()).", system.Founders))
}

const distributionTLSFormat = `[{server, [%[1]s, {fail_if_no_peer_cert, true}]}, {client, [%[1]s]}].`

// startErlang prepares what lets Erlang nodes find and trust each other, on loopback alone.
func (c *cluster) startErlang(ctx context.Context, epmd netip.AddrPort) (err error) {
	files := map[string]string{".erlang.cookie": rand.Text(), "plugins": "[]."}
	if c.TLS != nil {
		c.erlangFlags = []string{"-proto_dist", "inet_tls", "-ssl_dist_optfile", c.Path("distribution.conf")}
		files["distribution.conf"] = fmt.Sprintf(distributionTLSFormat, fmt.Sprintf(
			"{cacertfile, %q}, {certfile, %q}, {keyfile, %q}, {verify, verify_peer}", c.TLS.BundleFile, c.TLS.CertificateFile, c.TLS.KeyFile))
	}
	for name, content := range files {
		if err := os.WriteFile(c.Path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	c.environment = []string{
		"HOME=" + c.Path(""),
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_CTL_ERL_ARGS=" + shellescape.QuoteCommand(c.erlangFlags),
		"ERL_EPMD_ADDRESS=" + epmd.Addr().String(),
		fmt.Sprint("ERL_EPMD_PORT=", epmd.Port()),
		"ERL_CRASH_DUMP_SECONDS=0",
		"RABBITMQ_CONF_ENV_FILE=" + c.Path("absent"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + c.Path("plugins"),
	}
	if c.epmd, err = (process.Spec{Path: "epmd", Env: c.environment, Log: c.Path("epmd.log")}).Start(); err != nil {
		return err
	}
	// A node that finds no epmd starts one, which nothing would end.
	return system.Poll(ctx, func() error {
		connection, err := secure.DialTCP(ctx, epmd.String())
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

func (c *cluster) Restart(context.Context) error {
	for _, node := range fleet.Founders() {
		if err := c.launch(node, fleet.Founders()); err != nil {
			return err
		}
	}
	return nil
}

const commonConfig = `log.console = true
log.console.level = warning
log.console.use_colors = off
log.file = false
quorum_queue.commands_soft_limit = 1024
distribution.listener.interface = 127.0.0.1
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.discovery_retry_interval = 200
cluster_formation.discovery_retry_limit = 1000
`

const tlsConfigFormat = `listeners.tcp = none
listeners.ssl.default = %s
ssl_options.cacertfile = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
`

func (c *cluster) config(node system.Node, peers []system.Node) string {
	config := commonConfig
	for i, peer := range peers {
		config += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s\n", i+1, nodeName(peer))
	}
	if c.TLS != nil {
		return config + fmt.Sprintf(tlsConfigFormat, c.clients[node], c.TLS.BundleFile, c.TLS.CertificateFile, c.TLS.KeyFile)
	}
	return config + fmt.Sprintf("listeners.tcp.default = %s\n", c.clients[node])
}

// launch starts a node. One that has no data joins its peers.
func (c *cluster) launch(node system.Node, peers []system.Node) error {
	environment := append([]string{
		"RABBITMQ_NODENAME=" + nodeName(node),
		fmt.Sprint("RABBITMQ_DIST_PORT=", c.distribution[node].Port()),
		"RABBITMQ_CONFIG_FILE=" + c.NodePath(node, "conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + c.Path("absent.config"),
		"RABBITMQ_MNESIA_BASE=" + c.NodePath(node, "data"),
		"RABBITMQ_LOG_BASE=" + c.NodePath(node, "data"),
		"RABBITMQ_PID_FILE=" + c.NodePath(node, "pid"),
		"RABBITMQ_SCHEDULER_BIND_TYPE=u",
		"RABBITMQ_ALLOW_INPUT=true", // The script then becomes the Erlang VM, and not its parent.
	}, c.environment...)
	return c.Launch(node, c.config(node, peers), process.Spec{Path: "rabbitmq-server", Args: append([]string{"-noinput"}, c.erlangFlags...), Env: environment})
}

// awaitNode returns once the node serves clients, which it does only after it has joined.
func (c *cluster) awaitNode(ctx context.Context, node system.Node) error {
	err := c.Await(ctx, node, func() error {
		opened, err := c.dial(ctx, node)
		if err == nil {
			opened.Close()
		}
		return err
	})
	if err != nil {
		return err
	}
	pid, err := os.ReadFile(c.NodePath(node, "pid"))
	if err == nil && strings.TrimSpace(string(pid)) != strconv.Itoa(c.PID(node)) {
		return errors.New("the rabbitmq-server on PATH is a wrapper that signals would not pass; put RabbitMQ's own sbin folder first")
	}
	return err
}

func (c *cluster) Close() {
	c.Fleet.Close()
	if c.epmd != nil {
		c.epmd.Kill()
	}
}

func nodeName(node system.Node) string { return fmt.Sprintf("r%d@localhost", node) }

func nodeNamed(name string) (node system.Node) {
	if _, err := fmt.Sscanf(name, "r%d@localhost", &node); err != nil {
		return system.NoLeader
	}
	return node
}
