// Package activities holds the steps of the workflows. Each takes a whole
// batch of queues, is safe to repeat, and keeps its bulk in the run store.
package activities

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.temporal.io/sdk/temporal"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/runstore"
)

// Surveyor looks at a cluster without changing it.
type Surveyor interface {
	// Probe gives the nodes and the catalog's group. Survey adds the queues.
	Probe(ctx context.Context) (*plan.Survey, error)
	Survey(ctx context.Context, options client.SurveyOptions) (*plan.Survey, error)
}

// Changer makes the changes that a quorum agrees to.
type Changer interface {
	Commit(ctx context.Context, command *api.Command) (*api.CommandResult, error)
	CommitOn(ctx context.Context, node api.NodeID, command *api.Command) (*api.CommandResult, error)
	ChangeMembers(ctx context.Context, via api.NodeID, changes []*api.Change, wait time.Duration) ([]*api.ChangeResult, error)
}

// Forcer makes the changes that there is no quorum for.
type Forcer interface {
	Fence(ctx context.Context, via api.NodeID, nodes []api.NodeID) error
	Seal(ctx context.Context, node api.NodeID, request *api.SealRequest) ([]*api.Report, error)
	UnsealCatalog(ctx context.Context, node api.NodeID, seal api.Seal) error
	ForceCatalog(ctx context.Context, node api.NodeID, request *api.ForceCatalogRequest) error
}

// Cluster is the cluster under repair.
type Cluster interface {
	Surveyor
	Changer
	Forcer
}

// Activities is registered with a worker whole: each exported method is an activity.
type Activities struct {
	Cluster Cluster
	Store   runstore.Store
	Runs    RunLister
}

// The types of the errors that no retry can help.
const (
	// Refused: the order cannot be carried out as given.
	Refused = "Refused"
	// PlanLost: the run store no longer has the plan, so the run must survey again.
	PlanLost = "PlanLost"
)

// Refusef makes an error that ends a run without a retry.
func Refusef(format string, values ...any) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf(format, values...), Refused, nil)
}

// Classify decides whether an activity's error is worth a retry, and keeps its whole message in one piece.
func Classify(err error) error {
	switch {
	case err == nil || temporal.IsApplicationError(err) || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, runstore.ErrNotFound):
		return temporal.NewNonRetryableApplicationError(err.Error(), PlanLost, nil)
	case client.Refused(err) || errors.Is(err, runstore.ErrTooLarge):
		return Refusef("%s", err)
	}
	return temporal.NewApplicationError(err.Error(), "")
}

// Scope is what every survey of a run shares.
type Scope struct {
	// Cluster, unless empty, is the only cluster that the run may touch.
	Cluster        string `json:"cluster,omitempty"`
	MaxConcurrency int    `json:"max_concurrency,omitempty"`
}

func (a *Activities) survey(ctx context.Context, scope Scope) (*plan.Survey, error) {
	survey, err := a.Cluster.Survey(ctx, client.SurveyOptions{MaxConcurrency: scope.MaxConcurrency})
	if err != nil {
		return nil, err
	}
	return survey, scope.check(survey)
}

func (s Scope) check(survey *plan.Survey) error {
	if s.Cluster != "" && s.Cluster != survey.Cluster.String() {
		return Refusef("this run is for cluster %s, but the worker is connected to cluster %s; "+
			"give the command and the worker the same --cluster", s.Cluster, survey.Cluster)
	}
	return nil
}

// Status judges the cluster's health.
func (a *Activities) Status(ctx context.Context, scope Scope) (plan.Status, error) {
	survey, err := a.survey(ctx, scope)
	if err != nil {
		return plan.Status{}, err
	}
	return survey.View().Status(), nil
}

// errNotYet is what await returns when its patience ends.
var errNotYet = errors.New("timed out")

// await probes the cluster until its view is as wanted. The last view comes back even with errNotYet.
func await(ctx context.Context, cluster Surveyor, dead []api.NodeID, patience time.Duration, wanted func(*plan.View) bool) (*plan.View, error) {
	return backoff.Retry(ctx, func() (*plan.View, error) {
		survey, err := cluster.Probe(ctx)
		if err != nil {
			return nil, backoff.Permanent(err)
		}
		view := survey.View(dead...)
		if !wanted(view) {
			return view, errNotYet
		}
		return view, nil
	}, backoff.WithBackOff(client.Eagerly()), backoff.WithMaxElapsedTime(patience))
}

// eachNode makes one call for each node, so many at a time, and returns their errors in order.
func eachNode(nodes []api.NodeID, calls int, call func(i int, node api.NodeID) error) []error {
	failures := make([]error, len(nodes))
	var tasks errgroup.Group
	tasks.SetLimit(max(calls, 1))
	for i, node := range nodes {
		tasks.Go(func() error {
			failures[i] = call(i, node)
			return nil
		})
	}
	_ = tasks.Wait() // No task fails.
	return failures
}
