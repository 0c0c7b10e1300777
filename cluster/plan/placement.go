package plan

import (
	"cmp"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// Placer chooses where new replicas go: over zones first, and by load second.
type Placer struct {
	zones      map[api.NodeID]string
	candidates []*candidate
	load       map[api.StoreID]int
}

type candidate struct {
	node   *api.Node
	stores []api.StoreID // Those with room.
	load   int
}

// NewPlacer places on the nodes that are usable and neither cordoned, full,
// fenced nor retired. Load counts the replicas on each store; each pick adds to it.
func NewPlacer(head *api.Head, usable func(api.NodeID) bool, load map[api.StoreID]int) *Placer {
	p := &Placer{zones: map[api.NodeID]string{}, load: load}
	if p.load == nil {
		p.load = map[api.StoreID]int{}
	}
	for _, node := range head.GetNodes() {
		p.zones[node.Id] = node.Zone
		c := &candidate{node: node, stores: node.StoresWithRoom()}
		if node.Cordoned || node.Fenced || node.Retired || len(c.stores) == 0 || !usable(node.Id) {
			continue
		}
		for _, store := range node.Stores {
			c.load += load[store]
		}
		p.candidates = append(p.candidates, c)
	}
	return p
}

// Pick chooses a place for one more member, on a node that has none of the
// existing ones. It reports false if there is no such node.
func (p *Placer) Pick(existing api.Members) (api.NodeID, api.StoreID, bool) {
	var best *candidate
	var bestCrowd int
	for _, c := range p.candidates {
		if _, taken := existing.On(c.node.Id); taken {
			continue
		}
		crowd := p.crowd(existing, c.node.Zone)
		if best == nil || cmp.Or(cmp.Compare(crowd, bestCrowd), cmp.Compare(c.load, best.load)) < 0 {
			best, bestCrowd = c, crowd
		}
	}
	if best == nil {
		return 0, 0, false
	}
	store := slices.MinFunc(best.stores, func(a, b api.StoreID) int { return cmp.Compare(p.load[a], p.load[b]) })
	best.load++
	p.load[store]++
	return best.node.Id, store, true
}

// crowd counts the members in a zone. A node without a zone shares it with nobody.
func (p *Placer) crowd(members api.Members, zone string) int {
	count := 0
	for m := range members.All() {
		if zone != "" && p.zones[m.Node] == zone {
			count++
		}
	}
	return count
}

// Found chooses the voters of a new group: size of them, or as many as there
// is room for. Which comes first, and so leads, is left to chance.
func (p *Placer) Found(size int, random func() uint64) api.Members {
	var members []api.Member
	for range size {
		node, store, ok := p.Pick(api.Pack(members...))
		if !ok {
			break
		}
		members = append(members, api.Member{Replica: api.NewID[api.ReplicaID](random), Node: node, Store: store, Role: api.Voter})
	}
	slices.SortFunc(members, func(a, b api.Member) int { return cmp.Compare(a.Replica, b.Replica) })
	return api.Pack(members...)
}

// where narrows a placer to some of its nodes. Both go on counting the same load.
func (p *Placer) where(matches func(*api.Node) bool) *Placer {
	narrow := *p
	narrow.candidates = slices.DeleteFunc(slices.Clone(p.candidates), func(c *candidate) bool { return !matches(c.node) })
	return &narrow
}

func (p *Placer) only(node api.NodeID) *Placer {
	return p.where(func(n *api.Node) bool { return n.Id == node })
}

func (p *Placer) offers(node api.NodeID) bool {
	return slices.ContainsFunc(p.candidates, func(c *candidate) bool { return c.node.Id == node })
}
