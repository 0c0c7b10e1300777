// Package system says what the benchmark needs of a message broker. A driver
// only translates these calls. Clocks, windows, payloads, retries, signals and
// the check for lost messages are the harness's, and so the same for all.
package system

import (
	"context"
	"errors"
	"time"
)

// ErrNotApplicable, wrapped or not, is how any call says that the system has no such thing.
var ErrNotApplicable = errors.New("does not apply")

// Founders is how many nodes a cluster starts with, and how many replicas a queue has.
const Founders = 3

// Node numbers a cluster's nodes: the founders from 0, then each spare in turn. There are at most two spares.
type Node int

// Options shape a cluster. Whatever they say, a message is acknowledged only once a majority has synced it to disk.
type Options struct {
	// Dir is an empty folder for data and logs. The harness removes it.
	Dir string
	// TLS encrypts the clients' connections and those between nodes.
	TLS bool
}

// System is a broker under test.
type System interface {
	// Name is as the report shows it, such as "RabbitMQ".
	Name() string
	// Version fails, saying how to install it, if the broker is missing. It is called once, before Start.
	Version(ctx context.Context) (string, error)
	// Start returns a formed cluster of Founders nodes on loopback. If it fails, it leaves nothing running.
	// The cluster outlives the context.
	Start(ctx context.Context, options Options) (Cluster, error)
}

// Cluster is a running broker. Every call returns soon after its context ends.
// Publisher and Client may be called while any other call runs.
type Cluster interface {
	Queues
	Operator
	// PID is that of the process that holds the node's data, not of a script around it.
	// The harness reads its usage, kills it with SIGKILL and freezes it with SIGSTOP.
	PID(node Node) int
	// Close kills every process, frozen ones too, and returns when they are gone.
	Close()
}

// Queues is what applications do. Queue names consist of letters, digits and '-'.
type Queues interface {
	// Create makes the queues of a Set in the fastest known way, each with
	// Founders replicas, and with leaders spread over the nodes.
	Create(ctx context.Context, queues Set) error
	// Publisher opens one connection to that node and no other. It makes one attempt.
	// A system that can drop a message in silence answers it with an error after patience. Others ignore patience.
	Publisher(ctx context.Context, node Node, patience time.Duration) (Publisher, error)
	// Client opens one connection to that node, with the system's usual Go library.
	Client(ctx context.Context, node Node) (Client, error)
	// Consume takes count messages, which are all that the queue holds, on one connection and with at most window
	// unacknowledged. It acknowledges all, and returns when the broker has the last acknowledgement.
	Consume(ctx context.Context, node Node, queue string, count, window int, each Receiver) error
	// ReadBack delivers all that the queues hold, in any order. It is not timed, but should be quick.
	// With keep, each holds under 1,000 messages, which must stay. Without, the queues are not used again.
	ReadBack(ctx context.Context, node Node, queues []string, keep bool, each Receiver) error
}

// ConsumerPreparer is a Cluster whose consumers are costly to make, which an application does only once.
type ConsumerPreparer interface {
	// PrepareConsumer, which is not timed, comes before the Consume with the same arguments.
	PrepareConsumer(ctx context.Context, node Node, queue string, window int) error
}

// Operator is what the person on call does, by the best known procedure. The node via is alive.
type Operator interface {
	// Placements says where each queue is, in the order given. It is not timed.
	Placements(ctx context.Context, via Node, queues []string) ([]Placement, error)
	// Stop shuts all the founders down cleanly, and returns when their processes are gone.
	Stop(ctx context.Context) error
	// Restart starts them again. The harness probes meanwhile, so it need not wait for them to serve.
	Restart(ctx context.Context) error
	// Shrink returns once no queue has the killed or frozen node as a member. It may be repeated after it was cut short.
	Shrink(ctx context.Context, via, gone Node) error
	// AddSpare, which is not timed, follows a Shrink. It readies one more node, as far as that moves no queue.
	// It is the place to forget the node that is gone.
	AddSpare(ctx context.Context, via Node) (Node, error)
	// Regrow returns once the spare is a voting, caught-up member of every queue.
	Regrow(ctx context.Context, via, spare Node) error
	// Recover makes every queue take writes on the survivor alone. The harness
	// probes meanwhile, and stops the clock when every queue has taken one.
	Recover(ctx context.Context, survivor Node, dead []Node) error
}

// Placement is where one queue is.
type Placement struct {
	// Leader is NoLeader if there is none.
	Leader Node
	// Members are those with a vote, the leader included.
	Members []Node
}

// NoLeader stands for the leader of a queue that has none.
const NoLeader Node = -1

// MessageID is the harness's number for a message. It is also in the body, so a driver need not send it.
type MessageID uint64

// Message is one to publish. Its Body is valid only during the call that takes it.
type Message struct {
	ID    MessageID
	Queue string
	Body  []byte
}

// Receiver takes a message that was read. It is safe for concurrent use, and does not keep the body.
type Receiver func(queue string, body []byte)

// Publisher has up to 1,024 messages in flight on one connection. One goroutine uses it. It never sends
// a message twice. After an error from Send or Await it is closed, and what was in flight is in doubt.
type Publisher interface {
	// Send does not wait for the answer, and may buffer the message until Await.
	Send(message Message) error
	// Await sends what is buffered, waits for one answer, and reports it with all others that
	// have arrived. Each message is answered once: with nil if it is stored, or else with why not.
	Await(ctx context.Context, answered func(id MessageID, refusal error)) error
	Close()
}

// Client has one message in flight. One goroutine uses it.
type Client interface {
	// Publish returns nil once the message is stored.
	Publish(ctx context.Context, message Message) error
	Close()
}
