// Package check judges a simulation by what clients were told, what crossed the
// network and what is on the disks. It shares no decisions with the code that it checks.
package check

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

// ID is an entry's ID.
type ID struct{ Ms, Sequence uint64 }

// Compare orders two IDs.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Ms, other.Ms), cmp.Compare(id.Sequence, other.Sequence))
}

func (id ID) String() string { return fmt.Sprintf("%d-%d", id.Ms, id.Sequence) }

// Message is the number that a publish carries. No two have the same.
type Message int

// Entry is a message under an ID.
type Entry struct {
	ID      ID
	Message Message
}

// Verb is what an operation does.
type Verb string

// What clients do, and what operators allow.
const (
	Publish Verb = "publish"
	ReadAll Verb = "read all"
	// ReadLast reads the newest entry.
	ReadLast Verb = "read last"
	// Consume takes the next entry for the queue's one consumer group.
	Consume Verb = "consume"
	Ack     Verb = "ack"
	Delete  Verb = "delete"
	// BlockedRead waits for entries above Operation.Entry.ID, and reads all of them.
	BlockedRead Verb = "blocked read"
	// Claim takes over Operation.Entry if it is pending.
	Claim Verb = "claim"
	// AutoClaim takes over the first pending entry at or above Operation.Entry.ID.
	AutoClaim Verb = "autoclaim"
	// TrimByID removes the entries below Operation.Entry.ID.
	TrimByID Verb = "trim by ID"
	// TrimByLength removes the oldest entries beyond Operation.Limits.MaxLength.
	TrimByLength Verb = "trim by length"
	// SetLimits is a policy change that replaces the queue's retention with Operation.Limits.
	SetLimits Verb = "set limits"
	// Lose is a recovery that may lose whatever came after Operation.Entry.ID.
	Lose Verb = "lose"
)

// Outcome is what the caller knows of an operation.
type Outcome string

// The outcomes.
const (
	Unknown Outcome = "unknown"
	Done    Outcome = "done"
	Refused Outcome = "refused"
)

// Moment is the nanoseconds since the start of the history. No two calls or responses have the same.
type Moment = int64

const never Moment = math.MaxInt64

// Limits bounds what a queue keeps. Zero is no limit.
type Limits struct {
	MaxLength int
	MaxAge    time.Duration
}

// Delivery is the owner and the delivery count of a pending entry.
type Delivery struct {
	Owner string
	Count int
}

// Operation is one call to one queue.
type Operation struct {
	Verb    Verb
	Outcome Outcome
	// Entry is what it publishes or acknowledges.
	Entry Entry
	// Got is what it read, oldest first. A Publish may read the last two entries, its own included. An Ack gets Entry if that was pending.
	Got    []Entry
	Limits Limits
	// Consumer is the name under which it claims. Delivery is the state of the claimed entry, read in the same transaction.
	Consumer string
	Delivery Delivery

	called, ended Moment

	pipelined bool
	client    int
	follows   *Operation
}

// last is the newest entry that it read, or the zero Entry.
func (o *Operation) last() Entry {
	if len(o.Got) == 0 {
		return Entry{}
	}
	return o.Got[len(o.Got)-1]
}

func (o *Operation) String() string {
	var argument any = o.Entry
	if o.Verb == TrimByLength || o.Verb == SetLimits {
		argument = o.Limits
	}
	interval := fmt.Sprintf("%.4f..", time.Duration(o.called).Seconds())
	if o.ended != never {
		interval += fmt.Sprintf("%.4f", time.Duration(o.ended).Seconds())
	}
	return fmt.Sprintf("%s %s %v: %s %v", interval, o.Verb, argument, o.Outcome, o.Got)
}

func (o *Operation) isClaim() bool { return o.Verb == Claim || o.Verb == AutoClaim }

// isModeled reports whether the linearizability model has a step for the operation.
func (o *Operation) isModeled() bool { return o.Verb != Ack && o.Verb != BlockedRead && !o.isClaim() }

// QueueType says what removes entries from a queue.
type QueueType int

// The queue types.
const (
	// AppendOnly queues lose entries only by Delete and Lose. Only they are checked for linearizability.
	AppendOnly QueueType = iota
	// Trimmed queues also lose entries by XTRIM.
	Trimmed
	// Retained queues also lose entries by a retention policy.
	Retained
	// WorkQueue is the kind "queue", which also removes each entry that is acknowledged.
	WorkQueue
)

// History is all operations, by queue name.
type History struct {
	// Types has the type of each queue that is not AppendOnly.
	Types map[string]QueueType
	// ClockSkew bounds the difference between any two readings of the time of day that were taken at one instant.
	ClockSkew time.Duration

	started time.Time
	now     Moment
	queues  map[string][]*Operation
}

// NewHistory makes an empty history.
func NewHistory() *History {
	return &History{Types: map[string]QueueType{}, started: time.Now(), queues: map[string][]*Operation{}}
}

// Begin records a call. Its outcome is Unknown until End.
func (h *History) Begin(queue string, verb Verb, entry Entry) *Operation {
	o := &Operation{Verb: verb, Outcome: Unknown, Entry: entry, called: h.Now(), ended: never}
	h.queues[queue] = append(h.queues[queue], o)
	return o
}

// End records an answer.
func (h *History) End(o *Operation, outcome Outcome) {
	if outcome != Unknown {
		o.Outcome, o.ended = outcome, h.Now()
	}
}

// Now is a moment after all that has been recorded.
func (h *History) Now() Moment {
	h.now = max(h.now+1, Moment(time.Since(h.started)))
	return h.now
}

// Acknowledged counts the writes that clients were told of.
func (h *History) Acknowledged() (count int) {
	for _, operations := range h.queues {
		for _, o := range operations {
			if o.Outcome == Done && (o.Verb == Publish || o.Verb == Ack) {
				count++
			}
		}
	}
	return count
}

// AddCompleted adds the number of operations that succeeded to counts, by verb.
func (h *History) AddCompleted(counts map[string]int) {
	for _, operations := range h.queues {
		for _, o := range operations {
			if o.Outcome == Done && o.Verb != Lose {
				counts[string(o.Verb)]++
			}
		}
	}
}

// MaxClients bounds the clients of one history.
const MaxClients = 10

// Pipelined records that a client, numbered from 0, sent these together. Those that were answered must have run in that order.
func Pipelined(client int, pipeline []*Operation) {
	var previous *Operation
	for _, o := range pipeline {
		if o.Outcome == Done && o.isModeled() {
			o.client, o.follows, o.pipelined, previous = client, previous, true, o
		}
	}
}

// EndLosses ends the losses whose outcome is still open, so that they excuse nothing later.
func (h *History) EndLosses(losses []*Operation) {
	for _, loss := range losses {
		if loss.Outcome == Unknown {
			h.End(loss, Done)
		}
	}
}
