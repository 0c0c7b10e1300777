package check

import (
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// Survivor checks that a decision keeps the best of the members that were sealed:
// one that is in sync, or else the one whose log is newest.
func Survivor(decision *api.Decision, frozen *api.Queue, sealed []*api.Report) error {
	chosen := &api.Report{}
	if at := slices.IndexFunc(sealed, func(r *api.Report) bool { return r.Replica == decision.Survivor }); at >= 0 {
		chosen = sealed[at]
	}
	for _, r := range sealed {
		if decision.Verdict == api.Verdict_VERDICT_LOSSLESS || r.Damage != "" || r.LastIndex == 0 || !frozen.Members.Has(r.Replica) || r.Epoch < chosen.Epoch {
			continue
		}
		newer := r.LastTerm > chosen.LastTerm || r.LastTerm == chosen.LastTerm && r.LastIndex > chosen.LastIndex
		if newer || slices.Contains(frozen.InSync, r.Replica) {
			return fmt.Errorf("survivor of %s: %v was kept, although %v was there, and the set was %v", frozen.Name, chosen, r, frozen.InSync)
		}
	}
	return nil
}
