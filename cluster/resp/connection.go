package resp

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/requorum/requorum/cluster/gather"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp/wire"
)

// connection is one client. One goroutine reads and submits its commands, and
// runs those that take several steps; another writes the replies.
type connection struct {
	server *Server
	socket net.Conn
	// ctx ends when no more replies can be sent.
	ctx    context.Context
	cancel context.CancelFunc
	// draining ends, with a cause, when the connection is to close after the pipeline in progress.
	draining      context.Context
	startDraining context.CancelCauseFunc
	drainDeadline time.Time

	reader reader
	outbox outbox
	parser parser

	// batch is the calls that are parsed and not yet submitted, and arena the room for their commands.
	batch []Call
	arena []byte
	// lastCreatedQueue is the queue of the last call that would create it. It saves a lookup for each call in a run.
	lastCreatedQueue string

	// The commands that have been read must be answered within commandTimeout of arrivedAt.
	arrivedAt      time.Time
	commandTimeout time.Duration
	// hasWritten is whether the pipeline in progress has had a write.
	hasWritten bool

	transaction *transaction
	quitting    bool
	// strangerCommands counts those that it has sent without having authenticated.
	strangerCommands int
	// unwatchPassword is nil unless the client has authenticated with a password.
	unwatchPassword   func() bool
	isPasswordRemoved atomic.Bool

	id     int64
	opened time.Time
	// mu guards changes to profile, which CLIENT LIST reads from other connections.
	mu      sync.Mutex
	profile profile
}

func newConnection(s *Server, socket net.Conn, id int64) *connection {
	c := &connection{server: s, socket: socket, id: id, opened: time.Now(), commandTimeout: s.limits.CommandTimeout}
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	c.draining, c.startDraining = context.WithCancelCause(context.Background())
	c.reader = reader{limits: s.limits, memory: &s.memory}
	c.outbox.init(s.limits, &s.memory)
	return c
}

func (c *connection) serve() {
	closed := make(chan struct{})
	context.AfterFunc(c.ctx, func() {
		c.outbox.abandon()
		_ = c.socket.Close()
		close(closed)
	})
	var writer sync.WaitGroup
	writer.Go(func() {
		err := c.outbox.writeTo(c)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.server.log.Warn("disconnected a client that does not read its replies", "client", c.socket.RemoteAddr())
		}
		if err != nil {
			c.cancel()
		}
	})
	c.lock()
	c.readCommands()
	c.submit()
	c.discard()
	c.forgetPassword()
	c.reader.release()
	c.outbox.end()
	writer.Wait()
	c.linger()
	c.cancel()
	<-closed
}

// Write sends to the client, and fails if that makes no progress for too long.
func (c *connection) Write(data []byte) (sent int, err error) {
	for sent < len(data) && err == nil {
		if err = c.socket.SetWriteDeadline(time.Now().Add(c.server.limits.StallTimeout)); err == nil {
			var n int
			n, err = c.socket.Write(data[sent:min(sent+smallBytes, len(data))])
			sent += n
		}
	}
	return sent, err
}

// linger lets the last reply arrive: closing with input unread would reset the connection.
func (c *connection) linger() {
	if socket, ok := c.socket.(interface{ CloseWrite() error }); ok && socket.CloseWrite() == nil {
		timeout := time.Second
		if c.draining.Err() != nil {
			timeout = 2 * quietInterval // The idle connections of a pool never close their end, and the node is waiting.
		}
		_ = c.socket.SetReadDeadline(time.Now().Add(timeout))
		_, _ = io.Copy(io.Discard, c.socket)
	}
}

func (c *connection) readCommands() {
	var hasWaited bool
	beforeWaiting := func() {
		hasWaited = true
		c.submit()
	}
	for !c.quitting {
		args, err := c.reader.next()
		if args == nil && err == nil {
			c.quitting = c.receive() != nil
			continue
		}
		if !c.outbox.await((*outbox).hasRoom, beforeWaiting) {
			return
		}
		if hasWaited {
			hasWaited = false
			c.excludeWait()
		}
		if err == nil {
			err = c.execute(args)
		}
		if err != nil {
			c.reject(err)
		}
		if c.reader.stranger {
			c.limitStranger()
		}
	}
}

func (c *connection) reject(err error) {
	if c.transaction != nil {
		c.transaction.spoiled = true
	}
	c.outbox.recordFailure(err)
	if c.reader.unread() > 0 {
		err = withoutRetry(err)
	}
	c.respond(func(w *wire.Writer) {
		if broken, is := errors.AsType[protocolError](err); is {
			c.quitting = true
			w.Error(broken.Error())
		} else {
			writeError(w, err)
		}
	})
}

func (c *connection) execute(args [][]byte) error {
	command, err := lookUp(args)
	switch {
	case err != nil:
		return err
	case c.reader.stranger && !command.open:
		return errNoAuth
	case c.isPasswordRemoved.Load():
		return withoutRetry(errPasswordRemoved)
	case c.transaction != nil && !command.immediate:
		return c.enqueue(command, args)
	case command.answer != nil:
		c.respond(func(w *wire.Writer) { command.answer(w, args) })
		return nil
	case command.run != nil:
		return command.run(c, args)
	}
	p := &c.parser
	defer p.release()
	switch err := p.parse(command, args, c.profile.resp3); {
	case err != nil:
		return err
	case p.blocks || len(p.streams) > 1:
		return c.readStreams(p)
	case p.needsPages():
		return c.readPages(p)
	}
	c.call(p.step, c.encode(&p.command), p.create)
	return nil
}

// encode gives the command bytes of its own, from one allocation for a whole batch.
func (c *connection) encode(command *queue.Command) []byte {
	const slack = 64
	if size := len(command.Body) + slack; cap(c.arena) < size {
		c.arena = make([]byte, 0, size+min(c.reader.unread(), busyBufferBytes))
	}
	encoded := command.Append(c.arena)
	c.arena = encoded[len(encoded):]
	return encoded[:len(encoded):len(encoded)]
}

// call adds a command to the batch, and its reply to the outbox.
func (c *connection) call(s step, command []byte, create bool) {
	c.hasWritten = c.hasWritten || s.writes
	if create && s.queue != c.lastCreatedQueue {
		c.lastCreatedQueue, s.creates = s.queue, !c.server.backend.IsQueueKnown(s.queue)
	}
	done := c.outbox.expect(s, len(command))
	c.batch = append(c.batch, Call{Queue: s.queue, Command: command, ReadOnly: !s.writes, Adds: s.adds, Create: create, Done: done})
}

func (c *connection) submit() {
	if len(c.batch) > 0 {
		timeout := c.getRemainingTime()
		for i := range c.batch {
			c.batch[i].Timeout = timeout
		}
		c.server.backend.Submit(c.batch)
		clear(c.batch)
		c.batch, c.arena = c.batch[:0], nil
	}
}

// ask runs commands, after all earlier ones to their queues, and waits for the results.
func (c *connection) ask(calls ...Call) ([]Result, error) {
	pending := gather.New[Result](len(calls))
	for i, call := range calls {
		call.Done = pending.Done(i)
		c.batch = append(c.batch, call)
	}
	c.submit()
	results, err := pending.Wait(c.ctx)
	for _, result := range results {
		c.outbox.recordFailure(result.Err)
	}
	c.excludeStep()
	return results, err
}

// settle waits until every earlier command has finished.
func (c *connection) settle() error {
	c.outbox.await((*outbox).idle, c.submit)
	c.excludeStep()
	return c.ctx.Err()
}

func (c *connection) respond(write func(w *wire.Writer)) {
	w := wire.Writer{RESP3: c.profile.resp3}
	write(&w)
	c.outbox.send(w.Bytes)
}

func (c *connection) respondStatus(text string) { c.respond(func(w *wire.Writer) { w.Status(text) }) }

func (c *connection) respondInt(n int) { c.respond(func(w *wire.Writer) { w.Int(int64(n)) }) }

// watchForHangUp reads ahead while a command blocks, to notice a client that leaves.
func (c *connection) watchForHangUp() (gone <-chan struct{}, stop func()) {
	left := make(chan struct{})
	var reading sync.WaitGroup
	reading.Go(func() {
		for c.reader.unread() < busyBufferBytes {
			if c.reader.fill(c.socket) != nil {
				close(left)
				return
			}
		}
	})
	return left, func() {
		_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // These fail only on a closed socket, which also ends the read.
		reading.Wait()
		_ = c.socket.SetReadDeadline(time.Time{})
	}
}
