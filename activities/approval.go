package activities

import (
	"context"
	"errors"
	"fmt"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/runstore"
)

// ApprovedWork refers to the plan that an operator approved.
type ApprovedWork struct {
	Fingerprint plan.Fingerprint `json:"fingerprint"`
	Work        Work             `json:"work"`
}

// loadApprovedPlan reads the first turn of each batch, which later turns never overwrite. If any is lost, it returns the fingerprint alone.
func loadApprovedPlan(ctx context.Context, store runstore.Store, approved ApprovedWork) (*plan.ApprovedPlan, error) {
	changes := make(map[api.GroupID]*api.Change, approved.Work.Queues)
	for index := range approved.Work.Batches {
		steps, err := loadBatch[openStep](ctx, store, Batch{Key: approved.Work.Key, Index: index})
		if errors.Is(err, runstore.ErrNotFound) {
			return &plan.ApprovedPlan{Fingerprint: approved.Fingerprint}, nil
		}
		if err != nil {
			return nil, fmt.Errorf("read the approved plan: %w", err)
		}
		for _, step := range steps {
			changes[step.Change.Group] = step.Change
		}
	}
	return &plan.ApprovedPlan{Fingerprint: approved.Fingerprint, Changes: changes}, nil
}
