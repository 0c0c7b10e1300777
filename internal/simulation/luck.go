package simulation

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"

	"github.com/requorum/requorum/internal/runstore"
)

// luck is a run's worker and run store. When it is bad, an activity is cut
// short or its result lost, so that Temporal repeats it, and the store forgets.
type luck struct {
	interceptor.WorkerInterceptorBase
	simulator *simulator
	run       string
	random    *rand.Rand
	bad       bool
	blobs     map[string][]byte
}

func (l *luck) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &attempt{interceptor.ActivityInboundInterceptorBase{Next: next}, l}
}

type attempt struct {
	interceptor.ActivityInboundInterceptorBase
	*luck
}

func (a *attempt) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lost := a.bad && oneIn(a.random, 3)
	if lost && oneIn(a.random, 2) {
		time.AfterFunc(between(a.random, 0, 50*time.Millisecond), cancel)
	}
	result, err := a.Next.ExecuteActivity(ctx, in)
	if lost {
		result, err = nil, errors.New("the worker was lost before it could report")
	}
	a.simulator.logf("RUN %s: %s: %v", a.run, activity.GetInfo(ctx).ActivityType.Name, err)
	return result, err
}

func (l *luck) Put(_ context.Context, _, key string, blob []byte) error {
	l.blobs[key] = blob
	return nil
}

func (l *luck) Get(_ context.Context, _, key string) ([]byte, error) {
	if l.bad && oneIn(l.random, 8) {
		clear(l.blobs)
	}
	if blob, found := l.blobs[key]; found {
		return blob, nil
	}
	return nil, runstore.ErrNotFound
}

func (*luck) Close() error { return nil }
