package localcli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/process"
)

// portSpacing is how far below its admin port a node takes Redis clients, and how far above it HTTP.
const portSpacing = 1000

type upOptions struct {
	dir, ui          string
	runStore         cli.RunStore
	nodes, firstPort int
}

func upCommand(app *cli.App) *cobra.Command {
	var options upOptions
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run Temporal, its UI, a worker and local nodes",
		Long: "Run Temporal (listening on --temporal), its UI, a worker and local nodes, until Ctrl-C.\n" +
			"Their data stays in --dir. With --nodes 0, run only the first three, for the cluster in --cluster.",
		Example:     "  requorum-local up\n  requorum-local up --nodes 0 --cluster 10.0.0.1:7401,10.0.0.2:7401",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{cli.ServiceAnnotation: "requorum-local"},
		RunE:        func(cmd *cobra.Command, _ []string) error { return up(cmd.Context(), app, options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.dir, "dir", "requorum-data", "`folder` for all data and logs")
	flags.IntVar(&options.nodes, "nodes", 5, "how many nodes to run")
	flags.IntVar(&options.firstPort, "first-port", 7401, "admin `port` of the first node; its Redis port is 1000 lower, and its HTTP port 1000 higher")
	flags.StringVar(&options.ui, "ui", "127.0.0.1:8233", "`address` for Temporal's UI")
	app.AddRunStoreFlags(flags, &options.runStore, "")
	app.AddInsecureFlag(flags)
	return cmd
}

func up(ctx context.Context, app *cli.App, options upOptions) (err error) {
	stack, err := options.stack(app)
	if err != nil {
		return err
	}
	lock, err := lockFolder(stack.Dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stack.Stop(), lock.Close()) }()
	if err := stack.Start(ctx); err != nil {
		return err
	}
	described := describeStack(stack)
	if err := app.Print(described, described.write); err != nil {
		return err
	}
	return serve(ctx, app, stack)
}

func (o upOptions) stack(app *cli.App) (stack *localstack.Stack, err error) {
	if err := cli.CheckRange("--nodes", o.nodes, 0, maxNodes); err != nil {
		return nil, err
	}
	if o.nodes > 0 && app.Certs != "" {
		return nil, cli.Usagef("local nodes run on loopback without TLS; leave out --certs (or REQUORUM_CERTS), or give --nodes 0")
	}
	if err := cli.CheckRange("--first-port", o.firstPort, portSpacing+1, math.MaxUint16-portSpacing-maxNodes); err != nil {
		return nil, err
	}
	stack = &localstack.Stack{Program: app.Program, Cluster: app.Cluster, Namespace: cmp.Or(os.Getenv("TEMPORAL_NAMESPACE"), temporal.DefaultNamespace)}
	if stack.Dir, err = filepath.Abs(o.dir); err != nil {
		return nil, err
	}
	stack.RunStore = cmp.Or(o.runStore.Location, filepath.Join(stack.Dir, "runs"))
	stack.RunStoreFiles, stack.Certs, stack.JaegerUI = o.runStore.Files, app.Certs, app.JaegerUI.String()
	if stack.Temporal, err = listenAddress(app, "--temporal", app.Temporal); err != nil {
		return nil, err
	}
	if stack.UI, err = listenAddress(app, "--ui", o.ui); err != nil {
		return nil, err
	}
	for i := range o.nodes {
		at := func(offset int) netip.AddrPort {
			return netip.AddrPortFrom(process.Loopback, uint16(o.firstPort+i+offset))
		}
		stack.Nodes = append(stack.Nodes, localstack.NewNode(stack.Dir, nodeName(i), 1, []netip.AddrPort{at(0), at(-portSpacing), at(portSpacing)}))
		stack.Cluster = localstack.AdminAddresses(stack.Nodes)
	}
	return stack, nil
}

func listenAddress(app *cli.App, flag, text string) (netip.AddrPort, error) {
	resolved, err := net.ResolveTCPAddr("tcp", text)
	if err != nil || resolved.IP == nil || resolved.Port == 0 {
		return netip.AddrPort{}, cli.Usagef("%s: %q is not a HOST:PORT of this machine, such as 127.0.0.1:9000", flag, text)
	}
	address := netip.AddrPortFrom(resolved.AddrPort().Addr().Unmap(), resolved.AddrPort().Port())
	return address, app.AllowUnprotected(flag, address, "this Temporal and its UI have neither, so reach them through a tunnel such as ssh -L")
}

// lockFolder keeps two Temporal servers off one database, until the file is closed.
func lockFolder(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot lock %s (%w); stop the other requorum-local that uses it, or give another --dir", dir, err), lock.Close())
	}
	return lock, nil
}
