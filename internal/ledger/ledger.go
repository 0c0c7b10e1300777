// Package ledger tests a cluster from outside. Publishers and consumers write
// down what they were told, and Check holds the cluster to it afterwards.
package ledger

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// numberField is the field of an entry that holds the message's number.
	numberField = "n"
	// paddingField holds bytes that follow from the number.
	paddingField = "p"
	// pipelineLength bounds the commands in flight on one connection.
	pipelineLength = 1000
)

// Outcome is what a publisher knows of a message.
type Outcome int

// The outcomes. A message is Unknown from when it is sent until a reply says otherwise.
const (
	Unknown Outcome = iota
	Acknowledged
	Refused
)

// Tally counts messages by outcome.
type Tally struct {
	Acknowledged int `json:"acknowledged"`
	Refused      int `json:"refused"`
	Unknown      int `json:"unknown"`
}

func (t *Tally) count(outcome Outcome) {
	switch outcome {
	case Acknowledged:
		t.Acknowledged++
	case Refused:
		t.Refused++
	case Unknown:
		t.Unknown++
	}
}

// moment orders sends and replies. Zero is never.
type moment uint64

type message struct {
	number  int
	queue   string
	outcome Outcome
	// id is the entry ID that its publisher, or else its first consumer, was told.
	id string
	// Messages of one pipeline are sent at the same moment.
	sent, answered moment

	// deliveredAs is the ID under which it was first delivered, if it was, and alsoAs any other.
	deliveredAs, alsoAs string
	ackConfirmed        moment
	// redelivered is set if a read sent after ackConfirmed returned it.
	redelivered bool
}

// Ledger records the traffic of some queues, which nobody else may write to.
// It is safe for concurrent use.
type Ledger struct {
	// DropsAcked says that the queues are of the kind that drops an entry once
	// it is consumed, so that a delivered message need not stay readable.
	DropsAcked bool
	// Padding adds that many bytes to each message, which do not compress, and are checked wherever it is read.
	Padding int

	queues []string

	mutex     sync.Mutex
	now       moment
	messages  []*message
	consuming bool
	// strays are deliveries of entries that nobody published to that queue.
	strays []Problem
	// excuses are the unproven recoveries of each queue.
	excuses map[string][]excuse
}

// New returns an empty ledger for those queues.
func New(queues ...string) *Ledger {
	return &Ledger{queues: slices.Clone(queues), excuses: map[string][]excuse{}}
}

// Queues lists the ledger's queues.
func (l *Ledger) Queues() []string { return slices.Clone(l.queues) }

// NewClient returns a client that never retries, since that could double a message.
func NewClient(address string) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr:                     address,
		MaxRetries:               -1,
		DialerRetries:            1,
		ReadTimeout:              30 * time.Second, // Commands wait through elections.
		WriteTimeout:             30 * time.Second,
		ContextTimeoutEnabled:    true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
}

// Tally counts every message sent so far.
func (l *Ledger) Tally() Tally {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var tally Tally
	for _, m := range l.messages {
		tally.count(m.outcome)
	}
	return tally
}

// Attempt is one message, as its publisher saw it.
type Attempt struct {
	Queue   string
	Outcome Outcome
	// ID is set if it was acknowledged, and Err if not.
	ID  string
	Err error
}

// Publish sends one message for each mention of a queue, pipelined, and tries each once.
func (l *Ledger) Publish(ctx context.Context, client *redis.Client, queues ...string) []Attempt {
	attempts := make([]Attempt, 0, len(queues))
	for batch := range slices.Chunk(queues, pipelineLength) {
		messages := l.send(batch)
		pipeline := client.Pipeline()
		replies := make([]*redis.StringCmd, len(batch))
		for i, m := range messages {
			replies[i] = pipeline.XAdd(ctx, &redis.XAddArgs{Stream: m.queue, Values: l.fields(m.number)})
		}
		_, _ = pipeline.Exec(ctx) // Each reply has its own error.
		attempts = append(attempts, l.settle(messages, replies)...)
	}
	return attempts
}

// Fill publishes until each of the ledger's queues has acknowledged that many more messages.
func (l *Ledger) Fill(ctx context.Context, client *redis.Client, each int) error {
	owed := slices.Repeat(l.queues, each)
	var obstacle error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		attempts := l.Publish(ctx, client, owed...)
		owed, obstacle = nil, nil
		for _, attempt := range attempts {
			if attempt.Outcome != Acknowledged {
				owed, obstacle = append(owed, attempt.Queue), fmt.Errorf("queue %q: %w", attempt.Queue, attempt.Err)
			}
		}
		return struct{}{}, obstacle
	}, backoff.WithBackOff(backoff.NewConstantBackOff(retryPause)), backoff.WithMaxElapsedTime(time.Minute))
	if err != nil {
		return fmt.Errorf("%d messages were not acknowledged; the last was for %w", len(owed), obstacle)
	}
	return nil
}

func (l *Ledger) fields(number int) []string {
	fields := []string{numberField, strconv.Itoa(number)}
	if l.Padding > 0 {
		fields = append(fields, paddingField, l.padding(number))
	}
	return fields
}

func (l *Ledger) padding(number int) string {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(number))
	padding := make([]byte, l.Padding)
	_, _ = rand.NewChaCha8(seed).Read(padding) // It never fails.
	return string(padding)
}

func (l *Ledger) send(queues []string) []*message {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.now++
	messages := make([]*message, len(queues))
	for i, queue := range queues {
		messages[i] = &message{number: len(l.messages), queue: queue, sent: l.now}
		l.messages = append(l.messages, messages[i])
	}
	return messages
}

func (l *Ledger) settle(messages []*message, replies []*redis.StringCmd) []Attempt {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.now++
	attempts := make([]Attempt, len(messages))
	for i, m := range messages {
		attempt := Attempt{Queue: m.queue, Outcome: Acknowledged, ID: replies[i].Val()}
		// The value decides: go-redis may copy a pipeline's error to commands that succeeded.
		if attempt.ID != "" {
			m.id = attempt.ID
		} else {
			attempt.Err = replies[i].Err()
			attempt.Outcome = outcomeOf(attempt.Err)
		}
		m.outcome, m.answered, attempts[i] = attempt.Outcome, l.now, attempt
	}
	return attempts
}

// outcomeOf tells the errors which promise that a command had no effect from the rest.
func outcomeOf(err error) Outcome {
	if reply, isReply := errors.AsType[redis.Error](err); isReply {
		if code, _, _ := strings.Cut(reply.Error(), " "); code == "TRYAGAIN" || code == "NOTAPPLIED" || code == "ERR" {
			return Refused
		}
	}
	return Unknown
}

// find returns the message that an entry of that queue holds, or nil. The caller holds the mutex.
func (l *Ledger) find(queue string, entry redis.XMessage) *message {
	text, _ := entry.Values[numberField].(string)
	number, err := strconv.Atoi(text)
	if err != nil || number < 0 || number >= len(l.messages) || l.messages[number].queue != queue {
		return nil
	}
	if padding, _ := entry.Values[paddingField].(string); padding != l.padding(number) {
		return nil
	}
	return l.messages[number]
}
