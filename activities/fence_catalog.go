package activities

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
)

// recoverCatalog seals the catalog on every live node, forces the best copy, and adopts what that lacks.
func (a *Activities) recoverCatalog(ctx context.Context, view *plan.View, request FenceRequest) error {
	view, err := a.sealCatalog(ctx, view, request)
	if err != nil {
		return err
	}
	rescue, stuck := view.Judge(&view.CatalogGroup)
	if _, unsealed := view.Unsealed(&view.CatalogGroup, request.Warrant.Seal); unsealed || !stuck || rescue.Verdict > plan.Unproven {
		return errors.New("the catalog changed while it was being sealed: another recovery may be at work; see `requorum runs list`")
	}
	// Every queue is stopped from the force until the adoption ends, so a cancellation must not come between.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
	defer cancel()
	force := &api.ForceCatalogRequest{Audit: request.Warrant.audit(ctx), Survivor: rescue.Survivor.Replica, HighestEpoch: view.CatalogGroup.Epoch}
	if err := a.Cluster.ForceCatalog(ctx, rescue.Survivor.Node, force); err != nil {
		return err
	}
	_, err = await(ctx, a.Cluster, request.Nodes, catalogPatience, func(v *plan.View) bool { return v.Head.GetEpoch() > force.HighestEpoch })
	if err != nil {
		return fmt.Errorf("wait for the forced catalog on %s: %w", view.Label(rescue.Survivor.Node), err)
	}
	return a.adopt(ctx, view, rescue.Survivor.Node, request)
}

// sealCatalog returns the view with each node's replica of the catalog as it was sealed.
func (a *Activities) sealCatalog(ctx context.Context, view *plan.View, request FenceRequest) (*plan.View, error) {
	seal := &api.SealRequest{Seal: request.Warrant.Seal, Targets: []*api.SealTarget{{Group: api.CatalogGroup, Epoch: view.CatalogGroup.Epoch}}}
	failures := eachNode(view.Holders([]*plan.Group{&view.CatalogGroup}), request.Calls, func(_ int, node api.NodeID) error {
		reports, err := a.Cluster.Seal(ctx, node, seal)
		status := view.Answer(node).Status
		if status.Catalog = nil; len(reports) > 0 {
			status.Catalog = reports[0]
		}
		return err
	})
	survey := view.Survey
	return survey.View(request.Nodes...), errors.Join(failures...)
}

// adopt gives a forced catalog what the live nodes know. Nodes that it has
// forgotten come first, since it gives a replica only to those that it knows.
func (a *Activities) adopt(ctx context.Context, before *plan.View, leader api.NodeID, request FenceRequest) error {
	commit := func(part *api.Adopt) error {
		_, err := a.Cluster.CommitOn(ctx, leader, &api.Command{Change: &api.Command_Adopt{Adopt: part}})
		return err
	}
	if nodes := before.AdoptNodes(before.Answer(leader).Status.Head); len(nodes) > 0 {
		if err := commit(&api.Adopt{Nodes: nodes}); err != nil {
			return err
		}
	}
	view, err := await(ctx, a.Cluster, request.Nodes, catalogPatience, func(v *plan.View) bool { return len(v.BehindCatalog()) == 0 })
	if errors.Is(err, errNotYet) {
		return fmt.Errorf("the forced catalog has not reached %s; see that node's log", strings.Join(view.Nodes.Labels(view.BehindCatalog()), ", "))
	} else if err != nil {
		return err
	}
	survey, err := a.Cluster.Survey(ctx, client.SurveyOptions{MaxConcurrency: request.Calls, Full: true})
	if err != nil || !survey.Catalog.Head.GetAdopting() {
		return err
	}
	view = survey.View(request.Nodes...)
	if silent := slices.DeleteFunc(view.Suspects(), func(id api.NodeID) bool { return slices.Contains(request.Nodes, id) }); len(silent) > 0 {
		return fmt.Errorf("%s may hold queues that the forced catalog lacks, and is silent. Start it or, if it is dead too: %s",
			view.Label(silent[0]), view.Command(view.Suspects()))
	}
	for _, part := range view.Adoption() {
		if err := commit(part); err != nil {
			return err
		}
	}
	return nil
}
