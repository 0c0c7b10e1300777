package plan

import (
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// draft is one queue's members as a plan would leave them. It starts from the
// end of any swap that is halfway through, since the leader finishes that.
type draft struct {
	view *View
	*Group
	voters, learners []api.Member
	added, removed   []api.Member
	// leader is the voter that is to lead, if the plan cares.
	leader api.Member
}

func (v *View) newDraft(g *Group) *draft {
	d := &draft{view: v, Group: g, voters: make([]api.Member, 0, g.Members.Len())}
	for member := range g.Members.All() {
		switch member.Role {
		case api.Learner:
			d.learners = append(d.learners, member)
		case api.Voter, api.Incoming:
			member.Role = api.Voter
			d.voters = append(d.voters, member)
		case api.Outgoing:
		}
	}
	return d
}

func (d *draft) condition(member api.Member) Condition {
	if slices.Contains(d.added, member) {
		return Live
	}
	return d.view.Condition(d.Group, member)
}

func (d *draft) alive(member api.Member) bool { return d.condition(member) <= Starting }

// keepsQuorum reports whether the voters that are alive would be a majority.
func (d *draft) keepsQuorum() bool { return api.Pack(d.voters...).Quorum(d.alive) }

func (d *draft) changed() bool { return len(d.added)+len(d.removed) > 0 || d.leader.Replica != 0 }

func (d *draft) drop(member api.Member) {
	d.voters, d.learners = without(d.voters, member), without(d.learners, member)
	d.removed = append(d.removed, member)
}

func without(members []api.Member, member api.Member) []api.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m api.Member) bool { return m.Replica == member.Replica })
}

// dropLearners removes the learners that match.
func (d *draft) dropLearners(matches func(api.Member) bool) {
	for _, learner := range d.learners {
		if matches(learner) {
			d.drop(learner)
		}
	}
}

// add gives the queue one more voter, and reports false if the placer has no node for it.
func (d *draft) add(placer *Placer, random func() uint64) bool {
	return d.addBeside(d.voters, placer, random)
}

// swap puts a newcomer in a voter's place. With no node for one, it changes nothing and reports false.
func (d *draft) swap(voter api.Member, placer *Placer, random func() uint64) bool {
	if !d.addBeside(without(d.voters, voter), placer, random) {
		return false
	}
	d.drop(voter)
	return true
}

// addBeside takes a learner that is already there before it starts a new copy.
func (d *draft) addBeside(staying []api.Member, placer *Placer, random func() uint64) bool {
	var newcomer api.Member
	if i := slices.IndexFunc(d.learners, func(m api.Member) bool { return d.alive(m) && placer.offers(m.Node) }); i >= 0 {
		newcomer, d.learners = d.learners[i], without(d.learners, d.learners[i])
	} else if node, store, found := placer.Pick(api.Pack(staying...)); found {
		newcomer = api.Member{Replica: api.NewID[api.ReplicaID](random), Node: node, Store: store}
		d.dropLearners(func(m api.Member) bool { return m.Node == node })
	} else {
		return false
	}
	newcomer.Role = api.Voter
	d.voters, d.added = append(d.voters, newcomer), append(d.added, newcomer)
	return true
}

// growTo adds voters up to that size, and reports whether it got there.
func (d *draft) growTo(size int, placer *Placer, random func() uint64) bool {
	for len(d.voters) < size {
		if !d.add(placer, random) {
			return false
		}
	}
	return true
}

// neighbours counts the voters other than member that are in a zone. A node without a zone shares it with nobody.
func (d *draft) neighbours(member api.Member, zone string) int {
	count := 0
	for _, voter := range d.voters {
		if zone != "" && voter.Replica != member.Replica && d.view.zone(voter.Node) == zone {
			count++
		}
	}
	return count
}

func (d *draft) crowding(voter api.Member) int { return d.neighbours(voter, d.view.zone(voter.Node)) }

func (v *View) zone(id api.NodeID) string {
	if node := v.byID[id]; node != nil {
		return node.Zone
	}
	return ""
}

// spread moves voters out of crowded zones for as long as another zone has room. Unless approved is nil, it moves only those that it names.
func (d *draft) spread(placer *Placer, random func() uint64, approved *ApprovedPlan) {
	for _, voter := range d.voters {
		crowding := d.crowding(voter)
		if crowding == 0 || slices.Contains(d.added, voter) || !approved.namesReplica(d.Queue.Id, voter.Replica) {
			continue
		}
		d.swap(voter, placer.where(func(n *api.Node) bool { return d.neighbours(voter, n.Zone) < crowding && !d.leaves(n.Id) }), random)
	}
}

// leaves reports whether the draft takes a replica off that node, which cannot then get another in the same step.
func (d *draft) leaves(node api.NodeID) bool {
	return slices.ContainsFunc(d.removed, func(m api.Member) bool { return m.Node == node })
}

// step is the change that the draft asks for. It goes to a node that stays.
func (d *draft) step() Step {
	step := d.view.NewStep(d.Group)
	step.Change.Add, step.Change.Leader = api.Pack(d.added...), d.leader.Replica
	step.Change.Voters = uint32(len(d.voters))
	step.Bytes = d.Mark().GetBytes() * uint64(len(d.added))
	for _, member := range d.removed {
		step.Change.Remove = append(step.Change.Remove, member.Replica)
		if member.Role.Votes() && d.condition(member) >= Silent && !d.view.Usable(member.Node) {
			step.Change.PresumedDown = append(step.Change.PresumedDown, member.Replica)
		}
	}
	if i := slices.IndexFunc(d.voters, d.alive); i >= 0 {
		step.Via = d.voters[i].Node
	}
	return step
}
