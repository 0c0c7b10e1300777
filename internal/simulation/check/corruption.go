package check

import (
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/requorum/requorum/cluster/api"
)

// IsUnreadable reports whether the replica is on these disks, and reading its entries fails a checksum.
func (d *Disks) IsUnreadable(id api.ReplicaID) bool {
	r, found := d.find(id)
	if !found {
		return false
	}
	_, err := r.entries()
	return pebble.IsCorruptionError(err)
}

// FindRefutedDecision returns the lossless decision that began the epoch of frozen,
// if its survivor is still the only member and has reported corruption. Otherwise it returns nil.
func FindRefutedDecision(frozen *api.Queue, sealed []*api.Report) *api.Decision {
	decision := frozen.GetDecision()
	if decision.GetVerdict() != api.Verdict_VERDICT_LOSSLESS {
		return nil
	}
	isCorruptSurvivor := func(r *api.Report) bool {
		return r.Replica == decision.Successor && r.Members.Len() == 1 && r.Damage != "" && r.DamageKind == api.DamageKind_DAMAGE_KIND_CORRUPT
	}
	if !slices.ContainsFunc(sealed, isCorruptSurvivor) {
		return nil
	}
	return decision
}

// VerifyVerdictsLowered checks that the audit no longer calls any of the refuted decisions lossless.
func VerifyVerdictsLowered(refuted []*api.Decision, audits []*api.AuditPart) error {
	for _, audit := range audits {
		for _, recorded := range audit.Decisions {
			isSame := func(d *api.Decision) bool { return d.Successor == recorded.Successor }
			if recorded.Verdict == api.Verdict_VERDICT_LOSSLESS && slices.ContainsFunc(refuted, isSame) {
				return fmt.Errorf("unreadable survivor: the audit calls %s lossless, although its only copy was corrupt", recorded.Name)
			}
		}
	}
	return nil
}
