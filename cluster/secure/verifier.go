package secure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"time"
)

// verifier checks the other end of connections against a bundle and a revocation
// list, and closes the open connections that fail the check after either has changed.
type verifier struct {
	files watched[material]
	// revocations reload apart from files, so that an unfit certificate of our own cannot delay a revocation.
	revocations watched[RevocationList]
	warnings    *throttle
	// open maps each net.Conn whose other end has shown a certificate to its peerCertificate.
	open sync.Map
}

// peerCertificate is what the other end of a connection showed, for which usage, and when.
type peerCertificate struct {
	chain   []*x509.Certificate
	usage   x509.ExtKeyUsage
	shownAt time.Time
}

// startRevocations loads the list in dir, and follows it until ctx ends. With an empty dir, nothing is revoked.
func (v *verifier) startRevocations(ctx context.Context, dir string, log *slog.Logger) error {
	v.warnings = newThrottle(log, time.Minute)
	if dir == "" {
		v.revocations.current.Store(&RevocationList{})
		return nil
	}
	path := filepath.Join(dir, RevocationFile)
	v.revocations = watched[RevocationList]{
		paths: []string{path}, isOptional: true, log: log,
		parse: func(contents [][]byte) (*RevocationList, error) {
			list, err := ParseRevocationList(contents[0])
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			return &list, nil
		},
		replaced: func(_, _ *RevocationList) { v.closeDistrusted() },
	}
	return v.revocations.start(ctx, nil)
}

// checkRevocation is for tls.Config.VerifyConnection.
func (v *verifier) checkRevocation(state tls.ConnectionState) error {
	return v.revocations.current.Load().checkChain(state.PeerCertificates)
}

func (v *verifier) checkPeer(peer peerCertificate) error {
	if v.files.current.Load().verify(peer.chain, peer.usage, peer.shownAt) != nil {
		return errors.New("its CA is no longer in " + BundleFile)
	}
	return v.revocations.current.Load().checkChain(peer.chain)
}

// track registers conn until untrack. It checks afterwards, so a reload during the handshake is not missed.
func (v *verifier) track(conn net.Conn, chain []*x509.Certificate, usage x509.ExtKeyUsage) error {
	peer := peerCertificate{chain: chain, usage: usage, shownAt: time.Now()}
	v.open.Store(conn, peer)
	return v.checkPeer(peer)
}

func (v *verifier) untrack(conn net.Conn) { v.open.Delete(conn) }

func (v *verifier) closeDistrusted() {
	for key, peer := range v.open.Range {
		if err := v.checkPeer(peer.(peerCertificate)); err != nil {
			conn := key.(net.Conn)
			v.warnings.warn("closed a connection", "with", host(conn.RemoteAddr().String()), err.Error())
			_ = conn.Close()
		}
	}
}

// newClientConfig is for one connection to HOST:PORT.
func (v *verifier) newClientConfig(address string) *tls.Config {
	m := v.files.current.Load()
	config := &tls.Config{RootCAs: m.roots, ServerName: host(address), MinVersion: tls.VersionTLS12, VerifyConnection: v.checkRevocation}
	if len(m.own) > 0 {
		// Shown even to a server that asks for another CA's, which can then say what is wrong with it.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &m.own[0], nil }
	}
	return config
}
