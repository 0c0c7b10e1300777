package ledger

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"
)

const (
	// lanes is how many publishers a load has, and how many consumers.
	lanes = 8
	// queuesPerRound is how many queues a lane visits in one pipeline.
	queuesPerRound = 8
	retryPause     = 10 * time.Millisecond
	// pendingShare is how many reads of new entries there are to one of pending entries.
	pendingShare = 10
	// homeAfter is how long a lane stays away from its own node. If it never went back, the last node to fail would get all the load.
	homeAfter = 5 * time.Second
)

// StartLoad publishes up to perSecond messages a second, to each queue in turn,
// through the nodes at these RESP addresses. If CreateGroups was called, it
// consumes as well. A client that meets an error moves on to the next node for a while.
// Stop returns when the load has ended; what was then in flight is unknown.
func (l *Ledger) StartLoad(ctx context.Context, addresses []string, perSecond int) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	clients := make([]*redis.Client, len(addresses))
	for i, address := range addresses {
		clients[i] = NewClient(address)
	}
	type job struct {
		step step
		pace rate.Limit
	}
	pace := rate.Limit(perSecond)
	jobs := []job{{l.publishRound, pace}}
	if l.hasGroups() {
		jobs = append(jobs, job{l.Consume, pace}, job{l.consumePending, pace / pendingShare})
	}
	var running sync.WaitGroup
	for _, job := range jobs {
		limiter := rate.NewLimiter(job.pace, queuesPerRound)
		node := 0
		for share := range slices.Chunk(l.queues, len(l.queues)/lanes+1) {
			lane := lane{queues: share, clients: clients, home: node, limiter: limiter}
			running.Go(func() { lane.run(ctx, job.step) })
			node++
		}
	}
	return sync.OnceFunc(func() {
		cancel()
		for _, client := range clients {
			_ = client.Close() // Only this ends a command that waits for a quorum.
		}
		running.Wait()
	})
}

// Progress returns a check that passes once that many more messages have been both published and acked.
func (l *Ledger) Progress(count int) func() error {
	published, acked := l.Tally().Acknowledged, l.Acked()
	return func() error {
		if l.Tally().Acknowledged < published+count || l.Acked() < acked+count {
			return errors.New("publishers and consumers make no progress")
		}
		return nil
	}
}

type step func(ctx context.Context, client *redis.Client, queues ...string) error

func (l *Ledger) publishRound(ctx context.Context, client *redis.Client, queues ...string) (err error) {
	for _, attempt := range l.Publish(ctx, client, queues...) {
		err = errors.Join(err, attempt.Err)
	}
	return err
}

// lane is one publisher or consumer.
type lane struct {
	queues  []string
	clients []*redis.Client
	home    int
	limiter *rate.Limiter
}

func (l *lane) run(ctx context.Context, do step) {
	node, moved := l.home, time.Now()
	for {
		for round := range slices.Chunk(l.queues, queuesPerRound) {
			if l.limiter.WaitN(ctx, len(round)) != nil {
				return
			}
			if do(ctx, l.clients[node%len(l.clients)], round...) != nil {
				node, moved = node+1, time.Now()
			} else if time.Since(moved) > homeAfter {
				node = l.home
			}
		}
	}
}
