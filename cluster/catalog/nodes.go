package catalog

import (
	"fmt"

	"al.essio.dev/pkg/shellescape"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/internal/display"
)

// Every node holds the whole catalog in memory, so the node count is bounded.
const maxNodes = 1000

func (e *editor) register(node *api.Node) error {
	if e.Head().Node(node.Id) == nil && len(e.Head().Nodes) >= maxNodes {
		return fmt.Errorf("the cluster has had %d nodes, which is the limit", maxNodes)
	}
	e.editHead(func(head *api.Head) {
		known := ensureNode(head, node.Id)
		known.Name, known.Address, known.Zone, known.Stores = node.Name, node.Address, node.Zone, node.Stores
		known.FullStores, known.DamagedReplicas = node.FullStores, node.DamagedReplicas
		known.HasQuarantine = node.HasQuarantine
	})
	return nil
}

func ensureNode(head *api.Head, id api.NodeID) *api.Node {
	if head.Node(id) == nil {
		head.Nodes = append(head.Nodes, &api.Node{Id: id})
	}
	return head.Node(id)
}

func fence(head *api.Head, nodes []api.NodeID) {
	for _, id := range nodes {
		ensureNode(head, id).Fenced = true
	}
}

// checkNodeIsEmpty keeps a running node from being retired with its replicas,
// which would count as gone, with no grace period, whenever it was unresponsive.
func (e *editor) checkNodeIsEmpty(node *api.Node) error {
	replicaCount := 0
	for _, q := range e.queues {
		if _, holds := q.Members.On(node.Id); holds {
			replicaCount++
		}
	}
	if replicaCount == 0 || node.Retired {
		return nil
	}
	return fmt.Errorf("node %s is running and holds %s; stop it for good before you retire it, or move them off it: requorum replace %s",
		display.Name(node.Name), display.Count(replicaCount, "replica"), shellescape.Quote(node.Name+"@"+node.Id.String()))
}

func (e *editor) setNodeState(order *api.SetNodeState) error {
	if e.Head().Node(order.Node) == nil {
		return fmt.Errorf("node %s is not in this cluster; `requorum status` lists the nodes", order.Node)
	}
	if order.Action == api.SetNodeState_RETIRE && order.RequireEmpty {
		if err := e.checkNodeIsEmpty(e.Head().Node(order.Node)); err != nil {
			return err
		}
	}
	e.editHead(func(head *api.Head) {
		switch node := head.Node(order.Node); order.Action {
		case api.SetNodeState_CORDON:
			node.Cordoned = true
		case api.SetNodeState_UNCORDON:
			node.Cordoned, node.Retired = false, false
		case api.SetNodeState_RETIRE:
			node.Cordoned, node.Retired = true, true
		case api.SetNodeState_UNFENCE:
			node.Fenced = false
		case api.SetNodeState_UNSET:
		}
	})
	return nil
}
