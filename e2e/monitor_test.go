package e2e

import (
	"errors"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/internal/testneed"
	"github.com/requorum/requorum/workflows"
)

func TestNodeMetricsFollowAnOutage(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	c.MustRun("queues", "create", "--prefix", "orders", "--count", "50")
	address, publish := c.Node("n1").HTTP, &redis.XAddArgs{Stream: "orders0", Values: []string{"m", "1"}}

	healthy := awaitSeries(t, address, exposition{
		`requorum_queues{health="healthy"}`: 50, "requorum_serving": 1, "requorum_fenced": 0, `requorum_peers{state="up"}`: 2, `requorum_peers{state="down"}`: 0,
		`requorum_cluster_health{health="healthy"}`: 1, "requorum_spare_nodes": 1, "requorum_commands_total": 0,
	})
	leaders := 0.0
	for _, n := range c.Nodes {
		leaders += awaitMetric(t, n.HTTP, 50, "requorum_replicas", `"asleep"`)["requorum_catalog_leader"]
	}
	require.Equal(t, 1.0, leaders)
	for series := range healthy {
		require.True(t, strings.HasPrefix(series, "requorum_"), series)
		require.NotContains(t, series, "orders")
	}
	require.NoError(t, c.Redis("n1").XAdd(t.Context(), publish).Err())
	awaitMetric(t, address, 1, "requorum_commands_total")

	c.Kill("n3")
	awaitSeries(t, address, exposition{`requorum_queues{health="degraded"}`: 50, "requorum_spare_nodes": 0, `requorum_peers{state="down"}`: 1})

	c.Kill("n2")
	awaitMetric(t, address, 0, "requorum_serving")
	require.Error(t, c.Redis("n1").XAdd(t.Context(), publish).Err())
	awaitSeries(t, address, exposition{
		`requorum_queues{health="unavailable"}`: 50, `requorum_cluster_health{health="healthy"}`: 0, `requorum_queues{health="healthy"}`: 0, "requorum_spare_nodes": -1,
		"requorum_commands_total": 2, `requorum_command_errors_total{kind="not_applied"}`: 1,
	})
}

func TestLookingWakesNoQueue(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 4})
	c.MustRun("queues", "create", "--prefix", "q", "--count", "20")
	awaitMetric(t, c.Node("n1").HTTP, 20, "requorum_queues", `"healthy"`)
	c.Kill("n4") // From now on each look is a survey of every replica.
	awaitPage(t, c.Node("n1").HTTP, "/", http.StatusOK, "The cluster is degraded")
	probed, err := c.Admin().Probe(t.Context())
	require.NoError(t, err)
	require.Len(t, probed.Answers, 3)
	for _, answer := range probed.Answers {
		require.Positive(t, answer.Status.Stores[0].Replicas)
		require.Zero(t, answer.Status.Stores[0].Loaded)
	}
}

func TestWorkerIsReadyOnlyWithAllThatItNeeds(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{PrivateTemporal: true})
	address := c.FreeAddress()
	c.StartWorker("--http", address)
	awaitPage(t, address, "/readyz", http.StatusOK, "ok")

	c.Kill("n2", "n3")
	testcluster.Await(t, func() error { // The worker's check may make the folder again in between.
		return errors.Join(os.RemoveAll(c.RunStore), os.WriteFile(c.RunStore, nil, 0o600))
	})
	awaitPage(t, address, "/readyz", http.StatusServiceUnavailable, "run_store: ")
	require.Subset(t, scrapeMetrics(t, address), exposition{"requorum_worker_ready": 0, `requorum_worker_dependency_up{dependency="run_store"}`: 0})
	require.NoError(t, os.Remove(c.RunStore))
	awaitPage(t, address, "/readyz", http.StatusOK, "ok") // With no quorum.

	c.Kill("n1")
	c.StopTemporal()
	awaitPage(t, address, "/readyz", http.StatusServiceUnavailable, "cluster: ")
	awaitPage(t, address, "/readyz", http.StatusServiceUnavailable, "temporal: ")
	awaitPage(t, address, "/livez", http.StatusOK, "ok")
}

// startCertifiedNode founds another cluster, of one node with mutual TLS, and returns its plain HTTP address.
func startCertifiedNode(t *testing.T, c *testcluster.Cluster) string {
	ca, certs, admin, address := filepath.Join(c.Dir, "ca"), filepath.Join(c.Dir, "lone"), c.FreeAddress(), c.FreeAddress()
	c.MustRun("certs", "init", "--ca", ca)
	c.MustRun("certs", "issue", "lone", "--role", "node", "--host", "127.0.0.1", "--ca", ca, "-o", certs)
	c.Launch("node", "--name", "lone", "--store", t.TempDir(), "--listen", admin, "--resp", c.FreeAddress(), "--http", address, "--http-plaintext", "--certs", certs)
	awaitPage(t, address, "/readyz", http.StatusServiceUnavailable, "no cluster yet")
	c.MustRun("init", "--cluster", admin, "--certs", certs)
	return address
}

func TestEveryMetricInTheAlertsAndTheManualIsServed(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("some metrics of the process exist only on Linux")
	}
	c := testcluster.Start(t, testcluster.Options{})
	worker := c.FreeAddress()
	c.StartWorker("--http", worker)
	c.MustRun("rebalance", "--confirm", "y")
	awaitMetric(t, worker, 1, "requorum_runs_total", `outcome="succeeded"`, `workflow_type="Rebalance"`)
	refused, err := c.Temporal().ExecuteWorkflow(t.Context(), temporal.StartWorkflowOptions{TaskQueue: workflows.TaskQueue}, "Shrink", map[string]string{"no_such_field": ""})
	require.NoError(t, err)
	require.Error(t, refused.Get(t.Context(), nil))
	served := awaitMetric(t, worker, 1, "requorum_runs_total", `outcome="failed"`, `workflow_type="Shrink"`)
	for series := range served {
		require.True(t, strings.HasPrefix(series, "requorum_"), series)
	}
	maps.Copy(served, awaitMetric(t, startCertifiedNode(t, c), 1, "requorum_cluster_health", `"healthy"`))

	for _, path := range []string{"../deploy/prometheus/alerts.yml", "../docs/monitoring.md"} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		named := regexp.MustCompile(`(requorum_\w*[a-z])\b(?:\{(\w+="\w+")\})?`).FindAllStringSubmatch(string(text), -1)
		require.NotEmpty(t, named)
		for _, metric := range named {
			_, series := served.sum(metric[1], metric[2])
			_, histograms := served.sum(metric[1] + "_count")
			require.Positive(t, series+histograms, "%s names %s", path, metric[0])
		}
	}
}

func TestAlertRulesPassPromtool(t *testing.T) {
	t.Parallel()
	promtool := testneed.Program(t, "promtool")
	for verb, file := range map[string]string{"check": "alerts.yml", "test": "alerts_test.yml"} {
		path := "../deploy/prometheus/" + file
		require.FileExists(t, path) // Also tells go test's cache of the file.
		output, err := exec.Command(promtool, verb, "rules", path).CombinedOutput()
		require.NoError(t, err, string(output))
	}
}
