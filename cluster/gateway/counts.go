package gateway

import (
	"errors"
	"sync/atomic"

	"github.com/requorum/requorum/cluster/resp"
)

// Counts are totals of commands for queues, since the gateway was made.
type Counts struct {
	Submitted uint64
	// Refused broke a limit, NotApplied found no leader or lease, and Unsure may have taken effect.
	Refused, NotApplied, Unsure uint64
}

type counts struct{ submitted, refused, notApplied, unsure atomic.Uint64 }

// Counts reads the totals.
func (g *Gateway) Counts() Counts {
	c := &g.counts
	return Counts{Submitted: c.submitted.Load(), Refused: c.refused.Load(), NotApplied: c.notApplied.Load(), Unsure: c.unsure.Load()}
}

// reject ends a call with an error, and counts it.
func (g *Gateway) reject(call resp.Call, err error) {
	switch {
	case errors.Is(err, resp.ErrOutcomeUnknown):
		g.counts.unsure.Add(1)
	case errors.Is(err, resp.ErrNotApplied):
		g.counts.notApplied.Add(1)
	default:
		g.counts.refused.Add(1)
	}
	call.Done(resp.Result{Err: err})
}
