package resp

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

const (
	errInteger refusal = "ERR value is not an integer or out of range"
	errID      refusal = "ERR Invalid stream ID specified as stream command argument"
)

// parser turns the words of a stream command into a queue.Command. It keeps the
// first error and goes on harmlessly, so that a grammar reads top to bottom.
type parser struct {
	name string
	// all is the whole command, and rest the words not yet taken.
	all, rest [][]byte
	err       error

	command queue.Command
	step    step
	create  bool

	// These are for XREAD and XREADGROUP. A timeout of zero is none.
	streams []stream
	blocks  bool
	timeout time.Duration
}

func (p *parser) parse(command *command, args [][]byte, resp3 bool) error {
	c := &p.command
	p.name, p.all, p.rest, p.err = command.name, args, args[command.words():], nil
	p.create, p.streams, p.blocks = false, p.streams[:0], false
	p.step = step{queue: p.step.queue, resp3: resp3}
	*c = queue.Command{Op: command.op, IDs: c.IDs[:0], Body: c.Body[:0], Counter: queue.Unset}
	if resp3 {
		c.Flags = queue.RESP3
	}
	if c.Op != queue.OpRead && c.Op != queue.OpReadGroup {
		p.setQueue(p.word())
	}
	if command.grammar != nil {
		command.grammar(p)
	}
	if p.more() {
		p.fail(errSyntax)
	}
	p.step.op, p.step.group, p.step.ids, p.step.writes = c.Op, c.Group, len(c.IDs), !c.Op.ReadOnly()
	p.step.adds = c.Op == queue.OpAdd
	if p.step.countZero {
		c.Op = queue.OpExists
	}
	return p.err
}

// release lets go of what a large command left behind.
func (p *parser) release() {
	if cap(p.command.Body) > smallBytes || len(p.all) > 1024 {
		*p = parser{}
	}
	p.all, p.rest = nil, nil
}

func (p *parser) setQueue(name []byte) {
	if p.step.queue != string(name) { // Saves an allocation when the queue is the last command's.
		p.step.queue = p.checkName("queue", name)
	}
}

func (p *parser) checkName(what string, name []byte) string {
	if len(name) > api.MaxNameBytes {
		p.fail(refuse("ERR the name of a %s may have at most %d bytes", what, api.MaxNameBytes))
		return ""
	}
	return string(name)
}

func (p *parser) fail(why refusal) {
	if p.err == nil {
		p.err = why
	}
	p.rest = nil
}

func (p *parser) require(condition bool, otherwise refusal) {
	if !condition {
		p.fail(otherwise)
	}
}

func (p *parser) more() bool { return len(p.rest) > 0 }

func (p *parser) word() []byte {
	if !p.more() {
		p.fail(errSyntax)
		return nil
	}
	word := p.rest[0]
	p.rest = p.rest[1:]
	return word
}

// is compares a word with a keyword, in any case.
func is(word []byte, keyword string) bool {
	return len(word) == len(keyword) && bytes.EqualFold(word, []byte(keyword))
}

// option takes the next word if it is that keyword, and enough words follow.
func (p *parser) option(keyword string, values int) bool {
	if len(p.rest) <= values || !is(p.rest[0], keyword) {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

// flag takes the next word if it is that keyword, and sets the flag.
func (p *parser) flag(keyword string, flag queue.Flags) bool {
	found := p.option(keyword, 0)
	if found {
		p.command.Flags |= flag
	}
	return found
}

func (p *parser) group()    { p.command.Group = p.checkName("consumer group", p.word()) }
func (p *parser) consumer() { p.command.Consumer = p.checkName("consumer", p.word()) }

func (p *parser) integer(otherwise refusal) int64 {
	n, valid := parseInteger(p.word())
	p.require(valid, otherwise)
	return n
}

func (p *parser) atLeast(lowest int64, otherwise refusal) int64 {
	n := p.integer(errInteger)
	p.require(n >= lowest, otherwise)
	return n
}

// parseInteger accepts only the shortest decimal form of a number, as Redis does.
func parseInteger(word []byte) (int64, bool) {
	digits := bytes.TrimPrefix(word, []byte("-"))
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' && len(word) > 1 {
		return 0, false
	}
	var n uint64
	for _, digit := range digits {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		n = 10*n + uint64(digit-'0')
	}
	if len(digits) < len(word) {
		return -int64(n), n <= -math.MinInt64
	}
	return int64(n), n <= math.MaxInt64
}

// parseID reads ms-sequence, or ms alone with the given sequence.
func parseID(word []byte, sequence uint64) (queue.ID, bool) {
	const maxLength = 127
	if len(word) > maxLength {
		return queue.ID{}, false
	}
	before, after, dashed := bytes.Cut(word, []byte("-"))
	ms, valid := parseUnsigned(before)
	if valid && dashed {
		sequence, valid = parseUnsigned(after)
	}
	return queue.ID{Ms: ms, Sequence: sequence}, valid
}

func parseUnsigned(word []byte) (uint64, bool) {
	n, err := strconv.ParseUint(string(bytes.TrimPrefix(word, []byte("+"))), 10, 64)
	return n, err == nil
}

func (p *parser) idFrom(word []byte, sequence uint64) queue.ID {
	id, valid := parseID(word, sequence)
	p.require(valid, errID)
	return id
}

func (p *parser) id() queue.ID { return p.idFrom(p.word(), 0) }

// idsToEnd takes all remaining words as IDs.
func (p *parser) idsToEnd() {
	for p.more() {
		p.command.IDs = append(p.command.IDs, p.id())
	}
}

// boundFrom reads an ID, or - or + for the lowest and highest.
func (p *parser) boundFrom(word []byte, sequence uint64) queue.ID {
	switch string(word) {
	case "-":
		return queue.ID{}
	case "+":
		return queue.MaxID
	}
	return p.idFrom(word, sequence)
}

// rangeStart reads the start of a range, which ( makes exclusive.
func (p *parser) rangeStart(word []byte) queue.ID {
	if len(word) < 2 || word[0] != '(' {
		return p.boundFrom(word, 0)
	}
	id := p.idFrom(word[1:], 0)
	p.require(id != queue.MaxID, "ERR invalid start ID for the interval")
	return id.Next()
}

func (p *parser) rangeEnd(word []byte) queue.ID {
	if len(word) < 2 || word[0] != '(' {
		return p.boundFrom(word, math.MaxUint64)
	}
	id := p.idFrom(word[1:], math.MaxUint64)
	p.require(id != queue.ID{}, "ERR invalid end ID for the interval")
	return id.Previous()
}
