package multiraft

import (
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/recoveryfile"
)

// filing is which recovery files are out of date.
type filing struct {
	changed []*group
	removed []api.ReplicaID
}

func (h *Host) markUnfiled(g *group) {
	if !g.unfiled {
		g.unfiled = true
		h.filing.changed = append(h.filing.changed, g)
	}
}

// Unfiled returns up to limit files to write or remove: those of sleeping
// replicas, or with all, of any. What they describe is durable once Edit returns.
func (e Editor) Unfiled(all bool, limit int) (updates []recoveryfile.Update) {
	h := e.host
	h.filing.changed = slices.DeleteFunc(h.filing.changed, func(g *group) bool {
		if h.groups[g.Replica.Group] != g {
			return true
		}
		if len(updates) >= limit || !all && g.instance != nil && g.instance.sleeping == nil {
			return false
		}
		contents, err := recoveryfile.Encode(&api.RecoveryRecord{Store: h.config.Store, Replica: g.Replica, Progress: g.Progress})
		h.must(err)
		updates, g.unfiled = append(updates, recoveryfile.Update{Replica: g.Replica.Id, Contents: contents}), false
		return true
	})
	for ; len(updates) < limit && len(h.filing.removed) > 0; h.filing.removed = h.filing.removed[1:] {
		updates = append(updates, recoveryfile.Update{Replica: h.filing.removed[0]})
	}
	if len(updates) > 0 {
		h.batch.RequireSync()
	}
	return updates
}

// ScheduleFileRepair has a recovery file rewritten or removed, as a finding calls for. It must come before the host's first pass.
func (h *Host) ScheduleFileRepair(finding recoveryfile.Finding) {
	if finding.Stored {
		h.markUnfiled(h.groups[finding.Record.Replica.Group])
	} else {
		h.filing.removed = append(h.filing.removed, finding.Replica)
	}
}
