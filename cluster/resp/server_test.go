package resp

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/internal/testneed"
)

func TestGoRedisPublishesAndConsumes(t *testing.T) {
	for _, protocol := range []int{2, 3} {
		ctx := t.Context()
		db := redis.NewClient(&redis.Options{Addr: streams(t).address, Protocol: protocol, ClientName: "shop"})
		require.NoError(t, db.XGroupCreateMkStream(ctx, "q", "g", "$").Err())
		id, err := db.XAdd(ctx, &redis.XAddArgs{Stream: "q", Values: []string{"f", "v"}}).Result()
		require.NoError(t, err)
		read, err := db.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{"q", ">"}}).Result()
		require.NoError(t, err)
		require.Equal(t, id, read[0].Messages[0].ID)
		require.Equal(t, "v", read[0].Messages[0].Values["f"])
		require.Equal(t, id, db.XPending(ctx, "q", "g").Val().Lower)
		require.EqualValues(t, 1, db.XInfoStreamFull(ctx, "q", 0).Val().Groups[0].PelCount)
		require.EqualValues(t, 1, db.XAck(ctx, "q", "g", id).Val())
		require.True(t, db.Command(ctx).Val()["xlen"].ReadOnly)
		require.Equal(t, "shop", db.ClientInfo(ctx).Val().Name)
		require.Contains(t, db.ClientList(ctx).Val(), "lib-name=go-redis")
		require.Equal(t, map[string]string{"loading": "0"}, db.InfoMap(ctx, "persistence").Val()["Persistence"])
		require.NoError(t, db.Close())
	}
}

func TestRedisPrograms(t *testing.T) {
	r := streams(t)
	host, port, err := net.SplitHostPort(r.address)
	require.NoError(t, err)
	run := func(program, arguments string) string {
		output, err := exec.Command(testneed.Program(t, program), append([]string{"-h", host, "-p", port}, strings.Fields(arguments)...)...).Output()
		require.NoError(t, err)
		return string(output)
	}
	require.Equal(t, "1-1\n", run("redis-cli", "-3 XADD q 1-1 f v"))
	run("redis-benchmark", "-n 1000 -c 2 -P 10 XADD q * f v")
	require.Equal(t, "1001\n", run("redis-cli", "XLEN q"))
	require.Equal(t, "q\n", run("redis-cli", "--scan"))
}

func TestServerDescribesItself(t *testing.T) {
	streams(t).connect(t).expect("CLIENT ID", "1",
		"HELLO", "[server requorum version 8.6.0 proto 2 id 1 mode standalone role master modules []]",
		"xinfo help", "[XINFO takes these subcommands, with Redis's arguments: CONSUMERS GROUPS HELP STREAM]")
}

func TestPipelineRunsWithoutWaitingAndAnswersInOrder(t *testing.T) {
	r := streams(t)
	c := r.connect(t)
	r.pause(true)
	c.send("XADD a 1 f v", "PING", "XADD b 2 f v", "XLEN a", "KEYS *")
	r.eventually(t, func() bool { return len(r.held) == 3 })
	r.locked(func() { r.held[0], r.held[1] = r.held[1], r.held[0] })
	r.pause(false)
	c.expectReplies("1-0", "PONG", "2-0", "1", "[a b]")
}

func TestRepliesArriveAfterTheClientStopsSending(t *testing.T) {
	c := streams(t).connect(t)
	c.write([]byte("XADD q 1 f v\r\n\r\nxlen\tq\nECHO \"a b\"\n"))
	require.NoError(t, c.socket.(*net.TCPConn).CloseWrite())
	c.expectReplies("1-0", "1", "ERR quotes are not supported in inline commands; use redis-cli")
	c.expectHangUp()
}

func TestNothingRunsAfterQuitOrNonsense(t *testing.T) {
	r := streams(t)
	for first, reply := range map[string]string{
		"QUIT\r\n":            "OK",
		"*1\r\n$x\r\n":        "ERR Protocol error: invalid bulk length",
		"POST / HTTP/1.1\r\n": "ERR Protocol error: this port speaks Redis's protocol, not HTTP",
	} {
		c := r.connect(t)
		c.write([]byte(first + "XADD q * f v\r\n"))
		c.expectReplies(reply)
		c.expectHangUp()
	}
	r.connect(t).expect("DBSIZE", "0")
}

func TestBlockedReadRunsAgainOnlyWhenWoken(t *testing.T) {
	r := streams(t)
	reader, writer := r.connect(t), r.connect(t)
	writer.expect("XADD a 1 f old", "1-0")
	reader.send("XREAD BLOCK 0 STREAMS a b $ $", "XLEN b")
	r.awaitWatchers(t, 2)
	r.locked(func() { r.announce("a") })
	r.awaitWatchers(t, 2)
	writer.expect("XADD b 5 f new", "5-0")
	reader.expectReplies("[[b [[5-0 [f new]]]]]", "1")
	r.awaitWatchers(t, 0)
	r.locked(func() { require.Equal(t, 7, r.calls, "two writes, two reads, one for each wake, and XLEN") })

	reader.send("XREAD BLOCK 0 STREAMS a $")
	r.awaitWatchers(t, 1)
	writer.expect("XADD a 2 f new", "2-0")
	reader.expectReplies("[[a [[2-0 [f new]]]]]")
}

func TestBlockedConsumers(t *testing.T) {
	r := streams(t)
	admin, leaver, stayer := r.connect(t), r.connect(t), r.connect(t)
	admin.expect("XGROUP CREATE q g $ MKSTREAM", "OK")
	leaver.send("XREADGROUP GROUP g leaver BLOCK 0 STREAMS q >", "PING")
	stayer.send("XREADGROUP GROUP g stayer BLOCK 0 STREAMS q >", "XREADGROUP GROUP g stayer BLOCK 0 STREAMS q >")
	r.awaitWatchers(t, 2)
	require.NoError(t, leaver.socket.Close())
	r.awaitWatchers(t, 1)
	admin.expect("XADD q 1 f v", "1-0")
	stayer.expectReplies("[[q [[1-0 [f v]]]]]")
	r.awaitWatchers(t, 1)
	admin.expect("XGROUP DESTROY q g", "1")
	stayer.expectReplies("NOGROUP No such key 'q' or consumer group 'g' in XREADGROUP with GROUP option")

	start := time.Now()
	stayer.expect("XREAD BLOCK 30 STREAMS q $", "nil")
	require.GreaterOrEqual(t, time.Since(start), 30*time.Millisecond)
	stayer.send("XREAD BLOCK 0 STREAMS q $") // Close must end this one.
	r.awaitWatchers(t, 1)
}

func TestUnavailableQueueIsNeverEmpty(t *testing.T) {
	r := streams(t)
	c := r.connect(t)
	c.expect("XGROUP CREATE up g 0 MKSTREAM", "OK", "XADD up 1 f v", "1-0")
	for code, err := range map[string]error{
		"TRYAGAIN":  fmt.Errorf("no leader: %w", ErrNotApplied),
		"UNCERTAIN": fmt.Errorf("no answer: %w", ErrOutcomeUnknown),
		"ERR":       errors.New("disk full"),
	} {
		r.locked(func() { r.failures["q"] = err })
		for _, line := range []string{
			"XADD q * f v", "XLEN q", "XRANGE q - +", "XRANGE q - + COUNT 1", "XREAD STREAMS q 0", "XREAD STREAMS up q 0 0",
			"XREAD BLOCK 1 STREAMS q $", "XREADGROUP GROUP g c STREAMS q >", "XREADGROUP GROUP g c STREAMS up q > >",
			"XACK q g 1", "XPENDING q g", "EXISTS up q", "TYPE q",
		} {
			c.expect(line, code+" "+err.Error())
		}
	}
	c.expect("XPENDING up g", "[0 nil nil nil]")
}

func TestDeliveredEntriesReachTheClientWhenAnotherQueueFails(t *testing.T) {
	r := streams(t)
	c := r.connect(t)
	c.expect("XGROUP CREATE a g 0 MKSTREAM", "OK", "XGROUP CREATE b g 0 MKSTREAM", "OK", "XADD a 1 f v", "1-0")
	r.pause(true)
	c.send("XREADGROUP GROUP g c NOACK STREAMS a b > >")
	r.eventually(t, func() bool { return len(r.held) == 2 })
	r.locked(func() { // Let the check pass, and fail the read.
		r.paused = false
		r.runHeld()
		r.failures["b"] = ErrNotApplied
	})
	c.expectReplies("[[a [[1-0 [f v]]]]]")
}

func TestGoRedisDoesNotRepeatAPipelineThatPartlyRan(t *testing.T) {
	r, ctx := streams(t), t.Context()
	r.locked(func() { r.failures["down"] = ErrNotApplied })
	db := redis.NewClient(&redis.Options{Addr: r.address})
	for _, first := range []func(redis.Pipeliner){
		func(p redis.Pipeliner) { p.Do(ctx, "XADD", "down", "*", "f", "v") },
		func(p redis.Pipeliner) { p.XRange(ctx, "down", "-", "+") },
	} {
		pipeline := db.Pipeline()
		first(pipeline)
		pipeline.Do(ctx, "XADD", "up", "*", "f", "v")
		_, err := pipeline.Exec(ctx)
		require.EqualError(t, err, "NOTAPPLIED "+ErrNotApplied.Error())
	}
	require.EqualValues(t, 2, db.XLen(ctx, "up").Val())
	require.NoError(t, db.Close())
}

func TestTransactionIsOneCommandOnOneQueue(t *testing.T) {
	const aborted = "EXECABORT Transaction discarded because of previous errors."
	r := streams(t)
	c := r.connect(t)
	for _, other := range []string{"XADD b 1 f v", "XREAD STREAMS a b 0 0", "EXISTS a b", "DEL a"} {
		c.expect("MULTI", "OK", "XADD a 1 f v", "QUEUED")
		require.Regexp(t, "^CROSSSLOT|^ERR DEL cannot be part", c.do(other))
		c.expect("EXEC", aborted)
	}
	c.expect("MULTI", "OK", "XADD a 1 f v", "QUEUED", "XLEN a", "QUEUED", "EXEC", "[1-0 1]")
	r.locked(func() { require.Equal(t, 1, r.calls) })
}

func TestQueueDropsWhatEveryGroupHasAcknowledged(t *testing.T) {
	c := newRig(t, api.Kind_KIND_QUEUE, Limits{}).connect(t)
	ids := func() (ids []string) {
		c.send("XRANGE q - +")
		for _, entry := range c.read().Items {
			ids = append(ids, entry.Items[0].Text)
		}
		return ids
	}
	c.expect("XADD q 1 f v", "1-0", "XGROUP CREATE q g $", "OK", "XGROUP CREATE q h $", "OK",
		"XADD q 2 f v", "2-0", "XADD q 3 f v", "3-0", "XADD q 4 f v", "4-0", "XADD q 5 f v", "5-0")
	c.do("XREADGROUP GROUP g c STREAMS q >")
	c.expect("XACK q g 2 3 4", "3", "XLEN q", "5")
	c.do("XREADGROUP GROUP h c COUNT 2 STREAMS q >")
	c.expect("XACK q h 3", "1")
	require.Equal(t, []string{"1-0", "2-0", "4-0", "5-0"}, ids())
	c.expect("XGROUP DESTROY q h", "1")
	require.Equal(t, []string{"1-0", "5-0"}, ids(), "1 was never delivered, and 5 is pending")
	c.expect("XADD q 6 f v", "6-0", "XREADGROUP GROUP g c NOACK STREAMS q >", "[[q [[6-0 [f v]]]]]", "XGROUP DESTROY q g", "1")
	require.Equal(t, []string{"1-0", "5-0"}, ids())
}
