package resp

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp/wire"
)

// stream is one of the queues that an XREAD or XREADGROUP names.
type stream struct {
	name    string
	after   queue.ID
	flags   queue.Flags
	history bool

	// position is where the last read found nothing.
	position Position
	unwatch  func()
}

func (s *stream) command(shared queue.Command) queue.Command {
	shared.ID = s.after
	shared.Flags |= s.flags
	return shared
}

func callFor(name string, command queue.Command) Call {
	return Call{Queue: name, Command: command.Append(nil), ReadOnly: command.Op.ReadOnly()}
}

// pieces are parts of one reply, kept uncopied and counted against the node's memory.
type pieces struct {
	memory *memory
	parts  [][]byte
	size   int
}

func (p *pieces) add(part []byte) {
	p.parts = append(p.parts, part)
	p.size += len(part)
	p.memory.add(len(part))
}

func (p *pieces) release() { p.memory.add(-p.size) }

func (p *pieces) squeezed() bool { return p.size > smallBytes && p.memory.short() }

func (c *connection) respondPieces(start func(w *wire.Writer), p *pieces) {
	c.respond(start)
	for _, part := range p.parts {
		c.outbox.send(slices.Clip(part))
	}
}

// failure returns the error in a result, or in its answer.
func failure(result Result) error {
	if result.Err == nil && queue.IsError(result.Reply) {
		return refusal(bytes.TrimSpace(result.Reply[1:]))
	}
	return result.Err
}

// readPages answers a range that may take several answers of the queue's.
func (c *connection) readPages(p *parser) error {
	pages := pieces{memory: &c.server.memory}
	defer pages.release()
	var total int64
	for command, more := p.command, true; more; {
		results, err := c.ask(callFor(p.step.queue, command))
		if err == nil {
			err = failure(results[0])
		}
		if err != nil {
			return err
		}
		var next queue.ID
		var page []byte
		next, page, more = queue.CutCursor(results[0].Reply)
		header, entries, _ := bytes.Cut(bytes.TrimPrefix(page, []byte("*")), []byte("\r\n"))
		count, _ := parseInteger(header) // Zero for a missing queue.
		total += count
		if pages.add(entries); pages.size > c.server.limits.ReplyBytes {
			return tooLarge("reply", c.server.limits.ReplyBytes) + "; ask for less with COUNT"
		} else if pages.squeezed() {
			return errMemory
		}
		if command.Count = max(command.Count-count, 0); command.Flags.Has(queue.Reverse) {
			command.End = next
		} else {
			command.ID = next
		}
	}
	c.respondPieces(func(w *wire.Writer) { w.Array(int(total)) }, &pages)
	return nil
}

// streamsRead is an XREAD or XREADGROUP that may block, or that names several queues.
type streamsRead struct {
	*connection
	shared queue.Command
	// found holds a name and an array of entries for each queue that had any.
	found pieces
	woken chan *stream
	// isBlockLimited is set if the connection's deadline keeps running while the read blocks.
	isBlockLimited bool
}

func (c *connection) readStreams(p *parser) error {
	r := streamsRead{connection: c, shared: p.command, found: pieces{memory: &c.server.memory}}
	defer r.found.release()
	var expired <-chan time.Time
	var limit time.Duration
	limit, r.isBlockLimited = c.getBlockLimit()
	if p.blocks && r.isBlockLimited && (p.timeout == 0 || p.timeout > limit) {
		expired = time.After(limit)
	} else if p.blocks && p.timeout > 0 {
		expired = time.After(p.timeout)
	}
	streams := make([]*stream, len(p.streams))
	for i := range streams {
		streams[i] = &p.streams[i]
	}
	err := r.checkGroups(streams)
	if err == nil {
		err = r.read(streams)
	}
	if err == nil && r.found.size == 0 && p.blocks {
		err = r.block(streams, expired)
	}
	c.hasWritten = c.hasWritten || r.shared.Op == queue.OpReadGroup && r.found.size > 0
	switch {
	case err != nil:
		return err
	case r.found.size > 0:
		c.respondPieces(func(w *wire.Writer) { startStreams(w, len(r.found.parts)/2) }, &r.found)
	case !c.quitting:
		c.respond((*wire.Writer).NullArray)
	}
	return nil
}

// checkGroups makes sure that a wrong name delivers nothing from the other queues.
func (r *streamsRead) checkGroups(streams []*stream) error {
	if r.shared.Op != queue.OpReadGroup || len(streams) == 1 {
		return nil
	}
	for wave := range slices.Chunk(streams, maxBulkyInFlight) {
		results, err := r.askEach(wave, queue.Command{Op: queue.OpCheckGroup, Group: r.shared.Group})
		for i := 0; i < len(results) && err == nil; i++ {
			err = r.failure(wave[i], results[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *streamsRead) askEach(wave []*stream, shared queue.Command) ([]Result, error) {
	calls := make([]Call, len(wave))
	for i, s := range wave {
		calls[i] = callFor(s.name, s.command(shared))
	}
	return r.ask(calls...)
}

func (r *streamsRead) failure(s *stream, result Result) error {
	if result.Err == nil && r.shared.Op == queue.OpReadGroup && (result.Missing || string(result.Reply) == queue.NoGroup) {
		return (&step{op: queue.OpReadGroup, queue: s.name, group: r.shared.Group}).noGroup()
	}
	return failure(result)
}

// read reads each stream once, or as many as fit in a reply.
func (r *streamsRead) read(streams []*stream) (failed error) {
	var delivered bool
	for wave := range slices.Chunk(streams, maxBulkyInFlight) {
		results, err := r.askEach(wave, r.shared)
		if err != nil {
			return err
		}
		for i, s := range wave {
			if err := r.failure(s, results[i]); err == nil {
				delivered = r.collect(s, results[i]) && s.flags.Has(queue.Undelivered) || delivered
			} else if failed == nil || errors.Is(err, ErrOutcomeUnknown) {
				failed = err
			}
		}
		if failed != nil || r.found.size >= r.server.limits.ReplyBytes || r.found.squeezed() {
			break
		}
	}
	if delivered && !errors.Is(failed, ErrOutcomeUnknown) {
		return nil // The client must get what it was handed. Its next call meets the failure before any delivery.
	}
	return failed
}

// collect keeps what a read found, and reports whether that is part of the reply.
func (r *streamsRead) collect(s *stream, result Result) bool {
	cursor, entries, empty := queue.CutCursor(result.Reply)
	if empty || result.Missing {
		if empty {
			s.after = cursor
		}
		s.flags = 0 // $ and + have become an ID.
	} else if s.history || string(entries) != emptyArray {
		name := wire.Writer{RESP3: r.profile.resp3}
		startStream(&name, s.name)
		r.found.add(name.Bytes)
		r.found.add(entries)
		return true
	}
	s.position = result.Position
	return false
}

// block reads again whichever streams have news, until one has entries, the time is up or the client leaves.
func (r *streamsRead) block(streams []*stream, expired <-chan time.Time) error {
	isPipelined := r.isPipelined()
	gone, stopWatching := r.watchForHangUp()
	defer stopWatching()
	r.woken = make(chan *stream, len(streams))
	defer func() {
		for _, s := range streams {
			s.unwatch()
		}
	}()
	for due := streams; r.found.size == 0; {
		r.watch(due)
		select {
		case s := <-r.woken:
			for due = []*stream{s}; len(r.woken) > 0; {
				due = append(due, <-r.woken)
			}
		case <-expired:
			r.excludeBlock()
			return nil
		case <-gone:
			return r.abandonBlock(isPipelined)
		case <-r.draining.Done():
			return r.abandonBlock(isPipelined)
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
		if context.Cause(r.draining) != nil {
			return r.abandonBlock(isPipelined)
		}
		r.excludeBlock()
		if err := r.read(due); err != nil {
			return err
		}
	}
	return nil
}

// excludeBlock restarts the deadline, since the client asked for the wait.
func (r *streamsRead) excludeBlock() {
	if !r.isBlockLimited {
		r.restartDeadline()
	}
}

// abandonBlock ends a blocked read whose client has left, or whose connection is draining. A read that is alone
// gets no reply, so that the client repeats it on a new connection. In a pipeline, that would repeat the writes too.
func (r *streamsRead) abandonBlock(isPipelined bool) error {
	if cause := context.Cause(r.draining); cause != nil && isPipelined {
		r.restartDeadline()
		return cause
	}
	r.quitting = true
	return nil
}

func (r *streamsRead) watch(streams []*stream) {
	for _, s := range streams {
		if s.unwatch != nil {
			s.unwatch()
		}
		s.unwatch = r.server.backend.Watch(s.position, func() { r.woken <- s })
	}
}
