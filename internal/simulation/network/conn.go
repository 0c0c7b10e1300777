package network

import (
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/requorum/requorum/cluster/bell"
)

// pipe is one direction of a connection. It has room for whatever is written.
type pipe struct {
	network *Network
	link    Link
	chunks  []chunk // In order of arrival.
	last    time.Time
	aborted bool
	news    bell.Bell
}

// chunk is one write. With no data, it is the end of the stream.
type chunk struct {
	data    []byte
	arrives time.Time
}

func newPipe(n *Network, link Link) *pipe {
	return &pipe{network: n, link: link, news: bell.New()}
}

// send keeps the order of the stream, unless late: later writes then overtake this one.
func (p *pipe) send(data []byte, late time.Duration) {
	if arrives := time.Now().Add(p.network.delay()); arrives.After(p.last) {
		p.last = arrives
	}
	sent, at := chunk{data, p.last.Add(late)}, len(p.chunks)
	for at > 0 && p.chunks[at-1].arrives.After(sent.arrives) {
		at--
	}
	if p.chunks = slices.Insert(p.chunks, at, sent); at == 0 {
		time.AfterFunc(time.Until(sent.arrives), p.news.Ring)
	}
}

func (p *pipe) abort() {
	p.aborted, p.chunks = true, nil
	p.news.Ring()
}

// conn is one end of a connection.
type conn struct {
	owner    *Endpoint
	in, out  *pipe
	closed   bool
	deadline time.Time
	frames   frames
}

func (c *conn) Read(buffer []byte) (int, error) {
	for p := c.in; ; {
		c.owner.awake()
		now, until := time.Now(), c.deadline
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case p.aborted:
			return 0, &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
		case !until.IsZero() && !now.Before(until):
			return 0, os.ErrDeadlineExceeded
		case len(p.chunks) == 0 || !p.network.passes(p.link):
		case !p.chunks[0].arrives.After(now):
			return p.take(buffer)
		case until.IsZero() || p.chunks[0].arrives.Before(until):
			until = p.chunks[0].arrives
		}
		p.await(until)
	}
}

func (p *pipe) await(until time.Time) {
	if !until.IsZero() {
		defer time.AfterFunc(time.Until(until), p.news.Ring).Stop()
	}
	<-p.news
}

func (p *pipe) take(buffer []byte) (int, error) {
	first := &p.chunks[0]
	if first.data == nil {
		return 0, io.EOF
	}
	size := copy(buffer, first.data)
	if first.data = first.data[size:]; len(first.data) == 0 {
		p.chunks = p.chunks[1:]
	}
	return size, nil
}

func (c *conn) Write(data []byte) (int, error) {
	switch c.owner.awake(); {
	case c.closed:
		return 0, net.ErrClosed
	case c.out.aborted:
		return 0, &net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}
	case len(data) > 0:
		c.frames.send(c.out, slices.Clone(data))
	}
	return len(data), nil
}

func (c *conn) Close() error {
	if !c.closed {
		c.closed = true
		c.out.send(nil, 0)
		c.in.news.Ring()
	}
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return address(c.out.link.From + ":1") }
func (c *conn) RemoteAddr() net.Addr { return address(c.out.link.To + ":1") }

func (c *conn) SetDeadline(deadline time.Time) error { return c.SetReadDeadline(deadline) }

func (c *conn) SetReadDeadline(deadline time.Time) error {
	c.deadline = deadline
	c.in.news.Ring()
	return nil
}

// SetWriteDeadline has nothing to do, since a write never waits.
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
