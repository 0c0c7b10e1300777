// Package resp serves Redis clients. It parses and checks their commands, hands
// them to a Backend, and writes the replies in order.
package resp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/requorum/requorum/cluster/secure"
)

// maxTurningAway bounds the clients beyond the limit that are being told so. Any more are only hung up on.
const maxTurningAway = 256

// Options configure a Server. Zero values mean the defaults.
type Options struct {
	// Version is this program's version, as INFO reports it.
	Version string
	Log     *slog.Logger
	Limits  Limits
	// Passwords, if set, are asked of every client.
	Passwords *secure.Passwords
}

// Server speaks Redis's protocol on any number of listeners.
type Server struct {
	backend Backend
	version string
	log     *slog.Logger
	limits  Limits
	memory  memory
	started time.Time

	passwords      *secure.Passwords
	wrongPasswords rate.Sometimes
	// turningAway runs the replies to clients beyond the limit.
	turningAway errgroup.Group

	ctx  context.Context
	stop context.CancelFunc
	// accepting ends before ctx in a graceful stop.
	accepting     context.Context
	stopAccepting context.CancelFunc
	running       sync.WaitGroup

	mu          sync.Mutex
	connections map[*connection]struct{}
	accepted    int64
}

// NewServer returns a server that is not yet listening.
func NewServer(backend Backend, options Options) *Server {
	s := &Server{
		backend:     backend,
		version:     cmp.Or(options.Version, "unknown"),
		log:         cmp.Or(options.Log, slog.Default()),
		limits:      options.Limits.WithDefaults(),
		started:     time.Now(),
		passwords:   options.Passwords,
		connections: map[*connection]struct{}{},
	}
	s.memory.limit = int64(s.limits.MemoryBytes)
	s.wrongPasswords.Interval = time.Minute
	s.turningAway.SetLimit(maxTurningAway)
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.accepting, s.stopAccepting = context.WithCancel(s.ctx)
	return s
}

// Serve accepts clients until the listener is closed. After Drain or Close, which close it, Serve returns nil.
func (s *Server) Serve(l net.Listener) error {
	const pause = 100 * time.Millisecond // For, say, file descriptors to be freed.
	defer context.AfterFunc(s.accepting, func() { _ = l.Close() })()
	for {
		socket, err := l.Accept()
		switch {
		case err == nil:
			s.open(socket)
		case s.accepting.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			s.log.Warn("cannot accept a client; trying again", "error", err)
			time.Sleep(pause)
		}
	}
}

func (s *Server) open(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.accepting.Err() != nil {
		_ = socket.Close()
		return
	}
	if len(s.connections) >= s.limits.Connections {
		if !s.turningAway.TryGo(func() error { return turnAway(socket) }) {
			_ = socket.Close()
		}
		return
	}
	s.accepted++
	c := newConnection(s, socket, s.accepted)
	s.connections[c] = struct{}{}
	s.running.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.connections, c)
	})
}

// turnAway may have to wait for a TLS handshake.
func turnAway(socket net.Conn) error {
	_ = socket.SetDeadline(time.Now().Add(time.Second)) // It fails only on a closed socket.
	_, err := socket.Write([]byte("-ERR max number of clients reached\r\n"))
	return errors.Join(err, socket.Close())
}

func (s *Server) clients() []*connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.connections))
}

// Drain stops the listeners, and returns once every connection has answered its pipeline in progress and closed.
func (s *Server) Drain() {
	s.mu.Lock()
	s.stopAccepting()
	s.mu.Unlock()
	for _, c := range s.clients() {
		c.drain(errStopping)
	}
	s.running.Wait()
}

// Close stops the listeners, drops every client, and waits for their goroutines.
// Commands already submitted may still take effect.
func (s *Server) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
	_ = s.turningAway.Wait() // Those clients are gone either way.
}
