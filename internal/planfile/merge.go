package planfile

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// Merge makes one survey of several from the same cluster. Where two describe
// the same store, the later one counts. The catalog is the newest copy that
// was not read from the disks of a dead node, if there is such a copy.
func Merge(infos []Info, dead []api.NodeID) *plan.Survey {
	infos = slices.SortedStableFunc(slices.Values(infos), func(a, b Info) int { return b.Created.Compare(a.Created) })
	merged := &plan.Survey{Cluster: infos[0].Survey.Cluster}
	for _, info := range infos {
		merged.Silences = append(merged.Silences, info.Survey.Silences...)
		for _, answer := range info.Survey.Answers {
			i := slices.IndexFunc(merged.Answers, func(a *plan.Answer) bool { return a.ID() == answer.ID() })
			if i < 0 {
				merged.Answers = append(merged.Answers, answer)
			} else if merged.Answers[i].Offline && answer.Offline {
				merged.Answers[i] = joinStores(merged.Answers[i], answer)
			}
		}
	}
	usable := func(info Info) int {
		if info.Survey.Catalog.Head != nil && slices.ContainsFunc(info.Survey.Answers, func(a *plan.Answer) bool {
			return !slices.Contains(dead, a.ID()) && !a.Status.Fenced
		}) {
			return 1
		}
		return 0
	}
	merged.Catalog = slices.MaxFunc(infos, func(a, b Info) int {
		x, y := a.Survey.Catalog, b.Survey.Catalog
		return cmp.Or(cmp.Compare(usable(a), usable(b)), cmp.Compare(x.Head.GetEpoch(), y.Head.GetEpoch()), cmp.Compare(x.Applied, y.Applied))
	}).Survey.Catalog
	return merged
}

// joinStores adds to a stopped node's answer the stores that only an earlier one covers.
func joinStores(later, earlier *plan.Answer) *plan.Answer {
	joined := &plan.Answer{
		Status: proto.CloneOf(later.Status), Offline: true, Replicas: slices.Clone(later.Replicas),
		Quarantined: later.Quarantined, Deleted: slices.Concat(later.Deleted, earlier.Deleted),
	}
	covered := func(id api.StoreID) bool {
		return slices.ContainsFunc(later.Status.Stores, func(s *api.StoreStatus) bool { return s.Id == id })
	}
	for _, store := range earlier.Status.Stores {
		if !covered(store.Id) {
			joined.Status.Stores = append(joined.Status.Stores, store)
		}
	}
	for _, report := range earlier.Replicas {
		if !covered(report.Store) {
			joined.Replicas = append(joined.Replicas, report)
		}
	}
	if joined.Status.Catalog == nil {
		joined.Status.Head, joined.Status.Catalog = earlier.Status.Head, earlier.Status.Catalog
	}
	return joined
}
