package resp

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"
)

// Limits bound what clients can ask of a node. Zero means the default.
type Limits struct {
	// CommandBytes bounds one command, or one transaction. Default 16 MiB.
	CommandBytes int
	// Arguments bounds the words of one command. Default 1,048,576.
	Arguments int
	// PipelineDepth is how many of a connection's commands run at once. Later ones wait. Default 4,096.
	PipelineDepth int
	// ReplyBytes bounds one reply that is put together from several reads. It is also
	// how much a connection may leave unread before its commands wait. Default 128 MiB.
	ReplyBytes int
	// MemoryBytes is how much all connections together may hold before large
	// commands and large replies are refused. Default 1 GiB.
	MemoryBytes int
	// Connections bounds the open connections. Default 10,000.
	Connections int
	// StallTimeout is how long a client may leave a reply unread before it is disconnected. Default 1 minute.
	StallTimeout time.Duration
	// CommandTimeout bounds the time from a command's arrival to its reply. Default 4 s,
	// since go-redis and redis-py resend a pipeline after 5 s.
	CommandTimeout time.Duration
}

// WithDefaults fills in the limits that are zero.
func (l Limits) WithDefaults() Limits {
	return Limits{
		CommandBytes:   cmp.Or(l.CommandBytes, 16<<20),
		Arguments:      cmp.Or(l.Arguments, 1<<20),
		PipelineDepth:  cmp.Or(l.PipelineDepth, 4096),
		ReplyBytes:     cmp.Or(l.ReplyBytes, 128<<20),
		MemoryBytes:    cmp.Or(l.MemoryBytes, 1<<30),
		Connections:    cmp.Or(l.Connections, 10_000),
		StallTimeout:   cmp.Or(l.StallTimeout, time.Minute),
		CommandTimeout: cmp.Or(l.CommandTimeout, 4*time.Second),
	}
}

const (
	// maxBulkyInFlight bounds a connection's running commands whose answers may be large.
	maxBulkyInFlight = 16
	// maxCreationsInFlight bounds a connection's running commands that create a queue. Creation is slow, and
	// thousands that start together finish together, after their deadline. The others wait with no deadline running.
	maxCreationsInFlight = 256
	// smallBytes is the size up to which commands and replies pass even when memory is short.
	smallBytes = 64 << 10
	// maxQueuesPerCommand bounds the queues that one command names.
	maxQueuesPerCommand = 10_000
)

// refusal is the text of an error reply, code first.
type refusal string

func (r refusal) Error() string { return string(r) }

const (
	errSyntax        refusal = "ERR syntax error"
	errMemory        refusal = "OOM this node's clients hold too much memory; retry, or use another node"
	errTooManyQueues refusal = "ERR a command may name at most 10,000 queues"
)

func refuse(format string, values ...any) refusal { return refusal(fmt.Sprintf(format, values...)) }

// memory counts the bytes that all connections hold.
type memory struct {
	used  atomic.Int64
	limit int64
}

func (m *memory) add(bytes int) { m.used.Add(int64(bytes)) }

func (m *memory) plentiful() bool { return m.used.Load() < m.limit/4 }

func (m *memory) short() bool { return m.used.Load() > m.limit }
