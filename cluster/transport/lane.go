package transport

import (
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/bell"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	frameHeaderSize  = 4
	handshakeTimeout = 3 * time.Second
	// A node that returns dials us, which ends this wait early.
	redialInterval = 500 * time.Millisecond
	maxKeptBuffer  = 4 << 20
	// A larger frame would hold up the caller of flush for longer than a change of thread takes.
	maxDirectBytes = 256 << 10
)

// lane is one outgoing connection, dialled again whenever it breaks.
type lane struct {
	peer          *peer
	ready, redial bell.Bell
	unflushed     atomic.Bool

	mu    sync.Mutex
	frame []byte // Nil while there is no connection.
	// needsPositions is set once frame holds an envelope that must be followed by the stores' positions.
	needsPositions bool
	// remote is the process at the other end of the connection, and disconnect closes that connection.
	remote     api.IncarnationID
	disconnect context.CancelFunc

	// writing is held by whoever writes to the connection, and guards the rest.
	writing sync.Mutex
	socket  syscall.RawConn // Nil unless the connection can be written without waiting.
	unsent  []byte          // What is left of the last frame.
	spare   []byte          // That frame's buffer, for the next but one.
}

func newLane(p *peer) *lane {
	return &lane{peer: p, ready: bell.New(), redial: bell.New(), spare: make([]byte, frameHeaderSize)}
}

func (l *lane) add(e *wire.Envelope) {
	l.mu.Lock()
	if l.frame != nil {
		if longer := e.Append(l.frame); len(longer) <= maxBacklogBytes-maxHelloBytes {
			l.frame = longer
			l.needsPositions = l.needsPositions || needsPositions(e)
			l.unflushed.Store(true)
		}
	}
	l.mu.Unlock()
}

// needsPositions reports whether the envelope is a ping, or promises something about a store's disk.
func needsPositions(e *wire.Envelope) bool {
	kind := e.Raft.GetType()
	return e.Kind == wire.Ping || e.Kind == wire.Response || e.Kind == wire.Raft && (kind == raftpb.MsgAppResp || kind == raftpb.MsgVoteResp)
}

// appendPositions reads the positions after the frame's envelopes were added, so they cover every fsync that those waited for.
func (l *lane) appendPositions(frame []byte) []byte {
	body, err := proto.Marshal(&api.StorePositions{Positions: l.peer.transport.config.Stores.GetOwnPositions()})
	if err != nil {
		panic(err) // The message has only numeric fields.
	}
	return (&wire.Envelope{Kind: wire.Positions, Body: body}).Append(frame)
}

// reconnect dials now if there is no connection, or if it leads to a process that was replaced by this incarnation.
func (l *lane) reconnect(current api.IncarnationID) {
	l.mu.Lock()
	if l.disconnect != nil && l.remote != current {
		l.disconnect()
	}
	l.mu.Unlock()
	l.redial.Ring()
}

func (l *lane) flush() {
	if l.unflushed.Load() && l.unflushed.Swap(false) {
		if !l.writeNow() {
			l.ready.Ring()
		}
	}
}

// writeNow sends what the socket takes without waiting, which spares a Raft round
// a change of thread at each hop. It reports whether that was all.
func (l *lane) writeNow() bool {
	if !l.writing.TryLock() {
		return false
	}
	defer l.writing.Unlock()
	if l.socket == nil || len(l.unsent) > 0 {
		return false
	}
	if l.closeFrame(); len(l.unsent) > 0 && len(l.unsent) <= maxDirectBytes {
		_ = l.socket.Write(func(socket uintptr) bool { // The lane's own goroutine meets any failure again.
			size, _ := syscall.Write(int(socket), l.unsent)
			l.unsent = l.unsent[max(size, 0):]
			return true
		})
	}
	return len(l.unsent) == 0
}

// closeFrame makes what has been added the next bytes to send. All earlier ones must have gone.
func (l *lane) closeFrame() {
	frame := l.swap(l.spare)
	if l.spare = frame[:frameHeaderSize]; cap(frame) > maxKeptBuffer {
		l.spare = make([]byte, frameHeaderSize)
	}
	if l.unsent = nil; len(frame) > frameHeaderSize {
		binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameHeaderSize))
		l.unsent = frame
	}
}

func (l *lane) swap(next []byte) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	frame := l.frame
	if l.needsPositions {
		frame = l.appendPositions(frame)
	}
	l.frame, l.needsPositions = next, false
	return frame
}

func (l *lane) run() {
	t := l.peer.transport
	for {
		err := l.connect()
		t.config.Log.Debug("no connection to peer", "peer", l.peer.node, "cause", err)
		select {
		case <-t.ctx.Done():
			return
		case <-l.redial:
		case <-t.config.Clock.After(redialInterval):
		}
	}
}

// connect serves one connection until it breaks.
func (l *lane) connect() error {
	t := l.peer.transport
	ctx, broken := context.WithCancel(t.ctx)
	defer broken()
	timeout := t.config.Clock.AfterFunc(handshakeTimeout, broken)
	defer timeout.Stop()
	conn, err := t.config.Dial(ctx, l.peer.describe().Address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	remote, err := l.greet(ctx, conn)
	if err != nil {
		return err
	}
	timeout.Stop()
	l.mu.Lock()
	l.remote, l.disconnect = remote, broken
	l.mu.Unlock()
	t.spawn(func() { // The peer sends nothing more, so this read ends when the connection does.
		_, _ = conn.Read(make([]byte, 1))
		broken()
	})

	l.swap(make([]byte, frameHeaderSize))
	defer l.swap(nil)
	l.attach(conn)
	defer l.attach(nil)
	l.peer.update(func() { l.peer.outbound++ })
	defer l.peer.update(func() { l.peer.outbound-- })
	return l.write(ctx, conn)
}

func (l *lane) attach(conn net.Conn) {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.socket, l.unsent = nil, nil
	if plain, is := conn.(*net.TCPConn); is {
		l.socket, _ = plain.SyscallConn() // It fails only for a connection that never was.
	}
}

func (l *lane) write(ctx context.Context, conn net.Conn) (err error) {
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-l.ready:
		}
		l.writing.Lock()
		if err = l.writeUnsent(conn); err == nil {
			l.closeFrame()
			err = l.writeUnsent(conn)
		}
		l.writing.Unlock()
	}
	return err
}

func (l *lane) writeUnsent(conn net.Conn) (err error) {
	if len(l.unsent) > 0 {
		_, err = conn.Write(l.unsent)
		l.unsent = nil
	}
	return err
}
