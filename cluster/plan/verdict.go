package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/requorum/requorum/cluster/api"
)

// The verdicts, from best to worst.
const (
	Lossless = api.Verdict_VERDICT_LOSSLESS
	Unproven = api.Verdict_VERDICT_UNPROVEN
	Lost     = api.Verdict_VERDICT_LOST
	Blocked  = api.Verdict_VERDICT_BLOCKED
)

// VerdictName is the verdict as operators and files spell it.
func VerdictName(verdict api.Verdict) string {
	return strings.ToLower(strings.TrimPrefix(verdict.String(), "VERDICT_"))
}

// Rescue is the verdict on one group that has no quorum.
type Rescue struct {
	Group   api.GroupID
	Name    string
	Verdict api.Verdict
	// Cause says why the verdict is not Lossless.
	Cause string
	// Survivor is the replica to keep, if the verdict is Lossless or Unproven.
	Survivor      api.Member
	SurvivorEpoch api.Epoch
	// Kept is what the survivor holds for certain.
	Kept *api.Mark
	// Decided is set once the catalog has recorded this verdict.
	Decided bool
}

// WorseThan reports whether acting on r could lose more than was approved.
func (r Rescue) WorseThan(approved Rescue) bool {
	if r.Verdict != Unproven || approved.Verdict != Unproven {
		return r.Verdict > approved.Verdict
	}
	return cmp.Or(
		cmp.Compare(r.Kept.GetLastMs(), approved.Kept.GetLastMs()),
		cmp.Compare(r.Kept.GetLastSequence(), approved.Kept.GetLastSequence()),
	) < 0
}

// Recorded is the verdict that the catalog has recorded in a decision.
func Recorded(decision *api.Decision) Rescue {
	rescue := Rescue{Group: decision.Queue, Name: decision.Name, Verdict: decision.Verdict, Kept: decision.Kept, Decided: true, Cause: "already decided"}
	if decision.Verdict != Lost {
		rescue.Survivor = api.Member{Replica: decision.Survivor, Node: decision.Node, Store: decision.Store}
		rescue.SurvivorEpoch = decision.SurvivorEpoch
	}
	return rescue
}

// awaitsForce reports whether the decided survivor is there, and not yet forced.
func (g *Group) awaitsForce() bool {
	survivor := g.Queue.Decision.GetSurvivor()
	return survivor != 0 && g.Epoch == g.Queue.Epoch && slices.ContainsFunc(g.Copies, func(c Copy) bool { return c.Replica == survivor })
}

// ListCorruptMembers returns the members in the catalog whose copies are damaged and cannot be forced.
func (g *Group) ListCorruptMembers() (replicas []api.ReplicaID) {
	for _, c := range g.Copies {
		if c.Damage != "" && !c.IsForceable() && g.Queue.Members.Has(c.Replica) {
			replicas = append(replicas, c.Replica)
		}
	}
	return replicas
}

// Judge gives the verdict on a group, or false if it can elect a leader as it is.
func (v *View) Judge(g *Group) (Rescue, bool) {
	if v.HasQuorum(g, Starting) {
		return Rescue{}, false
	}
	rescue := Rescue{Group: g.Queue.Id, Name: g.Queue.Name, Verdict: Blocked}
	if silent := v.Undeclared(g); len(silent) > 0 {
		rescue.Cause = "a member is silent but was not named dead: " + strings.Join(v.Nodes.Labels(silent), ", ")
		if v.Answer(silent[0]) != nil {
			rescue.Cause = "a member is on a store of " + v.Label(silent[0]) + " that was not collected; collect it, or start that node"
		}
		return rescue, true
	}
	best, found := v.survivor(g)
	if !found {
		if member, starting := g.Members.First(func(m api.Member) bool {
			return v.Condition(g, m) == Starting && m.Role.Votes()
		}); starting {
			rescue.Cause = "its replica on " + v.Label(member.Node) + " has yet to be created"
		} else {
			rescue.Verdict, rescue.Cause = Lost, "no live node holds a whole copy"
		}
		return rescue, true
	}
	rescue.Survivor = api.Member{Replica: best.Replica, Node: best.Node, Store: best.Store}
	rescue.SurvivorEpoch, rescue.Kept, rescue.Verdict = best.Epoch, best.Mark, Lossless
	if rescue.Cause = v.doubt(g, best); rescue.Cause != "" {
		rescue.Verdict = Unproven
	}
	return rescue, true
}

// Undeclared lists the members' nodes that are silent, and were not named dead.
func (v *View) Undeclared(g *Group) []api.NodeID {
	var nodes []api.NodeID
	for member := range g.Members.All() {
		if condition := v.Condition(g, member); condition == Silent || condition == Unreachable {
			nodes = append(nodes, member.Node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// whole reports whether a copy could be forced.
func (v *View) whole(g *Group, c Copy) bool {
	removed := c.Epoch == g.Queue.Epoch && c.ConfigIndex < g.Queue.ConfigIndex && !g.Queue.Members.Has(c.Replica) && !g.Members.Has(c.Replica)
	return c.IsForceable() && !removed && slices.Contains(v.byID[c.Node].working, c.Store)
}

// survivor picks the copy to keep. Being in sync comes before the last entry's
// term, since an abandoned entry can have a higher term than all that clients saw.
func (v *View) survivor(g *Group) (best Copy, found bool) {
	for _, c := range g.Copies {
		if v.whole(g, c) && (!found || cmp.Or(
			cmp.Compare(c.Epoch, best.Epoch),
			compareBools(v.doubt(g, c) == "", v.doubt(g, best) == ""),
			cmp.Compare(c.LastTerm, best.LastTerm),
			cmp.Compare(c.LastIndex, best.LastIndex),
			cmp.Compare(c.Applied, best.Applied),
			cmp.Compare(c.Replica, best.Replica),
		) > 0) {
			best, found = c, true
		}
	}
	return best, found
}

// doubt says why a copy may lack something that a client was told, or nothing if it cannot.
func (v *View) doubt(g *Group, c Copy) string {
	member, _ := g.Members.Find(c.Replica)
	switch {
	case v.catalogInDoubt:
		return "the record of in-sync replicas went with the catalog's quorum"
	case c.IsRolledBack() || slices.Contains(v.byID[c.Node].rolledBack, c.Store):
		return "the survivor's store was rolled back"
	case slices.ContainsFunc(g.Copies, func(other Copy) bool { return other.DamageKind == api.DamageKind_DAMAGE_KIND_DIVERGED }):
		return "another replica holds committed entries that the survivor lacks"
	case c.Epoch != g.Queue.Epoch || c.Epoch != g.Epoch:
		return "the survivor is from before an earlier recovery"
	case slices.Contains(g.Queue.InSync, c.Replica):
		return ""
	case !v.Head.KeepsInSync(g.Queue.Name):
		return "its policy is ack: quorum, which keeps no in-sync set"
	case member.Role == api.Learner:
		return "the survivor is a learner"
	}
	return "the survivor was not in sync"
}

// Unsealed returns a copy that a seal did not take on, if there is one.
func (v *View) Unsealed(g *Group, seal api.Seal) (Copy, bool) {
	for _, c := range g.Copies {
		if c.Seal != seal && (c.Damage == "" || c.IsRolledBack()) {
			return c, true
		}
	}
	return Copy{}, false
}

// Holders lists the usable nodes that have, or should have, a replica of one of the groups.
func (v *View) Holders(groups []*Group) []api.NodeID {
	concerned := map[api.NodeID]bool{}
	for _, g := range groups {
		for member := range g.Members.All() {
			concerned[member.Node] = true
		}
		for _, c := range g.Copies {
			concerned[c.Node] = true
		}
	}
	return v.Nodes.Where(func(n *Node) bool { return concerned[n.Id] && v.Usable(n.Id) }).IDs()
}

// AfterSeal is the view that gives the binding verdicts: the queues as they
// were frozen, and the replicas as each node sealed them. A node that sealed
// nothing counts as silent.
func (v *View) AfterSeal(frozen []*api.Queue, sealed map[api.NodeID][]*api.Report) *View {
	survey := &Survey{Cluster: v.Cluster, Catalog: Catalog{Head: v.Head, Applied: v.Catalog.Applied, Queues: frozen, StorePositions: v.Catalog.StorePositions}}
	for _, answer := range v.Answers {
		if reports, found := sealed[answer.ID()]; found {
			survey.Answers = append(survey.Answers, &Answer{Status: answer.Status, Replicas: reports})
		}
	}
	after := survey.arrange(v.dead)
	after.catalogInDoubt = v.catalogInDoubt
	after.gatherGroups()
	return after
}
