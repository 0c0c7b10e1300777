package transport

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// Accept takes over a connection that starts with Preface.
func (t *Transport) Accept(conn net.Conn) {
	started := t.spawn(func() {
		ctx, hangUp := context.WithCancel(t.ctx)
		defer hangUp()
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		if err := t.receive(ctx, conn, hangUp); errors.Is(err, wire.ErrMalformed) {
			t.config.Log.Warn("dropped a peer's connection", "from", conn.RemoteAddr().String(), "cause", err)
		}
	})
	if !started {
		_ = conn.Close()
	}
}

func (t *Transport) receive(ctx context.Context, conn net.Conn, hangUp context.CancelFunc) error {
	reader := bufio.NewReaderSize(conn, 64<<10)
	timeout := t.config.Clock.AfterFunc(handshakeTimeout, hangUp)
	defer timeout.Stop()
	hello, err := t.readHello(conn, reader)
	if err != nil {
		t.reject(conn, err)
		return err
	}
	p, connection := t.peer(hello.From, hello.Address), &inboundConnection{close: hangUp}
	if err := p.admit(ctx, hello, connection); err != nil {
		t.reject(conn, err)
		return err
	}
	defer p.update(func() { delete(p.inbound, connection) })
	accepted := t.config.Stores.NewWelcome(hello.Stores)
	accepted.Incarnation = t.config.Incarnation
	if err := writeMessage(conn, []byte{welcome}, accepted); err != nil {
		return err
	}
	timeout.Stop()
	p.control.reconnect(hello.Incarnation)
	p.queues.reconnect(hello.Incarnation)
	for {
		frame, err := readFrame(reader, maxBacklogBytes)
		if err != nil {
			return err
		}
		if err := p.deliverFrame(frame); err != nil {
			return err
		}
	}
}

func (p *peer) deliverFrame(frame []byte) error {
	config := &p.transport.config
	envelopes, err := wire.Decode(frame, p.node, config.Node)
	if err != nil {
		return err
	}
	p.update(func() { p.silentChecks = 0 })
	// The positions come first, so that no acknowledgement counts before its position is known.
	if last := len(envelopes) - 1; last >= 0 && envelopes[last].Kind == wire.Positions {
		reported := &api.StorePositions{}
		if err := proto.Unmarshal(envelopes[last].Body, reported); err != nil {
			return errors.Join(wire.ErrMalformed, err)
		}
		config.Stores.ObservePositions(p.node, reported.Positions)
		envelopes = envelopes[:last]
	}
	config.Deliver(slices.DeleteFunc(envelopes, p.handleChallenge))
	return nil
}

func readFrame(reader *bufio.Reader, limit uint32) ([]byte, error) {
	header, err := reader.Peek(frameHeaderSize)
	if err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header)
	if size > limit {
		return nil, fmt.Errorf("%w: a frame of %d bytes", wire.ErrMalformed, size)
	}
	frame := make([]byte, frameHeaderSize+size)
	_, err = io.ReadFull(reader, frame)
	return frame[frameHeaderSize:], err
}
