package rabbitmq

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/bench/fleet"
	"github.com/requorum/requorum/bench/system"
)

const (
	// atOnce is how many queues are created, read or repaired at a time.
	atOnce = 64
	// readWindow is ReadBack's prefetch. A queue whose messages must stay holds fewer.
	readWindow = 1000
)

func (c *cluster) Create(ctx context.Context, queues system.Set) error {
	names := queues.Names()
	group, ctx := errgroup.WithContext(ctx)
	for worker := range min(atOnce, len(names)) {
		group.Go(func() error {
			return c.session(ctx, system.Node(worker%system.Founders), func(opened *connection) error {
				return opened.withChannel(func(channel *amqp.Channel) error {
					for i := worker; i < len(names); i += atOnce {
						if err := declare(channel, names[i]); err != nil {
							return fmt.Errorf("queue %s: %w", names[i], err)
						}
					}
					return nil
				})
			})
		})
	}
	return group.Wait()
}

func declare(channel *amqp.Channel, queue string) error {
	const durable = true
	_, err := channel.QueueDeclare(queue, durable, false, false, false, amqp.Table{
		amqp.QueueTypeArg:             amqp.QueueTypeQuorum,
		"x-quorum-initial-group-size": system.Founders,
		"x-delivery-limit":            -1, // ReadBack puts messages back, and by default the 21st time would drop them.
	})
	return err
}

func (c *cluster) Consume(ctx context.Context, node system.Node, queue string, count, window int, each system.Receiver) error {
	return c.session(ctx, node, func(opened *connection) error {
		return opened.withChannel(func(channel *amqp.Channel) error {
			return receive(channel, queue, count, window, acknowledging(queue, count, window, each))
		})
	})
}

// taker is handed messages, numbered from 1.
type taker func(taken int, delivery amqp.Delivery) error

func acknowledging(queue string, count, window int, each system.Receiver) taker {
	batch := max(window/4, 1)
	return func(taken int, delivery amqp.Delivery) error {
		each(queue, delivery.Body)
		if taken == count || taken%batch == 0 {
			return delivery.Ack(true)
		}
		return nil
	}
}

// receive takes count messages. Its cancellation follows the last acknowledgement to the queue, and is waited for.
func receive(channel *amqp.Channel, queue string, count, window int, take taker) error {
	const consumer = "bench"
	if err := channel.Qos(window, 0, false); err != nil {
		return err
	}
	deliveries, err := channel.Consume(queue, consumer, false, false, false, false, nil)
	if err != nil {
		return err
	}
	for taken := 1; taken <= count; taken++ {
		delivery, open := <-deliveries
		if !open {
			return fmt.Errorf("after %d of %d messages: %w", taken-1, count, amqp.ErrClosed)
		}
		if err := take(taken, delivery); err != nil {
			return err
		}
	}
	return channel.Cancel(consumer, false)
}

func (c *cluster) ReadBack(ctx context.Context, node system.Node, queues []string, keep bool, each system.Receiver) error {
	return c.session(ctx, node, func(opened *connection) error {
		return fleet.EachQueue(ctx, queues, atOnce, func(ctx context.Context, i int) error {
			return opened.withChannel(func(channel *amqp.Channel) error { return readBack(ctx, channel, queues[i], keep, each) })
		})
	})
}

// readBack counts by taking one message, since a passive declaration says 0 if the queue is slow to answer.
func readBack(ctx context.Context, channel *amqp.Channel, queue string, keep bool, each system.Receiver) error {
	first, found, err := channel.Get(queue, !keep)
	if err != nil || !found {
		return err
	}
	each(queue, first.Body)
	rest := int(first.MessageCount)
	if !keep {
		return receive(channel, queue, rest, readWindow, acknowledging(queue, rest, readWindow, each))
	}
	last := first
	err = receive(channel, queue, rest, readWindow, func(_ int, delivery amqp.Delivery) error {
		each(queue, delivery.Body)
		last = delivery
		return nil
	})
	if err != nil {
		return err
	}
	if err := last.Nack(true, true); err != nil {
		return err
	}
	return system.Poll(ctx, func() error {
		state, err := channel.QueueDeclarePassive(queue, true, false, false, false, nil)
		if err == nil && state.Messages <= rest {
			return fmt.Errorf("only %d of %d messages are back", state.Messages, rest+1)
		}
		return err
	})
}
