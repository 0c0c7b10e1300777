package plan

import (
	"cmp"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// SalvageIndex decides which entries of a replica on a stopped node's disk the cluster may lack.
type SalvageIndex struct {
	decisions map[api.GroupID][]*api.Decision
	epochs    map[api.GroupID]api.Epoch
	deleted   map[api.GroupID]bool
	// catalogForced: the catalog may lack queues, and the audit may lack decisions.
	catalogForced bool
}

// NewSalvageIndex indexes the whole audit, and a catalog that was read with its deleted queues.
func NewSalvageIndex(catalog Catalog, audits []*api.AuditPart) *SalvageIndex {
	index := &SalvageIndex{decisions: map[api.GroupID][]*api.Decision{}, epochs: map[api.GroupID]api.Epoch{}, deleted: map[api.GroupID]bool{}}
	for _, queue := range catalog.Queues {
		index.epochs[queue.Id] = queue.Epoch
	}
	for _, id := range catalog.Deleted {
		index.deleted[id] = true
	}
	for _, part := range audits {
		index.catalogForced = index.catalogForced || part.Audit.CatalogForced
		for _, decision := range part.Decisions {
			index.decisions[decision.Queue] = append(index.decisions[decision.Queue], decision)
		}
	}
	return index
}

// FindSuspectRange reports whether the cluster may lack entries of replica. Those are the
// entries above kept. A nil kept means all of them.
func (s *SalvageIndex) FindSuspectRange(replica *api.Replica) (kept *api.Mark, suspect bool) {
	if s.catalogForced && !s.deleted[replica.Group] && !s.isLineageAudited(replica) {
		return nil, true
	}
	// The lowest bound counts: a later recovery can lose what an earlier one kept.
	for _, decision := range s.decisions[replica.Group] {
		if decision.Epoch <= replica.Epoch || decision.Verdict == Lossless {
			continue
		}
		if !suspect || compareLastIDs(decision.Kept, kept) < 0 {
			kept, suspect = decision.Kept, true
		}
	}
	return kept, suspect
}

// isLineageAudited reports whether the audit has every recovery that leads from replica's epoch
// to the current epoch of its queue. It is false for a queue that the catalog does not list.
func (s *SalvageIndex) isLineageAudited(replica *api.Replica) bool {
	decisions, epoch := s.decisions[replica.Group], s.epochs[replica.Group]
	for epoch > replica.Epoch {
		index := slices.IndexFunc(decisions, func(d *api.Decision) bool { return d.Epoch == epoch })
		if index < 0 {
			return false
		}
		if decisions[index].Verdict == Lost {
			return true // That decision kept nothing, of any epoch.
		}
		epoch = min(decisions[index].SurvivorEpoch, epoch-1)
	}
	return epoch == replica.Epoch
}

func compareLastIDs(a, b *api.Mark) int {
	return cmp.Or(cmp.Compare(a.GetLastMs(), b.GetLastMs()), cmp.Compare(a.GetLastSequence(), b.GetLastSequence()))
}
