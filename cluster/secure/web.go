package secure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
)

// Web protects an HTTP server: pass the server to Protect, and serve on Listen's listener. The zero value protects nothing.
type Web struct {
	// Identity turns TLS on, and admits a certificate of any role.
	Identity *Identity
	// Passwords admits basic authentication under any user name, or a bearer token.
	Passwords *Passwords
}

// Listen adds TLS. A caller needs no certificate to connect, since a probe has none.
func (w Web) Listen(plain net.Listener) net.Listener {
	if w.Identity == nil {
		return plain
	}
	return tls.NewListener(plain, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return w.Identity.serverConfig(tls.VerifyClientCertIfGiven, tls.VersionTLS12), nil
	}})
}

// Protect has server ask for credentials, and close each connection whose password is removed or whose certificate is revoked.
func (w Web) Protect(server *http.Server) {
	if w == (Web{}) {
		return
	}
	if w.Identity != nil { // The server would otherwise write a line for every failed handshake.
		server.ErrorLog = log.New(serverErrors{w.Identity.warnings}, "", 0)
	}
	var sessions sync.Map
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		session := &webSession{socket: conn, watches: map[context.Context]func() bool{}}
		if secured, is := conn.(*tls.Conn); is {
			session.socket = secured.NetConn() // Closing that never waits for the other end.
		}
		sessions.Store(conn, session)
		return context.WithValue(ctx, webSessionKey{}, session)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state != http.StateClosed && state != http.StateHijacked {
			return
		}
		if session, found := sessions.LoadAndDelete(conn); found {
			w.endSession(session.(*webSession))
		}
	}
	server.Handler = w.guard(server.Handler)
}

// webSession is one connection. Listen offers only HTTP/1, so only that connection's goroutine uses it.
type webSession struct {
	socket net.Conn
	// watches has the function that stops the watch on each password that it has presented.
	watches map[context.Context]func() bool
}

type webSessionKey struct{}

func (w Web) endSession(session *webSession) {
	for _, stop := range session.watches {
		stop()
	}
	if w.Identity != nil {
		w.Identity.untrack(session.socket)
	}
}

type serverErrors struct{ warnings *throttle }

func (s serverErrors) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if rest, isHandshake := strings.CutPrefix(text, "http: TLS handshake error from "); !isHandshake {
		s.warnings.log.Error("the HTTP server failed", "cause", text)
	} else if address, cause, _ := strings.Cut(rest, ": "); cause != "EOF" {
		s.warnings.warn("TLS with an HTTP caller failed", "from", host(address), cause)
	}
	return len(line), nil
}

// guard asks for credentials. Without them, /livez and /readyz give their status but not its cause.
func (w Web) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		session, path := request.Context().Value(webSessionKey{}).(*webSession), request.URL.EscapedPath()
		if w.acceptCertificate(session, request) || w.acceptPassword(session, request) {
			next.ServeHTTP(response, request)
			return
		}
		if path == "/livez" || path == "/readyz" {
			next.ServeHTTP(&causeRedactor{ResponseWriter: response}, request)
			return
		}
		if w.Passwords != nil {
			response.Header().Set("WWW-Authenticate", `Basic realm="requorum", charset="UTF-8"`)
		}
		response.Header().Set("Connection", "close") // The caller may have a newer certificate by now.
		http.Error(response, "this needs a client certificate with a role, or the password in --http-password-file", http.StatusUnauthorized)
	})
}

// causeRedactor replaces the body of a 503 response, which may name addresses and directories.
type causeRedactor struct {
	http.ResponseWriter
	isRedacted bool
}

func (r *causeRedactor) WriteHeader(status int) {
	r.isRedacted = status == http.StatusServiceUnavailable
	if r.isRedacted {
		http.Error(r.ResponseWriter, "not ready; repeat this request with credentials to see the cause", status)
	} else {
		r.ResponseWriter.WriteHeader(status)
	}
}

func (r *causeRedactor) Write(body []byte) (int, error) {
	if r.isRedacted {
		return len(body), nil
	}
	return r.ResponseWriter.Write(body)
}

// acceptCertificate checks again, since the files may have changed after the handshake.
func (w Web) acceptCertificate(session *webSession, request *http.Request) bool {
	if w.Identity == nil || request.TLS == nil || len(request.TLS.PeerCertificates) == 0 {
		return false
	}
	chain := request.TLS.PeerCertificates
	return CallerOf(chain[0]).Role >= ReadOnly && w.Identity.track(session.socket, chain, x509.ExtKeyUsageClientAuth) == nil
}

func (w Web) acceptPassword(session *webSession, request *http.Request) bool {
	_, password, given := request.BasicAuth()
	if !given {
		password, given = strings.CutPrefix(request.Header.Get("Authorization"), "Bearer ")
	}
	if !given || w.Passwords == nil {
		return false
	}
	validity := w.Passwords.Authenticate([]byte(password))
	if validity != nil && session.watches[validity] == nil {
		session.watches[validity] = context.AfterFunc(validity, func() { _ = session.socket.Close() })
	}
	return validity != nil
}
