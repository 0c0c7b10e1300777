// Package workerwatch is what a worker serves on --http: whether it can use Temporal,
// its run store and its cluster, and the metrics of the SDK and of runs.
package workerwatch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.temporal.io/api/workflowservice/v1"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/monitor"
	"github.com/requorum/requorum/worker"
)

const (
	checkInterval = 2 * time.Second
	// checkTimeout outlasts the wait for a node that has frozen.
	checkTimeout = 8 * time.Second
)

var (
	errStarting = errors.New("not checked yet; the worker is starting")
	errStuck    = errors.New("no answer in time")
)

// Watch is a worker's HTTP server.
type Watch struct {
	server                      *monitor.Server
	sdk                         temporal.MetricsHandler
	temporal, runStore, cluster dependency
}

// dependency remembers the last check of something that a worker needs. Probes read that, so they cause no calls.
type dependency struct {
	name string
	last atomic.Pointer[finding]
}

type finding struct {
	err error
	at  time.Time
}

// Serve starts to answer on listener. The worker is not ready until Run has found that it is.
func Serve(listener net.Listener, web secure.Web, version string, identity *secure.Identity) (w *Watch, err error) {
	w = &Watch{temporal: dependency{name: "temporal"}, runStore: dependency{name: "run_store"}, cluster: dependency{name: "cluster"}}
	w.server = monitor.Serve(listener, web, w.readiness)
	w.server.Announce("worker", version, identity)
	w.server.Metrics.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "worker_ready", Help: "1 if the worker can use all that it depends on, as /readyz says."},
		func() float64 { return monitor.Flag(w.readiness() == nil) }))
	for _, d := range []*dependency{&w.temporal, &w.runStore, &w.cluster} {
		w.server.Metrics.MustRegister(prometheus.NewGaugeFunc(
			prometheus.GaugeOpts{Name: "worker_dependency_up", Help: "1 if the worker's last check of it passed.", ConstLabels: prometheus.Labels{"dependency": d.name}},
			func() float64 { return monitor.Flag(d.obstacle() == nil) }))
	}
	if w.sdk, err = sdkMetrics(w.server.Metrics); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close stops the server.
func (w *Watch) Close() { w.server.Close() }

func (w *Watch) readiness() error {
	return errors.Join(w.temporal.obstacle(), w.runStore.obstacle(), w.cluster.obstacle())
}

// Run runs the worker, and meanwhile keeps checking what it depends on. One node that
// answers will do for the cluster, since a worker is needed most when there is no quorum.
func (w *Watch) Run(ctx context.Context, config worker.Config) error {
	checking, stop := context.WithCancel(monitor.Untraced(ctx))
	defer stop() // The checks are not waited for, since one may be stuck.
	go w.temporal.follow(checking, func(ctx context.Context) error {
		_, err := config.Temporal.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: config.Namespace})
		return err
	})
	// A write, because a store that is full or read-only still answers reads.
	go w.runStore.follow(checking, func(ctx context.Context) error { return config.RunStore.Put(ctx, "readiness", "check", []byte("ok")) })
	go w.cluster.follow(checking, func(ctx context.Context) error {
		_, err := config.Cluster.Probe(ctx)
		return err
	})
	return worker.Run(ctx, config)
}

func (d *dependency) follow(ctx context.Context, check func(context.Context) error) {
	for ctx.Err() == nil {
		bounded, cancel := context.WithTimeout(ctx, checkTimeout)
		d.last.Store(&finding{check(bounded), time.Now()})
		cancel()
		select {
		case <-ctx.Done():
		case <-time.After(checkInterval):
		}
	}
}

func (d *dependency) obstacle() error {
	var err error
	switch last := d.last.Load(); {
	case last == nil:
		err = errStarting
	case last.err != nil:
		err = last.err
	case time.Since(last.at) > checkInterval+checkTimeout: // A write to a hung folder heeds no timeout.
		err = errStuck
	default:
		return nil
	}
	return fmt.Errorf("%s: %w", d.name, err)
}
