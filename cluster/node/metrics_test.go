package node_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/node"
)

// watchedNode is a cluster of one node, with one store and an HTTP listener.
type watchedNode struct {
	cluster
	faults faults
	stall  sync.RWMutex // Held to stall every fsync.
	http   string
	redis  *redis.Client
}

func startWatched(t *testing.T) *watchedNode {
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		return listener
	}
	w := &watchedNode{cluster: cluster{t: t}}
	w.faults.free.Store(50 << 30)
	disk := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			w.stall.RLock()
			defer w.stall.RUnlock()
		}
		return nil
	}))
	config := node.Config{
		Name: "n1", Stores: []string{"/a"}, Listener: listen(), RESP: listen(), HTTP: listen(), Disk: w.faults.wrap(disk), Log: slog.New(slog.DiscardHandler),
	}
	running, err := node.Start(config)
	require.NoError(t, err)
	admin := client.New(nil)
	w.http, w.redis = config.HTTP.Addr().String(), redis.NewClient(&redis.Options{Addr: config.RESP.Addr().String(), MaxRetries: -1})
	t.Cleanup(func() { require.NoError(t, errors.Join(admin.Close(), w.redis.Close(), running.Close())) })

	w.await(`requorum_serving 0`, `requorum_cluster_health{health="unknown"} 1`, `requorum_cluster_health{health="healthy"} 0`)
	require.NoError(t, admin.At(t.Context(), config.Listener.Addr().String(), func(ctx context.Context, a api.AdminClient) error {
		_, err := a.Found(ctx, &api.FoundRequest{})
		return err
	}))
	w.await(`requorum_serving 1`, `requorum_store_responsive{store="/a"} 1`, `requorum_store_failed{store="/a"} 0`)
	require.NoError(t, w.publish())
	return w
}

func (w *watchedNode) publish() error {
	return w.redis.XAdd(w.t.Context(), &redis.XAddArgs{Stream: "q", Values: []string{"m", "1"}}).Err()
}

// await returns the first scrape that has all these lines.
func (w *watchedNode) await(lines ...string) (scraped string) {
	w.t.Helper()
	w.waitUntil("a scrape has "+strings.Join(lines, " and "), func() bool {
		response, err := http.Get("http://" + w.http + "/metrics")
		require.NoError(w.t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(w.t, errors.Join(err, response.Body.Close()))
		scraped = string(body)
		return !slices.ContainsFunc(lines, func(line string) bool { return !strings.Contains(scraped, "\n"+line+"\n") })
	})
	return scraped
}

func TestMetricsShowAFullDiskAndThenAFailedOne(t *testing.T) {
	t.Parallel()
	w := startWatched(t)
	require.Regexp(t, `requorum_store_fsync_seconds_count\{store="/a"\} [1-9]`, w.await(`requorum_quarantined_copies{store="/a"} 0`))
	w.faults.free.Store(1000)
	w.await(`requorum_store_full{store="/a"} 1`, `requorum_store_free_bytes{store="/a"} 1000`)
	w.waitUntil("a publish is refused", func() bool { return w.publish() != nil })
	w.await(`requorum_command_errors_total{kind="refused"} 1`)

	w.faults.failSyncs.Store(new("*.log"))
	w.faults.free.Store(50 << 30) // The node records that it has room again.
	require.NotContains(t, w.await(`requorum_store_failed{store="/a"} 1`, `requorum_serving 0`), "requorum_store_free_bytes")
}

func TestAScrapeOutlivesAStalledDisk(t *testing.T) {
	t.Parallel()
	w := startWatched(t)
	w.stall.Lock()
	release := sync.OnceFunc(w.stall.Unlock)
	defer release()
	require.Error(t, w.publish())
	w.await(`requorum_store_responsive{store="/a"} 0`, `requorum_cluster_health{health="healthy"} 0`)
	release()
	w.await(`requorum_store_responsive{store="/a"} 1`)
}
