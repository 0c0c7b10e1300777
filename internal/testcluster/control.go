package testcluster

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/process"
)

func (c *Cluster) attachTemporal() {
	if !c.options.PrivateTemporal {
		c.temporal, c.Namespace = sharedTemporal(c.t)
		return
	}
	c.temporal, c.Namespace = &localstack.Temporal{Dir: c.Dir, Address: c.reserve(1)[0]}, temporal.DefaultNamespace
	c.StartTemporal()
	c.t.Cleanup(c.StopTemporal)
}

// StopTemporal stops the cluster's private Temporal.
func (c *Cluster) StopTemporal() {
	c.t.Helper()
	require.True(c.t, c.options.PrivateTemporal, "StopTemporal needs Options.PrivateTemporal")
	require.NoError(c.t, c.temporal.Stop())
}

// StartTemporal starts it again, with the same data and address.
func (c *Cluster) StartTemporal() {
	c.t.Helper()
	require.NoError(c.t, c.temporal.Start(c.Namespace))
}

// Temporal returns an SDK client of the cluster's namespace.
func (c *Cluster) Temporal() temporal.Client {
	c.t.Helper()
	connected, err := temporal.Dial(temporal.Options{HostPort: c.temporal.Address.String(), Namespace: c.Namespace, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(c.t, err)
	c.t.Cleanup(connected.Close)
	return connected
}

// StartWorker starts a worker process with these extra arguments. It returns once that polls,
// since a command gives up on a run that no worker takes up. The process can be killed, and another started.
func (c *Cluster) StartWorker(args ...string) *process.Process {
	c.t.Helper()
	log := filepath.Join(c.Dir, "worker.log")
	started := func() int {
		lines, _ := os.ReadFile(log) // There is none before the first worker.
		return bytes.Count(lines, []byte("the worker is ready"))
	}
	earlier := started()
	worker, err := process.Spec{
		Path: c.executable, Args: append([]string{"worker"}, args...), Env: append(c.Env(), c.certsVariable(WorkerName)),
		Log: log,
	}.Start()
	require.NoError(c.t, err)
	c.t.Cleanup(worker.Kill)
	Await(c.t, func() error {
		require.True(c.t, worker.Running(), "the worker has exited")
		if started() == earlier {
			return errors.New("the worker is not ready")
		}
		return nil
	})
	return worker
}
