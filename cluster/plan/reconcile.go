package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

// reconciler is one pass of Reconcile over a survey.
type reconciler struct {
	*Reshaping
	Circumstances
	downFor map[api.NodeID]time.Duration
	// everything, if set, holds back every change; swaps those that write off a silent node.
	everything, swaps *Hold
}

// reconcile plans what brings each queue back to its target without force, and says why it leaves the rest.
func (r *Reshaping) reconcile(circumstances Circumstances) {
	v := r.View
	c := &reconciler{Reshaping: r, Circumstances: circumstances, downFor: v.DownFor(), swaps: v.tooManyDown()}
	if c.everything = v.holdEverything(circumstances); c.everything != nil {
		r.Held = []Hold{*c.everything}
	}
	var wanting []*Group
	for i := range v.Groups {
		if g := &v.Groups[i]; v.wants(g) {
			wanting = append(wanting, g)
		}
	}
	for _, g := range byName(wanting) {
		c.consider(g)
	}
}

// wants is the quick test of whether a pass could have anything to do or say about a queue.
func (v *View) wants(g *Group) bool {
	d := v.newDraft(g)
	crowded := slices.ContainsFunc(d.voters, func(m api.Member) bool { return d.crowding(m) > 0 })
	return !d.settled() || crowded || len(d.voters) < v.Head.Target(g.Queue) || v.needsWaking(g)
}

// needsWaking reports whether a queue has something to finish or to tell the catalog, which its leader does unasked.
func (v *View) needsWaking(g *Group) bool {
	return g.Members.Joint() || g.Epoch != g.Queue.Epoch || g.ConfigIndex != g.Queue.ConfigIndex || !v.SetIsFull(g)
}

func (c *reconciler) consider(g *Group) {
	v := c.View
	switch {
	case v.Sealed(g):
		c.hold(g, Hold{Reason: HeldForRecovery, Cause: "a recovery has sealed them", NextStep: sealedNextStep})
		return
	case v.doubtful(g):
		c.hold(g, v.incomplete())
		return
	}
	d := c.open(g)
	if d == nil {
		return
	}
	holds := c.mend(d)
	if d.changed() || v.needsWaking(g) {
		if hold := c.obstacle(d); hold != nil {
			holds = []Hold{*hold}
		} else {
			c.accept(d)
		}
	}
	for _, hold := range holds {
		c.hold(g, hold)
	}
}

// mend drafts a queue's repair, and returns the reasons why it is not whole.
func (c *reconciler) mend(d *draft) (holds []Hold) {
	target := c.View.Head.Target(d.Queue)
	// A voter that is gone may leave its own node free for the newcomer, so those go first.
	for _, worst := range []Condition{Gone, Silent} {
		for _, voter := range d.voters {
			if d.condition(voter) != worst {
				continue
			}
			if hold := c.relieve(d, voter, target); hold != nil {
				holds = append(holds, *hold)
			}
		}
	}
	if !d.growTo(target, c.placer, c.random) {
		holds = append(holds, heldForSpare)
	}
	if len(d.added) == 0 && len(d.removed) == 0 && len(holds) == 0 && c.View.SetIsFull(d.Group) {
		d.spread(c.placer, c.random, nil)
	}
	// While a dead voter stays, a live learner is its likely successor.
	whole := !slices.ContainsFunc(d.voters, func(m api.Member) bool { return !d.alive(m) })
	d.dropLearners(func(m api.Member) bool { return whole || !d.alive(m) })
	return holds
}

var heldForSpare = Hold{Reason: HeldForSpare, Cause: "there is no spare: " + noSpare, NextStep: spareNextStep}

// relieve swaps out or drops a voter that is silent or gone, or says why not.
func (c *reconciler) relieve(d *draft, voter api.Member, target int) *Hold {
	node, settings := c.View.byID[voter.Node], c.View.Head.Settings(d.Queue.Kind)
	if d.condition(voter) == Silent {
		if hold := c.grace(node.Node, settings); hold != nil {
			return hold
		}
	}
	switch surplus := len(d.voters) > target; {
	case !surplus && d.swap(voter, c.placer, c.random):
	case settings.GetAutoRemove() && (node.Retired || node.Fenced):
		d.drop(voter)
	case surplus:
		return &Hold{Reason: HeldForOperator, Cause: "they are above their target, with a voter that is dead", NextStep: "requorum shrink --to-target"}
	default:
		return &heldForSpare
	}
	return nil
}

// grace says why a silent node is not yet written off, if it is not.
func (c *reconciler) grace(node *Node, settings *api.ReconcileSettings) *Hold {
	label := c.View.Nodes.Argument(node.Id)
	hold := &Hold{Reason: HeldForGrace, NextStep: "start it or, if it is dead: requorum replace " + label}
	switch after := Milliseconds(settings.GetReplaceAfterMs()); {
	case after == 0:
		hold.Cause = label + " is down, and replace_after is 0, which means never"
	case c.downFor[node.Id] < after:
		hold.Cause, hold.Until = fmt.Sprintf("%s has been down for less than replace_after, %s", label, after), c.Now.Add(after-c.downFor[node.Id])
	default:
		return c.swaps
	}
	return hold
}

// obstacle says why a repair that has been drafted may not be made now.
func (c *reconciler) obstacle(d *draft) *Hold {
	// Another run's learners look stranded, and its limits would mean nothing if a
	// pass did its work. A node that is cordoned may be the one that it is emptying.
	urgent := len(d.Members.Voters()) == d.Members.Len() && slices.ContainsFunc(d.removed, func(m api.Member) bool {
		return !d.alive(m) && !c.View.byID[m.Node].Cordoned
	})
	switch {
	case c.everything != nil:
		return c.everything
	case !c.View.Head.Settings(d.Queue.Kind).GetEnabled():
		return &Hold{Reason: HeldForOperator, Cause: "reconciliation is not enabled for their kind", NextStep: "requorum reconcile set enabled=true"}
	case len(c.Runs) > 0 && !urgent:
		return &Hold{Reason: HeldForRun, Cause: fmt.Sprintf("run %q is changing members", c.Runs[0].ID), NextStep: "wait for it to end; see: requorum runs list"}
	}
	return nil
}
