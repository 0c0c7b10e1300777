package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// rebalance restores zone spread, then evens out replicas, then leaders. It
// moves only queues whose voters are all alive, among the nodes that take replicas.
func (r *Reshaping) rebalance() error {
	v := r.View
	if silent := v.Nodes.Silent().Where(func(n *Node) bool { return n.Replicas > 0 }); len(silent) > 0 {
		label := v.Nodes.Argument(silent[0].Id)
		return fmt.Errorf("%s is %s and holds replicas, so any balance would be undone. Start it or, if it is dead: requorum replace %s", label, silent[0].State, label)
	}
	r.balance()
	return nil
}

func (r *Reshaping) balance() {
	v := r.View
	var all, movable []*draft
	for _, g := range v.Matching("") {
		d := v.newDraft(g)
		if all = append(all, d); d.settled() {
			d.spread(r.placer, r.random, r.approved)
			movable = append(movable, d)
		}
	}
	nodes := v.Nodes.Where(func(n *Node) bool { return r.placer.offers(n.Id) }).IDs()
	// A scale offers each queue once on each route, so a move can open up one that only a new scale finds.
	for hasMoved := true; hasMoved; {
		hasMoved = newScale(nodes, all, movable, func(d *draft) []api.Member { return d.voters }).level(r.moveReplica)
	}
	for _, d := range movable {
		d.restoreMemberOrder()
		d.leader = d.likelyLeader()
	}
	newScale(nodes, all, movable, func(d *draft) []api.Member { return []api.Member{cmp.Or(d.leader, d.likelyLeader())} }).level(moveLeader)
	for _, d := range movable {
		if len(d.added) == 0 && d.leader == d.voters[0] && d.leader == d.likelyLeader() {
			continue
		}
		r.accept(d)
	}
}

// settled reports whether all of a queue's members are live voters, and nothing else is changing them.
func (d *draft) settled() bool {
	unwell := slices.ContainsFunc(d.voters, func(m api.Member) bool { return d.condition(m) != Live })
	return !unwell && len(d.voters) == d.Members.Len() && !d.Members.Joint() && !d.view.Sealed(d.Group)
}

// restoreMemberOrder puts the voters that stay first, in their present order, which moveReplica may have changed.
func (d *draft) restoreMemberOrder() {
	staying := slices.DeleteFunc(slices.Collect(d.Members.All()), func(m api.Member) bool { return slices.Contains(d.removed, m) })
	d.voters = append(staying, d.added...)
}

// likelyLeader is the voter that leads, or else the first, which will when the queue wakes.
func (d *draft) likelyLeader() api.Member {
	return d.voters[max(slices.IndexFunc(d.voters, func(m api.Member) bool { return d.Copy(m.Replica).GetLeader() }), 0)]
}

func (d *draft) voterOn(node api.NodeID) (api.Member, bool) { return api.Pack(d.voters...).On(node) }

// moveReplica may revise the draft's earlier moves, so that one plan reaches the balance that later ones would.
func (r *Reshaping) moveReplica(d *draft, from, to api.NodeID) bool {
	voter, holds := d.voterOn(from)
	if _, taken := d.voterOn(to); taken || !holds || d.neighbours(voter, r.View.zone(to)) > d.crowding(voter) {
		return false
	}
	isNewcomer := slices.Contains(d.added, voter)
	if !isNewcomer && !r.approved.namesReplica(d.Queue.Id, voter.Replica) {
		return false
	}
	if original, wasMember := d.Members.On(to); wasMember {
		d.voters, d.removed = append(d.voters, original), without(d.removed, original)
		d.drop(voter)
	} else if !d.swap(voter, r.placer.only(to), r.random) {
		return false
	}
	if isNewcomer {
		d.added, d.removed = without(d.added, voter), without(d.removed, voter)
	}
	return true
}

func moveLeader(d *draft, from, to api.NodeID) bool {
	voter, holds := d.voterOn(to)
	if !holds || d.leader.Node != from {
		return false
	}
	d.leader = voter
	return true
}

// scale weighs nodes by how many of something they hold: replicas, or leaders.
type scale struct {
	nodes []api.NodeID
	load  map[api.NodeID]int
	// held lists the movable queues that count toward each node's load.
	held map[api.NodeID][]*draft
	// tried says how many of those have been offered from one node to another.
	tried map[[2]api.NodeID]int
}

func newScale(nodes []api.NodeID, all, movable []*draft, weighs func(*draft) []api.Member) *scale {
	s := &scale{nodes: slices.Clone(nodes), load: map[api.NodeID]int{}, held: map[api.NodeID][]*draft{}, tried: map[[2]api.NodeID]int{}}
	for _, d := range all {
		for _, member := range weighs(d) {
			s.load[member.Node]++
		}
	}
	for _, d := range movable {
		for _, member := range weighs(d) {
			s.held[member.Node] = append(s.held[member.Node], d)
		}
	}
	// Each node starts at another part of its list, so that a queue seldom moves several replicas at once.
	for i, node := range nodes {
		held := s.held[node]
		start := len(held) * i / len(nodes)
		s.held[node] = slices.Concat(held[start:], held[:start])
	}
	return s
}

// level moves one at a time from the fullest node to the emptiest that can take it, until none differ by more than one.
func (s *scale) level(move func(d *draft, from, to api.NodeID) bool) (hasMoved bool) {
	for s.shift(move) {
		hasMoved = true
	}
	return hasMoved
}

func (s *scale) shift(move func(d *draft, from, to api.NodeID) bool) bool {
	slices.SortStableFunc(s.nodes, func(a, b api.NodeID) int { return cmp.Compare(s.load[a], s.load[b]) })
	for _, from := range slices.Backward(s.nodes) {
		for _, to := range s.nodes {
			if s.load[from]-s.load[to] < 2 {
				break
			}
			for route := [2]api.NodeID{from, to}; s.tried[route] < len(s.held[from]); {
				d := s.held[from][s.tried[route]]
				if s.tried[route]++; move(d, from, to) {
					s.load[from]--
					s.load[to]++
					return true
				}
			}
		}
	}
	return false
}
