package resp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	// quietInterval is how long a client must send nothing for its pipeline to count as complete.
	quietInterval = 50 * time.Millisecond
	// shortDrainTimeout bounds how long a draining connection keeps reading from a client that sends
	// without pause, if its library is not known to resend commands that were answered.
	shortDrainTimeout = 500 * time.Millisecond
)

// Why a connection is drained.
var (
	errStopping        = fmt.Errorf("%w: this node is stopping; connect again, or to another node", ErrNotApplied)
	errPasswordRemoved = fmt.Errorf("%w: this connection's password has been removed; connect again with a current one", ErrNotApplied)
)

// receive submits the batch, and waits for more input. After an error there is no more.
func (c *connection) receive() error {
	if c.hasOverdueBacklog() {
		// Input that is already waiting is as old as the stall, and keeps its deadline. The batch is
		// not submitted yet, so the client still lacks a reply: that input cannot be a new pipeline.
		if err := c.fillWithin(quietInterval); !isTimeout(err) {
			c.submit()
			return err
		}
	}
	if c.draining.Err() != nil {
		return c.receiveWhileDraining()
	}
	c.outbox.hasPendingInput.Store(c.reader.isMidCommand())
	c.submit()
	err := c.reader.fill(c.socket)
	c.outbox.hasPendingInput.Store(err == nil)
	c.hasWritten = c.hasWritten && c.reader.continued
	c.restartDeadline()
	if isTimeout(err) && c.draining.Err() != nil {
		return nil
	}
	return err
}

func (c *connection) hasOverdueBacklog() bool {
	return c.isStalled() && time.Since(c.arrivedAt) < c.commandTimeout+backlogGrace &&
		!c.reader.stranger && (len(c.batch) > 0 || c.reader.isMidCommand())
}

// fillWithin returns a timeout error if no input arrives within timeout.
func (c *connection) fillWithin(timeout time.Duration) error {
	defer func() { _ = c.socket.SetReadDeadline(time.Time{}) }()
	deadline := time.Now().Add(timeout)
	for {
		_ = c.socket.SetReadDeadline(deadline) // It fails only on a closed socket, as does the read.
		err := c.reader.fill(c.socket)
		if !isTimeout(err) || !time.Now().Before(deadline) { // Otherwise drain interrupted it.
			return err
		}
	}
}

// drain closes the connection once the pipeline in progress has been answered. Closing it earlier would make
// go-redis, redis-py and ioredis resend writes that took effect. It is safe to call from any goroutine.
func (c *connection) drain(cause error) {
	c.startDraining(cause)
	_ = c.socket.SetReadDeadline(time.Now()) // Interrupts a read that began earlier.
	// One timeout to receive the pipeline and one to answer it. Beyond that, the client is not reading.
	timer := time.AfterFunc(2*c.server.limits.CommandTimeout+time.Second, c.cancel)
	context.AfterFunc(c.ctx, func() { timer.Stop() })
}

// receiveWhileDraining reads only the rest of the pipeline in progress. As in receive, it
// holds the batch back meanwhile, so that the client does not start another pipeline.
func (c *connection) receiveWhileDraining() error {
	if c.drainDeadline.IsZero() {
		timeout := shortDrainTimeout
		if c.profile.resendsPipelines() {
			timeout = c.commandTimeout
		}
		c.drainDeadline = time.Now().Add(timeout)
	}
	timeout := time.Until(c.drainDeadline)
	if !c.reader.isMidCommand() {
		timeout = min(timeout, quietInterval)
	}
	err := c.fillWithin(timeout)
	c.submit()
	c.excludeWait()
	return err
}

func isTimeout(err error) bool {
	failure, is := errors.AsType[net.Error](err)
	return is && failure.Timeout()
}
