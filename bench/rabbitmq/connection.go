package rabbitmq

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/cluster/secure"
)

const writeBuffer = 64 << 10

// connection is one to a node. The library's calls take no context, so closing the socket is what ends them.
type connection struct {
	amqp   *amqp.Connection
	socket net.Conn
	writer *corkedConn
}

func (c *cluster) dial(ctx context.Context, node system.Node) (*connection, error) {
	socket, err := secure.DialTCP(ctx, c.clients[node].String())
	if err != nil {
		return nil, err
	}
	stream := socket
	if c.TLS != nil {
		stream = tls.Client(socket, c.TLS.Client)
	}
	opened := &connection{socket: socket, writer: &corkedConn{Conn: stream, buffer: bufio.NewWriterSize(stream, writeBuffer)}}
	defer context.AfterFunc(ctx, opened.Close)()
	opened.amqp, err = amqp.Open(opened.writer, amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/", Locale: "en_US",
	})
	if err != nil {
		opened.Close()
		return nil, err
	}
	return opened, nil
}

// session lends a connection that closes when the context ends.
func (c *cluster) session(ctx context.Context, node system.Node, use func(*connection) error) error {
	opened, err := c.dial(ctx, node)
	if err != nil {
		return err
	}
	defer opened.Close()
	defer context.AfterFunc(ctx, opened.Close)()
	if err := use(opened); err != nil {
		return errors.Join(ctx.Err(), err)
	}
	return nil
}

// withChannel lends a channel of its own.
func (c *connection) withChannel(use func(*amqp.Channel) error) error {
	channel, err := c.amqp.Channel()
	if err != nil {
		return err
	}
	if err := use(channel); err != nil {
		return err
	}
	return channel.Close()
}

// Close waits for nothing, since the node may be frozen.
func (c *connection) Close() { _ = c.socket.Close() }

// corkedConn holds writes back from cork until uncork, so that many messages share a system call.
type corkedConn struct {
	net.Conn
	mutex  sync.Mutex
	buffer *bufio.Writer
	corked bool
}

func (c *corkedConn) Write(data []byte) (int, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.corked {
		return c.buffer.Write(data)
	}
	return c.Conn.Write(data)
}

func (c *corkedConn) cork() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.corked = true
}

func (c *corkedConn) uncork() error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.corked = false
	return c.buffer.Flush()
}
