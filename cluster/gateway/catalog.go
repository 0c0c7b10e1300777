package gateway

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/resp"
)

// Refusal is an error that asking again will not cure. Nothing has changed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// submit queues a command for the catalog.
func (g *Gateway) submit(command *api.Command, done func(result *api.CommandResult, index uint64, err error)) {
	data, err := proto.Marshal(command)
	if err != nil {
		done(nil, 0, Refusal(err.Error()))
		return
	}
	call := resp.Call{Command: data, Done: func(answer resp.Result) {
		result, err := &api.CommandResult{}, answer.Err
		if err != nil {
			err = fmt.Errorf("the catalog is unavailable: %w", err)
		} else if err = proto.Unmarshal(answer.Reply, result); err == nil && result.Refusal != "" {
			err = Refusal(result.Refusal)
		}
		done(result, answer.Position.Index, err)
	}}
	g.mu.Lock()
	l := g.catalog
	idle := !l.busy
	l.calls, l.busy = append(l.calls, pendingCall{call, noDeadline}), true
	g.mu.Unlock()
	if idle {
		g.dispatch(l)
	}
}

// Commit runs a command in the catalog, and returns once this node has applied it too.
func (g *Gateway) Commit(ctx context.Context, command *api.Command) (*api.CommandResult, error) {
	type committed struct {
		result *api.CommandResult
		index  uint64
		err    error
	}
	done := make(chan committed, 1)
	g.submit(command, func(result *api.CommandResult, index uint64, err error) { done <- committed{result, index, err} })
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case c := <-done:
		if c.err != nil {
			return nil, c.err
		}
		ctx, cancel := context.WithTimeout(ctx, internalTimeout)
		defer cancel()
		return c.result, g.Catalog.WaitApplied(ctx, c.index)
	}
}

// More updates than this in one entry would keep leases waiting behind it.
const maxUpdatesInCommand = 4096

// setUpdates gathers the in-sync sets that this node's leaders report.
type setUpdates struct {
	waiting atomic.Bool
	mu      sync.Mutex
	updates []setUpdate
}

type setUpdate struct {
	update *api.SetUpdate
	done   func(error)
}

// UpdateSet implements multiraft.Registry. The update waits for FlushSets.
func (g *Gateway) UpdateSet(update *api.SetUpdate, done func(error)) {
	g.sets.mu.Lock()
	defer g.sets.mu.Unlock()
	g.sets.updates = append(g.sets.updates, setUpdate{update, done})
	g.sets.waiting.Store(true)
}

// FlushSets sends the waiting updates, many to a command.
func (g *Gateway) FlushSets() {
	if !g.sets.waiting.Load() {
		return
	}
	g.sets.mu.Lock()
	updates := g.sets.updates
	g.sets.updates = nil
	g.sets.waiting.Store(false)
	g.sets.mu.Unlock()
	for batch := range slices.Chunk(updates, maxUpdatesInCommand) {
		order := &api.UpdateSets{}
		for _, u := range batch {
			order.Updates = append(order.Updates, u.update)
		}
		g.submit(&api.Command{Change: &api.Command_UpdateSets{UpdateSets: order}}, func(result *api.CommandResult, _ uint64, err error) {
			for i, u := range batch {
				if err == nil && result.Queues[i].Refusal != "" {
					u.done(multiraft.ErrSetRefused)
				} else {
					u.done(err)
				}
			}
		})
	}
}
