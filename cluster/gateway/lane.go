package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/gather"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/router"
	"github.com/requorum/requorum/cluster/wire"
)

// A request takes no more commands once it has this many bytes.
const maxRequestBytes = 1 << 20

// lane is this node's commands for one queue, or for the catalog. One request
// is in flight at a time: that keeps the order through any retry, and whatever
// arrives meanwhile makes up the next batch.
type lane struct {
	name  string
	calls []pendingCall
	busy  bool
	// sentCount is how many of the first calls are in the request in flight.
	sentCount int
	// earliestDeadline is at or before the deadline of every call that has not timed out.
	earliestDeadline time.Duration
	hasTimedOutCalls bool
	// The group that said it is being deleted.
	closed api.GroupID
}

// Submit implements resp.Backend.
func (g *Gateway) Submit(calls []resp.Call) {
	var idle []*lane
	var l *lane
	g.counts.submitted.Add(uint64(len(calls)))
	calls = g.refuseIfFull(calls)
	now := g.getUptime()
	var overdue []resp.Call
	g.mu.Lock()
	for _, call := range calls {
		deadline := noDeadline
		if call.Timeout >= minSendTime {
			deadline = now + call.Timeout
		} else if call.Timeout != 0 {
			overdue = append(overdue, call)
			continue
		}
		if l == nil || l.name != call.Queue {
			if l = g.lanes[call.Queue]; l == nil {
				l = &lane{name: call.Queue, earliestDeadline: noDeadline}
				g.lanes[call.Queue] = l
			}
		}
		l.calls = append(l.calls, pendingCall{call, deadline})
		l.earliestDeadline = min(l.earliestDeadline, deadline)
		if !l.busy {
			l.busy = true
			idle = append(idle, l)
			delete(g.lingering, l)
		}
	}
	g.mu.Unlock()
	g.dispatch(idle...)
	g.rejectTimedOut(overdue, errQueuedTimeout, false)
}

// Ask submits calls, and waits for their results.
func (g *Gateway) Ask(ctx context.Context, calls ...resp.Call) ([]resp.Result, error) {
	results := gather.New[resp.Result](len(calls))
	for i := range calls {
		calls[i].Done = results.Done(i)
	}
	g.Submit(calls)
	return results.Wait(ctx)
}

// refuseIfFull answers the publishes to queues that have a replica on a full disk, and returns the other calls.
func (g *Gateway) refuseIfFull(calls []resp.Call) []resp.Call {
	head := g.Catalog.Head()
	if !slices.ContainsFunc(head.GetNodes(), func(n *api.Node) bool { return len(n.FullStores) > 0 }) {
		return calls
	}
	return slices.DeleteFunc(slices.Clone(calls), func(call resp.Call) bool {
		m, full := g.Catalog.Named(call.Queue).GetMembers().First(func(m api.Member) bool {
			return call.Adds && slices.Contains(head.Node(m.Node).GetFullStores(), m.Store) && g.Cluster.Up(m.Node)
		})
		if full {
			g.reject(call, Refusal(fmt.Sprintf(
				"a disk of node %s is full, so this queue takes no new entries; trim or delete queues, or add space, and publishing resumes by itself",
				head.Node(m.Node).Name)))
		}
		return full
	})
}

// dispatch moves on lanes that the caller holds busy.
func (g *Gateway) dispatch(lanes ...*lane) {
	var requests []router.Request
	g.mu.Lock()
	for _, l := range lanes {
		l.sentCount = 0
		if l.hasTimedOutCalls {
			l.calls, l.hasTimedOutCalls = slices.DeleteFunc(l.calls, pendingCall.hasTimedOut), false
		}
		if len(l.calls) == 0 {
			if l.busy = false; l != g.catalog {
				delete(g.lanes, l.name)
			}
		} else if l == g.catalog {
			requests = append(requests, g.request(l, api.CatalogGroup))
		} else if q := g.Catalog.Named(l.name); q != nil && q.Id != l.closed {
			requests = append(requests, g.request(l, q.Id))
		} else {
			g.unresolved = append(g.unresolved, l)
			g.resolve.Ring()
		}
	}
	g.mu.Unlock()
	if len(requests) > 0 {
		g.Router.Start(requests...)
	}
}

// request packs the first of a lane's commands. They stay in the lane until they are answered.
func (g *Gateway) request(l *lane, group api.GroupID) router.Request {
	op, count, size := wire.Read, 0, 0
	for ; count < len(l.calls) && size < maxRequestBytes; count++ {
		if size += len(l.calls[count].Command) + 4; !l.calls[count].ReadOnly {
			op = wire.Write
		}
	}
	body := make([]byte, 0, size)
	earliest, latest := noDeadline, time.Duration(0)
	for i := range l.calls[:count] {
		call := &l.calls[i]
		body = wire.AppendItem(body, call.Command)
		earliest, latest = min(earliest, call.deadline), max(latest, call.deadline)
	}
	l.sentCount = count
	// The router can tell that a request without a quorum took no effect, so it must end that one before the first deadline.
	now := g.getUptime()
	timeout := latest - now
	if latest == noDeadline {
		timeout = internalTimeout
	}
	return router.Request{
		Group: group, Op: op, Body: body, Timeout: timeout, QuorumTimeout: min(quorumTimeout, earliest-now-minSendTime),
		Done: func(outcome router.Outcome) { g.finish(l, group, count, outcome) },
	}
}

// take removes the first calls of a lane, none of which is in flight any longer. Some may have timed out.
func (g *Gateway) take(l *lane, count int) []pendingCall {
	g.mu.Lock()
	defer g.mu.Unlock()
	taken := l.calls[:count:count]
	l.sentCount = 0
	if l.calls = l.calls[count:]; len(l.calls) == 0 {
		l.calls = nil
	}
	return taken
}

func (g *Gateway) finish(l *lane, group api.GroupID, sent int, outcome router.Outcome) {
	switch {
	case outcome.Err == nil:
		g.answer(l, resp.Position{Queue: l.name, Group: group, Index: outcome.Index}, sent, outcome.Body)
	case outcome.Unsure:
		g.fail(l, sent, outcome.Err, true)
	case errors.Is(outcome.Err, router.ErrClosed):
		l.closed = group
		g.dispatch(l)
	case errors.Is(outcome.Err, router.ErrDeleted):
		g.dispatch(l) // The commands go to whatever has that name now.
	default:
		g.fail(l, sent, outcome.Err, false)
	}
}

func (g *Gateway) answer(l *lane, position resp.Position, sent int, body []byte) {
	answered := 0
	for replies := wire.NewReader(body); replies.More() && answered < sent; replies.Item() {
		answered++
	}
	calls, replies := g.take(l, answered), wire.NewReader(body)
	if !g.linger(l) {
		g.dispatch(l)
	}
	for _, call := range calls {
		reply := replies.Item()
		if !call.hasTimedOut() {
			call.Done(resp.Result{Reply: detach(reply, body), Position: position})
		}
	}
	clear(calls) // They share an array with the lane's later calls, and can refer to their replies.
}

// detach copies a reply that would keep a much larger body in memory. A client
// that does not read holds on to its replies, and is charged for their size alone.
func detach(reply, body []byte) []byte {
	const small = 16 << 10
	if cap(body) > len(reply)+max(small, len(reply)/4) {
		return slices.Clone(reply)
	}
	return reply
}

func (g *Gateway) fail(l *lane, count int, cause error, unsure bool) {
	calls := slices.DeleteFunc(g.take(l, count), pendingCall.hasTimedOut)
	refused, unknown := explain(resp.ErrNotApplied, cause), explain(resp.ErrOutcomeUnknown, cause)
	for _, call := range calls {
		err := refused
		if unsure && !call.ReadOnly {
			err = unknown
		}
		if l == g.catalog {
			call.Done(resp.Result{Err: err})
		} else {
			g.reject(call.Call, err)
		}
	}
	g.dispatch(l)
}

func explain(effect, cause error) error {
	if errors.Is(cause, context.DeadlineExceeded) {
		cause = errors.New("it timed out")
	}
	return fmt.Errorf("%w: %w; `requorum status` says what to do", effect, cause)
}
