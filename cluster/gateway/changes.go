package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/gather"
	"github.com/requorum/requorum/cluster/router"
	"github.com/requorum/requorum/cluster/wire"
)

// A group without a quorum is reported after this long, so that it holds up no others.
const changeQuorumTimeout = 300 * time.Millisecond

// A client's command waits behind every change that is under way, at each step of its Raft round. So changes
// start in waves, each when the last has ended. One that waits for a slow link or a long copy holds up no others.
const (
	minWaveSize  = 64
	maxWaves     = 16
	waveInterval = 50 * time.Millisecond
)

// ChangeMembers takes changes to their leaders, and follows each until it ends or has had that long.
func (g *Gateway) ChangeMembers(ctx context.Context, changes []*api.Change, wait time.Duration) ([]*api.ChangeResult, error) {
	var waves []*gather.Results[*api.ChangeResult]
	for wave := range slices.Chunk(changes, max(minWaveSize, len(changes)/maxWaves)) {
		if len(waves) > 0 {
			brief, cancel := clockwork.WithTimeout(ctx, g.Clock, waveInterval)
			_, _ = waves[len(waves)-1].Wait(brief) // Its results are taken below.
			cancel()
		}
		started, err := g.startChanges(ctx, wave, wait)
		if err != nil {
			return nil, err
		}
		waves = append(waves, started)
	}
	var all []*api.ChangeResult
	for _, wave := range waves {
		results, err := wave.Wait(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, results...)
	}
	return all, ctx.Err()
}

func (g *Gateway) startChanges(ctx context.Context, changes []*api.Change, wait time.Duration) (*gather.Results[*api.ChangeResult], error) {
	deadline := g.Clock.Now().Add(wait)
	results := gather.New[*api.ChangeResult](len(changes))
	requests := make([]router.Request, len(changes))
	for i, change := range changes {
		body, err := proto.Marshal(change)
		if err != nil {
			return nil, err
		}
		var result *api.ChangeResult
		request := router.Request{Group: change.Group, Op: wire.Change, Body: body, Leaving: change.Remove, Timeout: wait, QuorumTimeout: changeQuorumTimeout}
		request.Done = func(outcome router.Outcome) {
			result = changeResult(outcome, result)
			request.Timeout = g.Clock.Until(deadline)
			if outcome.Err == nil && result.Outcome == api.ChangeResult_PENDING && request.Timeout > 0 && ctx.Err() == nil {
				g.Router.Start(request)
			} else {
				results.Done(i)(result)
			}
		}
		requests[i] = request
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	g.Router.Start(requests...)
	return results, nil
}

func changeResult(outcome router.Outcome, previous *api.ChangeResult) *api.ChangeResult {
	result, err := &api.ChangeResult{}, outcome.Err
	if err == nil {
		err = proto.Unmarshal(outcome.Body, result)
	}
	switch {
	case err == nil:
		return result
	case errors.Is(err, router.ErrDeleted):
		return &api.ChangeResult{Outcome: api.ChangeResult_DELETED, Cause: err.Error()}
	case errors.Is(err, router.ErrNoLeader) && previous != nil:
		return previous // Time ran out between two reports.
	default:
		return &api.ChangeResult{Outcome: api.ChangeResult_UNAVAILABLE, Cause: err.Error()}
	}
}
