package catalog

import (
	"cmp"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

// Seating is what the catalog's leader sees when it looks after the catalog's own members.
type Seating struct {
	Head    *api.Head
	Members api.Members
	// Missing are members whose nodes say that they are not there.
	Missing []api.ReplicaID
	// DownFor has the nodes that are down.
	DownFor map[api.NodeID]time.Duration
	Now     time.Time
}

// Next returns the next change toward a replica on every live node, and up to
// five voters spread over the zones. It is nil when there is nothing to do.
func (s Seating) Next(random func() uint64) *api.Change {
	change := &api.Change{Group: api.CatalogGroup}
	for m := range s.Members.All() {
		if s.gone(m) || m.Role == api.Learner && s.down(m.Node) && s.Head.Node(m.Node).GetRetired() {
			change.Remove = append(change.Remove, m.Replica)
		}
	}
	if len(change.Remove) > 0 {
		return change
	}
	for _, node := range s.Head.GetNodes() {
		if _, has := s.Members.On(node.Id); !has && !node.Fenced && !s.down(node.Id) && len(node.Stores) > 0 {
			change.Add += api.Pack(api.Member{Replica: api.NewID[api.ReplicaID](random), Node: node.Id, Store: node.Stores[0], Role: api.Learner})
		}
	}
	if change.Add != "" {
		return change
	}
	return s.nextVoters(change)
}

func (s Seating) down(node api.NodeID) bool {
	_, down := s.DownFor[node]
	return down
}

// gone goes by a node's first store, which is where it runs the catalog.
func (s Seating) gone(m api.Member) bool {
	node := s.Head.Node(m.Node)
	return node != nil && (node.Fenced || slices.Index(node.Stores, m.Store) != 0) || slices.Contains(s.Missing, m.Replica)
}

// nextVoters fills a free seat, or gives one to a better holder. Whoever loses
// a seat comes back as a learner.
func (s Seating) nextVoters(change *api.Change) *api.Change {
	var voters, spares []api.Member
	crowd := map[string]int{}
	for m := range s.Members.All() {
		switch node := s.Head.Node(m.Node); {
		case m.Role.Votes():
			voters = append(voters, m)
			crowd[node.GetZone()]++
		case !s.down(m.Node) && !node.GetCordoned():
			spares = append(spares, m)
		}
	}
	delete(crowd, "") // A node without a zone shares it with nobody.
	crowdOf := func(m api.Member) int { return crowd[s.Head.Node(m.Node).GetZone()] }
	byCrowd := func(a, b api.Member) int { return cmp.Compare(crowdOf(a), crowdOf(b)) }

	retired := slices.IndexFunc(voters, func(m api.Member) bool { return s.Head.Node(m.Node).GetRetired() })
	if len(spares) == 0 {
		if retired < 0 || len(voters) == 1 {
			return nil
		}
		change.Remove = []api.ReplicaID{voters[retired].Replica}
		return change
	}
	spare, crowded := slices.MinFunc(spares, byCrowd), slices.MaxFunc(voters, byCrowd)
	spare.Role = api.Voter
	change.Add = api.Pack(spare)
	switch overdue := slices.IndexFunc(voters, s.overdue); {
	case len(voters) < api.CatalogSeats:
	case retired >= 0:
		change.Remove = []api.ReplicaID{voters[retired].Replica}
	case overdue >= 0:
		change.Remove = []api.ReplicaID{voters[overdue].Replica}
	case crowdOf(crowded) > crowdOf(spare)+1 && !slices.ContainsFunc(voters, func(m api.Member) bool { return s.down(m.Node) }):
		change.Remove = []api.ReplicaID{crowded.Replica}
	default:
		return nil
	}
	return change
}

// overdue reports whether a voter has been down for as long as either kind's replace_after.
func (s Seating) overdue(m api.Member) bool {
	downFor, down := s.DownFor[m.Node]
	return down && s.Now.UnixMilli() >= s.Head.HoldUntilMs &&
		slices.ContainsFunc([]*api.ReconcileSettings{s.Head.Streams, s.Head.Queues}, func(settings *api.ReconcileSettings) bool {
			return settings.Enabled && settings.ReplaceAfterMs > 0 && downFor.Milliseconds() >= settings.ReplaceAfterMs
		})
}
