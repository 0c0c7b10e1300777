package secure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
)

// Trust is what it takes to reach a server that is not ours, such as a Redis with a private CA.
type Trust struct{ verifier }

// LoadTrust reads a file of CAs, or a folder like an identity's in which the certificate and key
// may be absent. It follows their changes until ctx ends.
func LoadTrust(ctx context.Context, path string, log *slog.Logger) (*Trust, error) {
	paths := []string{path}
	var dir string
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		dir, paths = path, identityFiles(path)
		if _, err := os.Stat(paths[1]); errors.Is(err, fs.ErrNotExist) {
			paths = paths[:1]
		}
	}
	parse := func(contents [][]byte) (*material, error) { return parseMaterial(paths, contents) }
	trust := &Trust{}
	if err := trust.startRevocations(ctx, dir, log); err != nil {
		return nil, err
	}
	trust.files = watched[material]{paths: paths, parse: parse, log: log, replaced: func(_, _ *material) { trust.closeDistrusted() }}
	if err := trust.files.start(ctx, nil); err != nil {
		return nil, err
	}
	return trust, nil
}

// Config is for one connection to HOST:PORT.
func (t *Trust) Config(address string) *tls.Config {
	return t.newClientConfig(address)
}

// Dial opens a TLS connection to HOST:PORT, which is closed if the server's certificate is revoked or its CA removed.
func (t *Trust) Dial(ctx context.Context, address string) (net.Conn, error) {
	plain, err := DialTCP(ctx, address)
	if err != nil {
		return nil, err
	}
	socket := &trackedSocket{TCPConn: plain.(*net.TCPConn), verifier: &t.verifier}
	conn := tls.Client(socket, t.Config(address))
	err = conn.HandshakeContext(ctx)
	if err == nil {
		err = t.track(socket, conn.ConnectionState().PeerCertificates, x509.ExtKeyUsageServerAuth)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return conn, nil
}

type trackedSocket struct {
	*net.TCPConn
	verifier *verifier
}

func (s *trackedSocket) Close() error {
	s.verifier.untrack(s)
	return s.TCPConn.Close()
}
