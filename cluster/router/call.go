package router

import (
	"cmp"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// The first wait for a response. It doubles, so that an overloaded leader is not buried in retries.
	responseTimeout = time.Second
	// After this many refusals in a row, each further attempt waits.
	quickRetries = 4
	retryPause   = 75 * time.Millisecond
)

// call is a request in flight. Every attempt carries the same ticket.
type call struct {
	Request
	ticket  wire.Ticket
	started time.Time

	epoch   api.Epoch
	target  api.Member
	waiting bool // For the target's response, rather than to try again.
	dueAt   time.Time

	refusals, timeouts int
	open               int   // Attempts that have not been refused outright.
	obstacle           error // What stood in the way last, if it is known.
	outcome            Outcome
}

func (c *call) fail(cause error) (ended bool) {
	c.outcome = Outcome{Err: cause, Unsure: c.open > 0 && c.Op != wire.Read}
	return true
}

// attempt sends the request, or notes why it cannot.
func (r *Router) attempt(c *call, now time.Time) {
	epoch, members := r.cluster.Locate(c.Group)
	if epoch != c.epoch {
		c.epoch, c.target = epoch, api.Member{}
		if known := r.leaders[c.Group]; known.epoch == epoch {
			c.target = known.member
		}
	}
	if c.target.Replica == 0 || !r.cluster.Up(c.target.Node) {
		c.target = r.nextVoter(members, api.Member{})
		for range c.Leaving {
			if slices.Contains(c.Leaving, c.target.Replica) {
				c.target = r.nextVoter(members, c.target)
			}
		}
	}
	c.waiting, c.dueAt = false, now
	switch {
	case c.Group != api.CatalogGroup && !r.cluster.Serving():
		c.obstacle = ErrNoLease
	case c.target.Replica == 0:
		c.obstacle = ErrNoQuorum
	default:
		c.open++
		c.waiting, c.dueAt = true, now.Add(responseTimeout<<min(c.timeouts, 3))
		r.cluster.Send(&wire.Envelope{
			Kind: wire.Request, Op: c.Op, Group: c.Group, Epoch: epoch, From: api.Member{Node: r.node}, To: c.target,
			Ticket: c.ticket, Index: uint64(c.timeouts + c.refusals/(quickRetries+1)), Body: c.Body,
		})
	}
}

// nextVoter goes round the live voters. All routers start with the same one, so
// a group that has no leader gets one candidate.
func (r *Router) nextVoter(members api.Members, after api.Member) api.Member {
	var first api.Member
	passed := false
	for m := range members.All() {
		if m.Role.Votes() && r.cluster.Up(m.Node) {
			if passed {
				return m
			}
			first = cmp.Or(first, m)
		}
		passed = passed || m.Replica == after.Replica
	}
	return first
}

// answered reports whether the response ends the call.
func (r *Router) answered(c *call, response *wire.Envelope) (ended bool) {
	epoch, members := r.cluster.Locate(c.Group)
	overruled := members != "" && response.Epoch != epoch
	switch status := response.Status; {
	case status == wire.Done && !overruled:
		r.remember(c.Group, leader{epoch, response.From}, members)
		c.outcome = Outcome{Body: response.Body, Index: response.Index}
		return true
	case status == wire.Forgotten && !overruled:
		return c.fail(ErrNoAnswer)
	case status == wire.Closed:
		c.open--
		return c.fail(ErrClosed)
	case status == wire.Redirect || status == wire.Elsewhere || status == wire.NoQuorum:
		c.open--
	}
	if c.waiting && response.From.Replica == c.target.Replica {
		r.retry(c, response, members)
	}
	return false
}

func (r *Router) retry(c *call, response *wire.Envelope, members api.Members) {
	c.refusals++
	c.obstacle = nil
	switch hint := api.Members(response.Body); {
	case response.Status == wire.Redirect && hint.Len() == 1:
		c.target = hint.At(0)
	case response.Status == wire.NoQuorum:
		c.obstacle, c.target = ErrNoQuorum, r.nextVoter(members, c.target)
	case response.Status != wire.Interrupted: // An old leader knows best who came next.
		c.target = r.nextVoter(members, c.target)
	}
	now := r.clock.Now()
	if c.refusals > quickRetries || c.obstacle != nil {
		c.waiting, c.dueAt = false, now.Add(retryPause)
		return
	}
	r.attempt(c, now)
}

func (r *Router) remember(group api.GroupID, found leader, members api.Members) {
	if members == "" || members.At(0).Replica == found.member.Replica {
		delete(r.leaders, group)
	} else {
		r.leaders[group] = found
	}
}

// review reports whether the call has ended.
func (r *Router) review(c *call, now time.Time) (ended bool) {
	epoch, members := r.cluster.Locate(c.Group)
	switch elapsed := now.Sub(c.started); {
	case members == "" && c.Group != api.CatalogGroup:
		if c.waiting && now.Before(c.dueAt) && r.cluster.Up(c.target.Node) {
			return false // Its response may yet show that the request took no effect.
		}
		delete(r.leaders, c.Group)
		return c.fail(ErrDeleted)
	case elapsed >= c.Timeout:
		return c.fail(cmp.Or(c.obstacle, ErrNoLeader))
	case epoch != c.epoch || c.waiting && !r.cluster.Up(c.target.Node):
		c.obstacle = nil
	case now.Before(c.dueAt):
		return false
	case c.waiting:
		c.obstacle = nil
		if c.timeouts++; c.timeouts > 1 {
			c.target = r.nextVoter(members, c.target)
		}
	case elapsed >= c.QuorumTimeout && c.obstacle != nil:
		return c.fail(c.obstacle)
	}
	r.attempt(c, now)
	return false
}
