package plan

import (
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// Regrowth is what is left to do once a recovery's queues have been decided.
type Regrowth struct {
	Steps []Step
	// Stuck lists the queues that still have no quorum.
	Stuck []Failure
	// Short counts the queues that stay below their target for want of nodes.
	Short int
}

// RegrowOrder says which queues a recovery mends.
type RegrowOrder struct {
	Pattern string `json:"pattern,omitempty"`
	// Seals are those under which this run has decided queues.
	Seals []api.Seal `json:"seals,omitempty"`
	// Verify has every such queue take a commit and compare checksums, even if it looks right.
	Verify bool `json:"verify,omitempty"`
}

// Regrow brings forced queues back to their target, swaps the members that are
// gone out of the others, and wakes those whose in-sync sets were emptied.
func (v *View) Regrow(order RegrowOrder, random func() uint64) Regrowth {
	var regrowth Regrowth
	placer := v.Placer()
	for i := range v.Groups {
		g := &v.Groups[i]
		wanted := g.Matches(order.Pattern)
		if rescue, stuck := v.Judge(g); stuck {
			if wanted {
				regrowth.Stuck = append(regrowth.Stuck, v.LeftAlone(rescue))
			}
			continue
		}
		forced := g.Queue.Decision != nil
		ours := forced && slices.Contains(order.Seals, g.Queue.Decision.Seal)
		d, verify := v.newDraft(g), ours && order.Verify
		if wanted && (forced || v.hasGone(g)) && !d.refill(placer, random) {
			regrowth.Short++
		}
		if d.changed() || verify || (ours || len(g.Queue.InSync) == 0) && !v.SetIsFull(g) {
			step := d.step()
			step.Change.Verify = verify
			regrowth.Steps = append(regrowth.Steps, step)
		}
	}
	return regrowth
}

// refill drops the members that are gone and adds voters up to the target. It reports whether it got there.
func (d *draft) refill(placer *Placer, random func() uint64) bool {
	d.dropLearners(func(m api.Member) bool { return d.condition(m) != Live })
	for member := range d.Members.All() {
		if member.Role.Votes() && d.condition(member) == Gone {
			d.drop(member)
		}
	}
	return d.growTo(d.view.Head.Target(d.Queue), placer, random)
}

// LeftAlone explains a queue that a recovery has not forced.
func (v *View) LeftAlone(rescue Rescue) Failure {
	failure := Failure{Queue: rescue.Name, Cause: VerdictName(rescue.Verdict) + ": " + rescue.Cause}
	switch rescue.Verdict {
	case Blocked:
		failure.NextStep = "start the silent nodes or, if they are dead too: " + v.Command(v.Suspects())
	case Lost:
		failure.NextStep = "start a node that held it and unfence that node, or start it again empty: " + v.Command(v.dead, "--recreate-lost")
	case Unproven:
		failure.NextStep = "start a node that held it and unfence that node, or: " + v.Command(v.dead, "--accept-loss")
	default:
		failure.Cause, failure.NextStep = "it has no quorum, and can be recovered with no loss", v.Command(v.dead)
	}
	return failure
}

// Unfinished says what a recovery has left undone in a queue, as far as a survey can tell.
func (v *View) Unfinished(g *Group) (Failure, bool) {
	if rescue, stuck := v.Judge(g); stuck {
		return v.LeftAlone(rescue), true
	}
	if v.Sealed(g) {
		return Failure{g.Queue.Name, "it is sealed", sealedNextStep}, true
	}
	if flaw := v.flaw(g); flaw != "" {
		return Failure{g.Queue.Name, flaw, v.Command(v.dead)}, true
	}
	return Failure{}, false
}

// flaw says what Regrow would mend in a queue that has a quorum, or nothing.
func (v *View) flaw(g *Group) string {
	if v.hasGone(g) {
		return "it still has a member that is gone"
	}
	if len(g.Queue.InSync) == 0 && !v.SetIsFull(g) {
		return "its in-sync set is empty"
	}
	if g.Queue.Decision == nil {
		return ""
	}
	voters, target := len(g.Members.Voters()), v.Head.Target(g.Queue)
	if voters < target && slices.ContainsFunc(v.Nodes, func(n *Node) bool {
		member, holds := g.Members.On(n.Id)
		return v.Usable(n.Id) && !n.Cordoned && len(n.Stores) > 0 && (!holds || !member.Role.Votes())
	}) {
		return fmt.Sprintf("it has %d of %d voters, and there is a node for another", voters, target)
	}
	return ""
}
