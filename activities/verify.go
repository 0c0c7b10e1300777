package activities

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// VerifyCatalog waits until the catalog has dropped the dead and filled their seats. It also warns of suspended retention.
func (a *Activities) VerifyCatalog(ctx context.Context, dead []api.NodeID) (warnings []string, err error) {
	const patience = 15 * time.Second
	view, err := await(ctx, a.Cluster, dead, patience, (*plan.View).CatalogSeated)
	if errors.Is(err, errNotYet) {
		warnings = append(warnings, "The catalog has yet to replace its dead members. It does so by itself; watch `requorum status`.")
	} else if err != nil {
		return nil, err
	}
	for _, advice := range plan.AdviseSuspendedRetention(view.Head) {
		warnings = append(warnings, advice.Problem+"\n  "+advice.Command)
	}
	return warnings, nil
}

// ListUnresolvedRecoveries returns the newest of the recoveries that may have lost messages. It needs no quorum.
func (a *Activities) ListUnresolvedRecoveries(ctx context.Context, scope Scope) ([]plan.UnresolvedRecovery, error) {
	const maxRecoveries = 20 // The result goes into the run's history.
	survey, err := a.Cluster.Probe(ctx)
	if err != nil {
		return nil, err
	}
	if err := scope.check(survey); err != nil {
		return nil, err
	}
	if survey.Catalog.Head == nil {
		return nil, errors.New("no node that answered has a copy of the catalog")
	}
	recoveries := plan.ListUnresolvedRecoveries(survey.Catalog.Head)
	return recoveries[max(0, len(recoveries)-maxRecoveries):], nil
}

// VerifyContents has each queue commit an entry, fill its in-sync set and
// compare its replicas by checksum, as a recovery does. It needs no Temporal.
func VerifyContents(ctx context.Context, cluster Changer, view *plan.View, groups []*plan.Group, maxConcurrency int) (Outcome, error) {
	steps := make([]plan.Step, len(groups))
	for i, g := range groups {
		steps[i] = view.NewStep(g)
		steps[i].Change.Verify = true
	}
	var total Outcome
	var mu sync.Mutex
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(maxConcurrency)
	for _, batch := range openBatches(steps) {
		tasks.Go(func() error {
			for len(batch) > 0 {
				outcome, pending, err := takeTurn(ctx, cluster, batch, 0)
				if err != nil {
					return fmt.Errorf("compare the replicas: %w", err)
				}
				mu.Lock()
				total.Add(outcome)
				mu.Unlock()
				batch = pending
			}
			return nil
		})
	}
	err := tasks.Wait()
	return total, err
}
