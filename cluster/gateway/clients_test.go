package gateway_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/test/bufconn"

	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/wire"
)

// socketBufferBytes is about what the kernel buffers for one TCP connection.
const socketBufferBytes = 4 << 20

// clientHarness is go-redis, with its default timeouts and retries, connected to a server in front of the gateway.
type clientHarness struct {
	*harness
	server    *resp.Server
	client    *redis.Client
	dialCount atomic.Int32
}

func newClientHarness(t *testing.T, options redis.Options, names ...string) *clientHarness {
	h := &clientHarness{harness: newHarness(t, names...)}
	h.update(func() {
		h.getReply = func(command []byte) []byte {
			if bytes.Contains(command, []byte("payload")) {
				return []byte("$3\r\n1-1\r\n")
			}
			return []byte("*0\r\n")
		}
	})
	h.server = resp.NewServer(h.Gateway, resp.Options{Log: slog.New(slog.DiscardHandler)})
	listener := bufconn.Listen(socketBufferBytes)
	go func() { _ = h.server.Serve(listener) }()
	options.Addr = "127.0.0.1:0"
	options.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) {
		h.dialCount.Add(1)
		return listener.DialContext(ctx)
	}
	h.client = redis.NewClient(&options)
	t.Cleanup(func() {
		require.NoError(t, h.client.Close())
		h.server.Close()
	})
	return h
}

func (h *clientHarness) publish(to redis.Cmdable, name string) *redis.StringCmd {
	return to.XAdd(h.t.Context(), &redis.XAddArgs{Stream: name, Values: []string{"m", "payload"}})
}

func (h *clientHarness) requireOneAttempt(name string, expectedCount int) {
	h.t.Helper()
	time.Sleep(settleTime)
	require.Len(h.t, h.getApplied(name), expectedCount)
	require.EqualValues(h.t, 1, h.dialCount.Load(), "connections")
}

func TestGoRedis_PipelineWithStalledCommand_IsNotResent(t *testing.T) {
	for name, addCommands := range map[string]func(context.Context, *clientHarness, redis.Pipeliner){
		"write":    func(_ context.Context, h *clientHarness, pipe redis.Pipeliner) { h.publish(pipe, "silent") },
		"creation": func(_ context.Context, h *clientHarness, pipe redis.Pipeliner) { h.publish(pipe, "new") },
		"delete":   func(ctx context.Context, _ *clientHarness, pipe redis.Pipeliner) { pipe.Del(ctx, "silent") },
		"sequential reads": func(ctx context.Context, _ *clientHarness, pipe redis.Pipeliner) {
			for range 3 {
				pipe.XRange(ctx, "silent", "-", "+")
			}
		},
		"slow reads that succeed": func(ctx context.Context, _ *clientHarness, pipe redis.Pipeliner) {
			for range 3 {
				pipe.XRange(ctx, "slow", "-", "+")
			}
		},
		"blocking read": func(ctx context.Context, _ *clientHarness, pipe redis.Pipeliner) {
			pipe.XRead(ctx, &redis.XReadArgs{Streams: []string{"empty", "0"}, Block: 0})
		},
		"several times the pipeline depth": func(_ context.Context, h *clientHarness, pipe redis.Pipeliner) {
			for range 20_000 {
				h.publish(pipe, "silent")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newClientHarness(t, redis.Options{}, "orders", "silent", "slow", "empty")
				h.setFaults(map[string]fault{"silent": {dropRequest: true}, "": {dropRequest: true}, "slow": {delay: 3 * time.Second}})
				pipe := h.client.Pipeline()
				order := h.publish(pipe, "orders")
				addCommands(t.Context(), h, pipe)
				_, err := pipe.Exec(t.Context())
				require.ErrorAs(t, err, new(redis.Error), "a reply, not a timeout")
				require.NoError(t, order.Err())
				h.publish(pipe, "orders")
				_, err = pipe.Exec(t.Context())
				require.NoError(t, err, "the next pipeline has its own deadline")
				h.requireOneAttempt("orders", 2)
			})
		})
	}
}

func TestGoRedis_WriteBehindFailedRead_IsNotResent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newClientHarness(t, redis.Options{}, "orders", "unavailable", "slow")
		h.setFaults(map[string]fault{"unavailable": {rejection: wire.NoQuorum}, "slow": {delay: 3 * time.Second}})
		pipe := h.client.Pipeline()
		pipe.XLen(t.Context(), "unavailable")
		pipe.XRange(t.Context(), "slow", "-", "+") // The write is still unparsed when the first command fails.
		order := h.publish(pipe, "orders")
		_, err := pipe.Exec(t.Context())
		require.ErrorContains(t, err, "NOTAPPLIED")
		require.NoError(t, order.Err())
		h.requireOneAttempt("orders", 1)
	})
}

func TestGoRedis_SingleWriteWithoutQuorum_IsRetriedByClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newClientHarness(t, redis.Options{}, "orders")
		h.setFaults(map[string]fault{"orders": {rejection: wire.NoQuorum}})
		time.AfterFunc(6*time.Second, func() { h.setFaults(nil) })
		require.NoError(t, h.publish(h.client, "orders").Err())
		h.requireOneAttempt("orders", 1)
	})
}

func TestGoRedis_ReleaseWithShortReadTimeout_GetsReplyInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newClientHarness(t, redis.Options{ReadTimeout: 3 * time.Second}, "orders")
		require.NoError(t, h.client.Do(t.Context(), "CLIENT", "SETINFO", "LIB-VER", "9.21.0").Err())
		h.setFaults(map[string]fault{"orders": {dropResponse: true}})
		require.ErrorContains(t, h.publish(h.client, "orders").Err(), "UNCERTAIN")
		h.requireOneAttempt("orders", 1)
	})
}

func (h *clientHarness) requireLongPipelineSucceeds(commandCount, queueCount int) {
	pipe, startedAt := h.client.Pipeline(), time.Now()
	for i := range commandCount {
		h.publish(pipe, fmt.Sprint("q", i%queueCount))
	}
	_, err := pipe.Exec(h.t.Context())
	require.NoError(h.t, err)
	require.Greater(h.t, time.Since(startedAt), commandTimeout)
}

func TestGoRedis_HealthyPipelineLongerThanCommandTimeout_Succeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newClientHarness(t, redis.Options{ReadTimeout: time.Minute}, "q0")
		h.setFaults(map[string]fault{"q0": {delay: 900 * time.Millisecond}})
		h.requireLongPipelineSucceeds(20_000, 1)
	})
}

func TestGoRedis_BulkCreationLongerThanCommandTimeout_Succeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newClientHarness(t, redis.Options{ReadTimeout: time.Minute})
		var busyUntil time.Time
		h.update(func() {
			h.getFault = func(name string) fault { // The replicas take 500 new queues a second, in order.
				if name == "" {
					return fault{delay: 20 * time.Millisecond}
				}
				delay := max(time.Until(busyUntil), 0) + 2*time.Millisecond
				busyUntil = time.Now().Add(delay)
				return fault{delay: delay}
			}
		})
		h.requireLongPipelineSucceeds(4000, 4000)
	})
}

func TestGoRedis_BlockingRead_IsShortenedOnlyForClientThatWouldResend(t *testing.T) {
	const block = 20 * time.Second
	synctest.Test(t, func(t *testing.T) {
		h := newClientHarness(t, redis.Options{ReadTimeout: time.Minute}, "orders", "empty")
		read := &redis.XReadArgs{Streams: []string{"empty", "0"}, Block: block}
		timePipeline := func() time.Duration {
			pipe, startedAt := h.client.Pipeline(), time.Now()
			blocked, order := pipe.XRead(t.Context(), read), h.publish(pipe, "orders")
			_, _ = pipe.Exec(t.Context())
			require.ErrorIs(t, blocked.Err(), redis.Nil)
			require.NoError(t, order.Err())
			return time.Since(startedAt)
		}
		require.Less(t, timePipeline(), commandTimeout)

		startedAt := time.Now()
		require.ErrorIs(t, h.client.XRead(t.Context(), read).Err(), redis.Nil)
		require.Equal(t, block, time.Since(startedAt), "a read that is alone")

		pipe := h.client.Pipeline() // Pipelines have a pool of their own.
		pipe.Do(t.Context(), "CLIENT", "SETINFO", "LIB-NAME", "ioredis")
		_, err := pipe.Exec(t.Context())
		require.NoError(t, err)
		require.Equal(t, block, timePipeline())
	})
}

func TestGoRedis_GracefulStop_AnswersPipelineInProgress(t *testing.T) {
	for _, count := range []int{1, 10_000} {
		synctest.Test(t, func(t *testing.T) {
			h := newClientHarness(t, redis.Options{}, "orders", "empty")
			h.setFaults(map[string]fault{"orders": {delay: 300 * time.Millisecond}})
			pipe := h.client.Pipeline()
			for range count {
				h.publish(pipe, "orders")
			}
			blocked := pipe.XRead(t.Context(), &redis.XReadArgs{Streams: []string{"empty", "0"}, Block: 0})
			time.AfterFunc(100*time.Millisecond, func() {
				h.server.Drain()
				h.server.Close()
			})
			commands, _ := pipe.Exec(t.Context())
			for _, command := range commands[:count] {
				require.NoError(t, command.Err())
			}
			require.ErrorContains(t, blocked.Err(), "this node is stopping")
			h.requireOneAttempt("orders", count)
		})
	}
}

func TestGoRedis_GracefulStop_DoesNotWaitForIdleOrBlockedClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newClientHarness(t, redis.Options{MaxRetries: -1}, "empty")
		failure := make(chan error)
		go func() {
			failure <- h.client.XRead(t.Context(), &redis.XReadArgs{Streams: []string{"empty", "0"}, Block: 0}).Err()
		}()
		synctest.Wait()
		require.NoError(t, h.client.Ping(t.Context()).Err())
		startedAt := time.Now()
		h.server.Drain()
		require.Less(t, time.Since(startedAt), 200*time.Millisecond)
		require.ErrorContains(t, <-failure, "EOF")
	})
}
