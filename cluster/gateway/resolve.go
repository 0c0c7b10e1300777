package gateway

import (
	"context"
	"errors"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/resp"
)

// search is a lane whose queue is not in the local catalog.
type search struct {
	*lane
	// How many of its calls came before the search, and before any that would create the queue.
	absent int
}

// resolveLanes finds out, for all such lanes at once, whether their queues exist.
func (g *Gateway) resolveLanes(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, internalTimeout)
	defer cancel()
	searches := g.takeUnresolved()
	err := g.finishDeletions(ctx, searches)
	if err == nil {
		err = g.CatchUp(ctx)
	}
	var missing []*lane
	for _, s := range searches {
		switch {
		case err != nil:
			g.failAll(s.lane, err)
		case g.Catalog.Named(s.name) != nil:
			g.dispatch(s.lane)
		case s.absent > 0:
			for _, call := range slices.DeleteFunc(g.take(s.lane, s.absent), pendingCall.hasTimedOut) {
				call.Done(resp.Result{Missing: true, Position: resp.Position{Queue: s.name}})
			}
			g.dispatch(s.lane)
		default:
			missing = append(missing, s.lane)
		}
	}
	for lanes := range slices.Chunk(missing, MaxNamesInCall) {
		g.createFor(ctx, lanes)
	}
}

func (g *Gateway) takeUnresolved() []search {
	g.mu.Lock()
	defer g.mu.Unlock()
	searches := make([]search, len(g.unresolved))
	for i, l := range g.unresolved {
		searches[i] = search{lane: l, absent: slices.IndexFunc(l.calls, func(call pendingCall) bool { return call.Create })}
		if searches[i].absent < 0 {
			searches[i].absent = len(l.calls)
		}
	}
	g.unresolved = nil
	return searches
}

// finishDeletions takes out of the catalog the queues that say they are closed,
// in case whoever closed them got no further.
func (g *Gateway) finishDeletions(ctx context.Context, searches []search) error {
	order := &api.Delete{}
	for _, s := range searches {
		if q := g.Catalog.Named(s.name); q != nil && q.Id == s.closed {
			order.Queues = append(order.Queues, s.closed)
		}
	}
	if len(order.Queues) == 0 {
		return nil
	}
	_, err := g.Commit(ctx, &api.Command{Change: &api.Command_Delete{Delete: order}})
	return err
}

// createFor creates the queues of lanes. A queue that cannot be placed does not affect the others.
func (g *Gateway) createFor(ctx context.Context, lanes []*lane) {
	placement := g.newPlacement()
	var queues []*api.Queue
	var placed []*lane
	for _, l := range lanes {
		q, err := placement.placeQueue(l.name)
		if err != nil {
			g.rejectCreation(l, err)
			continue
		}
		queues, placed = append(queues, q), append(placed, l)
	}
	results, err := g.commitQueues(ctx, queues)
	refusal, refused := errors.AsType[Refusal](err)
	for i, l := range placed {
		switch {
		case g.Catalog.Named(l.name) != nil:
			g.dispatch(l)
		case refused:
			g.rejectCreation(l, refusal)
		case err != nil:
			g.failAll(l, err)
		case results[i].Refusal != "":
			g.failAll(l, errors.New(results[i].Refusal))
		default:
			g.dispatch(l) // It was deleted again at once.
		}
	}
}

// rejectCreation rejects the run of calls at the head of l that would create its queue.
func (g *Gateway) rejectCreation(l *lane, err error) {
	g.mu.Lock()
	count := slices.IndexFunc(l.calls, func(call pendingCall) bool { return !call.Create })
	if count < 0 {
		count = len(l.calls)
	}
	g.mu.Unlock()
	for _, call := range slices.DeleteFunc(g.take(l, count), pendingCall.hasTimedOut) {
		g.reject(call.Call, err)
	}
	g.dispatch(l)
}

// failAll fails all that a lane holds, none of which was sent.
func (g *Gateway) failAll(l *lane, cause error) {
	g.mu.Lock()
	count := len(l.calls)
	g.mu.Unlock()
	g.fail(l, count, cause, false)
}
