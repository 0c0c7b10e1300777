package plan

import (
	"cmp"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// View is a survey arranged by node and by group.
type View struct {
	*Survey
	Head  *api.Head
	Nodes Nodes
	// CatalogGroup is the catalog's own Raft group.
	CatalogGroup Group
	// Groups has one entry for each queue, in no particular order.
	Groups []Group

	dead []api.NodeID
	byID map[api.NodeID]*viewedNode
	// catalogInDoubt: the catalog is to be forced, or just was, so its in-sync sets prove nothing.
	catalogInDoubt bool
	// vouched: the queues' replicas were counted by their nodes, not reported one by one.
	vouched bool
}

type viewedNode struct {
	*Node
	label string
	// working lists its stores that are in service.
	working []api.StoreID
	// rolledBack lists those that are behind the catalog's record or are unconfirmed copies, and whose replicas are not marked yet.
	rolledBack []api.StoreID
	// settled: it had carried out all that the surveyed catalog asks of it.
	settled bool
	dead    bool
}

// Group is all that a survey found out about one Raft group.
type Group struct {
	// Queue is the catalog's record, or one made from reports if Orphan is set.
	Queue *api.Queue
	// Orphan marks a queue that nodes hold and a rolled-back catalog lacks.
	Orphan bool
	// The newest configuration that the catalog or any replica knows.
	Epoch       api.Epoch
	ConfigIndex uint64
	Members     api.Members
	// Copies are the replicas on nodes that answered and are not fenced.
	Copies []Copy
}

// Copy is a replica's report, and the node that it came from.
type Copy struct {
	Node api.NodeID
	*api.Report
}

// NewGroup starts a group from the catalog's record.
func NewGroup(queue *api.Queue) Group {
	return Group{Queue: queue, Epoch: queue.Epoch, ConfigIndex: queue.ConfigIndex, Members: queue.Members}
}

// Add takes in a replica's report.
func (g *Group) Add(replica Copy) {
	g.Copies = append(g.Copies, replica)
	newer := cmp.Or(cmp.Compare(replica.Epoch, g.Epoch), cmp.Compare(replica.ConfigIndex, g.ConfigIndex)) > 0
	if newer && replica.Members != "" {
		g.Epoch, g.ConfigIndex, g.Members = replica.Epoch, replica.ConfigIndex, replica.Members
	}
}

// Copy returns the report of that replica, or nil. A survivor that its node has
// yet to force stands in for its successor.
func (g *Group) Copy(id api.ReplicaID) *api.Report {
	decision := g.Queue.Decision
	for _, replica := range g.Copies {
		if replica.Replica == id || id == decision.GetSuccessor() && replica.Replica == decision.GetSurvivor() {
			return replica.Report
		}
	}
	return nil
}

// View arranges the survey. The replicas of the nodes named dead count as gone.
func (s *Survey) View(dead ...api.NodeID) *View {
	v := s.arrange(dead)
	v.catalogInDoubt = v.Head.GetAdopting() || !v.HasQuorum(&v.CatalogGroup, Silent)
	v.gatherGroups()
	for i := range v.Groups {
		for member := range v.Groups[i].Members.All() {
			if v.byID[member.Node] == nil {
				node := s.describe(&api.Node{Id: member.Node, Name: unknownName})
				v.Nodes, v.byID[node.Id] = append(v.Nodes, node), v.viewNode(node)
			}
			v.byID[member.Node].Replicas++
		}
	}
	for id, node := range v.byID {
		node.label = v.Nodes.Label(id)
	}
	return v
}

// arrange makes a view of the nodes and the catalog's group.
func (s *Survey) arrange(dead []api.NodeID) *View {
	v := &View{Survey: s, Head: s.Catalog.Head, Nodes: s.Nodes(), dead: dead, byID: map[api.NodeID]*viewedNode{}}
	for _, node := range v.Nodes {
		v.byID[node.Id] = v.viewNode(node)
	}
	v.CatalogGroup = NewGroup(&api.Queue{Id: api.CatalogGroup})
	for _, answer := range v.witnesses() {
		if report := answer.Status.Catalog; report != nil {
			v.CatalogGroup.Add(Copy{answer.ID(), report})
		}
	}
	return v
}

func (v *View) viewNode(node *Node) *viewedNode {
	viewed := &viewedNode{Node: node, working: node.Stores, dead: slices.Contains(v.dead, node.Id)}
	if node.Answer == nil {
		return viewed
	}
	status := node.Answer.Status
	viewed.working = nil
	for _, store := range status.Stores {
		if store.Failure == "" {
			viewed.working = append(viewed.working, store.Id)
		}
		if store.UnconfirmedCopy || v.isBehindCatalog(store) {
			viewed.rolledBack = append(viewed.rolledBack, store.Id)
		}
	}
	viewed.settled = !node.Answer.Offline && status.Backlog == 0 &&
		status.Head.GetEpoch() == v.Head.GetEpoch() && status.Catalog.GetApplied() >= v.Catalog.Applied
	return viewed
}

// isBehindCatalog checks a store whose node is stopped, or has only just started.
func (v *View) isBehindCatalog(store *api.StoreStatus) bool {
	if len(store.History) == 0 {
		return false
	}
	recorded := slices.DeleteFunc(slices.Clone(v.Catalog.StorePositions), func(p *api.StorePosition) bool { return p.Store != store.Id })
	return api.StoreHistory(store.History).CheckPositions(recorded) != nil
}

// witnesses lists the answers whose replicas count.
func (v *View) witnesses() []*Answer {
	return slices.DeleteFunc(slices.Clone(v.Answers), func(a *Answer) bool { return v.byID[a.ID()].writtenOff() })
}

// writtenOff spares a retired node that answers, since it serves like any other.
func (n *viewedNode) writtenOff() bool { return n.dead || n.Fenced || n.Retired && n.Answer == nil }

func (v *View) gatherGroups() {
	const usualCopies = 3 // Room for these comes from one allocation.
	queues := v.Catalog.Queues
	room := make([]Copy, usualCopies*len(queues))
	index := make(map[api.GroupID]int, len(queues))
	v.Groups = make([]Group, len(queues))
	for i, queue := range queues {
		index[queue.Id] = i
		v.Groups[i] = NewGroup(queue)
		v.Groups[i].Copies = room[usualCopies*i : usualCopies*i : usualCopies*(i+1)]
	}
	rolledBack := v.CatalogMayLag()
	for _, answer := range v.witnesses() {
		node := answer.ID()
		for _, report := range answer.Replicas {
			i, known := index[report.Group]
			if !known && (!rolledBack || report.Name == "") {
				continue // The queue was created after the catalog was read, or is being deleted.
			}
			if !known {
				i, index[report.Group] = len(v.Groups), len(v.Groups)
				queue := &api.Queue{Id: report.Group, Name: report.Name, Kind: report.Kind, CreatedMs: report.CreatedMs}
				v.Groups = append(v.Groups, Group{Queue: queue, Orphan: true})
			}
			v.Groups[i].Add(Copy{node, report})
		}
	}
	if rolledBack {
		deleted := v.deleted()
		v.Groups = slices.DeleteFunc(v.Groups, func(g Group) bool {
			_, found := slices.BinarySearch(deleted, g.Queue.Id)
			return found || g.Members == ""
		})
	}
}

// deleted lists, in order, the queues that any node knows to be deleted.
func (v *View) deleted() []api.GroupID {
	deleted := slices.Clone(v.Catalog.Deleted)
	for _, answer := range v.witnesses() {
		deleted = append(deleted, answer.Deleted...)
	}
	slices.Sort(deleted)
	return slices.Compact(deleted)
}

// CatalogMayLag reports whether nodes may know of queues that the catalog does not.
func (v *View) CatalogMayLag() bool {
	return v.Head.GetAdopting() || !v.HasQuorum(&v.CatalogGroup, Live)
}

// Label is Nodes.Label, at the cost of one lookup.
func (v *View) Label(id api.NodeID) string {
	if node := v.byID[id]; node != nil && node.label != "" {
		return node.label
	}
	return v.Nodes.Label(id)
}

// Usable reports whether a node answered and has not been written off.
func (v *View) Usable(id api.NodeID) bool {
	node := v.byID[id]
	return node != nil && node.Answer != nil && !node.writtenOff()
}

// Condition is what is known of one member. A higher one is worse.
type Condition int

// The conditions of a member.
const (
	// Live: its node reported it.
	Live Condition = iota
	// Starting: its node answered, and may have yet to create it.
	Starting
	// Unreachable: its node did not answer, but peers hear from it.
	Unreachable
	// Silent: nobody hears from its node, and nobody has called it dead.
	Silent
	// Gone: it will never take part again.
	Gone
)

// Condition judges one member of a group.
func (v *View) Condition(g *Group, member api.Member) Condition {
	node := v.byID[member.Node]
	switch {
	case node == nil && !slices.Contains(v.dead, member.Node):
		return Silent
	case node == nil || node.writtenOff():
		return Gone
	case node.State == NodeUnreachable:
		return Unreachable
	case node.Answer == nil:
		return Silent
	}
	report := g.Copy(member.Replica)
	// A rolled-back copy that was chosen as survivor is about to be forced, on its store's new ID.
	awaitsForce := report.IsRolledBack() && report.Replica != member.Replica && report.Store == member.Store
	switch {
	case report.GetDamage() != "" && !awaitsForce || slices.Contains(node.rolledBack, member.Store):
		return Gone
	case g == &v.CatalogGroup && node.Answer.Status.Fenced:
		return Gone // It has been told of a fence that this catalog does not show yet, and will not vote.
	case !slices.Contains(node.working, member.Store):
		if node.Answer.Offline && slices.Contains(node.Stores, member.Store) {
			return Silent // That store may have been left out of the inspection.
		}
		return Gone
	case report != nil || v.vouched && g != &v.CatalogGroup:
		return Live
	case node.settled && g.Queue.Members.Has(member.Replica):
		return Gone
	}
	return Starting
}

// HasQuorum reports whether the members in that condition or better are a
// quorum, and one of them could win an election under the configuration that
// it has itself applied.
func (v *View) HasQuorum(g *Group, worst Condition) bool {
	counts := func(member api.Member) bool { return v.Condition(g, member) <= worst }
	if !g.Members.Quorum(counts) {
		return false
	}
	for member := range g.Members.All() {
		if !counts(member) {
			continue
		}
		report := g.Copy(member.Replica)
		if report == nil || report.Epoch != g.Epoch || report.ConfigIndex == g.ConfigIndex {
			if member.Role.Votes() {
				return true
			}
		} else if own, _ := report.Members.Find(member.Replica); own.Replica != 0 && own.Role.Votes() && report.Members.Quorum(counts) {
			return true
		}
	}
	return false
}

// Sealed reports whether a recovery holds the group, or one of its replicas.
func (v *View) Sealed(g *Group) bool {
	if g.Queue.Id != api.CatalogGroup && v.Head.Frozen(g.Queue) {
		return true
	}
	return slices.ContainsFunc(g.Copies, func(c Copy) bool { return c.Seal != 0 && c.Epoch == g.Epoch })
}

// HighestSeal is the highest seal that the survey saw, in force or lifted.
func (v *View) HighestSeal() api.Seal {
	highest := v.Head.GetLiftedSeal()
	note := func(g *Group) {
		highest = max(highest, g.Queue.Seal, g.Queue.Decision.GetSeal())
		for _, replica := range g.Copies {
			highest = max(highest, replica.Seal, replica.LiftedSeal)
		}
	}
	note(&v.CatalogGroup)
	for i := range v.Groups {
		note(&v.Groups[i])
	}
	return highest
}

// IsDead reports whether the node was named dead.
func (v *View) IsDead(id api.NodeID) bool { return slices.Contains(v.dead, id) }
