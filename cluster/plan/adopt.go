package plan

import (
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// AdoptNodes lists the nodes that a forced catalog with that head lacks, or has not fenced as it should.
func (v *View) AdoptNodes(head *api.Head) []*api.Node {
	var adopted []*api.Node
	for _, node := range v.Nodes {
		fenced := v.byID[node.Id].dead || node.Fenced
		if known := head.Node(node.Id); known == nil || fenced && !known.Fenced {
			adopted = append(adopted, &api.Node{
				Id: node.Id, Name: node.Name, Address: node.Address, Zone: node.Zone, Stores: node.Stores,
				Cordoned: node.Cordoned, Fenced: fenced, Retired: node.Retired,
			})
		}
	}
	return adopted
}

// Adoption is what live nodes know and a forced catalog lacks, in parts of a
// size that one commit takes. It needs a full survey.
func (v *View) Adoption() []*api.Adopt {
	const partSize = 5000
	parts := []*api.Adopt{{Nodes: v.AdoptNodes(v.Head)}}
	known := slices.Sorted(slices.Values(v.Catalog.Deleted))
	deleted := slices.DeleteFunc(v.deleted(), func(id api.GroupID) bool {
		_, found := slices.BinarySearch(known, id)
		return found
	})
	for part := range slices.Chunk(deleted, partSize) {
		parts = append(parts, &api.Adopt{Deleted: part})
	}
	var queues []*api.Queue
	for i := range v.Groups {
		if g := &v.Groups[i]; g.Orphan || g.Epoch != g.Queue.Epoch || g.ConfigIndex != g.Queue.ConfigIndex {
			queues = append(queues, &api.Queue{
				Id: g.Queue.Id, Name: g.Queue.Name, Kind: g.Queue.Kind, CreatedMs: g.Queue.CreatedMs,
				Epoch: g.Epoch, ConfigIndex: g.ConfigIndex, Members: g.Members,
			})
		}
	}
	for part := range slices.Chunk(queues, partSize) {
		parts = append(parts, &api.Adopt{Queues: part})
	}
	parts[len(parts)-1].Last = true
	return parts
}

// CatalogLeader returns the live node that leads the catalog's newest epoch.
func (v *View) CatalogLeader() (api.NodeID, bool) {
	var leader Copy
	for _, c := range v.CatalogGroup.Copies {
		if c.Leader && c.Epoch == v.CatalogGroup.Epoch && c.LastTerm >= leader.GetLastTerm() {
			leader = c
		}
	}
	return leader.Node, leader.Report != nil
}

// BehindCatalog lists the usable nodes whose copy of the catalog is of an earlier epoch.
func (v *View) BehindCatalog() []api.NodeID {
	return v.Nodes.Where(func(n *Node) bool {
		return v.Usable(n.Id) && n.Answer.Status.Head.GetEpoch() < v.CatalogGroup.Epoch
	}).IDs()
}

// CatalogSeated reports whether the catalog has dropped the members that are gone, and filled their seats.
func (v *View) CatalogSeated() bool {
	g := &v.CatalogGroup
	usable := len(v.Nodes.Where(func(n *Node) bool { return v.Usable(n.Id) && !n.Cordoned }))
	return !v.hasGone(g) && !g.Members.Joint() && len(g.Members.Voters()) >= min(usable, api.CatalogSeats)
}

// ToFence lists the nodes whose leases must be over before a queue is forced:
// the dead, and the others written off that still hold seats.
func (v *View) ToFence() []api.NodeID {
	return v.Nodes.Where(func(n *Node) bool {
		stopped := n.Fenced && n.Answer != nil && !n.Answer.Status.Serving
		return !stopped && (v.byID[n.Id].dead || v.byID[n.Id].writtenOff() && n.Replicas > 0)
	}).IDs()
}

// FollowsLostCatalog reports whether the catalog has a quorum, and the node has heard of a later epoch
// that no responding node holds. That happens when a forced catalog is lost and an earlier one goes on.
func (v *View) FollowsLostCatalog(node *Node) bool {
	if node.Answer == nil {
		return false
	}
	epoch := node.Answer.Status.HighestCatalogEpoch
	isHeld := slices.ContainsFunc(v.Answers, func(a *Answer) bool { return max(a.Status.Head.GetEpoch(), a.Status.Catalog.GetEpoch()) >= epoch })
	return !isHeld && v.HasQuorum(&v.CatalogGroup, Live)
}
