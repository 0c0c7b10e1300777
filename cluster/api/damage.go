package api

// IsRolledBack reports whether the replica is out of service only because its store was rolled back.
func (r *Replica) IsRolledBack() bool { return r.GetDamageKind() == DamageKind_DAMAGE_KIND_ROLLED_BACK }

// IsRolledBack reports whether the replica is out of service only because its store was rolled back.
func (r *Report) IsRolledBack() bool { return r.GetDamageKind() == DamageKind_DAMAGE_KIND_ROLLED_BACK }

// IsForceable reports whether the replica holds a readable log, so that a recovery can keep it.
func (r *Report) IsForceable() bool {
	return r.GetLastIndex() > 0 && (r.GetDamage() == "" || r.IsRolledBack())
}
