package node_test

import (
	"flag"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/node"
	"github.com/requorum/requorum/cluster/recoveryfile"
)

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func startOn(t *testing.T, disk vfs.FS, probes net.Listener, stores ...string) (*node.Node, error) {
	return node.Start(node.Config{Name: "n", Disk: disk, Stores: stores, Listener: listen(t), RESP: listen(t), HTTP: probes, Log: slog.New(slog.DiscardHandler)})
}

func TestProbesAnswerDuringALongStart(t *testing.T) {
	t.Parallel()
	probes, slow := listen(t), &faults{}
	get := func(path string) string {
		response, err := http.Get("http://" + probes.Addr().String() + path)
		if !assert.NoError(t, err) {
			return ""
		}
		defer func() { assert.NoError(t, response.Body.Close()) }()
		body, _ := io.ReadAll(response.Body)
		return response.Status + " " + string(body)
	}
	var live, ready string
	slow.listing.Store(new(sync.OnceFunc(func() { live, ready = get("/livez"), get("/readyz") })))
	n, err := startOn(t, slow.wrap(vfs.NewMem()), probes, "/a")
	require.NoError(t, err)
	require.Equal(t, "200 OK ok\n", live)
	require.Equal(t, "503 Service Unavailable starting: checking the recovery files of /a\n", ready)
	require.Contains(t, get("/readyz"), "requorum init")
	require.NoError(t, n.Close())
}

type silent struct{ pebble.Logger }

func (silent) Infof(string, ...any) {}

func TestWrongStoresAreRefusedByName(t *testing.T) {
	t.Parallel()
	ours, theirs := startCluster(t, 1).nodes[0], startCluster(t, 1).nodes[0]
	ours.stop()
	theirs.stop()
	_, err := vfs.Clone(theirs.disk, ours.disk, "/a", "/theirs")
	require.NoError(t, err)
	_, err = startOn(t, ours.disk, nil, "/a", "/theirs")
	require.ErrorContains(t, err, "store /theirs belongs to cluster")

	db, err := pebble.Open("/b/db", &pebble.Options{FS: ours.disk, Logger: silent{pebble.DefaultLogger}})
	require.NoError(t, err)
	identity, err := proto.Marshal(&api.Identity{Format: 3})
	require.NoError(t, err)
	require.NoError(t, db.Set([]byte("i"), identity, pebble.Sync))
	require.NoError(t, db.Close())
	_, err = startOn(t, ours.disk, nil, "/a", "/b")
	require.ErrorContains(t, err, "store /b: it has format 3")
}

var writeFixture = flag.Bool("write-fixture", false, "write "+fixture+", if it is not there")

// A fixture is a store as a released format wrote it. It is never written again.
const fixture = "testdata/format-1"

func TestStoreOfFormat1Opens(t *testing.T) {
	n, ctx := startCluster(t, 1).nodes[0], t.Context()
	if _, err := os.Stat(fixture); *writeFixture && err != nil {
		n.commit(&api.Command{Change: &api.Command_SetPolicy{SetPolicy: &api.Policy{Name: "jobs", Pattern: "jobs", Kind: api.Kind_KIND_QUEUE}}})
		for _, queue := range []string{"events", "jobs"} {
			n.fill(queue, "acked", "pending", "new")
			require.NoError(t, n.redis.XGroupCreate(ctx, queue, "g", "0").Err())
			got := n.redis.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{queue, ">"}, Count: 2}).Val()
			require.NoError(t, n.redis.XAck(ctx, queue, "g", got[0].Messages[0].ID).Err())
		}
		n.stop()
		_, err := vfs.Clone(n.disk, vfs.Default, "/", fixture)
		require.NoError(t, err)
	}
	n.stop()
	n.disk = vfs.NewCrashableMem()
	_, err := vfs.Clone(vfs.Default, n.disk, fixture, "/")
	require.NoError(t, err)
	require.Equal(t, map[recoveryfile.State]int{recoveryfile.Valid: 3}, n.states())
	n.start()
	require.Equal(t, []string{"acked", "pending", "new"}, n.read("events"))
	require.Equal(t, []string{"pending", "new"}, n.read("jobs"))
	require.Equal(t, map[string]int64{"c": 1}, n.redis.XPending(ctx, "jobs", "g").Val().Consumers)
	require.Equal(t, "jobs", n.status().Head.Policies[0].Name)
	require.NoError(t, n.publish("events", "later"))
}
