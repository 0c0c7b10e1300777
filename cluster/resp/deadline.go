package resp

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// A client that times out resends its whole pipeline, including the writes that took effect. So every
// command is answered, if only with an error, within a timeout of its arrival, which is below the client's own.

const (
	// backlogGrace is how long past its deadline a backlog is still failed unseen. The client's own timeout
	// has then passed, and a client that never stops sending must not have its commands failed for ever.
	backlogGrace = time.Second
	// minStall is the shortest wait that counts against the commands behind it.
	minStall = 500 * time.Millisecond
	// deleteTimePerQueue is added to the timeout of a DEL that is not part of a pipeline of writes.
	deleteTimePerQueue = 2 * time.Millisecond
)

// resendsPipelines reports whether the client's library resends a pipeline after a read timeout
// that it has by default, and that a blocking read in the pipeline does not extend.
func (p profile) resendsPipelines() bool {
	return strings.HasPrefix(p.library, "go-redis") || strings.HasPrefix(p.library, "redis-py")
}

// timesWholePipeline reports whether that timeout covers all replies together, and not the wait for each.
func (p profile) timesWholePipeline() bool { return strings.HasPrefix(p.library, "go-redis") }

// hasShortReadTimeout reports whether the library's default read timeout is 3 s rather than 5 s.
func (p profile) hasShortReadTimeout() bool {
	if !strings.HasPrefix(p.library, "go-redis") {
		return false
	}
	var major, minor int
	_, err := fmt.Sscanf(p.libraryVersion, "%d.%d", &major, &minor)
	return err != nil || major < 9 || major == 9 && minor < 22
}

func (l Limits) getCommandTimeout(client profile) time.Duration {
	if client.hasShortReadTimeout() {
		return l.CommandTimeout * 2 / 3
	}
	return l.CommandTimeout
}

// getRemainingTime returns the time until the deadline of the commands that have been read. It is positive.
func (c *connection) getRemainingTime() time.Duration {
	return max(c.commandTimeout-time.Since(c.arrivedAt), time.Nanosecond)
}

func (c *connection) restartDeadline() {
	c.arrivedAt = time.Now()
	c.outbox.hasFailure.Store(false)
}

// isStalled reports whether input has waited behind a command that found its queue unavailable.
func (c *connection) isStalled() bool {
	return c.outbox.hasFailure.Load() && time.Since(c.arrivedAt) >= minStall
}

// excludeWait restarts the deadline after a wait for earlier commands, provided that those succeeded.
// A healthy pipeline may thus take any time, while one that is stalled fails as a whole, in time.
func (c *connection) excludeWait() {
	if !c.isStalled() {
		c.restartDeadline()
	}
}

// excludeStep is excludeWait for one step of a command that has several.
func (c *connection) excludeStep() {
	if !c.hasWritten || !c.profile.timesWholePipeline() {
		c.excludeWait()
	}
}

// isPipelined reports whether a write may share a pipeline with the current command.
func (c *connection) isPipelined() bool { return c.hasWritten || c.reader.unread() > 0 }

// withDeadline returns a context that ends at the deadline of the current command, plus extra.
func (c *connection) withDeadline(extra time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.ctx, c.getRemainingTime()+extra)
}

// getBlockLimit returns the longest that a read may block, if the client would otherwise time out
// and resend the writes of its pipeline. It leaves a quarter of the timeout for the commands that follow.
func (c *connection) getBlockLimit() (limit time.Duration, isLimited bool) {
	return c.getRemainingTime() - c.commandTimeout/4, c.profile.resendsPipelines() && c.isPipelined()
}
