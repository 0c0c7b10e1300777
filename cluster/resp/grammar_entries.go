package resp

import (
	"bytes"
	"slices"

	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp/wire"
)

// trimOptions remembers what has been seen of the options that XADD and XTRIM share.
type trimOptions struct{ approximate, limited, references bool }

func (p *parser) xadd() {
	c := &p.command
	p.create = true
	var trim trimOptions
	for p.more() && !p.flag("*", queue.AutoID) {
		if p.option("nomkstream", 0) {
			p.create = false
		} else if !p.trimOption(&trim) && !p.idempotencyOption() {
			p.explicitID()
			break
		}
	}
	p.checkTrim(trim)
	if len(p.rest) == 0 || len(p.rest)%2 == 1 {
		p.fail(wrongArity(p.name))
	}
	p.require(c.ID != queue.ID{} || c.Flags.Has(queue.AutoID|queue.AutoSequence),
		"ERR The ID specified in XADD must be greater than 0-0")
	if c.Flags.Has(queue.Idempotent) && c.Token == nil {
		c.Token = contentToken(p.rest)
	}
	body := wire.Writer{Bytes: c.Body}
	body.Array(len(p.rest))
	for _, word := range p.rest {
		body.Bulk(word)
	}
	c.Body, p.rest = body.Bytes, nil
}

func (p *parser) explicitID() {
	c := &p.command
	word, automatic := bytes.CutSuffix(p.word(), []byte("-*"))
	if automatic {
		c.Flags |= queue.AutoSequence
		p.require(!bytes.Contains(word, []byte("-")), errID)
	}
	c.ID = p.idFrom(word, 0)
	p.require(!c.Flags.Has(queue.Idempotent), "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs")
}

func (p *parser) idempotencyOption() bool {
	c := &p.command
	keyword := "IDMP"
	if !p.option(keyword, 2) {
		if keyword = "IDMPAUTO"; !p.option(keyword, 1) {
			return false
		}
	}
	p.require(!c.Flags.Has(queue.Idempotent), "ERR syntax error, IDMP/IDMPAUTO specified multiple times")
	c.Flags |= queue.Idempotent
	digest := func(what string) []byte {
		word := p.word()
		if len(word) == 0 {
			p.fail(refuse("ERR syntax error, %s requires a non-empty %s ID", keyword, what))
		}
		return queue.Digest(word)
	}
	if c.Producer = digest("producer"); keyword == "IDMP" {
		c.Token = digest("idempotent")
	}
	return true
}

// contentToken identifies an entry by its pairs, in whatever order they come.
func contentToken(words [][]byte) []byte {
	var pairs [][]byte
	for pair := range slices.Chunk(words, 2) {
		var w wire.Writer
		w.Bulk(pair[0])
		w.Bulk(pair[1])
		pairs = append(pairs, w.Bytes)
	}
	slices.SortFunc(pairs, bytes.Compare)
	return queue.Digest(slices.Concat(pairs...))
}

func (p *parser) xtrim() {
	var trim trimOptions
	for p.more() {
		p.require(p.trimOption(&trim), errSyntax)
	}
	p.require(p.command.Count > 0 || p.command.Flags.Has(queue.TrimLength|queue.TrimID),
		"ERR syntax error, XTRIM must be called with a trimming strategy")
	p.checkTrim(trim)
}

func (p *parser) trimOption(trim *trimOptions) bool {
	c := &p.command
	switch {
	case p.option("maxlen", 1):
		p.trimStrategy(trim, queue.TrimLength)
		c.Length = p.atLeast(0, "ERR The MAXLEN argument must be >= 0.")
	case p.option("minid", 1):
		p.trimStrategy(trim, queue.TrimID)
		c.End = p.id()
	case p.option("limit", 1):
		c.Count, trim.limited = p.atLeast(0, "ERR The LIMIT argument must be >= 0."), true
	case !trim.references && p.referenceOption():
		trim.references = true
	default:
		return false
	}
	return true
}

func (p *parser) trimStrategy(trim *trimOptions, strategy queue.Flags) {
	p.require(!p.command.Flags.Has(queue.TrimLength|queue.TrimID),
		"ERR syntax error, MAXLEN and MINID options at the same time are not compatible")
	p.command.Flags |= strategy
	if trim.approximate = p.option("~", 1); !trim.approximate {
		p.option("=", 1)
	}
}

func (p *parser) checkTrim(trim trimOptions) {
	const defaultLimit = 10_000 // As in Redis.
	c := &p.command
	p.require(c.Count == 0 || c.Flags.Has(queue.TrimLength|queue.TrimID),
		"ERR syntax error, LIMIT cannot be used without specifying a trimming strategy")
	p.require(!trim.limited || trim.approximate, "ERR syntax error, LIMIT cannot be used without the special ~ option")
	if trim.approximate && !trim.limited {
		c.Count = defaultLimit
	}
}

func (p *parser) referenceOption() bool {
	return p.option("keepref", 0) || p.flag("delref", queue.DeleteReferences) || p.flag("acked", queue.OnlyAcknowledged)
}

func (p *parser) xdelex() {
	var references bool
	var ids [][]byte
	for p.more() {
		switch {
		case !references && p.referenceOption():
			references = true
		case p.option("ids", 1):
			const invalid = "ERR Number of IDs must be a positive integer"
			n := p.integer(invalid)
			p.require(n > 0, invalid)
			p.require(n <= int64(len(p.rest)), "ERR The `numids` parameter must match the number of arguments")
			if p.err == nil {
				ids, p.rest = p.rest[:n], p.rest[n:]
			}
		default:
			p.fail(errSyntax)
		}
	}
	p.require(ids != nil, "ERR IDS option is required")
	p.rest = ids
	p.idsToEnd()
}

func (p *parser) xrange() {
	start, end := p.word(), p.word()
	p.rangeOptions(start, end)
}

func (p *parser) xrevrange() {
	p.command.Flags |= queue.Reverse
	end, start := p.word(), p.word()
	p.rangeOptions(start, end)
}

func (p *parser) rangeOptions(start, end []byte) {
	c := &p.command
	c.ID, c.End = p.rangeStart(start), p.rangeEnd(end)
	for p.option("count", 1) {
		c.Count = p.integer(errInteger)
		p.step.countZero = c.Count <= 0
	}
}

// needsPages reports whether a range might be too long for one answer. Short ones are pipelined instead.
func (p *parser) needsPages() bool {
	const short = 100
	c := &p.command
	return c.Op == queue.OpRange && c.ID != c.End && (c.Count == 0 || c.Count > short)
}

func (p *parser) xsetid() {
	c := &p.command
	c.ID = p.id()
	for p.more() {
		switch {
		case p.option("entriesadded", 1):
			c.Counter = p.atLeast(0, "ERR entries_added must be positive")
		case p.option("maxdeletedid", 1):
			c.End = p.id()
			p.require(!c.ID.Less(c.End), "ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id")
		default:
			p.fail(errSyntax)
		}
	}
}

func (p *parser) xcfgset() {
	c := &p.command
	p.require(p.more(), "ERR At least one parameter must be specified")
	setting := func(name string, earlier, highest int64, unit string) int64 {
		p.require(earlier == 0, refuse("ERR %s specified multiple times", name))
		n := p.integer(errInteger)
		p.require(n >= 1 && n <= highest, refuse("ERR %s must be between 1 and %d %s", name, highest, unit))
		return n
	}
	for p.more() {
		switch {
		case p.option("idmp-duration", 1):
			c.TimeMs = 1000 * setting("IDMP-DURATION", c.TimeMs, 86_400, "seconds")
		case p.option("idmp-maxsize", 1):
			c.Length = setting("IDMP-MAXSIZE", c.Length, 10_000, "entries")
		default:
			p.fail(errSyntax)
		}
	}
}

func (p *parser) xinfoStream() {
	const defaultCount = 10
	c := &p.command
	if !p.more() {
		return
	}
	c.Op, c.Count = queue.OpFullStreamInfo, defaultCount
	if !p.option("full", 0) || p.more() && (len(p.rest) != 2 || !p.option("count", 1)) {
		p.failSubcommand()
	} else if p.more() {
		if count := p.integer(errInteger); count >= 0 {
			c.Count = count
		}
	}
}

func (p *parser) failSubcommand() {
	p.fail(refuse("ERR unknown subcommand or wrong number of arguments for '%s'. Try %s HELP.", p.all[1], bytes.ToUpper(p.all[0])))
}
