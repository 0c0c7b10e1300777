package e2e

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
)

// jsonObject keeps a document's own field names, which scripts rely on.
type jsonObject map[string]json.RawMessage

func (o jsonObject) requireFields(t *testing.T, names ...string) {
	t.Helper()
	require.Subset(t, slices.Collect(maps.Keys(o)), names)
}

func jsonField[Value any](t *testing.T, object jsonObject, name string) (value Value) {
	t.Helper()
	require.NoError(t, json.Unmarshal(object[name], &value), name)
	return value
}

// requireFailure requires exit status 1, and each of the texts on standard error.
func requireFailure(t *testing.T, result testcluster.Result, texts ...string) {
	t.Helper()
	require.Equal(t, 1, result.Status, result.String())
	for _, text := range texts {
		require.Contains(t, result.Stderr, text)
	}
}

func TestStatusAndListKeepTheirShapeThroughAnOutage(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	require.JSONEq(t, `{"queues": []}`, c.MustRun("queues", "list", "--json").Stdout)
	c.MustRun("queues", "create", "--prefix", "q", "--count", "12")
	c.AwaitHealthy()

	status := testcluster.Decode[jsonObject](t, c.MustRun("status", "--json"))
	require.Equal(t, "healthy", jsonField[string](t, status, "health"))
	jsonField[[]jsonObject](t, status, "nodes")[0].requireFields(t, "name", "id", "state", "replicas")
	jsonField[jsonObject](t, status, "queues").requireFields(t, "total", "healthy", "degraded", "unavailable")
	queues := jsonField[[]jsonObject](t, testcluster.Decode[jsonObject](t, c.MustRun("queues", "list", "--json", "--pattern", "q1*")), "queues")
	require.Len(t, queues, 3)
	queues[0].requireFields(t, "name", "kind", "health", "epoch", "voters", "learners", "in_sync")
	require.ElementsMatch(t, c.Names(), jsonField[[]string](t, queues[0], "in_sync"))
	require.Empty(t, c.Queues("--unhealthy"))

	c.Terminate("n3")
	c.AwaitStatus(func(s plan.Status) bool { return s.Health == plan.Degraded && s.Queues.Degraded == 12 })
	require.Equal(t, 1, c.Run("status").Status)

	c.Kill("n2")
	require.Equal(t, plan.Unavailable, c.AwaitDown("n2", "n3").Health)
	advice := c.Run("status", "--cluster", c.Node("n1").Admin)
	require.Equal(t, 1, advice.Status)
	require.Contains(t, advice.Stdout, "requorum recover --dead-nodes n2,n3 --cluster "+c.Node("n1").Admin)
	require.Len(t, c.Queues("--unhealthy"), 12)
	require.Contains(t, c.MustRun("queues", "show", "q0").Stdout, "unavailable")
}

func TestQueuesAreCreatedShownAndDeleted(t *testing.T) {
	t.Parallel()
	const hostile = "a b'\x1b[2J\xff"
	c := testcluster.Start(t, testcluster.Options{})
	c.MustRun("queues", "create", "plain")
	require.JSONEq(t, `{"created": 1, "existed": 1, "short_of_target": 0}`, c.MustRun("queues", "create", "--json", "plain", hostile).Stdout)
	client := c.Redis("n2")
	require.NoError(t, client.XAdd(t.Context(), &redis.XAddArgs{Stream: hostile, Values: []string{"k", "v"}}).Err())

	shown := testcluster.Decode[jsonObject](t, c.MustRun("queues", "show", "--json", hostile))
	require.Equal(t, hostile, string(jsonField[[]byte](t, shown, "name_base64")))
	require.Equal(t, 1, jsonField[int](t, shown, "length"))
	require.Contains(t, c.MustRun("queues", "list").Stdout, `"a b'\x1b[2J\xff"`)

	requireFailure(t, c.Run("queues", "delete", hostile), "no terminal", `requorum queues delete $'a b\x27\x1b[2J\xff' --confirm y`)
	requireFailure(t, c.Run("queues", "delete", hostile, "--confirm", "n"), "nothing was changed")
	requireFailure(t, c.Run("queues", "delete", hostile, "typo", "--confirm", "y"), "no queue typo")
	require.Len(t, c.Queues(), 2)

	require.JSONEq(t, `{"deleted": 1}`, c.MustRun("queues", "delete", hostile, "--confirm", "y", "--json").Stdout)
	require.Len(t, c.Queues(), 1)
	require.Equal(t, int64(0), client.XLen(t.Context(), hostile).Val())
	missing := c.Run("queues", "show", hostile, "--json")
	requireFailure(t, missing, "no queue")
	testcluster.Decode[jsonObject](t, missing).requireFields(t, "error")
}

func TestPoliciesAndCordonsDecidePlacement(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	c.AddNode("")
	c.MustRun("nodes", "cordon", "n4")
	c.MustRun("policy", "set", "jobs", "--pattern", "job*", "--kind", "queue", "--target-group-size", "1")
	require.JSONEq(t, `{"policies": [{"name": "jobs", "pattern": "job*", "kind": "queue", "target_group_size": 1, "ack": "all", "priority": 0,
		"max_length": 0, "max_bytes": 0, "max_age_ms": 0}]}`,
		c.MustRun("policy", "list", "--json").Stdout)
	c.MustRun("queues", "create", "job", "log")
	queues := c.Queues()
	require.Equal(t, []string{"queue", "stream"}, []string{queues[0].Kind, queues[1].Kind})
	require.Len(t, queues[0].Voters, 1)
	require.ElementsMatch(t, []string{"n1", "n2", "n3"}, queues[1].Voters)

	c.MustRun("policy", "delete", "jobs")
	requireFailure(t, c.Run("policy", "delete", "jobs"), "no policy jobs")
	requireFailure(t, c.Run("nodes", "cordon", "n9"), "n9", "n1, n2, n3, n4")
	requireFailure(t, c.Run("nodes", "retire", "n1"), "n1 is running and holds")
	require.True(t, c.Status().Nodes[3].Cordoned)
	c.MustRun("nodes", "uncordon", "n4")
	require.False(t, c.Status().Nodes[3].Cordoned)
	c.MustRun("nodes", "retire", "n4")
	require.Equal(t, plan.NodeRetired, c.Status().Nodes[3].State)
	c.AwaitStatus(func(s plan.Status) bool { return !slices.Contains(s.Catalog.Voters, "n4") })
}
