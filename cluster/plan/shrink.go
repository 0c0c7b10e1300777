package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// eachSeat calls change for every queue that has a member on Node, and can take a change.
func (r *Reshaping) eachSeat(change func(d *draft, seat api.Member)) {
	for _, g := range r.View.Matching("") {
		if seat, holds := g.Members.On(r.Node.Id); holds {
			if d := r.open(g); d != nil {
				change(d, seat)
			}
		} else if _, isListed := g.Queue.Members.On(r.Node.Id); isListed {
			// The catalog has yet to hear of the removal, and until then would not retire the node.
			if d := r.open(g); d != nil {
				r.accept(d)
			}
		}
	}
}

// shrink takes Node out of every queue that keeps a live quorum without it.
func (r *Reshaping) shrink() {
	instead := "move it instead: requorum replace " + r.View.Nodes.Argument(r.Node.Id)
	r.eachSeat(func(d *draft, seat api.Member) {
		switch d.drop(seat); {
		case len(d.voters) == 0:
			r.refuse(d.Group, "that is its only voter", instead)
		case !d.keepsQuorum():
			r.refuse(d.Group, "the voters that would stay have no live quorum", "bring back its other voters, or "+instead)
		default:
			r.accept(d)
		}
	})
}

// replace swaps Node out of every queue. It refuses them all if one has nowhere to go.
func (r *Reshaping) replace() error {
	placer := r.placer.where(func(n *api.Node) bool { return n.Id != r.Node.Id })
	label, obstacle := r.View.Nodes.Argument(r.Node.Id), noSpare
	remedy := "Add a node, or start or uncordon one. To go on with fewer replicas instead: requorum shrink " + label
	if r.With != nil {
		if r.With == r.Node {
			return fmt.Errorf("%s cannot be replaced with itself", label)
		}
		if err := r.canReceive(r.With); err != nil {
			return err
		}
		placer, obstacle = placer.only(r.With.Id), r.View.Label(r.With.Id)+" already holds it"
		remedy = "Name an empty node, or leave out --with to use any node that has room"
	}
	if !slices.ContainsFunc(r.View.Nodes, func(n *Node) bool { return n != r.Node && r.View.Usable(n.Id) }) {
		return fmt.Errorf("%s is the only node that is up; add another first", label)
	}
	var homeless []string
	r.eachSeat(func(d *draft, seat api.Member) {
		if d.vacate(seat, placer, r.random) {
			r.accept(d)
		} else {
			homeless = append(homeless, d.Queue.Name)
		}
	})
	if len(homeless) > 0 {
		return fmt.Errorf("%s cannot be emptied, because queues on it have nowhere to go (%d of them). One is %q: %s. %s",
			label, len(homeless), homeless[0], obstacle, remedy)
	}
	return nil
}

// vacate swaps a seat for another. One that the queue can spare is dropped if there is no other.
func (d *draft) vacate(seat api.Member, placer *Placer, random func() uint64) bool {
	votes := seat.Role == api.Voter || seat.Role == api.Incoming
	if votes && d.swap(seat, placer, random) {
		return true
	}
	d.drop(seat)
	return !votes || len(d.voters) >= d.view.Head.Target(d.Queue) && d.keepsQuorum()
}

// trim lowers every queue to its target.
func (r *Reshaping) trim() {
	v, load := r.View, map[api.NodeID]int{}
	for _, node := range v.Nodes {
		load[node.Id] = node.Replicas
	}
	for _, g := range v.Matching("") {
		target := v.Head.Target(g.Queue)
		if len(g.Members.Voters()) <= target {
			continue
		}
		d := r.open(g)
		if d == nil {
			continue
		}
		if slices.ContainsFunc(d.voters, func(m api.Member) bool { return d.condition(m) == Unreachable }) {
			r.refuse(g, "one of its voters cannot be reached, so it is not known which should go", "check the network, and see: requorum status")
			continue
		}
		// What a lower target asks for beyond the approved count is rejected in the next pass.
		if approvedCount := r.approved.getVoterCount(g.Queue.Id); len(d.voters) > approvedCount {
			target = max(target, approvedCount)
		}
		for len(d.voters) > target {
			voter := d.mostDispensable(load, r.approved)
			load[voter.Node]--
			d.drop(voter)
		}
		r.accept(d)
	}
}

// mostDispensable picks the voter that goes first. The manual states this order.
func (d *draft) mostDispensable(load map[api.NodeID]int, approved *ApprovedPlan) api.Member {
	return slices.MaxFunc(d.voters, func(a, b api.Member) int {
		x, y := d.view.byID[a.Node], d.view.byID[b.Node]
		return cmp.Or(
			cmp.Compare(d.condition(a), d.condition(b)),
			compareBools(d.lags(a), d.lags(b)),
			compareBools(approved.namesReplica(d.Queue.Id, a.Replica), approved.namesReplica(d.Queue.Id, b.Replica)),
			cmp.Compare(d.crowding(a), d.crowding(b)),
			compareBools(x.Cordoned, y.Cordoned),
			cmp.Compare(load[a.Node], load[b.Node]),
			cmp.Compare(x.Name, y.Name),
			cmp.Compare(a.Node, b.Node),
		)
	})
}

// lags reports whether a voter is out of the in-sync set or, in a queue that keeps none, far behind.
func (d *draft) lags(voter api.Member) bool {
	if d.view.Head.KeepsInSync(d.Queue.Name) {
		return !slices.Contains(d.Queue.InSync, voter.Replica)
	}
	const farBehind = 1000 // Log entries. Nodes are not surveyed at one instant, so a smaller gap means nothing.
	logged := d.Copy(voter.Replica).GetLastIndex()
	return slices.ContainsFunc(d.Copies, func(c Copy) bool { return c.Applied > logged+farBehind })
}
