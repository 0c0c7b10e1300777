package activities

import (
	"context"
	"errors"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// Lift voids a run's seal, so that whatever it has not decided resumes. A run
// that has sealed no queues can do without the catalog's quorum.
func (a *Activities) Lift(ctx context.Context, seal api.Seal, sealedQueues bool, calls int) error {
	err := Unseal(ctx, a.Cluster, seal, calls)
	if errors.Is(err, ErrNoCatalogQuorum) && !sealedQueues {
		return nil
	}
	return err
}

// ErrNoCatalogQuorum means that only the catalog's own seals could be lifted.
var ErrNoCatalogQuorum = errors.New("the catalog has no quorum, so any seals on queues stay until it has one")

// Unseal voids every seal up to this one, on the catalog and on the queues.
func Unseal(ctx context.Context, cluster Cluster, seal api.Seal, calls int) error {
	survey, err := cluster.Probe(ctx)
	if err != nil {
		return err
	}
	view := survey.View()
	if view.Sealed(&view.CatalogGroup) || view.CatalogMayLag() {
		if err := unsealCatalog(ctx, cluster, view, seal, calls); err != nil {
			return err
		}
	}
	if !view.HasQuorum(&view.CatalogGroup, plan.Starting) {
		return ErrNoCatalogQuorum
	}
	leader, found := view.CatalogLeader()
	if !found {
		if _, leader, err = awaitLeader(ctx, cluster, nil); err != nil {
			return err
		}
	}
	_, err = cluster.CommitOn(ctx, leader, &api.Command{Change: &api.Command_Lift{Lift: &api.Lift{Seal: seal}}})
	return err
}

func unsealCatalog(ctx context.Context, cluster Forcer, view *plan.View, seal api.Seal, calls int) error {
	return errors.Join(eachNode(view.Holders([]*plan.Group{&view.CatalogGroup}), calls, func(_ int, node api.NodeID) error {
		return cluster.UnsealCatalog(ctx, node, seal)
	})...)
}
