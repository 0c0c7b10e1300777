// Package load publishes to any system in the same way, and times it.
package load

import (
	"context"
	"fmt"
	"time"

	"github.com/requorum/requorum/bench/ledger"
	"github.com/requorum/requorum/bench/system"
)

// retrySpacing keeps a thousand refusals at once from taking the CPU that the broker needs to end them.
const retrySpacing = 200 * time.Microsecond

// Load is messages on one connection, to a ledger's queues in turn.
// What is refused or in doubt is replaced by a new message, until one is acknowledged.
type Load struct {
	Node system.Node
	// Window is how many are in flight at most.
	Window int
	// Count is how many there are, unless Until ends first.
	Count int
	// Until, if set, is closed when no more are to be begun.
	Until <-chan struct{}
	// Interval, if set, paces them. A latency then runs from when the message was due.
	Interval time.Duration
	// Patience is how long a system that can drop a message in silence has to answer.
	Patience time.Duration
}

// Timing is how a load went.
type Timing struct {
	// Took runs from the first connection to the last acknowledgement.
	Took time.Duration
	// Latencies has one for each acknowledgement, in seconds, retries included.
	Latencies []float64
}

// Rate is in messages a second.
func (t Timing) Rate() float64 { return float64(len(t.Latencies)) / t.Took.Seconds() }

// job is a write that a queue has yet to take.
type job struct {
	queue        int
	since, retry time.Time
}

type sender struct {
	Load
	book *ledger.Ledger

	began, woke, ended time.Time
	begun              int
	flying             map[system.MessageID]job
	// refused is in order of retry.
	refused     []job
	lastRefusal error
	message     system.Message
	latencies   []float64
}

// Run returns when every write that was begun has been acknowledged.
func (l Load) Run(ctx context.Context, cluster system.Queues, book *ledger.Ledger) (Timing, error) {
	s := &sender{Load: l, book: book, flying: map[system.MessageID]job{}}
	err := system.Poll(ctx, func() error {
		publisher, err := cluster.Publisher(ctx, l.Node, l.Patience)
		if err != nil {
			return err
		}
		defer publisher.Close()
		if s.began.IsZero() {
			s.began = time.Now()
		}
		err = s.pump(ctx, publisher)
		for id := range s.flying {
			s.refuse(id)
		}
		return err
	})
	if err != nil {
		if s.lastRefusal != nil {
			err = fmt.Errorf("%w; the last refusal was: %w", err, s.lastRefusal)
		}
		return Timing{}, fmt.Errorf("after %d acknowledgements: %w", len(s.latencies), err)
	}
	return Timing{Took: s.ended.Sub(s.began), Latencies: s.latencies}, nil
}

func (s *sender) pump(ctx context.Context, publisher system.Publisher) error {
	for ctx.Err() == nil {
		if err := s.fillWindow(publisher); err != nil {
			return err
		}
		switch {
		case len(s.flying) > 0:
			if err := publisher.Await(ctx, s.answered); err != nil {
				return err
			}
		case len(s.refused) > 0:
			time.Sleep(time.Until(s.refused[0].retry))
		case s.hasMore():
			time.Sleep(time.Until(s.due()))
			s.woke = time.Now()
		default:
			s.ended = time.Now()
			return nil
		}
	}
	return ctx.Err()
}

func (s *sender) fillWindow(publisher system.Publisher) error {
	for now := time.Now(); len(s.flying) < s.Window; {
		next, found := s.nextJob(now)
		if !found {
			break
		}
		s.message = s.book.Next(next.queue, s.message)
		s.flying[s.message.ID] = next
		if err := publisher.Send(s.message); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) nextJob(now time.Time) (next job, found bool) {
	if len(s.refused) > 0 && !s.refused[0].retry.After(now) {
		next, s.refused = s.refused[0], s.refused[1:]
		return next, true
	}
	due := s.due()
	if !s.hasMore() || due.After(now) {
		return job{}, false
	}
	next = job{queue: s.begun % len(s.book.Queues), since: now}
	if s.Interval > 0 {
		next.since = latest(due, s.woke) // Oversleeping is not the broker's doing.
	}
	s.begun++
	return next, true
}

func (s *sender) due() time.Time { return s.began.Add(time.Duration(s.begun) * s.Interval) }

func (s *sender) hasMore() bool {
	select {
	case <-s.Until:
		return s.begun == 0 // A timing needs one message.
	default:
		return s.begun < s.Count
	}
}

func (s *sender) answered(id system.MessageID, refusal error) {
	if refusal != nil {
		s.lastRefusal = refusal
		s.refuse(id)
		return
	}
	s.latencies = append(s.latencies, time.Since(s.flying[id].since).Seconds())
	delete(s.flying, id)
	s.book.Acknowledge(id)
}

func (s *sender) refuse(id system.MessageID) {
	again := s.flying[id]
	delete(s.flying, id)
	again.retry = time.Now().Add(system.RetryPause)
	if len(s.refused) > 0 {
		again.retry = latest(again.retry, s.refused[len(s.refused)-1].retry.Add(retrySpacing))
	}
	s.refused = append(s.refused, again)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
