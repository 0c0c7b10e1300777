package gateway

import (
	"fmt"
	"strings"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/plan"
)

// maxNodesInError bounds the nodes that one error lists.
const maxNodesInError = 5

// placement chooses the members of a batch of new queues from one version of the catalog.
type placement struct {
	head   *api.Head
	placer *plan.Placer
	isUp   func(api.NodeID) bool
	random func() uint64
}

func (g *Gateway) newPlacement() placement {
	head := g.Catalog.Head()
	return placement{head: head, placer: plan.NewPlacer(head, g.Cluster.Up, g.Catalog.Load()), isUp: g.Cluster.Up, random: g.Random}
}

// placeQueue returns the record of a new queue, or a Refusal. The catalog checks the voters
// again, but only this node knows which peers are down, and so can name the cause.
func (p placement) placeQueue(name string) (*api.Queue, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	q := &api.Queue{Id: api.NewID[api.GroupID](p.random), Name: name, Kind: p.head.KindOf(name)}
	q.Members = p.placer.Found(p.head.Target(q), p.random)
	if err := catalog.CheckInitialVoters(p.head, q); err != nil {
		return nil, Refusal(fmt.Sprintf("%v: %s; existing queues are not affected, and `requorum status` says more", err, p.describeUnavailableNodes()))
	}
	return q, nil
}

// describeUnavailableNodes gives the cause and the next step for each node that takes no replica.
func (p placement) describeUnavailableNodes() string {
	var causes []string
	for _, node := range p.head.GetNodes() {
		switch {
		case node.Fenced || node.Retired:
		case !p.isUp(node.Id):
			causes = append(causes, node.Name+" is down (start it)")
		case node.Cordoned:
			causes = append(causes, node.Name+" is cordoned (see `requorum nodes uncordon`)")
		case len(node.StoresWithRoom()) == 0:
			causes = append(causes, node.Name+" has no store with free space (add space, or trim queues)")
		}
	}
	if omitted := len(causes) - maxNodesInError; omitted > 0 {
		causes = append(causes[:maxNodesInError], fmt.Sprintf("%d more are unavailable", omitted))
	}
	return strings.Join(append(causes, "another node can also be added"), ", ")
}
