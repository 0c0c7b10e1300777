package suite

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/requorum/requorum/bench/ledger"
	"github.com/requorum/requorum/bench/load"
	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/system"
)

const (
	// A row publishes no more than these, so that reading back stays quick.
	maxMessages = 500_000
	maxBytes    = 256 << 20
	// warmUpShare is how much smaller and shorter than a row its warm-up is.
	warmUpShare = 8
	// backlog is how many messages are consumed, with at most wideWindow unacknowledged.
	backlog    = 100_000
	wideWindow = 1000
	// healthyPatience is long, since a healthy cluster drops nothing.
	healthyPatience = 10 * time.Second
)

// messageRow is the shape of a row's work. By default it has one queue, small messages, and its client on the leader.
type messageRow struct {
	row                  results.Row
	queues, size, window int
	follower, ackQuorum  bool
}

// warmUp is not reported. It keeps the first row from paying for a cold broker.
var warmUp = messageRow{row: results.Row{ID: "warm-up", Unit: results.Seconds}, window: 256, follower: true}

// The large messages come last, since a store may go on compacting them.
var messageRows = []messageRow{
	{row: results.Publish, window: 256},
	{row: results.Latency, window: 1},
	{row: results.Follower, window: 256, follower: true},
	{row: results.FollowerLatency, window: 1, follower: true},
	{row: results.Quorum, window: 256, ackQuorum: true},
	{row: results.QuorumLatency, window: 1, ackQuorum: true},
	{row: results.Connections, window: 256},
	{row: results.Consume, window: wideWindow},
	{row: results.PublishMany, window: 256, queues: 100},
	{row: results.Publish4KiB, window: 256, size: 4 << 10},
	{row: results.Publish1MiB, window: 16, size: 1 << 20},
}

// Messages runs the rows of publishing and consuming on one cluster, and that of TLS on another.
func (r *Runner) Messages(ctx context.Context, broker system.System) {
	r.messages(ctx, broker, system.Options{}, messageRows)
	r.messages(ctx, broker, system.Options{TLS: true}, []messageRow{{row: results.TLS, window: 256}})
}

func (r *Runner) messages(ctx context.Context, broker system.System, options system.Options, shapes []messageRow) {
	var rows []results.Row
	for _, shape := range shapes {
		rows = append(rows, shape.row)
	}
	r.try(ctx, broker, options, 0, rows, func(t *trial) error {
		if err := t.messageRow(ctx, warmUp); err != nil {
			return fmt.Errorf("warm up: %w", err)
		}
		for _, shape := range shapes {
			if !r.wants(shape.row) {
				continue
			}
			if err := t.messageRow(ctx, shape); err != nil {
				t.note(shape.row, 0, err) // Unless it has its sample. The next row has queues of its own.
				_ = t.settle(ctx, ledger.Tally{}, err)
			}
		}
		return nil
	})
}

func (t *trial) messageRow(ctx context.Context, shape messageRow) error {
	shape.queues, shape.size = cmp.Or(shape.queues, 1), cmp.Or(shape.size, messageBytes)
	set := system.Set{Prefix: shape.row.ID + "-q", Count: shape.queues, AckQuorum: shape.ackQuorum}
	book := ledger.New(set.Names(), shape.size)
	node, err := t.open(ctx, set, book, shape.follower)
	if err != nil {
		return err
	}
	if shape.row == results.Consume {
		return t.consume(ctx, node, book)
	}
	err = t.measure(ctx, shape.row, func(ctx context.Context) (float64, error) {
		if shape.row == results.Connections {
			return t.crowd(ctx, node, book, shape.window)
		}
		return t.publish(ctx, node, book, shape)
	})
	if err != nil {
		return err
	}
	return t.readBack(ctx, node, book, false)
}

// open creates the queues, writes once to each, and returns the node that leads the first, or else one that does not.
func (t *trial) open(ctx context.Context, set system.Set, book *ledger.Ledger, follower bool) (system.Node, error) {
	err := t.prepare(ctx, "create the queues", func(ctx context.Context) error {
		if err := t.cluster.Create(ctx, set); err != nil {
			return err
		}
		return t.fill(ctx, 0, book, 1)
	})
	if err != nil {
		return 0, err
	}
	placements, err := t.placements(ctx, 0, book.Queues[:1])
	switch {
	case err != nil:
		return 0, err
	case placements[0].Leader == system.NoLeader || len(placements[0].Members) != system.Founders:
		return 0, fmt.Errorf("a new queue is not whole: %+v", placements[0])
	case follower:
		return (placements[0].Leader + 1) % system.Founders, nil
	}
	return placements[0].Leader, nil
}

func (t *trial) publish(ctx context.Context, node system.Node, book *ledger.Ledger, shape messageRow) (float64, error) {
	duration := t.Duration
	if shape.row.Unit == results.Seconds {
		duration /= 2 // That is still thousands of samples.
	}
	run := func(share int) (load.Timing, error) {
		until, cancel := context.WithTimeout(ctx, duration/time.Duration(share))
		defer cancel()
		count := min(maxMessages, maxBytes/shape.size) / share
		return load.Load{Node: node, Window: shape.window, Count: count, Until: until.Done(), Patience: healthyPatience}.Run(ctx, t.cluster, book)
	}
	if _, err := run(warmUpShare); err != nil {
		return 0, err
	}
	timing, err := run(1)
	if err != nil {
		return 0, err
	}
	if shape.row.Unit == results.Seconds {
		return results.Median(timing.Latencies), nil
	}
	return timing.Rate(), nil
}

func (t *trial) crowd(ctx context.Context, node system.Node, book *ledger.Ledger, connections int) (float64, error) {
	crowd, err := load.Gather(ctx, t.cluster, node, connections)
	if err != nil {
		return 0, err
	}
	defer crowd.Close()
	if _, err := crowd.Publish(ctx, book, t.Duration/warmUpShare); err != nil {
		return 0, err
	}
	return crowd.Publish(ctx, book, t.Duration)
}

// consume is its own read-back.
func (t *trial) consume(ctx context.Context, node system.Node, book *ledger.Ledger) error {
	if err := t.fill(ctx, node, book, backlog-1); err != nil { // It holds the first write.
		return err
	}
	if preparer, needed := t.cluster.(system.ConsumerPreparer); needed {
		err := t.prepare(ctx, "make the consumer", func(ctx context.Context) error {
			return preparer.PrepareConsumer(ctx, node, book.Queues[0], wideWindow)
		})
		if err != nil {
			return err
		}
	}
	tally, err := book.Check(func(each system.Receiver) error {
		return t.measure(ctx, results.Consume, func(ctx context.Context) (float64, error) {
			began := time.Now()
			err := t.cluster.Consume(ctx, node, book.Queues[0], backlog, wideWindow, each)
			return backlog / time.Since(began).Seconds(), err
		})
	})
	return t.settle(ctx, tally, err)
}

// fill publishes that many messages to each queue.
func (t *trial) fill(ctx context.Context, node system.Node, book *ledger.Ledger, each int) error {
	return t.prepare(ctx, "fill the queues", func(ctx context.Context) error {
		_, err := load.Load{Node: node, Window: wideWindow, Count: each * len(book.Queues), Patience: healthyPatience}.Run(ctx, t.cluster, book)
		return err
	})
}

// probe returns once every queue has taken a write.
func (t *trial) probe(ctx context.Context, node system.Node, book *ledger.Ledger) error {
	_, err := load.Load{Node: node, Window: wideWindow, Count: len(book.Queues), Patience: probePatience(book)}.Run(ctx, t.cluster, book)
	return err
}

// probePatience is short, since it can add to a time, yet longer than a full window takes when there are many queues.
func probePatience(book *ledger.Ledger) time.Duration {
	if len(book.Queues) > wideWindow {
		return 2 * time.Second
	}
	return 500 * time.Millisecond
}
