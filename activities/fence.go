package activities

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// catalogPatience is the wait for the catalog to elect a leader, or to reach every node.
const catalogPatience = 10 * time.Second

// Warrant is an approved recovery: who ordered it, and what they consented to.
type Warrant struct {
	Cluster  string        `json:"cluster"`
	Seal     api.Seal      `json:"seal"`
	Who      string        `json:"who"`
	Reason   string        `json:"reason,omitempty"`
	Dead     []api.NodeID  `json:"dead,omitempty"`
	Consents plan.Consents `json:"consents"`
}

func (w Warrant) audit(ctx context.Context) *api.Audit {
	return &api.Audit{Seal: w.Seal, RunId: runID(ctx), Who: w.Who, Reason: w.Reason, DeadNodes: w.Dead}
}

// FenceRequest asks for the dead to be fenced.
type FenceRequest struct {
	Warrant Warrant      `json:"warrant"`
	Nodes   []api.NodeID `json:"nodes,omitempty"`
	// ForceCatalog says that the approved plan forces the catalog.
	ForceCatalog bool `json:"force_catalog,omitempty"`
	Calls        int  `json:"calls"`
}

// Fence stops the dead from ever serving. If the catalog has no quorum, it recovers that first.
func (a *Activities) Fence(ctx context.Context, request FenceRequest) error {
	survey, err := a.Cluster.Probe(ctx)
	if err != nil {
		return err
	}
	view := survey.View(request.Nodes...)
	if err := (Scope{Cluster: request.Warrant.Cluster}).check(survey); err != nil {
		return err
	}
	if err := view.CheckDead(); err != nil {
		return Refusef("%s", err)
	}
	if rescue, stuck := view.Judge(&view.CatalogGroup); stuck {
		if !request.ForceCatalog || rescue.Verdict > plan.Unproven {
			return Refusef("the catalog has lost members since the plan was approved, and nothing was forced. "+
				"Start what has fallen silent, and run the same command again. Only if that is dead too:\n  %s", view.Command(view.Suspects()))
		}
		if len(view.Overruled()) > 0 && !request.Warrant.Consents.AcceptLoss {
			return Refusef("the survivors have heard of an earlier recovery since the plan was approved, and nothing was forced; plan again: %s", view.Command(view.Suspects()))
		}
		return a.recoverCatalog(ctx, view, request)
	}
	if view.Sealed(&view.CatalogGroup) {
		if err := unsealCatalog(ctx, a.Cluster, view, request.Warrant.Seal, request.Calls); err != nil {
			return err
		}
	}
	return a.fenceByQuorum(ctx, request)
}

func (a *Activities) fenceByQuorum(ctx context.Context, request FenceRequest) error {
	view, leader, err := awaitLeader(ctx, a.Cluster, request.Nodes)
	if err != nil {
		return err
	}
	if view.Head.GetAdopting() {
		if err := a.adopt(ctx, view, leader, request); err != nil {
			return err
		}
	}
	if nodes := view.ToFence(); len(nodes) > 0 {
		return a.Cluster.Fence(ctx, leader, nodes)
	}
	return nil
}

func awaitLeader(ctx context.Context, cluster Surveyor, dead []api.NodeID) (view *plan.View, leader api.NodeID, err error) {
	view, err = await(ctx, cluster, dead, catalogPatience, func(v *plan.View) (found bool) {
		leader, found = v.CatalogLeader()
		return found
	})
	if errors.Is(err, errNotYet) {
		err = fmt.Errorf("the catalog has elected no leader in %s; see `requorum status`", catalogPatience)
	}
	return view, leader, err
}
