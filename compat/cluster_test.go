// Package compat runs other people's Redis clients, on their default settings, against real
// nodes. It is a module of its own, so that they are no dependency of Requorum's.
package compat

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const (
	stream   = "orders"
	group    = "billing"
	patience = time.Minute
)

var executable string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "requorum-compat-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	executable = filepath.Join(dir, "requorum")
	if output, err := exec.Command("go", "-C", "..", "build", "-buildvcs=false", "-o", executable, "./cmd/requorum").CombinedOutput(); err != nil {
		panic(string(output))
	}
	m.Run()
}

// cluster is three nodes with one stream and its group.
type cluster struct {
	t *testing.T
	// address is a follower's, so every command is forwarded to the node that will die.
	address string
	leader  *exec.Cmd
	// observer is the test's own client.
	observer *redis.Client
}

func freeAddresses(t *testing.T, count int) (addresses []string) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer func() { require.NoError(t, listener.Close()) }()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

func startCluster(t *testing.T) *cluster {
	free := freeAddresses(t, 6)
	admin, resp, nodes := free[:3], free[3:], map[string]*exec.Cmd{}
	for i := range admin {
		name := fmt.Sprint("n", i)
		node := exec.CommandContext(t.Context(), executable, "node", "--name", name, "--store", t.TempDir(), "--listen", admin[i], "--resp", resp[i])
		require.NoError(t, node.Start())
		t.Cleanup(func() { _ = node.Wait() })
		nodes[name] = node
	}
	operate := func(args ...string) ([]byte, error) {
		return exec.Command(executable, append(args, "--json", "--cluster", strings.Join(admin, ","))...).Output()
	}
	await(t, "init", func() bool {
		_, err := operate("init")
		return err == nil
	})
	require.NoError(t, connect(t, resp[0]).XGroupCreateMkStream(t.Context(), stream, group, "0").Err())
	var shown struct{ Leader string }
	output, err := operate("queues", "show", stream)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(output, &shown))
	require.Contains(t, nodes, shown.Leader)
	address := resp[0]
	if shown.Leader == "n0" {
		address = resp[1]
	}
	return &cluster{t: t, address: address, leader: nodes[shown.Leader], observer: connect(t, address)}
}

func connect(t *testing.T, address string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: address})
	t.Cleanup(func() { _ = client.Close() }) // Watermill closes its own.
	return client
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, time.Millisecond, what)
}

func (c *cluster) progress() (length int64, state redis.XInfoGroup) {
	length = c.observer.XLen(c.t.Context(), stream).Val()
	if groups := c.observer.XInfoGroups(c.t.Context(), stream).Val(); len(groups) > 0 {
		state = groups[0]
	}
	return length, state
}

// across runs clients that publish and consume that many messages, and kills the leader once both
// are under way. It requires every message to be there once, delivered and no longer pending.
func (c *cluster) across(messages int64, clients ...func() error) {
	results := make(chan error, len(clients))
	for _, client := range clients {
		go func() { results <- client() }()
	}
	await(c.t, "publishing and consuming to start", func() bool {
		_, state := c.progress()
		return state.EntriesRead > 0 || len(results) > 0
	})
	require.NoError(c.t, c.leader.Process.Kill())
	length, _ := c.progress()
	for range clients {
		select {
		case err := <-results:
			require.NoError(c.t, err)
		case <-time.After(patience):
			require.FailNow(c.t, "a client did not finish")
		}
	}
	require.Less(c.t, length, messages, "the leader died too late to matter")
	await(c.t, "the last acknowledgement", func() bool {
		_, state := c.progress()
		return state.Pending == 0
	})
	length, state := c.progress()
	require.Equal(c.t, []int64{messages, messages}, []int64{length, state.EntriesRead})
}
