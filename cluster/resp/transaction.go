package resp

import (
	"strings"

	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp/wire"
)

// transaction is the commands between MULTI and EXEC. They go to their one queue as a single command.
type transaction struct {
	step   step
	body   []byte
	create bool
	size   int
	// spoiled is set by any refusal, and makes EXEC run nothing.
	spoiled bool
}

// part is one command of a transaction. It has a reply already if it needs no queue.
type part struct {
	step  step
	reply []byte
}

func (p *part) size() int { return p.step.size() + len(p.reply) }

func (c *connection) multi([][]byte) error {
	if c.transaction != nil {
		c.respond(func(w *wire.Writer) { w.Error("ERR MULTI calls can not be nested") })
		return nil
	}
	c.transaction = &transaction{step: step{op: queue.OpTransaction, resp3: c.profile.resp3}}
	c.respondStatus("OK")
	return nil
}

func (c *connection) enqueue(command *command, args [][]byte) error {
	t, before := c.transaction, len(c.transaction.body)
	next, err := c.plan(command, args)
	if err != nil {
		return err
	}
	size := len(t.body) - before + next.size()
	if limit := c.server.limits.CommandBytes; t.size+size > limit {
		err = tooLarge("transaction", limit)
	} else if t.size > smallBytes && c.server.memory.short() {
		err = errMemory
	}
	if err != nil {
		t.body = t.body[:before]
		return err
	}
	t.size += size
	c.server.memory.add(size)
	t.step.parts = append(t.step.parts, next)
	c.respondStatus("QUEUED")
	return nil
}

// plan adds a command to the transaction's body, or answers it if it needs no queue.
func (c *connection) plan(command *command, args [][]byte) (part, error) {
	t, p := c.transaction, &c.parser
	w := wire.Writer{RESP3: c.profile.resp3}
	if command.answer != nil {
		command.answer(&w, args)
		return part{reply: w.Bytes}, nil
	}
	if command.op == 0 {
		return part{}, refuse("ERR %s cannot be part of a transaction here, only commands on the entries and groups of one queue",
			strings.ToUpper(command.name))
	}
	const errSeveral refusal = "CROSSSLOT a transaction is atomic on one queue only; to move a message, send XADD, wait for its entry ID, " +
		"and only then send XACK or XDEL; do not pipeline them, since the second runs even if the first fails"
	defer p.release()
	if command.op == queue.OpExists && len(args) > 2 {
		return part{}, errSeveral
	}
	if err := p.parse(command, args, c.profile.resp3); err != nil {
		writeError(&w, err) // As in Redis, this fails alone, and only at EXEC.
		return part{reply: w.Bytes}, nil
	}
	if len(p.streams) == 1 {
		p.aimAt(&p.streams[0])
	}
	if len(p.streams) > 1 || t.body != nil && p.step.queue != t.step.queue {
		return part{}, errSeveral
	}
	t.step.queue, t.step.writes, t.create = p.step.queue, t.step.writes || p.step.writes, t.create || p.create
	t.step.adds = t.step.adds || p.step.adds
	t.body = queue.AppendPart(t.body, p.command.Append(nil))
	return part{step: p.step}, nil
}

// discard ends the transaction, if there is one, and returns it.
func (c *connection) discard() *transaction {
	t := c.transaction
	if t != nil {
		c.server.memory.add(-t.size)
		c.transaction = nil
	}
	return t
}

func (c *connection) discardCommand([][]byte) error {
	if c.discard() == nil {
		return refusal("ERR DISCARD without MULTI")
	}
	c.respondStatus("OK")
	return nil
}

func (c *connection) exec([][]byte) error {
	switch t := c.discard(); {
	case t == nil:
		return refusal("ERR EXEC without MULTI")
	case t.spoiled:
		return refusal("EXECABORT Transaction discarded because of previous errors.")
	case t.body == nil:
		c.respond(func(w *wire.Writer) { t.step.renderTransaction(w, Result{}) })
	default:
		command := queue.Command{Op: queue.OpTransaction, Body: t.body}
		c.call(t.step, command.Append(nil), t.create)
	}
	return nil
}

func (s *step) renderTransaction(w *wire.Writer, result Result) {
	if queue.IsError(result.Reply) { // No part is so long that its length starts like an error.
		w.Raw(result.Reply)
		return
	}
	w.Array(len(s.parts))
	answers := result.Reply
	for _, p := range s.parts {
		if p.reply != nil {
			w.Raw(p.reply)
			continue
		}
		result.Reply, answers, _ = queue.CutPart(answers)
		w.Raw(p.step.render(w, result))
	}
}
