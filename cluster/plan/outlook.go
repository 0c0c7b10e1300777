package plan

import (
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// Spare is how many more nodes may fail, whichever they are, and leave a group
// a quorum of live, in-sync voters.
type Spare int

// NoSpare is the Spare of a group that is not known to have such a quorum now.
const NoSpare Spare = -1

// Outlook is a cluster's status, with what more it could bear. It keeps no reports of replicas.
type Outlook struct {
	Status
	// CatalogSpare bounds the Spare of every queue, since all stop with the catalog. ClusterSpare is the least of all.
	CatalogSpare, ClusterSpare Spare
	// Zones says, for each zone that has a name, what would stop if all its nodes did.
	Zones map[string]*ZoneLoss
	// Grades has every queue, in no order.
	Grades []QueueGrade
	Labels map[api.NodeID]string
}

// ZoneLoss is what has no quorum of live, in-sync voters outside a zone.
type ZoneLoss struct {
	Catalog bool
	Queues  int
}

// QueueGrade is one queue in brief.
type QueueGrade struct {
	Name    string
	Members api.Members
	Health  Health
	Cause   string
	Spare   Spare
}

// Glance judges a cluster from a probe and a current copy of the catalog's queues, with no
// report of any replica. It can only show that all is healthy: every store must count as
// many replicas as the catalog puts on it, all intact and unsealed. Otherwise it returns nil.
func (s *Survey) Glance(catalog Catalog) *Outlook {
	glanced := *s
	glanced.Catalog = catalog
	if catalog.Head == nil || catalog.Head.Epoch != s.Catalog.Head.GetEpoch() || !glanced.countsAgree() {
		return nil
	}
	v := glanced.View()
	v.vouched = true
	if outlook := v.Outlook(); outlook.Health == Healthy {
		return outlook
	}
	return nil
}

func (s *Survey) countsAgree() bool {
	placed := map[api.StoreID]uint64{}
	for _, queue := range s.Catalog.Queues {
		for member := range queue.Members.All() {
			placed[member.Store]++
		}
	}
	for _, answer := range s.Answers {
		for _, store := range answer.Status.Stores {
			if store.Replicas != placed[store.Id] || store.Intact != store.Replicas || store.Sealed > 0 {
				return false
			}
			delete(placed, store.Id)
		}
	}
	return len(placed) == 0
}

// Outlook judges the cluster, and each of its queues.
func (v *View) Outlook() *Outlook {
	o := &Outlook{Status: v.Status(), Zones: map[string]*ZoneLoss{}, Grades: make([]QueueGrade, len(v.Groups)), Labels: map[api.NodeID]string{}}
	for _, node := range v.Nodes {
		if o.Labels[node.Id] = v.Label(node.Id); node.Zone != "" && !node.Retired {
			o.Zones[node.Zone] = &ZoneLoss{}
		}
	}
	stopped, steady := v.stopped(), v.Nodes.Where(v.steady).IDs()
	voters := v.dependableVoters(nil, &v.CatalogGroup, steady)
	if o.CatalogSpare = spare(v.CatalogGroup.Members, voters); stopped.health != Healthy {
		o.CatalogSpare = NoSpare
	}
	for zone, loss := range o.Zones {
		loss.Catalog = !v.quorumOutside(zone, v.CatalogGroup.Members, voters)
	}
	o.ClusterSpare = o.CatalogSpare
	for i := range v.Groups {
		g := &v.Groups[i]
		voters = v.dependableVoters(voters[:0], g, steady)
		found := v.gradeQueue(g, stopped)
		o.Grades[i] = QueueGrade{g.Queue.Name, g.Members, found.health, found.cause, min(o.CatalogSpare, spare(g.Members, voters))}
		o.ClusterSpare = min(o.ClusterSpare, o.Grades[i].Spare)
		for zone, loss := range o.Zones {
			if !v.quorumOutside(zone, g.Members, voters) {
				loss.Queues++
			}
		}
	}
	return o
}

// dependableVoters appends the voters that can be counted on. Two on one node fail together, so they count as one.
func (v *View) dependableVoters(voters []api.Member, g *Group, steady []api.NodeID) []api.Member {
	if v.gradeQuorum(g).health != Healthy {
		return voters
	}
	for m := range g.Members.All() {
		sameNode := func(other api.Member) bool { return other.Node == m.Node }
		if m.Role.Votes() && v.dependable(g, m, steady) && !slices.ContainsFunc(voters, sameNode) {
			voters = append(voters, m)
		}
	}
	return voters
}

func (v *View) quorumOutside(zone string, members api.Members, voters []api.Member) bool {
	return members.Quorum(func(m api.Member) bool { return slices.Contains(voters, m) && v.byID[m.Node].Zone != zone })
}

// spare is how far the voters exceed a majority, in the weaker half of a joint configuration.
func spare(members api.Members, voters []api.Member) Spare {
	without := func(otherHalf api.Role) Spare {
		size, have := 0, 0
		for m := range members.All() {
			if !m.Role.Votes() || m.Role == otherHalf {
				continue
			}
			if size++; slices.Contains(voters, m) {
				have++
			}
		}
		return Spare(have - (size/2 + 1))
	}
	return max(NoSpare, min(without(api.Incoming), without(api.Outgoing)))
}
