package workflows

import (
	"encoding/json"
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/runtrace"
)

// Status reports the cluster's health, for those who work in Temporal's UI. It
// takes an activities.Scope, or nothing, and changes nothing.
func Status(ctx workflow.Context, raw json.RawMessage) (status plan.Status, err error) {
	scope, err := decode[activities.Scope](raw, statusFields)
	if err != nil {
		return status, err
	}
	if err := (Limits{MaxConcurrency: scope.MaxConcurrency}).Validate(); err != nil {
		return status, activities.Refusef("%s", err)
	}
	if err := start(ctx, "Survey", act.Status, scope).Get(ctx, &status); err != nil {
		return status, err
	}
	head := fmt.Sprintf("**Health: %s**", status.Health) + traceNote(runtrace.Trace(ctx))
	workflow.SetCurrentDetails(ctx, fit(head, statusSections(status), ""))
	return status, nil
}

func statusSections(status plan.Status) []section {
	q := status.Queues
	queues := fmt.Sprintf("%d in all: %d healthy, %d degraded, %d unavailable, %d unknown", q.Total, q.Healthy, q.Degraded, q.Unavailable, q.Unknown)
	var nodes, advice []string
	for _, node := range status.Nodes {
		nodes = append(nodes, fmt.Sprintf("%s is %s, with %s", display.Name(node.Name), node.State, display.Count(node.Replicas, "replica")))
	}
	for _, each := range status.Advice {
		advice = append(advice, each.Problem, "  "+each.Command)
	}
	return []section{{"**What to do**", wrap(advice...)}, {"**Queues**", wrap(queues)}, {"**Nodes**", wrap(nodes...)}}
}
