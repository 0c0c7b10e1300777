package localstack

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/internal/process"
)

func addOne(_ context.Context, number int) (int, error) { return number + 1, nil }

func countTo(ctx workflow.Context, limit int) (number int, err error) {
	ctx = workflow.WithStartToCloseTimeout(ctx, time.Minute)
	for number < limit && err == nil {
		err = workflow.ExecuteActivity(ctx, addOne, number).Get(ctx, &number)
	}
	return number, err
}

func dial(t *testing.T, server *Temporal, namespace string) client.Client {
	connected, err := client.Dial(client.Options{HostPort: server.Address.String(), Namespace: namespace, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(connected.Close)
	return connected
}

func TestTemporalKeepsRunsAcrossARestart(t *testing.T) {
	var ports process.Ports
	defer ports.Release()
	addresses, err := ports.Reserve(2)
	require.NoError(t, err)
	server := &Temporal{Dir: filepath.Join(t.TempDir(), "odd name?#%41"), Address: addresses[0]}
	began := time.Now()
	require.NoError(t, server.Start())
	t.Log("start:", time.Since(began))
	defer func() { require.NoError(t, server.Stop()) }()
	require.NoError(t, server.AddNamespace("late"))

	connected := dial(t, server, "late")
	counter := worker.New(connected, "counting", worker.Options{})
	counter.RegisterWorkflow(countTo)
	counter.RegisterActivity(addOne)
	require.NoError(t, counter.Start())
	began = time.Now()
	run, err := connected.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: "count", TaskQueue: "counting"}, countTo, 20)
	require.NoError(t, err)
	require.NoError(t, run.Get(t.Context(), nil))
	t.Log("20 activities in sequence:", time.Since(began))
	counter.Stop()

	began = time.Now()
	require.NoError(t, server.Stop())
	t.Log("stop:", time.Since(began))
	require.NoError(t, server.Start("late"))
	var counted int
	require.NoError(t, dial(t, server, "late").GetWorkflow(t.Context(), "count", "").Get(t.Context(), &counted))
	require.Equal(t, 20, counted)

	stopUI, err := server.ServeUI(t.Context(), addresses[1], "late")
	require.NoError(t, err)
	defer stopUI()
	require.Contains(t, get(t, "http://"+addresses[1].String()+"/"), "<html")
	require.Contains(t, get(t, "http://"+addresses[1].String()+"/api/v1/namespaces/late/workflows/count"), "countTo")
}

func TestTemporalRefusesATakenAddress(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	server := &Temporal{Dir: t.TempDir(), Address: listener.Addr().(*net.TCPAddr).AddrPort()}
	err = server.Start()
	require.ErrorContains(t, err, listener.Addr().String())
	require.ErrorContains(t, err, "--temporal")
}

func get(t *testing.T, url string) string {
	response, err := http.Get(url)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return string(body)
}
