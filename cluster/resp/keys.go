package resp

import (
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp/wire"
)

func queueNames(words [][]byte) ([]string, error) {
	if len(words) > maxQueuesPerCommand {
		return nil, errTooManyQueues
	}
	var p parser
	names := make([]string, len(words))
	for i, word := range words {
		names[i] = p.checkName("queue", word)
	}
	return names, p.err
}

func (c *connection) del(args [][]byte) error {
	names, err := queueNames(args[1:])
	if err == nil {
		err = c.settle()
	}
	if err != nil {
		return err
	}
	slices.Sort(names)
	var extraTime time.Duration
	if !c.isPipelined() {
		extraTime = time.Duration(len(names)) * deleteTimePerQueue
	}
	c.hasWritten = true
	ctx, cancel := c.withDeadline(extraTime)
	defer cancel()
	deleted, err := c.server.backend.Delete(ctx, slices.Compact(names))
	if err == nil {
		c.excludeStep()
		c.respondInt(deleted)
	}
	return err
}

func (c *connection) exists(args [][]byte) error {
	names, err := queueNames(args[1:])
	if err != nil {
		return err
	}
	calls := make([]Call, len(names))
	for i, name := range names {
		calls[i] = callFor(name, queue.Command{Op: queue.OpExists})
	}
	results, err := c.ask(calls...)
	if err != nil {
		return err
	}
	var count int
	for _, result := range results {
		if err := failure(result); err != nil {
			return err
		}
		if !result.Missing {
			count++
		}
	}
	c.respondInt(count)
	return nil
}

// listQueues lists all queues, after the connection's earlier commands have finished.
func (c *connection) listQueues() ([]string, error) {
	if err := c.settle(); err != nil {
		return nil, err
	}
	ctx, cancel := c.withDeadline(0)
	defer cancel()
	return c.server.backend.Queues(ctx)
}

// matching lists, in no order, the queues whose names fit a pattern.
func (c *connection) matching(pattern []byte) ([]string, error) {
	if len(pattern) > api.MaxNameBytes {
		return nil, refuse("ERR a pattern may have at most %d bytes", api.MaxNameBytes)
	}
	all, err := c.listQueues()
	var names []string
	for _, name := range all {
		if matches(pattern, name) {
			names = append(names, name)
		}
	}
	return names, err
}

func writeTexts(w *wire.Writer, texts []string) {
	w.Array(len(texts))
	for _, text := range texts {
		w.Text(text)
	}
}

func (c *connection) keys(args [][]byte) error {
	names, err := c.matching(args[1])
	if err == nil {
		slices.Sort(names)
		c.respond(func(w *wire.Writer) { writeTexts(w, names) })
	}
	return err
}

func (c *connection) dbsize([][]byte) error {
	names, err := c.listQueues()
	if err == nil {
		c.respondInt(len(names))
	}
	return err
}

// minScanPage overrides a lower COUNT, which is only a hint, since each call costs a whole listing.
const minScanPage = 1000

// scanPlace orders names for SCAN. It depends on the name alone, so a cursor holds on any
// node and while queues come and go. It is never zero, and fits a JavaScript number.
func scanPlace(name string) uint64 { return uint64(crc32.ChecksumIEEE([]byte(name))) + 1 }

// scanPage keeps the first count names from a cursor on, and any that share the last one's place.
func scanPage(names []string, cursor uint64, count int64) (page []string, next uint64) {
	var places []uint64
	for _, name := range names {
		if place := scanPlace(name); place >= cursor {
			places = append(places, place)
		}
	}
	last := uint64(math.MaxUint64)
	if int64(len(places)) > count {
		slices.Sort(places)
		last, next = places[count-1], places[count-1]+1
	}
	return slices.DeleteFunc(names, func(name string) bool { return scanPlace(name) < cursor || scanPlace(name) > last }), next
}

func (c *connection) scan(args [][]byte) error {
	p := parser{rest: args[1:]}
	cursor, valid := parseUnsigned(p.word())
	p.require(valid, "ERR invalid cursor")
	pattern, streams, count := []byte("*"), true, int64(minScanPage)
	for p.more() {
		switch {
		case p.option("count", 1):
			count = max(p.atLeast(1, errSyntax), minScanPage)
		case p.option("match", 1):
			pattern = p.word()
		case p.option("type", 1):
			streams = is(p.word(), "stream")
		default:
			p.fail(errSyntax)
		}
	}
	var names []string
	if p.err == nil && streams {
		names, p.err = c.matching(pattern)
	}
	if p.err == nil {
		names, cursor = scanPage(names, cursor, count)
		slices.Sort(names)
		c.respond(func(w *wire.Writer) {
			w.Array(2)
			w.Text(strconv.FormatUint(cursor, 10))
			writeTexts(w, names)
		})
	}
	return p.err
}
