package api

import "slices"

// ListSuspendedPolicies returns the names of the policies whose retention awaits an operator's confirmation.
func (h *Head) ListSuspendedPolicies() (names []string) {
	for _, policy := range h.GetPolicies() {
		if policy.RetentionSuspended {
			names = append(names, policy.Name)
		}
	}
	return names
}

// FindPolicy returns the policy with that name, or nil.
func (h *Head) FindPolicy(name string) *Policy {
	index := slices.IndexFunc(h.GetPolicies(), func(p *Policy) bool { return p.Name == name })
	if index < 0 {
		return nil
	}
	return h.Policies[index]
}

// HasLimit reports whether any limit is set. r may be nil.
func (r *Retention) HasLimit() bool {
	return r.GetMaxLength() > 0 || r.GetMaxBytes() > 0 || r.GetMaxAgeMs() > 0
}

// Add adds other, which may be nil, to c.
func (c *DropCount) Add(other *DropCount) {
	c.Entries += other.GetEntries()
	c.Undelivered += other.GetUndelivered()
	c.Pending += other.GetPending()
}

// SumDrops returns the total over the preview's queues, how many of them lose entries, and how many were not counted.
func (p *PolicyPreview) SumDrops() (total *DropCount, queueCount, uncountedQueueCount uint64) {
	total = &DropCount{}
	for _, q := range p.GetQueues() {
		if q.Failure != "" {
			uncountedQueueCount++
		} else {
			queueCount++
			total.Add(q.Drops)
		}
	}
	return total, queueCount, uncountedQueueCount
}
