package activities

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// RegrowthRequest asks what is left to do once the queues have been decided.
type RegrowthRequest struct {
	Scope Scope            `json:"scope"`
	Dead  []api.NodeID     `json:"dead,omitempty"`
	Order plan.RegrowOrder `json:"order"`
}

// PlanRegrowth surveys the cluster, and stores the changes that finish a recovery.
func (a *Activities) PlanRegrowth(ctx context.Context, request RegrowthRequest) (Changes, error) {
	survey, err := a.survey(ctx, request.Scope)
	if err != nil {
		return Changes{}, err
	}
	// Only the fence makes a node dead. One that has been unfenced since the approval holds healthy replicas again.
	dead := slices.DeleteFunc(request.Dead, func(id api.NodeID) bool { return !survey.Catalog.Head.Node(id).GetFenced() })
	regrowth := survey.View(dead...).Regrow(request.Order, rand.Uint64)
	changes, err := a.storeChanges(ctx, regrowth.Steps, regrowth.Stuck)
	if regrowth.Short > 0 {
		changes.Warnings = []string{fmt.Sprintf("Below target for want of nodes: %s. Add nodes, then run `requorum grow`.",
			display.Count(regrowth.Short, "queue"))}
	}
	return changes, err
}
