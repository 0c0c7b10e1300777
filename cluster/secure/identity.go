package secure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"
)

// The files of an identity's folder. They are named as in a Kubernetes TLS secret.
const (
	BundleFile      = "ca.crt"
	CertificateFile = "tls.crt"
	KeyFile         = "tls.key"
)

// material is the CAs that are trusted and, if there is one, the certificate that is shown.
type material struct {
	roots *x509.CertPool
	own   []tls.Certificate
}

func identityFiles(dir string) []string {
	return []string{filepath.Join(dir, BundleFile), filepath.Join(dir, CertificateFile), filepath.Join(dir, KeyFile)}
}

// parseMaterial takes a bundle alone, or what identityFiles lists.
func parseMaterial(paths []string, contents [][]byte) (*material, error) {
	authorities, err := ParseCertificates(contents[0])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", paths[0], err)
	}
	m := &material{roots: x509.NewCertPool()}
	for _, authority := range authorities {
		m.roots.AddCert(authority)
	}
	if len(contents) > 1 {
		pair, err := tls.X509KeyPair(contents[1], contents[2])
		if err != nil {
			return nil, fmt.Errorf("%s and %s: %w", paths[1], paths[2], err)
		}
		m.own = []tls.Certificate{pair}
	}
	return m, nil
}

func (m *material) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage, at time.Time) error {
	options := x509.VerifyOptions{Roots: m.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: at}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err
}

// Purpose is what a process needs of its own certificate.
type Purpose struct {
	// Role is the least that will do.
	Role Role
	// Serves says that it has a listener. Host, if set, is the name or IP address by which that is reached.
	Serves bool
	Host   string
}

func (p Purpose) check(m *material, chain []*x509.Certificate) error {
	now, leaf := time.Now(), chain[0]
	if now.After(leaf.NotAfter) {
		return fmt.Errorf("it expired at %s; `requorum certs renew` renews it", leaf.NotAfter.Format(time.RFC3339))
	}
	if err := m.verify(chain, x509.ExtKeyUsageClientAuth, now); err != nil {
		return fmt.Errorf("the CAs in %s do not vouch for it: %s", BundleFile, explain(err))
	}
	if err := CallerOf(leaf).Needs(max(p.Role, ReadOnly)); err != nil {
		return err
	}
	if p.Serves && m.verify(chain, x509.ExtKeyUsageServerAuth, now) != nil {
		return errors.New("it is not for a server; issue one with --host")
	}
	if p.Host != "" && leaf.VerifyHostname(p.Host) != nil {
		return fmt.Errorf("it is not valid for %s, where others reach this node; issue one with --host %[1]s", p.Host)
	}
	return nil
}

// Identity is a process's certificate, and the CAs whose certificates it accepts. It is safe for concurrent use.
type Identity struct{ verifier }

// LoadIdentity reads a folder, and follows its changes until ctx ends. Files that do not fit the purpose are never put to use.
func LoadIdentity(ctx context.Context, dir string, purpose Purpose, log *slog.Logger) (*Identity, error) {
	id := &Identity{}
	if err := id.startRevocations(ctx, dir, log); err != nil {
		return nil, err
	}
	paths := identityFiles(dir)
	parse := func(contents [][]byte) (*material, error) {
		m, err := parseMaterial(paths, contents)
		if err != nil {
			return nil, err
		}
		chain, err := ParseCertificates(contents[1])
		if err == nil {
			err = purpose.check(m, chain)
		}
		if err == nil && id.revocations.current.Load().checkChain(chain) != nil {
			err = fmt.Errorf("it is revoked in %s; `requorum certs issue` makes one with a new key", RevocationFile)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", paths[1], err)
		}
		return m, nil
	}
	id.files = watched[material]{paths: paths, parse: parse, log: log, replaced: func(_, _ *material) { id.closeDistrusted() }}
	reminders := newThrottle(log, 24*time.Hour)
	warnIfShared(log, paths[2])
	err := id.files.start(ctx, func() {
		if own := id.Certificate(); Expiring(own, time.Now()) {
			reminders.warn("renew this certificate with `requorum certs renew`", "file", paths[1], "it is valid until "+own.NotAfter.Format(time.RFC3339))
		}
	})
	if err != nil {
		return nil, err
	}
	return id, nil
}

// Certificate is the one now in use.
func (id *Identity) Certificate() *x509.Certificate { return id.files.current.Load().own[0].Leaf }

// serverConfig reflects the files as they are now. Sessions are never resumed, so each connection is checked in full.
func (id *Identity) serverConfig(clients tls.ClientAuthType, oldest uint16, protocols ...string) *tls.Config {
	m := id.files.current.Load()
	return &tls.Config{
		Certificates: m.own, ClientCAs: m.roots, ClientAuth: clients, MinVersion: oldest, NextProtos: protocols, SessionTicketsDisabled: true,
		VerifyConnection: id.checkRevocation,
	}
}
