// Package plan makes the decisions about a cluster: a survey goes in, and its
// health or a plan comes out. It has no I/O, clock or randomness of its own.
package plan

import (
	"cmp"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// Survey is what the nodes of one cluster said about themselves.
type Survey struct {
	Cluster api.ClusterID
	// Catalog is the newest copy that any of them has.
	Catalog Catalog
	// Answers has one entry for each node of the cluster that answered.
	Answers []*Answer
	// Silences says why each of the other addresses gave nothing.
	Silences []Silence
}

// Catalog is one node's copy of the catalog, at one moment.
type Catalog struct {
	Head    *api.Head
	Applied uint64
	Queues  []*api.Queue
	// Deleted is filled only by a full survey.
	Deleted []api.GroupID
	// StorePositions says how far each store is known to have come.
	StorePositions []*api.StorePosition
}

// Add takes in the next part of the copy.
func (c *Catalog) Add(part *api.CatalogPart) {
	if part.Head != nil {
		c.Head, c.Applied = part.Head, part.Applied
	}
	c.Queues = append(c.Queues, part.Queues...)
	c.Deleted = append(c.Deleted, part.Deleted...)
	c.StorePositions = append(c.StorePositions, part.StorePositions...)
}

// Answer is one node's part of a survey.
type Answer struct {
	// Status was read before the replicas were.
	Status      *api.NodeStatus
	Replicas    []*api.Report
	Quarantined []*api.Quarantined
	Deleted     []api.GroupID
	// Offline marks what was read from the stores of a stopped node.
	Offline bool
}

// ID says which node answered.
func (a *Answer) ID() api.NodeID { return a.Status.GetNode().GetId() }

// Add takes in the next part of the answer.
func (a *Answer) Add(part *api.SurveyPart) {
	a.Replicas = append(a.Replicas, part.Replicas...)
	a.Quarantined = append(a.Quarantined, part.Quarantined...)
	a.Deleted = append(a.Deleted, part.Deleted...)
}

// Silence is an address at which no node of the cluster answered.
type Silence struct {
	Address string
	Cause   string
	// Stranger is set when something answered that belongs to no cluster, or to another.
	Stranger bool
}

// Answer returns what that node said, or nil.
func (s *Survey) Answer(id api.NodeID) *Answer {
	if i := slices.IndexFunc(s.Answers, func(a *Answer) bool { return a.ID() == id }); i >= 0 {
		return s.Answers[i]
	}
	return nil
}

// ByCatalog lists the answers of nodes with a copy of the catalog, the newest copy first.
func (s *Survey) ByCatalog() []*Answer {
	holders := slices.DeleteFunc(slices.Clone(s.Answers), func(a *Answer) bool { return a.Status.Head == nil })
	slices.SortFunc(holders, func(a, b *Answer) int {
		x, y := a.Status, b.Status
		return cmp.Or(
			compareBools(x.Fenced, y.Fenced),
			cmp.Compare(y.Head.Epoch, x.Head.Epoch),
			compareBools(x.Catalog.GetDamage() != "", y.Catalog.GetDamage() != ""),
			cmp.Compare(y.Catalog.GetApplied(), x.Catalog.GetApplied()),
			compareBools(y.Catalog.GetLeader(), x.Catalog.GetLeader()),
			cmp.Compare(a.ID(), b.ID()),
		)
	})
	return holders
}

// Opinion counts the nodes that hear from a peer, and those that do not.
func (s *Survey) Opinion(peer api.NodeID) (up, down int) {
	for _, answer := range s.Answers {
		for _, status := range answer.Status.Peers {
			switch {
			case status.Node != peer || answer.Offline:
			case status.Up:
				up++
			default:
				down++
			}
		}
	}
	return up, down
}

// compareBools orders false before true.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
