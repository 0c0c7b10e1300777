// Package worker runs the workflows and their activities for one cluster.
package worker

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/worker"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/internal/runstore"
	"github.com/requorum/requorum/workflows"
)

// Config is what a worker needs. The caller closes each part after Run returns.
type Config struct {
	Temporal temporal.Client
	// Namespace is the one that Temporal is a client of.
	Namespace string
	// Cluster is a *client.Client, or anything else that speaks for a cluster.
	Cluster  activities.Cluster
	RunStore runstore.Store
	Log      *slog.Logger
}

// Interceptors are those that every workflow and activity must run under.
func Interceptors() []interceptor.WorkerInterceptor {
	return []interceptor.WorkerInterceptor{&supervisor{}}
}

// Run works until the context ends. Any number of workers may run at once, and
// any of them takes up the runs of one that has died.
func Run(ctx context.Context, config Config) error {
	w := worker.New(config.Temporal, workflows.TaskQueue, worker.Options{
		Interceptors: Interceptors(),
		// A cancellation reaches an activity with a heartbeat.
		MaxHeartbeatThrottleInterval: heartbeatInterval,
		// This is how long a run waits for the dead worker that last had it.
		StickyScheduleToStartTimeout: time.Second,
		// A busy machine can hold a workflow up for longer than the default second.
		DeadlockDetectionTimeout: 5 * time.Second,
	})
	workflows.Register(w)
	w.RegisterActivity(&activities.Activities{Cluster: config.Cluster, Store: config.RunStore, Runs: ActingRuns(config.Temporal)})
	if err := w.Start(); err != nil {
		return fmt.Errorf("start the worker: %w", err)
	}
	defer w.Stop()
	config.Log.Info("the worker is ready", "task_queue", workflows.TaskQueue)
	watch(ctx, config)
	return nil
}
