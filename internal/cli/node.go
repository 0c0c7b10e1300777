package cli

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/requorum/requorum/cluster/node"
	"github.com/requorum/requorum/cluster/secure"
)

// nodeLabel keeps names and zones usable in lists and in name@id.
var nodeLabel = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// nodeGCPercent trades memory under load for half of the collector's work. An idle node gives the memory back.
const nodeGCPercent = 200

// minScrubBytesPerSecond rejects a --scrub-rate whose unit was left out.
const minScrubBytesPerSecond = 64 << 10

type nodeOptions struct {
	node.Config
	listen     string
	resp, http door
}

func (a *App) nodeCommand() *cobra.Command {
	var options nodeOptions
	cmd := &cobra.Command{
		Use:   "node --name NAME --store DIR --listen HOST:PORT --resp HOST:PORT",
		Short: "Run a node",
		Long: "Run a node until SIGTERM or Ctrl-C. An empty node waits for init, or joins once an address\n" +
			"in --join answers for a cluster. It never founds one by itself.",
		Example: "  requorum node --name n1 --store /var/lib/requorum --listen 10.0.0.1:7401 --resp 10.0.0.1:6401 \\\n" +
			"    --certs /etc/requorum/n1 --resp-password-file /etc/requorum/passwords",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{ServiceAnnotation: "requorum-node"},
		RunE:        func(cmd *cobra.Command, _ []string) error { return a.runNode(cmd.Context(), &options) },
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Name, "name", "", "the node's `name`")
	flags.StringArrayVar(&options.Stores, "store", nil, "`folder` of a store; repeat it for each disk")
	flags.StringVar(&options.listen, "listen", "", "`address` for admin and peer traffic")
	flags.StringSliceVar(&options.Join, "join", nil, "admin `addresses` through which an empty node joins a cluster")
	flags.StringVar(&options.Zone, "zone", "", "the `zone` whose nodes may fail together")
	flags.StringVar(&options.Advertise, "advertise", "", "`address` at which others reach --listen, if that differs")
	flags.DurationVar(&options.ScrubInterval, "scrub-interval", node.DefaultScrubInterval, "how often each store is checked in full")
	options.ScrubBytesPerSecond = node.DefaultScrubBytesPerSecond
	flags.Var((*byteSize)(&options.ScrubBytesPerSecond), "scrub-rate", "how much of each store that check may read in a second")
	flags.VisitAll(func(flag *pflag.Flag) { a.Bind(flag, "node."+strings.ReplaceAll(flag.Name, "-", "_"), "") })
	a.addDoorFlags(flags, &options.resp, "node", "resp", "`address` for Redis clients")
	a.addDoorFlags(flags, &options.http, "node", "http", "`address` for /livez, /readyz, /metrics and the status page")
	a.AddInsecureFlag(flags)
	a.addNodeLimitFlags(flags, &options.Config)
	return cmd
}

func (a *App) runNode(ctx context.Context, options *nodeOptions) error {
	if err := cmp.Or(options.check(), checkLimits(&options.Config)); err != nil {
		return err
	}
	options.Version, options.Log = Version(), a.Log.With("node", options.Name)
	if err := a.openListeners(ctx, options); err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(nodeGCPercent)
	}
	running, err := node.Start(options.Config)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-running.Failed():
	}
	return errors.Join(running.Failure(), running.Shutdown())
}

func (o *nodeOptions) check() (err error) {
	switch {
	case o.Name == "" || len(o.Stores) == 0 || o.listen == "" || o.resp.address == "":
		return Usagef("a node needs --name, --store, --listen and --resp")
	case o.ScrubInterval < time.Second || o.ScrubBytesPerSecond < minScrubBytesPerSecond:
		return Usagef("--scrub-interval must be at least 1s, and --scrub-rate at least %s", showBytes(minScrubBytesPerSecond))
	case slices.Contains(o.Stores, ""):
		return Usagef("--store cannot be empty")
	case !nodeLabel.MatchString(o.Name) || o.Zone != "" && !nodeLabel.MatchString(o.Zone):
		return Usagef("--name and --zone take up to 253 letters, digits, '.', '_' and '-', and start with a letter or digit")
	}
	for flag, address := range map[string]string{"--listen": o.listen, "--resp": o.resp.address, "--http": o.http.address, "--advertise": o.Advertise} {
		if err := CheckAddress(flag, address); err != nil && address != "" {
			return err
		}
	}
	reachedAt := cmp.Or(o.Advertise, o.listen)
	if host, _, _ := net.SplitHostPort(reachedAt); host == "" || net.ParseIP(host).IsUnspecified() {
		return Usagef("other nodes cannot reach this one at %q; give its own address in --advertise", reachedAt)
	} else if o.Advertise == "" && net.ParseIP(host) == nil {
		o.Advertise = o.listen // A host name outlasts the IP address that it has now.
	}
	o.Join, err = addresses("--join", o.Join)
	return err
}

// openListeners loads the certificates and passwords too. It leaves nothing open after a failure.
func (a *App) openListeners(ctx context.Context, o *nodeOptions) (err error) {
	defer func() {
		for _, listener := range []net.Listener{o.Listener, o.RESP, o.HTTP} {
			if err != nil && listener != nil {
				err = errors.Join(err, listener.Close())
			}
		}
	}()
	host, _, _ := net.SplitHostPort(cmp.Or(o.Advertise, o.listen)) // It has been checked.
	if o.Identity, err = a.loadIdentity(ctx, secure.Purpose{Role: secure.Node, Serves: true, Host: host}, o.Log); err != nil {
		return err
	}
	var remedy string
	if o.Identity == nil {
		remedy = giveCerts
	}
	if o.Listener, err = a.listen("--listen", o.listen, remedy); err != nil {
		return err
	}
	if o.RESP, o.Passwords, err = a.listenRESP(ctx, &o.resp, o.Identity); err == nil && o.http.address != "" {
		o.HTTP, o.Web, err = a.listenHTTP(ctx, &o.http, o.Identity)
	}
	return err
}
