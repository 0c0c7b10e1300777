package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// All consumers share one name, so that any of them can take up what another left pending.
const (
	consumerGroup = "ledger"
	consumerName  = "ledger"
)

// The places from which a consumer reads.
const (
	fresh   = ">"
	pending = "0"
)

const entriesPerRead = 1000

// CreateGroups gives each queue the ledger's consumer group, which starts at
// its first entry. From then on a Load consumes, and Check checks deliveries.
func (l *Ledger) CreateGroups(ctx context.Context, client *redis.Client) error {
	for batch := range slices.Chunk(l.queues, pipelineLength) {
		pipeline := client.Pipeline()
		for _, queue := range batch {
			pipeline.XGroupCreateMkStream(ctx, queue, consumerGroup, "0")
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			return fmt.Errorf("create the consumer groups: %w", err)
		}
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.consuming = true
	return nil
}

// Consume reads new messages from each of the queues once, and acks them.
func (l *Ledger) Consume(ctx context.Context, client *redis.Client, queues ...string) error {
	_, err := l.consume(ctx, client, fresh, queues)
	return err
}

// consumePending takes up what was read and never acked, as after a reply that was lost.
func (l *Ledger) consumePending(ctx context.Context, client *redis.Client, queues ...string) error {
	_, err := l.consume(ctx, client, pending, queues)
	return err
}

// Acked counts the messages whose ack was confirmed.
func (l *Ledger) Acked() (count int) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, m := range l.messages {
		if m.ackConfirmed != 0 {
			count++
		}
	}
	return count
}

type delivery struct {
	queue   string
	entries []redis.XMessage
}

// consume returns the queues that delivered something not acked before, and the first error.
func (l *Ledger) consume(ctx context.Context, client *redis.Client, from string, queues []string) (busy []string, err error) {
	for batch := range slices.Chunk(queues, pipelineLength) {
		asked := l.tick()
		deliveries, readErr := read(ctx, client, from, batch)
		for _, d := range deliveries {
			if l.noteDelivery(d, asked) {
				busy = append(busy, d.queue)
			}
		}
		err = cmp.Or(err, readErr, l.ack(ctx, client, deliveries))
	}
	return busy, err
}

func read(ctx context.Context, client *redis.Client, from string, queues []string) (deliveries []delivery, err error) {
	pipeline := client.Pipeline()
	replies := make([]*redis.XStreamSliceCmd, len(queues))
	for i, queue := range queues {
		replies[i] = pipeline.XReadGroup(ctx, &redis.XReadGroupArgs{
			Group: consumerGroup, Consumer: consumerName, Streams: []string{queue, from}, Count: entriesPerRead, Block: -1,
		})
	}
	_, _ = pipeline.Exec(ctx) // Each reply has its own error.
	for i, reply := range replies {
		if streams := reply.Val(); len(streams) > 0 && len(streams[0].Messages) > 0 {
			deliveries = append(deliveries, delivery{queues[i], streams[0].Messages})
		} else if err == nil && reply.Err() != nil && !errors.Is(reply.Err(), redis.Nil) {
			err = fmt.Errorf("consume from queue %q: %w", queues[i], reply.Err())
		}
	}
	return deliveries, err
}

func (l *Ledger) noteDelivery(d delivery, asked moment) (news bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, entry := range d.entries {
		m := l.find(d.queue, entry)
		if m == nil {
			if entry.Values != nil { // A pending entry that was deleted has none, and shows as missing.
				l.strays = append(l.strays, Problem{Stray, d.queue, entry.ID})
			}
			continue
		}
		news = news || !m.redelivered
		m.deliveredAs, m.id = cmp.Or(m.deliveredAs, entry.ID), cmp.Or(m.id, entry.ID)
		if m.deliveredAs != entry.ID {
			m.alsoAs = entry.ID
		}
		m.redelivered = m.redelivered || m.ackConfirmed != 0 && m.ackConfirmed < asked
	}
	return news
}

func (l *Ledger) ack(ctx context.Context, client *redis.Client, deliveries []delivery) error {
	pipeline := client.Pipeline()
	replies := make([]*redis.IntCmd, len(deliveries))
	for i, d := range deliveries {
		ids := make([]string, len(d.entries))
		for j, entry := range d.entries {
			ids[j] = entry.ID
		}
		replies[i] = pipeline.XAck(ctx, d.queue, consumerGroup, ids...)
	}
	_, err := pipeline.Exec(ctx)

	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.now++
	for i, d := range deliveries {
		for _, entry := range d.entries {
			if m := l.find(d.queue, entry); m != nil && replies[i].Err() == nil {
				m.ackConfirmed = cmp.Or(m.ackConfirmed, l.now)
			}
		}
	}
	return err
}

// drain consumes all that is left. New entries come first, so that a read whose
// reply was lost cannot leave one pending afterwards.
func (l *Ledger) drain(ctx context.Context, client *redis.Client) (err error) {
	for _, from := range []string{fresh, pending} {
		for busy := l.queues; len(busy) > 0 && err == nil; {
			busy, err = l.consume(ctx, client, from, busy)
		}
	}
	return err
}

func (l *Ledger) tick() moment {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.now++
	return l.now
}

func (l *Ledger) hasGroups() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.consuming
}
