package nats

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/requorum/requorum/bench/system"
)

const (
	// answerBuffer also has room for answers that come after patience ran out.
	answerBuffer = 1 << 16
	// A message is slow if it takes more than a slowShare-th of the patience.
	slowShare = 10
)

// ticket numbers a publisher's sends, so that a late answer is not taken for that of a later attempt.
type ticket uint64

type flight struct {
	id   system.MessageID
	sent time.Time
}

type publisher struct {
	connection   *nats.Conn
	inbox        string
	answers      chan *nats.Msg
	closed       chan struct{}
	patience     time.Duration
	flights      map[ticket]flight
	oldest, next ticket
	// backlogged is when a message was last stored slowly.
	backlogged time.Time
}

func (c *cluster) Publisher(_ context.Context, node system.Node, patience time.Duration) (system.Publisher, error) {
	p := &publisher{
		inbox: nats.NewInbox() + ".", answers: make(chan *nats.Msg, answerBuffer), closed: make(chan struct{}),
		patience: patience, flights: map[ticket]flight{},
	}
	var err error
	if p.connection, err = c.dial(node, application, nats.ClosedHandler(func(*nats.Conn) { close(p.closed) })); err != nil {
		return nil, err
	}
	if _, err := p.connection.ChanSubscribe(p.inbox+"*", p.answers); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *publisher) Send(message system.Message) error {
	reply := p.inbox + strconv.FormatUint(uint64(p.next), 10)
	p.flights[p.next] = flight{message.ID, time.Now()}
	p.next++
	return p.connection.PublishRequest(message.Queue, reply, message.Body)
}

func (p *publisher) Await(ctx context.Context, answered func(system.MessageID, error)) error {
	for before := len(p.flights); len(p.flights) == before && before > 0; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.closed:
			return cmp.Or(p.connection.LastError(), nats.ErrConnectionClosed)
		case answer := <-p.answers:
			p.settle(answer, answered)
		case <-time.After(time.Until(p.deadline())):
		}
		for range len(p.answers) {
			p.settle(<-p.answers, answered)
		}
		for now := time.Now(); len(p.flights) > 0 && now.After(p.deadline()); {
			answered(p.oldestFlight().id, nats.ErrTimeout)
			delete(p.flights, p.oldest)
		}
	}
	return nil
}

// deadline is when the oldest message counts as dropped. Patience does not run out while NATS
// works off a backlog, since to replace messages that it will yet store would bury it.
func (p *publisher) deadline() time.Time {
	since := p.oldestFlight().sent
	if p.backlogged.After(since) {
		since = p.backlogged
	}
	return since.Add(p.patience)
}

// oldestFlight needs a message to be in flight.
func (p *publisher) oldestFlight() flight {
	for ; ; p.oldest++ {
		if oldest, flying := p.flights[p.oldest]; flying {
			return oldest
		}
	}
}

func (p *publisher) settle(answer *nats.Msg, answered func(system.MessageID, error)) {
	number, err := strconv.ParseUint(strings.TrimPrefix(answer.Subject, p.inbox), 10, 64)
	if err != nil {
		return
	}
	message, flying := p.flights[ticket(number)]
	refused := refusal(answer.Data)
	if refused == nil && (!flying || time.Since(message.sent) > p.patience/slowShare) {
		p.backlogged = time.Now()
	}
	if flying {
		delete(p.flights, ticket(number))
		answered(message.id, refused)
	}
}

// refusal is nil if the answer says that the message is stored. The usual answer costs no decoding.
func refusal(answer []byte) error {
	switch {
	case len(answer) == 0:
		return nats.ErrNoResponders
	case bytes.HasPrefix(answer, []byte(`{"stream":`)) && !bytes.Contains(answer, []byte(`"error"`)):
		return nil
	}
	return cmp.Or(apiError(answer), fmt.Errorf("unexpected answer %q", answer))
}

// apiError is the error that a JetStream answer holds, if any.
func apiError(answer []byte) error {
	var decoded struct{ Error *jetstream.APIError }
	if err := json.Unmarshal(answer, &decoded); err != nil || decoded.Error == nil {
		return err
	}
	return decoded.Error
}

func (p *publisher) Close() { p.connection.Close() }

type client struct{ streams jetstream.JetStream }

func (c *cluster) Client(_ context.Context, node system.Node) (system.Client, error) {
	streams, err := c.connect(node)
	if err != nil {
		return nil, err
	}
	return client{streams}, nil
}

func (c client) Publish(ctx context.Context, message system.Message) error {
	_, err := c.streams.Publish(ctx, message.Queue, message.Body)
	return err
}

func (c client) Close() { c.streams.Conn().Close() }
