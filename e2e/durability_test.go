package e2e

import (
	"context"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/internal/testneed"
)

func TestAcknowledgedWritesSurviveSIGKILLOfEveryNode(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Stores: 2, Zones: []string{"a", "b", "c"}})
	book := c.Fill("q", 50, 5)
	for range 2 {
		stopLoad := c.StartLoad(book)
		c.Kill(c.Names()...)
		stopLoad()
		c.Restart(c.Names()...)
		c.AwaitReady(c.Names()...)
	}
	report := c.Check(book, "n2")
	require.Greater(t, report.Acknowledged, 50*5+200)
	require.Zero(t, report.Missing)
	c.AwaitHealthy()
}

// leaderAndOther returns the node that leads a queue in use, and one that does not.
func leaderAndOther(t *testing.T, c *testcluster.Cluster) (leader, other string) {
	leader = c.Queues()[0].Leader
	require.NotEmpty(t, leader)
	return leader, slices.DeleteFunc(c.Names(), func(name string) bool { return name == leader })[0]
}

func TestCommandWaitsThroughAnElection(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	book := c.Fill("q", 1, 3)
	leader, other := leaderAndOther(t, c)
	client := c.Redis(other)
	require.NoError(t, client.Ping(t.Context()).Err())

	c.Kill(leader)
	began := time.Now()
	attempt := book.Publish(t.Context(), client, "q0")[0]
	t.Log("the write took", time.Since(began))
	require.NoError(t, attempt.Err)
	require.Equal(t, 5, c.Check(book, other).Acknowledged)
}

func TestLeaderThatIsCutOffAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Proxies: true})
	book := c.Fill("q", 1, 3)
	leader, other := leaderAndOther(t, c)

	c.Isolate(leader)
	c.AwaitDown(leader)
	require.NoError(t, book.Fill(t.Context(), c.Redis(other), 3))
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	require.NotEqual(t, ledger.Acknowledged, book.Publish(ctx, c.Redis(leader), "q0")[0].Outcome)

	c.Heal()
	c.AwaitHealthy()
	c.Check(book, leader)
}

func TestRedisCLIWorksInBothProtocols(t *testing.T) {
	t.Parallel()
	path := testneed.Program(t, "redis-cli")
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	host, port, err := net.SplitHostPort(c.Node("n1").RESP)
	require.NoError(t, err)

	for _, protocol := range []string{"-2", "-3"} {
		session := exec.CommandContext(t.Context(), path, protocol, "-h", host, "-p", port)
		session.Stdin = strings.NewReader(strings.ReplaceAll("PING\nXADD Q 1-1 k v\nXLEN Q\nXRANGE Q - +\n", "Q", "q"+protocol))
		printed, err := session.CombinedOutput()
		require.NoError(t, err, string(printed))
		require.Equal(t, []string{"PONG", "1-1", "1", "1-1", "k", "v"}, strings.Fields(string(printed)))
	}
}
