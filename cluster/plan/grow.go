package plan

import (
	"cmp"
	"fmt"
)

// grow adds voters to the queues that are below the size wanted: on Node alone, if the order names one.
func (r *Reshaping) grow() error {
	placer := r.placer
	if r.Node != nil {
		if err := r.canReceive(r.Node); err != nil {
			return err
		}
		placer = placer.only(r.Node.Id)
	}
	groups := r.View.Matching(r.Order.Pattern)
	if len(groups) == 0 && r.Order.Pattern != "" {
		return fmt.Errorf("no queue matches %q; see `requorum queues list`", r.Order.Pattern)
	}
	for _, g := range groups {
		size := cmp.Or(r.Order.ToSize, r.View.Head.Target(g.Queue))
		if len(r.View.newDraft(g).voters) >= size {
			continue
		}
		d := r.open(g)
		if d == nil {
			continue
		}
		switch d.growTo(size, placer, r.random); {
		case d.changed():
			r.accept(d)
		case r.Node != nil:
			r.Short++
		default:
			r.refuse(g, fmt.Sprintf("it has %d of %d voters, and %s", len(d.voters), size, noSpare), spareNextStep)
		}
	}
	return nil
}

// BelowTarget counts the queues that have too few voters.
func (v *View) BelowTarget() (count int) {
	for i := range v.Groups {
		if g := &v.Groups[i]; len(g.Members.Voters()) < v.Head.Target(g.Queue) {
			count++
		}
	}
	return count
}
