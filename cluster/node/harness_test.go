package node_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/node"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/wire"
	"github.com/requorum/requorum/internal/process"
)

const patience = 30 * time.Second

// cluster is nodes in this process, on disks that can lose what was not synced
// and links that can be cut.
type cluster struct {
	t     testing.TB
	nodes []*testNode

	mu    sync.Mutex
	cut   map[string]bool // By address.
	links map[net.Conn][2]string
}

type testNode struct {
	cluster       *cluster
	name          string
	address, resp string
	disk          *vfs.MemFS
	dropChunks    atomic.Bool // It sends no snapshots of the catalog.
	faults        faults
	log           *logBook
	stores        []string
	scrubInterval time.Duration
	suspendedFor  atomic.Int64 // Time that only GetUptime counts.
	running       *node.Node
	id            api.NodeID
	admin         api.AdminClient
	redis         *redis.Client
}

func startCluster(t testing.TB, size int) *cluster {
	c := &cluster{t: t, cut: map[string]bool{}, links: map[net.Conn][2]string{}}
	for range size {
		c.add()
	}
	c.awaitWhole()
	return c
}

func (c *cluster) add() *testNode {
	t := c.t
	n := &testNode{cluster: c, name: fmt.Sprintf("n%d", len(c.nodes)+1), disk: vfs.NewCrashableMem(), stores: []string{"/a", "/b"}}
	n.address, n.resp = reserve(t), reserve(t)
	n.faults.free.Store(50 << 30)
	t.Cleanup(n.stop)
	c.nodes = append(c.nodes, n)
	n.start()
	if len(c.nodes) == 1 {
		_, err := n.admin.Found(t.Context(), &api.FoundRequest{})
		require.NoError(t, err)
	}
	return n
}

func (n *testNode) start() {
	t := n.cluster.t
	listener, err := net.Listen("tcp", n.address)
	require.NoError(t, err)
	clients, err := net.Listen("tcp", n.resp)
	require.NoError(t, err)
	log := &logBook{}
	n.log = log
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s logged:\n%s", n.name, strings.Join(log.matching("level=(WARN|ERROR)"), ""))
		}
	})
	started := time.Now()
	n.running, err = node.Start(node.Config{
		Limits:    resp.Limits{CommandTimeout: patience / 2}, // Many clusters share this process.
		GetUptime: func() time.Duration { return time.Since(started) + time.Duration(n.suspendedFor.Load()) },
		Name:      n.name, Stores: n.stores, Listener: listener, RESP: clients, Join: []string{n.cluster.nodes[0].address},
		Disk: n.faults.wrap(n.disk), Dial: n.dial, ScrubInterval: n.scrubInterval, Log: slog.New(slog.NewTextHandler(n.log, nil)),
	})
	require.NoError(t, err)
	conn, err := grpc.NewClient(n.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	client := redis.NewClient(&redis.Options{Addr: n.resp, MaxRetries: -1, ReadTimeout: patience})
	t.Cleanup(func() { require.NoError(t, errors.Join(conn.Close(), client.Close())) })
	n.admin, n.redis = api.NewAdminClient(conn), client
	n.id = n.status().Node.Id
}

// logBook is what a node has logged since its last start.
type logBook struct {
	mu    sync.Mutex
	lines []string
}

func (b *logBook) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lines = append(b.lines, string(line))
	return len(line), nil
}

func (b *logBook) matching(pattern string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	wanted := regexp.MustCompile(pattern)
	return slices.DeleteFunc(slices.Clone(b.lines), func(line string) bool { return !wanted.MatchString(line) })
}

func (n *testNode) logged(pattern string) []string { return n.log.matching(pattern) }

func (n *testNode) stop() {
	if n.running != nil {
		require.NoError(n.cluster.t, n.running.Close())
		n.running = nil
	}
}

// powerOff stops nodes at one moment, and drops all that they had not synced.
func (c *cluster) powerOff(nodes ...*testNode) {
	c.isolate(nodes...)
	for _, n := range nodes {
		n.disk = n.disk.CrashClone(vfs.CrashCloneCfg{})
	}
	for _, n := range nodes {
		n.stop()
	}
	c.reconnect(nodes...)
}

func (n *testNode) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := n.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cut[n.address] || c.cut[address] {
		return nil, errors.Join(errors.New("the link is cut"), conn.Close())
	}
	c.links[conn] = [2]string{n.address, address}
	return link{conn, n}, nil
}

type link struct {
	net.Conn
	from *testNode
}

func (l link) Write(frame []byte) (int, error) {
	if l.from.dropChunks.Load() {
		envelopes, _ := wire.Decode(frame[min(4, len(frame)):], 0, 0)
		if slices.ContainsFunc(envelopes, func(e *wire.Envelope) bool { return e.Kind == wire.Chunk && e.Group == api.CatalogGroup }) {
			return len(frame), nil
		}
	}
	return l.Conn.Write(frame)
}

func (c *cluster) isolate(nodes ...*testNode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range nodes {
		c.cut[n.address] = true
	}
	for conn, ends := range c.links {
		if c.cut[ends[0]] || c.cut[ends[1]] {
			_ = conn.Close()
			delete(c.links, conn)
		}
	}
}

func (c *cluster) reconnect(nodes ...*testNode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range nodes {
		delete(c.cut, n.address)
	}
}

func (c *cluster) waitUntil(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// awaitWhole waits until all running nodes serve, see one another, and fill the catalog's seats.
func (c *cluster) awaitWhole() {
	c.t.Helper()
	running := slices.DeleteFunc(slices.Clone(c.nodes), func(n *testNode) bool { return n.running == nil })
	c.waitUntil("the cluster is whole", func() bool {
		return !slices.ContainsFunc(running, func(n *testNode) bool {
			status := n.status()
			up := len(slices.DeleteFunc(status.Peers, func(p *api.PeerStatus) bool { return !p.Up }))
			return !status.Serving || up < len(running)-1 || len(status.Catalog.GetMembers().Voters()) < min(len(running), api.CatalogSeats)
		})
	})
}

func (c *cluster) node(id api.NodeID) *testNode {
	return c.nodes[slices.IndexFunc(c.nodes, func(n *testNode) bool { return n.id == id })]
}

// outside returns a node that has no replica of the queue.
func (c *cluster) outside(q *api.Queue) *testNode {
	return c.nodes[slices.IndexFunc(c.nodes, func(n *testNode) bool {
		_, has := q.Members.On(n.id)
		return !has && n.running != nil
	})]
}

func (c *cluster) leader(q *api.Queue) (leader *testNode) {
	c.waitUntil("the queue has a leader", func() bool {
		for m := range q.Members.All() {
			if n := c.node(m.Node); n.running != nil && n.report(q.Id).GetLeader() {
				leader = n
			}
		}
		return leader != nil
	})
	return leader
}

func (n *testNode) status() *api.NodeStatus {
	status, err := n.admin.Describe(n.cluster.t.Context(), &api.DescribeRequest{})
	require.NoError(n.cluster.t, err)
	return status
}

func drain[Part any](t testing.TB, stream grpc.ServerStreamingClient[Part], err error) (parts []*Part) {
	t.Helper()
	for err == nil {
		var part *Part
		if part, err = stream.Recv(); err == nil {
			parts = append(parts, part)
		}
	}
	require.ErrorIs(t, err, io.EOF)
	return parts
}

func (n *testNode) survey(groups ...api.GroupID) *api.SurveyPart {
	stream, err := n.admin.Survey(n.cluster.t.Context(), &api.SurveyRequest{Groups: groups})
	whole := &api.SurveyPart{}
	for _, part := range drain(n.cluster.t, stream, err) {
		whole.Replicas, whole.Quarantined = append(whole.Replicas, part.Replicas...), append(whole.Quarantined, part.Quarantined...)
	}
	return whole
}

func (n *testNode) report(group api.GroupID) *api.Report {
	if found := n.survey(group).Replicas; len(found) > 0 {
		return found[0]
	}
	return nil
}

// queue reads the node's own copy of the catalog.
func (n *testNode) queue(name string) *api.Queue {
	stream, err := n.admin.ReadCatalog(n.cluster.t.Context(), &api.ReadCatalogRequest{Names: []string{name}})
	for _, part := range drain(n.cluster.t, stream, err) {
		if len(part.Queues) > 0 {
			return part.Queues[0]
		}
	}
	return nil
}

func (n *testNode) publish(queue, text string) error {
	return n.redis.XAdd(n.cluster.t.Context(), &redis.XAddArgs{Stream: queue, Values: []string{"m", text}}).Err()
}

// fill publishes texts, and returns the queue once every replica is in sync.
func (n *testNode) fill(queue string, texts ...string) (q *api.Queue) {
	for _, text := range texts {
		require.NoError(n.cluster.t, n.publish(queue, text))
	}
	n.cluster.waitUntil("all replicas are in sync", func() bool {
		q = n.queue(queue)
		return q.SetTerm > 0 && len(q.InSync) == q.Members.Len()
	})
	return q
}

func (n *testNode) read(queue string) (texts []string) {
	t := n.cluster.t
	t.Helper()
	entries, err := n.redis.XRange(t.Context(), queue, "-", "+").Result()
	require.NoError(t, err)
	for _, entry := range entries {
		texts = append(texts, entry.Values["m"].(string))
	}
	return texts
}

func (n *testNode) change(change *api.Change) *api.ChangeResult {
	t := n.cluster.t
	response, err := n.admin.ChangeMembers(t.Context(), &api.ChangeMembersRequest{Changes: []*api.Change{change}, WaitMs: patience.Milliseconds()})
	require.NoError(t, err)
	return response.Results[0]
}

func (n *testNode) newMember() api.Member {
	return api.Member{Replica: api.NewID[api.ReplicaID](rand.Uint64), Node: n.id, Store: n.status().Node.Stores[0], Role: api.Voter}
}

func (n *testNode) commit(command *api.Command) *api.CommandResult {
	result, err := n.admin.Commit(n.cluster.t.Context(), command)
	require.NoError(n.cluster.t, err)
	return result
}

func numbered(prefix string, count int) []string {
	texts := make([]string, count)
	for i := range texts {
		texts[i] = fmt.Sprint(prefix, i)
	}
	return texts
}

// reserve returns an address that stays this test's, even while nothing listens on it.
func reserve(t testing.TB) string {
	ports := &process.Ports{}
	t.Cleanup(ports.Release)
	addresses, err := ports.Reserve(1)
	require.NoError(t, err)
	return addresses[0].String()
}
