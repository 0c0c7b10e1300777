package cli

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/redisaccess"
)

// loadIdentity returns nil without --certs.
func (a *App) loadIdentity(ctx context.Context, purpose secure.Purpose, log *slog.Logger) (*secure.Identity, error) {
	if a.Certs == "" {
		return nil, nil
	}
	identity, err := secure.LoadIdentity(ctx, a.Certs, purpose, log)
	if err != nil {
		return nil, Usagef("--certs: %w", err)
	}
	return identity, nil
}

// lookingCommands change nothing. A group stands for all its commands.
var lookingCommands = []string{
	"status", "queues list", "queues show", "policy list", "check", "audit", "inspect", "quarantine list", "reconcile status",
	"recover collect-info", "recover make-plan", "recover verify", "runs list", "runs show", "runs report", "export", "certs",
}

// purposeOf has a read-only certificate stop at the start of any other command. Nodes would
// deny its calls, but a workflow's calls are made by a worker, with the worker's certificate.
func purposeOf(cmd *cobra.Command) secure.Purpose {
	_, path, _ := strings.Cut(cmd.CommandPath(), " ")
	dryRun, _ := cmd.Flags().GetBool("dry-run") // False for a command that has no such flag.
	if dryRun || slices.ContainsFunc(lookingCommands, func(name string) bool { return strings.HasPrefix(path+" ", name+" ") }) {
		return secure.Purpose{Role: secure.ReadOnly}
	}
	return secure.Purpose{Role: secure.Operator}
}

// checkRole covers the commands that reach only Temporal.
func (a *App) checkRole(cmd *cobra.Command) error {
	purpose := purposeOf(cmd)
	if purpose.Role == secure.ReadOnly || cmd.Annotations[ServiceAnnotation] != "" || cmd.Name() == "demo" {
		return nil
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	_, err := a.loadIdentity(ctx, purpose, slog.New(slog.DiscardHandler))
	return err
}

var urlWithPassword = regexp.MustCompile(`^\w+://[^:/]*:.*@`)

// refusePasswordArguments must run before the environment and the file fill in flags.
func (a *App) refusePasswordArguments(cmd *cobra.Command) (err error) {
	const exposed = "%s holds a password, which other users of this machine can read in the list of processes; %s"
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name == "pattern" || flag.Name == "prefix" || !urlWithPassword.MatchString(strings.TrimPrefix(flag.Value.String(), "[")) {
			return // A queue's name may be anything.
		}
		remedy := "leave it out"
		i := slices.IndexFunc(a.bindings, func(b binding) bool { return b.flag == flag })
		if i >= 0 && cmd.Flags().Lookup(flag.Name+"-password-file") != nil {
			remedy = fmt.Sprintf("put the password in a file named by --%s-password-file, or the whole URL in %s", flag.Name, a.bindings[i].variable)
		}
		err = fmt.Errorf(exposed, "--"+flag.Name, remedy)
	})
	return err
}

// addRedisFlags adds the companions of a flag that takes a Redis URL.
func (a *App) addRedisFlags(flags *pflag.FlagSet, files *redisaccess.Files, flag, key, variable string) {
	flags.StringVar(&files.Certs, flag+"-certs", "", "for rediss://, the `path` of a file of CAs, or of a folder with ca.crt and perhaps tls.crt and tls.key")
	flags.StringVar(&files.Password, flag+"-password-file", "", "`file` with the password of that Redis")
	a.Bind(flags.Lookup(flag+"-certs"), key+"_certs", variable+"_CERTS")
	a.Bind(flags.Lookup(flag+"-password-file"), key+"_password_file", variable+"_PASSWORD_FILE")
}

// AddInsecureFlag adds --insecure, for a command that listens.
func (a *App) AddInsecureFlag(flags *pflag.FlagSet) {
	flags.BoolVar(&a.insecure, "insecure", false, "listen beyond loopback even without TLS and credentials")
	a.Bind(flags.Lookup("insecure"), "insecure", "REQUORUM_INSECURE")
}

// AllowUnprotected refuses a listener that lacks TLS or credentials, unless it is on loopback or --insecure was given.
func (a *App) AllowUnprotected(flag string, address netip.AddrPort, remedy string) error {
	switch {
	case address.Addr().IsLoopback():
	case a.insecure:
		a.Log.Warn("listening beyond loopback without both TLS and credentials: keep this network private", "flag", flag, "address", address)
	default:
		return Usagef("%s is beyond loopback, where a listener needs TLS and credentials; %s, or if the network is private, give --insecure", flag, remedy)
	}
	return nil
}

// listen opens a listener. remedy says how to protect it, and is empty if it is protected.
func (a *App) listen(flag, address, remedy string) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if remedy != "" {
		if err := a.AllowUnprotected(flag, resolved.AddrPort(), remedy); err != nil {
			return nil, err
		}
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return listener, nil
}

const giveCerts = "give --certs (`requorum certs` makes them)"

// door is a listener for Redis clients or for HTTP, as its flags describe it.
type door struct {
	flag, address, passwordFile string
	plaintext                   bool
}

// addDoorFlags adds --NAME and its companions, whose YAML keys are under section.
func (a *App) addDoorFlags(to *pflag.FlagSet, d *door, section, name, usage string) {
	d.flag = "--" + name
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.StringVar(&d.address, name, "", usage)
	flags.StringVar(&d.passwordFile, name+"-password-file", "", "`file` of passwords for "+d.flag+", one on each line; or set $"+d.passwordVariable())
	flags.BoolVar(&d.plaintext, name+"-plaintext", false, "leave "+d.flag+" without TLS, even with --certs")
	flags.VisitAll(func(flag *pflag.Flag) { a.Bind(flag, section+"."+strings.ReplaceAll(flag.Name, "-", "_"), "") })
	to.AddFlagSet(flags)
}

func (d *door) passwordVariable() string {
	return "REQUORUM_" + strings.ToUpper(d.flag[2:]) + "_PASSWORD"
}

// protection returns the door's TLS identity and passwords. Either may be nil.
func (d *door) protection(ctx context.Context, identity *secure.Identity, log *slog.Logger) (_ *secure.Identity, passwords *secure.Passwords, err error) {
	source := d.passwordVariable()
	if text := os.Getenv(source); text != "" && d.passwordFile != "" {
		return nil, nil, Usagef("give %s or %s-password-file, not both", source, d.flag)
	} else if text != "" {
		passwords, err = secure.NewPasswords(text)
	} else if d.passwordFile != "" {
		source = d.flag + "-password-file"
		passwords, err = secure.LoadPasswords(ctx, d.passwordFile, log)
	}
	if err != nil {
		return nil, nil, Usagef("%s: %w", source, err)
	}
	if d.plaintext {
		identity = nil
	}
	return identity, passwords, nil
}

func (d *door) tlsRemedy() string {
	if d.plaintext {
		return "leave out " + d.flag + "-plaintext"
	}
	return giveCerts
}

// listenHTTP opens a door whose address is set. Serve it with a server that the Web protects.
func (a *App) listenHTTP(ctx context.Context, d *door, identity *secure.Identity) (_ net.Listener, web secure.Web, err error) {
	if web.Identity, web.Passwords, err = d.protection(ctx, identity, a.Log); err != nil {
		return nil, web, err
	}
	var remedy string
	if web.Identity == nil {
		remedy = d.tlsRemedy()
	}
	listener, err := a.listen(d.flag, d.address, remedy)
	if err != nil {
		return nil, web, err
	}
	return web.Listen(listener), web, nil
}

func (a *App) listenRESP(ctx context.Context, d *door, identity *secure.Identity) (net.Listener, *secure.Passwords, error) {
	identity, passwords, err := d.protection(ctx, identity, a.Log)
	if err != nil {
		return nil, nil, err
	}
	var remedies []string
	if identity == nil {
		remedies = append(remedies, d.tlsRemedy())
	}
	if passwords == nil {
		remedies = append(remedies, "give --resp-password-file")
	}
	listener, err := a.listen(d.flag, d.address, strings.Join(remedies, " and "))
	if err == nil && identity != nil {
		listener = identity.Listen(listener)
	}
	return listener, passwords, err
}
