package gateway

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/requorum/requorum/cluster/resp"
)

const (
	// deadlineCheckInterval bounds how late a call is failed after its deadline.
	deadlineCheckInterval = 100 * time.Millisecond
	// minSendTime is the least time that a call must have left to stay queued. With
	// less, it fails as not applied, rather than as unknown just after it was sent.
	minSendTime = 250 * time.Millisecond
	noDeadline  = time.Duration(math.MaxInt64)
)

var (
	errResponseTimeout = errors.New("the queue's leader did not respond before the command's deadline")
	errQueuedTimeout   = errors.New("its deadline passed while it waited for earlier commands or for its queue's creation")
)

// pendingCall is a call in a lane.
//
// A call that has timed out keeps its index, with a nil Done, because whoever holds the lane busy
// refers to calls by count. Only dispatch removes it, so it is never sent again.
type pendingCall struct {
	resp.Call
	// deadline is on the scale of Gateway.getUptime.
	deadline time.Duration
}

func (c pendingCall) hasTimedOut() bool { return c.Done == nil }

func (g *Gateway) getUptime() time.Duration { return g.Clock.Since(g.startedAt) }

// enforceDeadlines fails the calls that run out of time, until ctx ends.
func (g *Gateway) enforceDeadlines(ctx context.Context) {
	ticker := g.Clock.NewTicker(deadlineCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.Chan():
			unsent, sent := g.takeOverdueCalls()
			g.rejectTimedOut(unsent, errQueuedTimeout, false)
			g.rejectTimedOut(sent, errResponseTimeout, true)
		}
	}
}

// takeOverdueCalls marks calls as timed out, and returns them for the caller to complete.
func (g *Gateway) takeOverdueCalls() (unsent, sent []resp.Call) {
	now := g.getUptime()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range g.lanes {
		if l.earliestDeadline > now+minSendTime {
			continue
		}
		l.earliestDeadline = noDeadline
		for i, call := range l.calls {
			switch {
			case call.hasTimedOut():
				continue
			case i < l.sentCount && call.deadline <= now:
				sent = append(sent, call.Call)
			case i >= l.sentCount && call.deadline <= now+minSendTime:
				unsent = append(unsent, call.Call)
			default:
				l.earliestDeadline = min(l.earliestDeadline, call.deadline)
				continue
			}
			l.calls[i], l.hasTimedOutCalls = pendingCall{}, true
		}
	}
	return unsent, sent
}

func (g *Gateway) rejectTimedOut(calls []resp.Call, cause error, wereSent bool) {
	if len(calls) == 0 {
		return
	}
	notApplied, unknown := explain(resp.ErrNotApplied, cause), explain(resp.ErrOutcomeUnknown, cause)
	for _, call := range calls {
		if wereSent && !call.ReadOnly {
			g.reject(call, unknown)
		} else {
			g.reject(call, notApplied)
		}
	}
}
