package e2e

import (
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

type keptStack struct {
	Cluster []string
	UI      string
	Nodes   []struct{ PID int }
}

// launchDemo returns the demo, and a check that it has left no file behind.
func launchDemo(t *testing.T, args ...string) (demo *testcluster.Command, requireClean func()) {
	scratch := t.TempDir()
	return testcluster.Launch(t, "requorum-local", []string{"TMPDIR=" + scratch}, append([]string{"demo"}, args...)...), func() {
		left, err := os.ReadDir(scratch)
		require.NoError(t, err)
		require.Empty(t, left)
	}
}

func requireServed(t *testing.T, url string) {
	response, err := http.Get(url)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusOK, response.StatusCode)
}

// The demos run alone: a replica that is starved of CPU for a second leaves its in-sync set.
func TestDemoOfFiveNodesIsLossless(t *testing.T) {
	demo, requireClean := launchDemo(t, "--json", "--keep")
	demo.AwaitOutput("\n}\n")
	result := testcluster.Decode[jsonObject](t, demo.SoFar())
	require.Positive(t, jsonField[int](t, result, "recovered"))
	require.Equal(t, jsonField[int](t, result, "recovered"), jsonField[int](t, result, "lossless"))
	require.Greater(t, jsonField[int](t, result, "acknowledged"), 10_000)
	require.Zero(t, jsonField[int](t, result, "missing"))
	require.NotContains(t, demo.SoFar().Stderr, "--accept-loss")

	kept := jsonField[keptStack](t, result, "stack")
	require.Len(t, kept.Nodes, 3)
	requireServed(t, kept.UI)
	status := testcluster.Launch(t, "requorum", nil, "status", "--cluster", strings.Join(kept.Cluster, ",")).Result()
	require.Zero(t, status.Status, status.String())

	demo.Signal(os.Interrupt)
	require.Zero(t, demo.Result().Status, demo.SoFar().String())
	requireClean()
	for _, node := range kept.Nodes {
		require.ErrorIs(t, syscall.Kill(node.PID, 0), syscall.ESRCH)
	}
}

func TestDemoOfThreeNodesSaysThatItIsUnproven(t *testing.T) {
	demo, requireClean := launchDemo(t, "--nodes", "3", "--queues", "200")
	result := demo.Result()
	require.Zero(t, result.Status, result.String())
	require.Contains(t, result.Stdout, "200: 0 lossless, 200 unproven")
	require.Contains(t, result.Stdout, "The result is unproven. The two nodes took the catalog's quorum")
	requireClean()
}

func TestInterruptedDemoLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	for _, moment := range []string{"Starting", "Killing"} {
		demo, requireClean := launchDemo(t, "--nodes", "3", "--queues", "20")
		demo.AwaitOutput(moment)
		demo.Signal(os.Interrupt)
		requireFailure(t, demo.Result(), "interrupted")
		requireClean()
	}
}

func TestUpWithNoNodesRepairsAnotherCluster(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	book := c.Fill("q", 3, 1)
	c.Kill("n1", "n2")
	temporal, ui := c.FreeAddress(), c.FreeAddress()
	args := []string{"up", "--nodes", "0", "--dir", t.TempDir(), "--temporal", temporal, "--ui", ui}
	up := testcluster.Launch(t, "requorum-local", c.Env(), args...)
	up.AwaitOutput("Ctrl-C stops")
	requireServed(t, "http://"+ui)
	requireFailure(t, testcluster.Launch(t, "requorum-local", c.Env(), args...).Result(), "--dir")

	c.AwaitDown("n1", "n2")
	c.MustRun("recover", "--temporal", temporal, "--dead-nodes", "n1,n2", "--accept-loss", "--confirm-powered-off", "--confirm", "y")
	require.NoError(t, up.Terminate())
	c.Check(book, "n3")
	_, err := net.Dial("tcp", temporal)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}
