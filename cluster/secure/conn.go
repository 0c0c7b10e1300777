package secure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	handshakeTimeout = 10 * time.Second
	// A refused caller gets this long to read why: closing with input unread would reset the connection.
	refusalLinger = time.Second
)

// Dialer opens a connection to an address.
type Dialer = func(ctx context.Context, address string) (net.Conn, error)

// DialTCP is the plain Dialer.
func DialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// Conn is a TLS connection. One that was accepted shakes hands on first use, so a slow caller holds up no other.
type Conn struct {
	*tls.Conn
	identity  *Identity
	handshake func() error
	// usage is what the other end's certificate must be valid for.
	usage x509.ExtKeyUsage
}

func (c *Conn) Read(buffer []byte) (int, error) {
	if err := c.handshake(); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(buffer)
	if err != nil && isAlert(err) { // In TLS 1.3 a caller hears that it was refused only after its handshake.
		return n, c.identity.failed(c.RemoteAddr().String(), err)
	}
	return n, err
}

func (c *Conn) Write(data []byte) (int, error) {
	if err := c.handshake(); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}

// Close never waits for the other end.
func (c *Conn) Close() error {
	err := c.NetConn().Close()
	c.identity.untrack(c)
	return err
}

// Caller is who is at the other end. It has NoRole if that showed no certificate.
func (c *Conn) Caller() Caller {
	if chain := c.ConnectionState().PeerCertificates; len(chain) > 0 {
		return CallerOf(chain[0])
	}
	return Caller{}
}

func (c *Conn) shakeHands(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := c.HandshakeContext(ctx); err != nil || len(c.ConnectionState().PeerCertificates) == 0 {
		return err
	}
	err := c.identity.track(c, c.ConnectionState().PeerCertificates, c.usage)
	if err != nil || c.SetWriteDeadline(time.Time{}) != nil { // The files changed, or it was closed, meanwhile.
		_ = c.Close()
		return net.ErrClosed
	}
	return nil
}

func (c *Conn) welcome() error {
	err := c.shakeHands(context.Background())
	if err != nil && !hungUp(err) && !errors.Is(err, net.ErrClosed) {
		c.identity.warnings.warn("TLS with a caller failed", "from", host(c.RemoteAddr().String()), explain(err))
		if socket, ok := c.NetConn().(*net.TCPConn); ok && socket.CloseWrite() == nil {
			_ = socket.SetReadDeadline(time.Now().Add(refusalLinger))
			_, _ = io.Copy(io.Discard, socket)
		}
	}
	return err
}

type listener struct {
	net.Listener
	identity *Identity
	config   func() *tls.Config
}

func (l listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	conn := &Conn{Conn: tls.Server(socket, l.config()), identity: l.identity, usage: x509.ExtKeyUsageClientAuth}
	conn.handshake = sync.OnceValue(conn.welcome)
	return conn, nil
}

// ListenMutual accepts, as *Conn, only callers with a certificate from a trusted CA.
func (id *Identity) ListenMutual(plain net.Listener) net.Listener {
	return listener{plain, id, func() *tls.Config { return id.serverConfig(tls.RequireAndVerifyClientCert, tls.VersionTLS13, "h2") }}
}

// Listen accepts any caller over TLS, for a protocol that has credentials of its own.
func (id *Identity) Listen(plain net.Listener) net.Listener {
	return listener{plain, id, func() *tls.Config { return id.serverConfig(tls.NoClientCert, tls.VersionTLS12) }}
}

// DialNodes adds mutual TLS to a dialer. The other end must have a node's certificate for the host that was dialled.
func (id *Identity) DialNodes(plain Dialer) Dialer {
	return func(ctx context.Context, address string) (net.Conn, error) {
		socket, err := plain(ctx, address)
		if err != nil {
			return nil, err
		}
		config := id.newClientConfig(address)
		config.MinVersion = tls.VersionTLS13
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if caller := CallerOf(state.PeerCertificates[0]); caller.Role != Node {
				return fmt.Errorf("its certificate is that of %s, not a node's", caller)
			}
			return id.checkRevocation(state)
		}
		conn := &Conn{Conn: tls.Client(socket, config), identity: id, usage: x509.ExtKeyUsageServerAuth, handshake: func() error { return nil }}
		if err := conn.shakeHands(ctx); err != nil {
			if _ = socket.Close(); ctx.Err() != nil {
				return nil, err
			}
			return nil, id.failed(address, err)
		}
		return conn, nil
	}
}

func (id *Identity) failed(address string, err error) error {
	id.warnings.warn("TLS failed", "with", host(address), explain(err))
	return errors.New(explain(err))
}

func host(address string) string {
	name, _, _ := net.SplitHostPort(address) // A bad address has failed to connect before this.
	return name
}

func isAlert(err error) bool {
	failure, is := errors.AsType[*net.OpError](err)
	return is && failure.Op == "remote error"
}

func hungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

// explain words a failure of TLS for an operator, the same way each time that it happens.
func explain(err error) string {
	if invalid, is := errors.AsType[x509.CertificateInvalidError](err); is && invalid.Reason == x509.Expired {
		return fmt.Sprintf("the certificate of %s is valid only from %s to %s; renew it, or check the clocks",
			CallerOf(invalid.Cert).Name, invalid.Cert.NotBefore.Format(time.RFC3339), invalid.Cert.NotAfter.Format(time.RFC3339))
	}
	if wrong, is := errors.AsType[x509.HostnameError](err); is {
		return "its certificate is not valid for the host " + wrong.Host
	}
	switch {
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "its certificate is from a CA that is not in " + BundleFile
	case errors.As(err, new(tls.RecordHeaderError)):
		return "it does not speak TLS"
	case hungUp(err):
		return "it hung up on TLS, as a proxy does for a dead node, or a node without --certs"
	case isAlert(err):
		return fmt.Sprintf("it does not accept our certificate (%v)", errors.Unwrap(err))
	}
	return err.Error()
}
