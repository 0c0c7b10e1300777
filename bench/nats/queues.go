package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/requorum/requorum/bench/fleet"
	"github.com/requorum/requorum/bench/system"
)

const (
	// atOnce is how many streams are created, read or asked about at a time.
	atOnce = 64
	// workPatience is the wait for a request that makes something, before it is repeated.
	workPatience = 10 * time.Second
	// readWindow is how many messages ReadBack asks for at a time.
	readWindow = 500
)

func streamConfig(name string) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage, Replicas: system.Founders}
}

// insist repeats a request until it succeeds. NATS drops one that no leader is there to take.
func insist(ctx context.Context, patience time.Duration, request func(context.Context) error) error {
	return system.Poll(ctx, func() error {
		attempt, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return request(attempt)
	})
}

// eachStream works on the streams through one connection.
func (c *cluster) eachStream(ctx context.Context, node system.Node, queues []string, limit int,
	work func(context.Context, jetstream.JetStream, int) error,
) error {
	streams, err := c.connect(node)
	if err != nil {
		return err
	}
	defer streams.Conn().Close()
	return fleet.EachQueue(ctx, queues, limit, func(ctx context.Context, i int) error { return work(ctx, streams, i) })
}

func (c *cluster) Create(ctx context.Context, queues system.Set) error {
	names := queues.Names()
	c.streams = append(c.streams, names...)
	return c.eachStream(ctx, 0, names, atOnce, func(ctx context.Context, streams jetstream.JetStream, i int) error {
		return insist(ctx, workPatience, func(ctx context.Context) error {
			_, err := streams.CreateStream(ctx, streamConfig(names[i]))
			return err
		})
	})
}

// openConsumer makes the queue's consumer, unless it is there. The caller closes the connection.
func (c *cluster) openConsumer(ctx context.Context, node system.Node, queue string, window int) (*nats.Conn, jetstream.Consumer, error) {
	streams, err := c.connect(node)
	if err != nil {
		return nil, nil, err
	}
	consumer, err := streams.CreateConsumer(ctx, queue, jetstream.ConsumerConfig{Durable: "bench", AckPolicy: jetstream.AckAllPolicy, MaxAckPending: window})
	if err != nil {
		streams.Conn().Close()
		return nil, nil, err
	}
	return streams.Conn(), consumer, nil
}

var _ system.ConsumerPreparer = (*cluster)(nil)

// PrepareConsumer makes the consumer, which has a Raft group of its own, and has the node lead it.
func (c *cluster) PrepareConsumer(ctx context.Context, node system.Node, queue string, window int) error {
	connection, consumer, err := c.openConsumer(ctx, node, queue, window)
	if err != nil {
		return err
	}
	defer connection.Close()
	return insist(ctx, requestPatience, func(ctx context.Context) error {
		info, err := consumer.Info(ctx)
		if err != nil || info.Cluster.Leader == serverName(node) {
			return err
		}
		return errors.Join(fmt.Errorf("the consumer's leader is %q", info.Cluster.Leader), command(ctx, connection,
			"$JS.API.CONSUMER.LEADER.STEPDOWN."+queue+"."+info.Name, fmt.Sprintf(`{"placement": {"preferred": %q}}`, serverName(node))))
	})
}

func (c *cluster) Consume(ctx context.Context, node system.Node, queue string, count, window int, each system.Receiver) error {
	connection, consumer, err := c.openConsumer(ctx, node, queue, window)
	if err != nil {
		return err
	}
	defer connection.Close()
	batch := max(window/4, 1)
	return pull(ctx, consumer, count, window, func(taken int, message jetstream.Msg) error {
		each(queue, message.Data())
		switch {
		case taken == count:
			return message.DoubleAck(ctx)
		case taken%batch == 0:
			return message.Ack()
		}
		return nil
	})
}

// pull hands over count messages, numbered from 1.
func pull(ctx context.Context, consumer jetstream.Consumer, count, window int, take func(int, jetstream.Msg) error) error {
	messages, err := consumer.Messages(jetstream.PullMaxMessages(window))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for taken := 1; taken <= count; taken++ {
		message, err := messages.Next()
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if err := take(taken, message); err != nil {
			return err
		}
	}
	return nil
}

// ReadBack always keeps the messages, since reading a stream removes none.
func (c *cluster) ReadBack(ctx context.Context, node system.Node, queues []string, _ bool, each system.Receiver) error {
	return c.eachStream(ctx, node, queues, atOnce, func(ctx context.Context, streams jetstream.JetStream, i int) error {
		var stream jetstream.Stream
		err := insist(ctx, workPatience, func(ctx context.Context) (err error) {
			stream, err = streams.Stream(ctx, queues[i])
			return err
		})
		if err != nil {
			return err
		}
		receive := func(body []byte) { each(queues[i], body) }
		if stream.CachedInfo().State.Msgs < readWindow {
			return readShort(ctx, stream, receive)
		}
		return system.Poll(ctx, func() error { return readLong(ctx, stream, receive) }) // A busy server misses heartbeats.
	})
}

// readShort asks the leader for each message, which costs less than to make a consumer.
func readShort(ctx context.Context, stream jetstream.Stream, receive func([]byte)) error {
	state := stream.CachedInfo().State
	for i := range state.Msgs {
		err := insist(ctx, workPatience, func(ctx context.Context) error {
			message, err := stream.GetMsg(ctx, state.FirstSeq+i)
			if err == nil {
				receive(message.Data)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func readLong(ctx context.Context, stream jetstream.Stream, receive func([]byte)) error {
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true})
	if err != nil {
		return err
	}
	err = pull(ctx, consumer, int(stream.CachedInfo().State.Msgs), readWindow, func(_ int, message jetstream.Msg) error {
		receive(message.Data())
		return nil
	})
	if err != nil {
		return err
	}
	return stream.DeleteConsumer(ctx, consumer.CachedInfo().Name)
}
