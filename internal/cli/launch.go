package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/user"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/workflows"
)

// temporalCallTimeout bounds one call to Temporal, which a worker may have to answer.
const temporalCallTimeout = 10 * time.Second

// order is a workflow to start.
type order[Input any] struct {
	// workflow is its registered name.
	workflow string
	input    func(workflows.Options) Input
	// digest, unless empty, is that of the only plan that the command may approve.
	digest string
}

// launch starts a workflow, shows its plan, has that approved, and follows the run to its result.
func launch[Input any](ctx context.Context, a *App, cluster *client.Client, flags *runFlags, o order[Input]) error {
	if err := flags.consents.Validate(); err != nil {
		return Usagef("%w", err)
	}
	connection, err := a.ConnectTemporal(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	options := workflows.Options{Limits: flags.limits, DryRun: flags.dryRun}
	if id := cluster.Identify(ctx); id != 0 {
		options.Cluster = id.String()
	} else {
		a.Notef("No node in --cluster responded, so the run is for the cluster of the workers in Temporal namespace %q.", connection.Namespace)
	}
	id := fmt.Sprintf("%s-%s-%s", strings.ToLower(o.workflow), time.Now().UTC().Format("20060102-150405"), strings.ToLower(rand.Text()[:6]))
	starting, cancel := context.WithTimeout(ctx, temporalCallTimeout)
	defer cancel()
	start := temporal.StartWorkflowOptions{
		ID: id, TaskQueue: workflows.TaskQueue, StaticSummary: "Started from the command line",
		WorkflowTaskTimeout: workflows.HeartbeatTimeout,
	}
	if _, err := connection.ExecuteWorkflow(starting, start, o.workflow, o.input(options)); err != nil {
		return fmt.Errorf("start the run in namespace %q of Temporal at %s: %w", connection.Namespace, connection.Address, err)
	}
	a.Notef("Run %s\n  %s", id, connection.Link(id))
	if span := trace.SpanContextFromContext(ctx); span.HasTraceID() {
		a.Notef("%s", describeTrace(span.TraceID().String(), a.JaegerUI.Link(span.TraceID().String())))
	}
	f := &follower{App: a, run: runHandle{connection, id}, flags: flags, digest: o.digest, started: true}
	return f.follow(ctx)
}

// operator is who the audit says approved a run.
func operator() string {
	name := "unknown"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if behind := os.Getenv("SUDO_USER"); behind != "" {
		name = behind
	}
	if host, err := os.Hostname(); err == nil {
		name += "@" + host
	}
	return name
}
