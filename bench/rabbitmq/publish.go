package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/requorum/requorum/bench/system"
)

const (
	// maxInFlight is the most that a system.Publisher is asked to hold.
	maxInFlight = 1024
	// maxChannels is how many channels a publisher spreads its queues over.
	maxChannels = 16
)

var errRefused = errors.New("RabbitMQ refused the message")

// confirming is a channel on which each message is confirmed.
type confirming struct {
	channel *amqp.Channel
	// returned takes messages that found no queue. RabbitMQ confirms those too, afterwards.
	returned chan amqp.Return
}

func (c *connection) confirming() (confirming, error) {
	channel, err := c.amqp.Channel()
	if err != nil {
		return confirming{}, err
	}
	return confirming{channel, channel.NotifyReturn(make(chan amqp.Return, maxInFlight))}, channel.Confirm(false)
}

func (c confirming) send(message system.Message) (*amqp.DeferredConfirmation, error) {
	const mandatory, immediate = true, false
	return c.channel.PublishWithDeferredConfirm("", message.Queue, mandatory, immediate, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: message.Body})
}

// broken says why the channel's answers can no longer be believed, if so.
func (c confirming) broken() error {
	switch {
	case c.channel.IsClosed():
		return amqp.ErrClosed
	case len(c.returned) > 0:
		returned := <-c.returned
		return fmt.Errorf("queue %s: %s", returned.RoutingKey, returned.ReplyText)
	}
	return nil
}

func refusal(confirmation *amqp.DeferredConfirmation) error {
	if confirmation.Acked() {
		return nil
	}
	return errRefused
}

// dialConfirming opens a connection with that many channels.
func (c *cluster) dialConfirming(ctx context.Context, node system.Node, count int) (*connection, []confirming, error) {
	opened, err := c.dial(ctx, node)
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, opened.Close)()
	channels := make([]confirming, count)
	for i := range channels {
		if channels[i], err = opened.confirming(); err != nil {
			opened.Close()
			return nil, nil, err
		}
	}
	return opened, channels, nil
}

type answer struct {
	id      system.MessageID
	channel confirming
	refusal error
}

type publisher struct {
	*connection
	channels []confirming
	// assigned keeps each queue on one channel, and so its messages in order.
	assigned map[string]confirming
	answers  chan answer
}

func (c *cluster) Publisher(ctx context.Context, node system.Node, _ time.Duration) (system.Publisher, error) {
	opened, channels, err := c.dialConfirming(ctx, node, maxChannels)
	if err != nil {
		return nil, err
	}
	return &publisher{opened, channels, map[string]confirming{}, make(chan answer, maxInFlight)}, nil
}

func (p *publisher) Send(message system.Message) error {
	channel, known := p.assigned[message.Queue]
	if !known {
		channel = p.channels[len(p.assigned)%len(p.channels)]
		p.assigned[message.Queue] = channel
	}
	p.writer.cork()
	confirmation, err := channel.send(message)
	if err != nil {
		return err
	}
	// NotifyPublish would hold an answer back until all earlier messages have theirs.
	go func() {
		<-confirmation.Done()
		p.answers <- answer{message.ID, channel, refusal(confirmation)}
	}()
	return nil
}

func (p *publisher) Await(ctx context.Context, answered func(system.MessageID, error)) error {
	if err := p.writer.uncork(); err != nil {
		return err
	}
	for first := true; first || len(p.answers) > 0; first = false {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case next := <-p.answers:
			if err := next.channel.broken(); err != nil {
				return err
			}
			answered(next.id, next.refusal)
		}
	}
	return nil
}

type client struct {
	*connection
	channel confirming
}

func (c *cluster) Client(ctx context.Context, node system.Node) (system.Client, error) {
	opened, channels, err := c.dialConfirming(ctx, node, 1)
	if err != nil {
		return nil, err
	}
	return client{opened, channels[0]}, nil
}

func (c client) Publish(ctx context.Context, message system.Message) error {
	confirmation, err := c.channel.send(message)
	if err != nil {
		return err
	}
	if _, err := confirmation.WaitContext(ctx); err != nil {
		return err
	}
	return cmp.Or(c.channel.broken(), refusal(confirmation))
}
