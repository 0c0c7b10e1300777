package resp

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/requorum/requorum/cluster/resp/wire"
)

// reply is one place in the order of a connection's replies.
type reply struct {
	step   step
	result Result
	ready  bool
	size   int
	next   *reply

	outbox *outbox
	// done is r.finish, bound once for all the commands that reuse r.
	done func(Result)
}

var replyPool = sync.Pool{New: func() any {
	r := new(reply)
	r.done = r.finish
	return r
}}

// outbox keeps a connection's replies in order, and holds back its commands while too much is outstanding.
type outbox struct {
	limits Limits
	memory *memory
	// hasPendingInput is set while input has arrived that is not yet in the list, and may hold a write.
	hasPendingInput atomic.Bool
	// hasFailure is set when a command finds its queue unavailable, until the connection's deadline restarts.
	hasFailure atomic.Bool

	mu sync.Mutex
	// sendable wakes the writer, and roomy the reader.
	sendable, roomy          sync.Cond
	head, tail               *reply
	held                     int
	running, bulky, creating int
	// writes counts the commands in the list that may change a queue.
	writes int
	// ended: no more replies will be added. broken: none will be sent.
	ended, broken bool
}

func (o *outbox) init(limits Limits, memory *memory) {
	o.limits, o.memory = limits, memory
	o.sendable.L, o.roomy.L = &o.mu, &o.mu
}

func (o *outbox) hold(bytes int) {
	if !o.broken {
		o.held += bytes
		o.memory.add(bytes)
	}
}

func (o *outbox) hasRoom() bool {
	return o.held == 0 ||
		o.running < o.limits.PipelineDepth && o.bulky < maxBulkyInFlight && o.creating < maxCreationsInFlight &&
			o.held < o.limits.ReplyBytes && !o.memory.short()
}

func (o *outbox) idle() bool { return o.running == 0 }

// await waits for a condition, calling beforeWaiting first if it must wait. It reports whether the client is still there.
func (o *outbox) await(condition func(*outbox) bool, beforeWaiting func()) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !condition(o) {
		o.mu.Unlock()
		beforeWaiting()
		o.mu.Lock()
	}
	for !o.broken && !condition(o) {
		o.roomy.Wait()
	}
	return !o.broken
}

func (o *outbox) push(s step, size int) *reply {
	r := replyPool.Get().(*reply)
	r.step, r.size, r.outbox = s, size+s.size(), o
	o.hold(r.size)
	if o.head == nil {
		o.head = r
	} else {
		o.tail.next = r
	}
	o.tail = r
	if s.writes {
		o.writes++
	}
	return r
}

// expect reserves the next place for the result of a command of that size.
func (o *outbox) expect(s step, size int) (done func(Result)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running++
	if s.op.Bulky() {
		o.bulky++
	}
	if s.creates {
		o.creating++
	}
	return o.push(s, size).done
}

// send adds finished bytes, and keeps them.
func (o *outbox) send(encoded []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	r := o.push(step{}, cap(encoded))
	r.result.Reply, r.ready = encoded, true
	if r == o.head {
		o.sendable.Signal()
	}
}

func (r *reply) finish(result Result) {
	o := r.outbox
	o.recordFailure(result.Err)
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(result.Reply) > smallBytes && o.memory.short() {
		result = Result{Err: droppedReply(r.step.writes)}
	}
	size := len(result.Reply) + r.step.size()
	o.hold(size - r.size)
	r.result, r.size, r.ready = result, size, true
	o.running--
	if r.step.op.Bulky() {
		o.bulky--
	}
	if r.step.creates {
		o.creating--
	}
	if r == o.head {
		o.sendable.Signal()
	}
	o.roomy.Signal()
}

func (o *outbox) recordFailure(err error) {
	if err != nil && (errors.Is(err, ErrNotApplied) || errors.Is(err, ErrOutcomeUnknown)) {
		o.hasFailure.Store(true)
	}
}

func droppedReply(wrote bool) error {
	if wrote {
		return fmt.Errorf("%w: its reply was dropped, because this node's clients hold too much memory; "+
			"read this consumer's pending entries", ErrOutcomeUnknown)
	}
	return errMemory
}

// end lets the writer stop once all is sent.
func (o *outbox) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ended = true
	o.sendable.Signal()
}

// abandon stops the writer at once, and gives back the memory.
func (o *outbox) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.hold(-o.held)
	o.broken = true
	o.sendable.Signal()
	o.roomy.Signal()
}

// take releases the bytes just sent, and waits for the next run of finished replies. It returns nil at the end.
func (o *outbox) take(sent int, run []*reply) []*reply {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.hold(-sent)
	o.roomy.Signal()
	for o.broken || o.head == nil || !o.head.ready {
		if o.broken || o.head == nil && o.ended {
			return nil
		}
		o.sendable.Wait()
	}
	for ; o.head != nil && o.head.ready && len(run) < o.limits.PipelineDepth; o.head = o.head.next {
		r := o.head
		if r.step.writes {
			o.writes--
		}
		if r.result.Err != nil && (o.writes > 0 || o.hasPendingInput.Load()) {
			r.result.Err = withoutRetry(r.result.Err)
		}
		run = append(run, r)
	}
	return run
}

// writeTo sends replies until the outbox has ended or the client fails.
func (o *outbox) writeTo(client io.Writer) error {
	buffered := bufio.NewWriterSize(client, readBufferBytes)
	var w wire.Writer
	for run := o.take(0, nil); run != nil; {
		var sent int
		for _, r := range run {
			w.Bytes = buffered.AvailableBuffer()
			rest := r.step.render(&w, r.result)
			_, _ = buffered.Write(w.Bytes) // Flush reports any failure.
			_, _ = buffered.Write(rest)
			sent += r.size
			*r = reply{done: r.done}
			replyPool.Put(r)
		}
		w.Bytes = nil
		if err := buffered.Flush(); err != nil {
			return err
		}
		run = o.take(sent, run[:0])
	}
	return nil
}
