package resp

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

func limited(t *testing.T, limits Limits) rig { return newRig(t, api.Kind_KIND_STREAM, limits) }

func TestOversizedCommandIsRefusedBeforeItArrives(t *testing.T) {
	c := limited(t, Limits{CommandBytes: 2000, Arguments: 10}).connect(t)
	large := encodeLines("XADD q * f " + strings.Repeat("v", 100_000) + " g v")
	c.write(large[:100])
	c.expectReplies("ERR the command is larger than 2000 bytes, which is this node's limit")
	c.write(large[100:])
	c.expect(
		"XADD q *"+strings.Repeat(" f v", 4), "ERR the command has more than 10 arguments, which is this node's limit",
		"XADD "+strings.Repeat("q", 1025)+" * f v", "ERR the name of a queue may have at most 1024 bytes",
		"MULTI", "OK",
		"XADD q * f "+strings.Repeat("v", 1000), "QUEUED",
		"XADD q * f "+strings.Repeat("v", 1000), "ERR the transaction is larger than 2000 bytes, which is this node's limit",
		"EXEC", "EXECABORT Transaction discarded because of previous errors.",
		"DBSIZE", "0",
	)
}

func TestConnectionsAreLimited(t *testing.T) {
	r := limited(t, Limits{Connections: 1})
	first := r.connect(t)
	first.expect("PING", "PONG")
	r.connect(t).expectReplies("ERR max number of clients reached")
	require.NoError(t, first.socket.Close())
	require.Eventually(t, func() bool { return len(r.server.clients()) == 0 }, patience, time.Millisecond)
	r.connect(t).expect("PING", "PONG")
}

func TestDeepPipelineWaitsItsTurn(t *testing.T) {
	for line, depth := range map[string]int{"XLEN q": 50, "XRANGE q - + COUNT 1": maxBulkyInFlight} {
		r := limited(t, Limits{PipelineDepth: 50})
		c := r.connect(t)
		r.pause(true)
		c.send(slices.Repeat([]string{line}, 200)...)
		r.eventually(t, func() bool { return len(r.held) > 0 })
		r.locked(func() { require.Len(t, r.held, depth) })
		r.pause(false)
		for range 200 {
			require.NotEqual(t, "-", c.read().Kind)
		}
	}
}

func TestPipelineMayBeWrittenWholeBeforeAnyReplyIsRead(t *testing.T) {
	c, word := streams(t).connect(t), strings.Repeat("v", 100_000)
	c.send(slices.Repeat([]string{"ECHO " + word}, 300)...) // Far more than the sockets hold.
	c.expectReplies(slices.Repeat([]string{word}, 300)...)
}

func fill(c *client, entries, size int) {
	for i := 1; i <= entries; i++ {
		c.expect(fmt.Sprintf("XADD q %d f %s", i, strings.Repeat("v", size)), fmt.Sprint(i, "-0"))
	}
}

func TestClientThatNeverReadsIsHeldBackAndThenDropped(t *testing.T) {
	r := limited(t, Limits{ReplyBytes: 1 << 20, StallTimeout: 200 * time.Millisecond})
	c := r.connect(t)
	fill(c, 1, 500_000)
	c.send(slices.Repeat([]string{"XRANGE q - + COUNT 1"}, 1000)...)
	require.Eventually(t, func() bool { return len(r.server.clients()) == 0 }, patience, time.Millisecond)
	r.locked(func() { require.Less(t, r.calls, 200) })
}

func TestLargeRequestsAreRefusedWhileMemoryIsShort(t *testing.T) {
	r := limited(t, Limits{MemoryBytes: 8 << 20})
	c, hog := r.connect(t), r.connect(t)
	fill(c, 1, 100_000)
	c.expect("XGROUP CREATE q g 0", "OK")
	r.pause(true)
	hog.send(slices.Repeat([]string{"XADD other * f " + strings.Repeat("v", 60_000)}, 140)...)
	require.Eventually(t, r.server.memory.short, patience, time.Millisecond)
	r.locked(func() { r.held, r.paused = nil, false }) // The hog's commands never finish.

	c.expect("XADD q * f "+strings.Repeat("v", 100_000), string(errMemory),
		"XRANGE q - +", string(errMemory), "XRANGE q - + COUNT 1", string(errMemory), "XLEN q", "1")
	require.Regexp(t, "^UNCERTAIN", c.do("XREADGROUP GROUP g c STREAMS q >"))
}

func TestLongRangeIsReadInPages(t *testing.T) {
	c := limited(t, Limits{ReplyBytes: 40 << 20}).connect(t)
	fill(c, 42, 1<<20)
	for line, ends := range map[string][2]string{"XRANGE q 4 + COUNT 101": {"4-0", "42-0"}, "XREVRANGE q 39 -": {"39-0", "1-0"}} {
		c.send(line)
		entries := c.read().Items
		require.Equal(t, 39, len(entries))
		require.Equal(t, ends, [2]string{entries[0].Items[0].Text, entries[38].Items[0].Text})
	}
	c.expect("XRANGE q - +", "ERR the reply is larger than 41943040 bytes, which is this node's limit; ask for less with COUNT",
		"XRANGE q - + COUNT 100", queue.TooLarge, "XINFO STREAM q FULL COUNT 0", queue.TooLarge, "XGROUP CREATE q g 0", "OK")
	for _, count := range []int{32, 10} {
		c.send("XREADGROUP GROUP g c STREAMS q >")
		require.Equal(t, count, len(c.read().Items[0].Items[1].Items))
	}
}
