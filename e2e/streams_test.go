package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/testcluster"
)

// replicasByName asks the nodes for their records, which wakes no queue.
func replicasByName(t *testing.T, admin *client.Client) map[string][]*api.Report {
	survey, err := admin.Survey(t.Context(), client.SurveyOptions{Full: true})
	require.NoError(t, err)
	found := map[string][]*api.Report{}
	for _, answer := range survey.Answers {
		for _, report := range answer.Replicas {
			found[report.Name] = append(found[report.Name], report)
		}
	}
	return found
}

func TestRetention(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	server, admin := c.Redis("n2"), c.Admin()
	c.MustRun("policy", "set", "short", "--pattern", "short", "--max-length", "3")
	c.MustRun("policy", "set", "small", "--pattern", "small", "--max-bytes", "2.5kB")
	c.MustRun("policy", "set", "lasting", "--pattern", "lasting", "--max-age", "1h")
	c.MustRun("policy", "set", "brief", "--pattern", "brief", "--max-age", "1500ms")
	for _, name := range []string{"short", "small", "lasting", "later", "brief"} {
		for range 5 {
			redisDo(t, server, "XADD "+name+" * f "+strings.Repeat("v", 1000))
		}
	}
	require.Equal(t, "3 2", redisDo(t, server, "XLEN short")+" "+redisDo(t, server, "XLEN small"))
	c.MustRun("policy", "set", "later", "--pattern", "later", "--max-length", "1", "--confirm", "y")
	c.AwaitHealthy() // Every replica then has the whole log.
	logEnd := replicasByName(t, admin)["lasting"][0].LastIndex

	testcluster.Await(t, func() error {
		replicas := replicasByName(t, admin)
		for name, length := range map[string]uint64{"short": 3, "small": 2, "lasting": 5, "later": 1, "brief": 0} {
			for i := range 3 {
				if mark := replicas[name][i].Mark; mark.GetLength() != length {
					return fmt.Errorf("a replica of %s is at %v", name, mark)
				}
			}
		}
		require.Equal(t, logEnd, replicas["lasting"][0].LastIndex, "a queue with nothing to drop was woken")
		return nil
	})
	var changes []*api.Change
	for _, replicas := range replicasByName(t, admin) {
		changes = append(changes, &api.Change{Group: replicas[0].Group, Epoch: replicas[0].Epoch, Verify: true})
	}
	results, err := admin.ChangeMembers(t.Context(), 0, changes, testcluster.Patience)
	require.NoError(t, err)
	for _, result := range results {
		require.Equal(t, api.ChangeResult_DONE, result.Outcome, result.Cause)
	}
}

func TestGroupsAreIntactAfterFailover(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	fillAwkwardly(t, c.Redis("n1"), "q0")
	leader, other := leaderAndOther(t, c)
	server := c.Redis(other)
	before := redisDo(t, server, "XINFO STREAM q0 FULL COUNT 0")
	c.Kill(leader)
	require.Equal(t, before, redisDo(t, redis.NewClient(&redis.Options{Addr: c.Node(other).RESP}), "XINFO STREAM q0 FULL COUNT 0"))
	require.Contains(t, redisDo(t, server, "XREADGROUP GROUP g b STREAMS q0 0"), "[[5-1 ")
	require.Contains(t, redisDo(t, server, "XREADGROUP GROUP g b COUNT 1 STREAMS q0 >"), "[[301-1 ")
}

// startLimitedNode founds a cluster of one node, with these lines under node.limits.
func startLimitedNode(t *testing.T, limits string) *redis.Client {
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, SkipInit: true})
	c.Kill("n1")
	config := filepath.Join(c.Dir, "config.yaml")
	require.NoError(t, os.WriteFile(config, []byte("node:\n  limits: {"+limits+"}\n"), 0o600))
	node := c.Launch(append(c.Node("n1").Args(), "--config", config)...)
	node.AwaitOutput("node started")
	c.MustRun("init")
	return c.Redis("n1")
}

func TestLimitsAreConfigurable(t *testing.T) {
	t.Parallel()
	server := startLimitedNode(t, "max_queues: 2, max_command_bytes: 2MiB, max_reply_bytes: 1MiB, stall_timeout: 200ms")
	for range 3 {
		redisDo(t, server, "XADD a * f "+strings.Repeat("v", 1<<20))
	}
	redisDo(t, server, "XADD b * f v")
	require.ErrorContains(t, server.Do(t.Context(), "XADD", "c", "*", "f", "v").Err(), "limit of 2")
	require.ErrorContains(t, server.Do(t.Context(), "XADD", "a", "*", "f", strings.Repeat("v", 2<<20)).Err(), "larger than 2097152 bytes")
	require.ErrorContains(t, server.XRange(t.Context(), "a", "-", "+").Err(), "larger than 1048576 bytes")

	deaf, err := net.Dial("tcp", server.Options().Addr)
	require.NoError(t, err)
	defer func() { _ = deaf.Close() }()
	testcluster.Await(t, func() error {
		_, err := deaf.Write([]byte("XRANGE a - + COUNT 1\r\n"))
		return errorIf(err == nil, "a client that never reads is still connected")
	})
	require.Equal(t, "3", redisDo(t, server, "XLEN a"))
}
