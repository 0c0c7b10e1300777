package resp

import (
	"context"
	"errors"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

// Call is one command for one queue.
type Call struct {
	Queue string
	// Command is what the queue's state machine applies.
	Command  []byte
	ReadOnly bool
	// Adds marks a publish, which a full disk refuses.
	Adds bool
	// Create is whether to create the queue if it is missing.
	Create bool
	// Timeout bounds the time from Submit to Done. Zero leaves it to the backend.
	Timeout time.Duration
	// Done is called once, from any goroutine, perhaps inside Submit. It is quick and never blocks.
	Done func(Result)
}

// Result is the outcome of a Call.
type Result struct {
	// Reply is the state machine's answer. It stays valid and must not be modified.
	Reply []byte
	// Missing means that, linearizably, there is no such queue. The command did not run.
	Missing bool
	// Err wraps ErrNotApplied or ErrOutcomeUnknown, or else is a refusal that took
	// no effect. Its text gives the cause and the next step.
	Err      error
	Position Position
}

// Position is the point in a queue's history at which a Result was true.
type Position struct {
	Queue string
	Group api.GroupID
	Index uint64
}

// Backend is the cluster behind a server.
type Backend interface {
	// Submit never blocks. Calls to one queue run in the order submitted, at most
	// once. It keeps each Command, but not the slice.
	Submit(calls []Call)
	// IsQueueKnown reports whether a queue existed a moment ago. It never blocks, and is only a hint.
	IsQueueKnown(name string) bool
	// Watch calls wake at most once, when the queue may have news after a Result,
	// a Missing one too. A wake may be spurious.
	Watch(after Position, wake func()) (cancel func())
	// Delete deletes the queues, and counts those that existed.
	Delete(ctx context.Context, names []string) (deleted int, err error)
	// Queues lists all names, linearizably and in no order.
	Queues(ctx context.Context) ([]string, error)
}

var (
	// ErrNotApplied means that a command took no effect, and is safe to retry.
	ErrNotApplied = errors.New("the command took no effect")
	// ErrOutcomeUnknown means that a command may or may not have taken effect.
	ErrOutcomeUnknown = errors.New("the command may or may not have taken effect")
)
