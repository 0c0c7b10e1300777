package resp

import (
	"math"
	"time"

	"github.com/requorum/requorum/cluster/queue"
)

func (p *parser) groupAndConsumer() {
	p.group()
	p.consumer()
}

func (p *parser) xack() {
	p.group()
	p.idsToEnd()
}

func (p *parser) xackdel() {
	p.group()
	p.xdelex()
}

// groupPosition is the grammar of XGROUP CREATE and XGROUP SETID.
func (p *parser) groupPosition() {
	c := &p.command
	creating := c.Op == queue.OpCreateGroup
	p.group()
	position, options := p.word(), len(p.rest)
	for p.more() {
		switch {
		case creating && p.option("mkstream", 0):
			p.create = true
		case p.option("entriesread", 1):
			c.Counter = p.atLeast(queue.Unset, "ERR value for ENTRIESREAD must be positive or -1")
		default:
			p.failSubcommand()
		}
	}
	switch {
	case options > 3:
		p.failSubcommand()
	case string(position) == "$":
		c.Flags |= queue.AtEnd
	case creating:
		c.ID = p.idFrom(position, 0)
	default:
		c.ID = p.boundFrom(position, 0)
	}
}

func (p *parser) xpending() {
	c := &p.command
	p.group()
	if !p.more() {
		return
	}
	c.Op = queue.OpPendingRange
	p.require(len(p.rest) >= 3 && len(p.rest) <= 6, errSyntax)
	if p.option("idle", 1) {
		c.MinIdleMs = p.integer(errInteger)
	}
	start, end := p.word(), p.word()
	c.Count = p.integer(errInteger)
	c.ID, c.End = p.rangeStart(start), p.rangeEnd(end)
	if p.more() {
		c.Flags |= queue.OneConsumer
		p.consumer()
	}
	p.rest = nil // Redis ignores up to two more words.
}

func (p *parser) xclaim() {
	c := &p.command
	p.groupAndConsumer()
	c.MinIdleMs, c.TimeMs = p.integer("ERR Invalid min-idle-time argument for XCLAIM"), queue.Unset
	for p.more() {
		id, valid := parseID(p.rest[0], 0)
		if !valid {
			break
		}
		c.IDs, p.rest = append(c.IDs, id), p.rest[1:]
	}
	for p.more() {
		switch {
		case p.flag("force", queue.Force), p.flag("justid", queue.JustID):
		case p.option("idle", 1):
			c.TimeMs = p.integer("ERR Invalid IDLE option argument for XCLAIM")
			c.Flags |= queue.RelativeTime
		case p.option("time", 1):
			c.TimeMs = p.integer("ERR Invalid TIME option argument for XCLAIM")
			c.Flags &^= queue.RelativeTime
		case p.option("retrycount", 1):
			c.Counter = p.integer("ERR Invalid RETRYCOUNT option argument for XCLAIM")
		case p.option("lastid", 1):
			c.ID = p.id()
		default:
			p.fail(refuse("ERR Unrecognized XCLAIM option '%s'", clip(p.word())))
		}
	}
}

func (p *parser) xautoclaim() {
	const defaultCount, maxCount, invalidCount = 100, math.MaxInt64 / 16, "ERR COUNT must be > 0"
	c := &p.command
	p.groupAndConsumer()
	c.MinIdleMs = p.integer("ERR Invalid min-idle-time argument for XAUTOCLAIM")
	c.ID, c.Count = p.rangeStart(p.word()), defaultCount
	for p.more() {
		if p.option("count", 1) {
			c.Count = p.integer(invalidCount)
			p.require(c.Count > 0 && c.Count <= maxCount, invalidCount)
		} else {
			p.require(p.flag("justid", queue.JustID), errSyntax)
		}
	}
}

// xread is the grammar of XREAD and XREADGROUP.
func (p *parser) xread() {
	c := &p.command
	var grouped bool
	for !p.option("streams", 1) && p.err == nil {
		switch {
		case p.option("count", 1):
			c.Count = p.integer(errInteger)
		case p.option("block", 1):
			p.blockOption()
		case p.option("group", 2):
			p.requireReadGroup("GROUP")
			p.groupAndConsumer()
			grouped = true
		case p.flag("noack", queue.NoAck):
			p.requireReadGroup("NOACK")
		case p.option("claim", 1):
			p.requireReadGroup("CLAIM")
			p.fail("ERR the CLAIM option of XREADGROUP is not supported; use XAUTOCLAIM")
		default:
			p.fail(errSyntax)
		}
	}
	if len(p.rest)%2 == 1 {
		ids := "ID or '>'"
		if c.Op == queue.OpRead {
			ids = "ID, '+', or '$'"
		}
		p.fail(refuse("ERR Unbalanced '%s' list of streams: for each stream key an %s must be specified.", p.name, ids))
	}
	p.require(grouped || c.Op == queue.OpRead, "ERR Missing GROUP option for XREADGROUP")
	p.streamList()
}

func (p *parser) requireReadGroup(option string) {
	if p.command.Op != queue.OpReadGroup {
		p.fail(refuse("ERR The %s option is only supported by XREADGROUP. You called XREAD instead.", option))
	}
}

func (p *parser) blockOption() {
	const longestMs = math.MaxInt64 / int64(time.Millisecond)
	ms := p.integer("ERR timeout is not an integer or out of range")
	p.require(ms >= 0, "ERR timeout is negative")
	p.blocks, p.timeout = true, time.Duration(min(ms, longestMs))*time.Millisecond
}

// streamList reads the names and then the IDs.
func (p *parser) streamList() {
	p.require(len(p.rest) <= 2*maxQueuesPerCommand, errTooManyQueues)
	names := p.rest[:len(p.rest)/2]
	p.rest = p.rest[len(names):]
	for _, name := range names {
		s := stream{name: p.checkName("queue", name)}
		p.streamPosition(&s)
		p.streams = append(p.streams, s)
	}
	if len(p.streams) == 1 && !p.blocks {
		p.aimAt(&p.streams[0])
	}
}

// aimAt makes the command a plain read of one stream.
func (p *parser) aimAt(s *stream) {
	p.command = s.command(p.command)
	p.step.queue, p.step.history = s.name, s.history
}

func (p *parser) streamPosition(s *stream) {
	grouped := p.command.Op == queue.OpReadGroup
	switch word := p.word(); string(word) {
	case ">":
		s.flags = queue.Undelivered
		p.require(grouped, "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.")
	case "$", "+":
		if s.flags = queue.AtEnd; word[0] == '+' {
			s.flags = queue.LastEntry
		}
		if grouped {
			p.fail(refuse("ERR The %[1]s ID is meaningless in the context of XREADGROUP: you want to read the history of this "+
				"consumer by specifying a proper ID, or use the > ID to get new messages. The %[1]s ID would just return an empty result set.", word))
		}
	default:
		s.after, s.history = p.idFrom(word, 0), grouped
	}
}
