package cli

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/authority"
	"github.com/requorum/requorum/internal/display"
)

const (
	defaultCA       = "requorum-ca"
	certificateDays = 365
	maxDays         = 36_500
)

var (
	holderName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)
	hostName   = regexp.MustCompile(`^(\*\.)?[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)
)

func (a *App) certsCommand() *cobra.Command {
	show := &cobra.Command{
		Use: "show DIR…", Short: "Show the certificate in each folder; exits 1 if one is due for renewal or revoked", Args: cobra.MinimumNArgs(1),
		Example: "  requorum certs show n1 n2 ada",
		RunE: func(_ *cobra.Command, dirs []string) error {
			shown, err := a.showCertificates(dirs)
			if err == nil && slices.ContainsFunc(shown, func(c certificateDocument) bool { return c.Expiring || c.Revoked }) {
				return ErrReported
			}
			return err
		},
	}
	return commandGroup("certs", "Make a CA, and issue, renew and revoke certificates",
		a.certsInitCommand(), a.certsIssueCommand(), a.certsRenewCommand(), a.certsTrustCommand(), a.certsRevokeCommand(), show)
}

// signing is the flags of a command that uses a CA's key.
type signing struct {
	ca   string
	days int
}

func (s *signing) addFlags(cmd *cobra.Command, days int) *cobra.Command {
	cmd.Flags().StringVar(&s.ca, "ca", defaultCA, "`folder` of the CA")
	cmd.Flags().IntVar(&s.days, "days", days, "`number` of days for which it is valid")
	cmd.PreRunE = func(*cobra.Command, []string) error { return CheckRange("--days", s.days, 1, maxDays) }
	return cmd
}

func (s *signing) life() time.Duration { return time.Duration(s.days) * 24 * time.Hour }

func (s *signing) open() (*authority.Authority, error) {
	ca, err := authority.Open(s.ca)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no CA with its key; name its folder with --ca, or make one with `requorum certs init`", display.Name(s.ca))
	}
	return ca, err
}

type authorityDocument struct {
	Dir     string    `json:"dir"`
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

func (a *App) certsInitCommand() *cobra.Command {
	var s signing
	return s.addFlags(&cobra.Command{
		Use: "init", Short: "Make a CA for one cluster; never replaces one", Args: cobra.NoArgs,
		Example: "  requorum certs init --ca requorum-ca",
		RunE: func(*cobra.Command, []string) error {
			ca, err := authority.Create(s.ca, s.life())
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("nothing was changed: %s already holds a CA; for a new one, give another --ca", display.Name(s.ca))
			} else if err != nil {
				return err
			}
			made := authorityDocument{s.ca, ca.Certificate.Subject.CommonName, ca.Certificate.NotAfter}
			return a.Print(made, func(page *Page) {
				page.Linef("Made %s in %s, valid until %s.", made.Name, display.Name(s.ca), made.Expires.Format(time.DateOnly))
				page.Linef("Whoever has its %s can do anything to the cluster: back it up, and keep it off the nodes. Next, for each node:\n  %s",
					authority.KeyFile, display.Command(a.Program.Name, "certs", "issue", "NAME", "--role", "node", "--host", "HOST", "--ca", s.ca))
			})
		},
	}, 10*certificateDays)
}

func (a *App) certsIssueCommand() *cobra.Command {
	var s signing
	var role, out string
	var hosts []string
	cmd := &cobra.Command{
		Use: "issue NAME --role node|operator|read-only", Short: "Make a folder for --certs, with a new key and certificate", Args: cobra.ExactArgs(1),
		Example: "  requorum certs issue n1 --role node --host 10.0.0.1,n1.internal\n  requorum certs issue ada --role operator",
		RunE: func(_ *cobra.Command, args []string) error {
			request := authority.Request{Caller: secure.Caller{Name: args[0], Role: secure.ParseRole(role)}, Hosts: hosts, Life: s.life()}
			return a.issue(&s, cmp.Or(out, args[0]), request)
		},
	}
	cmd.Flags().StringVar(&role, "role", "", "the `role`: node, operator (for people and workers) or read-only")
	cmd.Flags().StringSliceVar(&hosts, "host", nil, "`names` and IP addresses at which it is reached, for a node or a worker with --http")
	cmd.Flags().StringVarP(&out, "output", "o", "", "`folder` to make (default NAME)")
	return s.addFlags(cmd, certificateDays)
}

func (a *App) issue(s *signing, dir string, request authority.Request) error {
	if err := checkRequest(request); err != nil {
		return err
	}
	ca, err := s.open()
	if err != nil {
		return err
	}
	if err := ca.Issue(dir, request); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("nothing was changed: %s already holds certificates. Name another folder with -o, or renew that one:\n  %s",
			display.Name(dir), display.Command(a.Program.Name, "certs", "renew", "--ca", s.ca, "--", dir))
	} else if err != nil {
		return err
	}
	_, err = a.showCertificates([]string{dir})
	return err
}

func checkRequest(request authority.Request) error {
	switch {
	case !holderName.MatchString(request.Name):
		return Usagef("NAME takes up to 64 letters, digits, '.', '_', '@' and '-', and starts with a letter or digit")
	case request.Role == secure.NoRole:
		return Usagef("--role must be node, operator or read-only")
	case request.Role == secure.Node && len(request.Hosts) == 0:
		return Usagef("a node's certificate needs --host, with each name or IP address at which the node is reached")
	}
	for _, host := range request.Hosts {
		if net.ParseIP(host) == nil && !hostName.MatchString(host) {
			return Usagef("--host: %q is not a host name or an IP address; leave out any port", host)
		}
	}
	return nil
}

func (a *App) certsRenewCommand() *cobra.Command {
	var s signing
	return s.addFlags(&cobra.Command{
		Use: "renew DIR…", Short: "Sign each folder's certificate afresh, for the same name, role, hosts and key", Args: cobra.MinimumNArgs(1),
		Long: "Sign each folder's certificate afresh, for the same name, role, hosts and key. Only tls.crt changes.\n" +
			"Copy it to its holder: a running node or worker takes it up within a second.",
		Example: "  requorum certs renew n1 n2 n3 --ca requorum-ca",
		RunE: func(_ *cobra.Command, dirs []string) error {
			ca, err := s.open()
			if err != nil {
				return err
			}
			return a.changeFolders(dirs, func(dir string) error { return ca.Renew(dir, s.life()) })
		},
	}, certificateDays)
}

func (a *App) certsTrustCommand() *cobra.Command {
	var folders []string
	cmd := &cobra.Command{
		Use: "trust DIR… --ca CA [--ca CA…]", Short: "Set which CAs each folder accepts, to move from one CA to another", Args: cobra.MinimumNArgs(1),
		Example: "  requorum certs trust n1 n2 n3 ada --ca old-ca --ca new-ca",
		RunE: func(_ *cobra.Command, dirs []string) error {
			var authorities []*x509.Certificate
			for _, folder := range folders {
				bundle, err := authority.ReadBundle(folder)
				if err != nil {
					return err
				}
				authorities = append(authorities, bundle...)
			}
			return a.changeFolders(dirs, func(dir string) error { return authority.Trust(dir, authorities) })
		},
	}
	cmd.Flags().StringArrayVar(&folders, "ca", []string{defaultCA}, "`folder` of a CA, whose key is not needed; repeat it for each")
	return cmd
}

func (a *App) changeFolders(dirs []string, change func(dir string) error) error {
	if err := changeEachDirectory(dirs, change); err != nil {
		return err
	}
	_, err := a.showCertificates(dirs)
	return err
}

// changeEachDirectory tries them all, so that one bad directory does not leave the rest unchanged.
func changeEachDirectory(dirs []string, change func(dir string) error) error {
	var failures []error
	for _, dir := range dirs {
		if err := change(dir); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		return fmt.Errorf("changed %d of %s: %w", len(dirs)-len(failures), display.Count(len(dirs), "folder"), errors.Join(failures...))
	}
	return nil
}

type certificateDocument struct {
	Dir      string    `json:"dir"`
	Name     string    `json:"name"`
	Role     string    `json:"role"`
	Hosts    []string  `json:"hosts"`
	Expires  time.Time `json:"expires"`
	Expiring bool      `json:"expiring"`
	Issuer   string    `json:"issuer"`
	Trusts   []string  `json:"trusts"`
	Serial   string    `json:"serial"`
	// Revoked is whether the directory's own list revokes its certificate.
	Revoked bool `json:"revoked"`
}

func (a *App) showCertificates(dirs []string) (shown []certificateDocument, err error) {
	rows := [][]string{{"FOLDER", "NAME", "ROLE", "HOSTS", "VALID UNTIL", "ISSUER", "TRUSTS", "SERIAL"}}
	for _, dir := range dirs {
		held, err := authority.Read(dir)
		if err != nil {
			return nil, err
		}
		revoked, err := authority.ReadRevocations(dir)
		if err != nil {
			return nil, err
		}
		own, caller := held.Certificate, secure.CallerOf(held.Certificate)
		c := certificateDocument{
			Dir: dir, Name: caller.Name, Role: caller.Role.String(), Hosts: authority.Hosts(own),
			Expires: own.NotAfter, Expiring: secure.Expiring(own, time.Now()), Issuer: own.Issuer.CommonName,
			Serial: secure.FormatSerial(own), Revoked: revoked.Contains(own),
		}
		for _, ca := range held.Authorities {
			c.Trusts = append(c.Trusts, ca.Subject.CommonName)
		}
		until := c.Expires.Format(time.DateOnly)
		if c.Revoked {
			until += " (revoked)"
		} else if c.Expiring {
			until += " (renew it)"
		}
		shown = append(shown, c)
		rows = append(rows, []string{display.Name(dir), c.Name, c.Role, orDash(strings.Join(c.Hosts, ",")), until, c.Issuer, strings.Join(c.Trusts, ", "), c.Serial})
	}
	return shown, a.Print(map[string][]certificateDocument{"certificates": shown}, func(page *Page) { page.Table(rows) })
}
