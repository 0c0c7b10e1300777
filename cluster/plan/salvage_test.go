package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func TestSalvageIndex_FindSuspectRange(t *testing.T) {
	const queue, notSuspect, whole = 20, "", "0-0"
	newDecision := func(epoch api.Epoch, verdict api.Verdict, keptMs uint64) *api.Decision {
		return &api.Decision{Queue: queue, SurvivorEpoch: epoch - 1, Epoch: epoch, Verdict: verdict, Kept: &api.Mark{LastMs: keptMs}}
	}
	recreated := &api.Decision{Queue: queue, Epoch: 3, Verdict: plan.Lost}
	lowered := &api.Decision{Queue: queue, SurvivorEpoch: 1, Epoch: 2, Verdict: plan.Unproven, Lowering: &api.Lowering{}}
	for name, c := range map[string]struct {
		decisions []*api.Decision
		// queueEpoch is 0 for a queue that the catalog does not list.
		replicaEpoch, queueEpoch api.Epoch
		catalogForced, deleted   bool
		expected                 string
	}{
		"never forced":               {nil, 1, 1, true, false, notSuspect},
		"lossless":                   {[]*api.Decision{newDecision(2, plan.Lossless, 5)}, 1, 2, true, false, notSuspect},
		"unproven":                   {[]*api.Decision{newDecision(2, plan.Unproven, 5)}, 1, 2, true, false, "5-0"},
		"replica of the new epoch":   {[]*api.Decision{newDecision(2, plan.Unproven, 5)}, 2, 2, true, false, notSuspect},
		"unproven, then lossless":    {[]*api.Decision{newDecision(2, plan.Unproven, 5), newDecision(3, plan.Lossless, 9)}, 1, 3, true, false, "5-0"},
		"unproven, then less kept":   {[]*api.Decision{newDecision(2, plan.Unproven, 5), newDecision(3, plan.Unproven, 4)}, 1, 3, false, false, "4-0"},
		"unproven, then lost":        {[]*api.Decision{newDecision(2, plan.Unproven, 5), recreated}, 1, 3, false, false, whole},
		"lowered":                    {[]*api.Decision{lowered}, 1, 2, false, false, whole},
		"catalog lacks the queue":    {nil, 1, 0, true, false, whole},
		"queue was deleted":          {nil, 1, 0, true, true, notSuspect},
		"audit lacks a recovery":     {[]*api.Decision{newDecision(3, plan.Lossless, 9)}, 1, 3, true, false, whole},
		"replica's epoch was undone": {nil, 2, 1, true, false, whole},
	} {
		t.Run(name, func(t *testing.T) {
			var catalog plan.Catalog
			if c.queueEpoch > 0 {
				catalog.Queues = []*api.Queue{{Id: queue, Epoch: c.queueEpoch}}
			}
			if c.deleted {
				catalog.Deleted = []api.GroupID{queue}
			}
			index := plan.NewSalvageIndex(catalog, []*api.AuditPart{{Audit: &api.Audit{CatalogForced: c.catalogForced}, Decisions: c.decisions}})
			kept, suspect := index.FindSuspectRange(&api.Replica{Group: queue, Epoch: c.replicaEpoch})
			require.Equal(t, c.expected != notSuspect, suspect)
			if suspect {
				require.Equal(t, c.expected, kept.LastID())
			}
		})
	}
}
