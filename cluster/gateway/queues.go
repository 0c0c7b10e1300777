package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/router"
	"github.com/requorum/requorum/cluster/wire"
)

// MaxNamesInCall bounds one creation, and so the size of its catalog entry.
const MaxNamesInCall = 10_000

func checkName(name string) error {
	if len(name) > api.MaxNameBytes {
		return Refusal(fmt.Sprintf("a queue's name has %d bytes, and the limit is %d", len(name), api.MaxNameBytes))
	}
	return nil
}

// Create places the queues that do not exist yet, and records them in one catalog entry. Each
// node then creates its replicas from that record. If any queue cannot be placed, none is created.
func (g *Gateway) Create(ctx context.Context, names []string) (*api.CreateQueuesResponse, error) {
	if len(names) > MaxNamesInCall {
		return nil, Refusal(fmt.Sprintf("%d queues in one call is above the limit of %d", len(names), MaxNamesInCall))
	}
	if err := g.CatchUp(ctx); err != nil {
		return nil, err
	}
	placement := g.newPlacement()
	response := &api.CreateQueuesResponse{}
	var queues []*api.Queue
	for _, name := range names {
		if g.Catalog.Named(name) != nil {
			response.Existed++
			continue
		}
		q, err := placement.placeQueue(name)
		if err != nil {
			return nil, err
		}
		queues = append(queues, q)
	}
	results, err := g.commitQueues(ctx, queues)
	if err != nil {
		return nil, err
	}
	return response, tally(response, placement.head, queues, results)
}

// commitQueues records placed queues in the catalog, and returns one result for each.
func (g *Gateway) commitQueues(ctx context.Context, queues []*api.Queue) ([]*api.QueueResult, error) {
	if len(queues) == 0 {
		return nil, nil
	}
	if err := g.checkRoom(len(queues)); err != nil {
		return nil, err
	}
	result, err := g.Commit(ctx, &api.Command{Change: &api.Command_Create{Create: &api.Create{Queues: queues, RequireMajority: true}}})
	return result.GetQueues(), err
}

func (g *Gateway) checkRoom(more int) error {
	if count, limit := g.Catalog.Count(), cmp.Or(g.MaxQueues, catalog.MaxQueues); count+more > limit {
		return Refusal(fmt.Sprintf("the cluster has %d queues, and %d more would pass the limit of %d; delete some, or see the nodes' --max-queues", count, more, limit))
	}
	return nil
}

func tally(response *api.CreateQueuesResponse, head *api.Head, requested []*api.Queue, results []*api.QueueResult) error {
	for i, result := range results {
		switch {
		case result.Refusal != "":
			return fmt.Errorf("queue %q was not created: %s", requested[i].Name, result.Refusal)
		case result.Queue != nil:
			response.Existed++
		case requested[i].Members.Len() < head.Target(requested[i]):
			response.ShortOfTarget++
			fallthrough
		default:
			response.Created++
		}
	}
	return nil
}

// IsQueueKnown implements resp.Backend.
func (g *Gateway) IsQueueKnown(name string) bool { return g.Catalog.Named(name) != nil }

// Queues implements resp.Backend.
func (g *Gateway) Queues(ctx context.Context) ([]string, error) {
	if err := g.CatchUp(ctx); err != nil {
		return nil, explain(resp.ErrNotApplied, err)
	}
	queues := g.Catalog.Read(nil).Queues
	names := make([]string, len(queues))
	for i, q := range queues {
		names[i] = q.Name
	}
	return names, nil
}

// Delete implements resp.Backend.
func (g *Gateway) Delete(ctx context.Context, names []string) (int, error) {
	if err := g.CatchUp(ctx); err != nil {
		return 0, explain(resp.ErrNotApplied, err)
	}
	var ids []api.GroupID
	for _, name := range names {
		if q := g.Catalog.Named(name); q != nil {
			ids = append(ids, q.Id)
		}
	}
	deleted, err := g.DeleteGroups(ctx, ids)
	if err != nil {
		return 0, explain(resp.ErrOutcomeUnknown, err)
	}
	return deleted, nil
}

// DeleteGroups deletes queues, and counts those that existed. Once it returns,
// no node acknowledges a write to them: each was closed through its own log, or
// else every lease on an older catalog has run out.
func (g *Gateway) DeleteGroups(ctx context.Context, ids []api.GroupID) (int, error) {
	if err := g.CatchUp(ctx); err != nil {
		return 0, err
	}
	order := &api.Delete{}
	var requests []router.Request
	listed := map[api.GroupID]bool{}
	for _, id := range ids {
		if g.Catalog.Queue(id) != nil && !listed[id] {
			listed[id], order.Queues = true, append(order.Queues, id)
			requests = append(requests, router.Request{Group: id, Op: wire.Close, Timeout: internalTimeout})
		}
	}
	if len(requests) == 0 {
		return 0, nil
	}
	outcomes, err := g.askAll(ctx, requests)
	if err == nil {
		_, err = g.Commit(ctx, &api.Command{Change: &api.Command_Delete{Delete: order}})
	}
	for i := 0; i < len(outcomes) && err == nil; i++ {
		if outcomes[i].Err != nil && !errors.Is(outcomes[i].Err, router.ErrClosed) {
			return len(requests), g.OutlastLease(ctx, g.Clock.Now())
		}
	}
	return len(requests), err
}
