package node

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
)

// livenessQueryTimeout bounds the wait for the peers' reports of a node that is to be retired.
const livenessQueryTimeout = time.Second

// guardCommand applies, before an operator's command is proposed, the guards that depend on a clock or on
// liveness. The catalog cannot, since a command must apply identically on every replica. It may modify command.
func (n *Node) guardCommand(ctx context.Context, command *api.Command) error {
	switch change := command.Change.(type) {
	case *api.Command_Configure:
		if err := catalog.CheckConfigureLimits(change.Configure, n.config.Clock.Now()); err != nil {
			return refuse("%s", err)
		}
	case *api.Command_SetNodeState:
		return n.guardNodeState(ctx, change.SetNodeState)
	}
	return nil
}

func (n *Node) guardNodeState(ctx context.Context, command *api.SetNodeState) error {
	switch command.GetAction() {
	case api.SetNodeState_CORDON, api.SetNodeState_UNCORDON, api.SetNodeState_UNFENCE:
		return nil
	case api.SetNodeState_RETIRE:
		// A stale catalog could lack the node, or show a fence that has been lifted.
		if err := n.gateway.CatchUp(ctx); err != nil {
			return err
		}
		command.RequireEmpty = command.RequireEmpty || !n.isDownOrFenced(ctx, command.Node)
		return nil
	default:
		return refuse("action %s is not one of CORDON, UNCORDON, RETIRE and UNFENCE", command.GetAction())
	}
}

// isDownOrFenced reports whether a node is fenced, or else fails a probe and is
// down to this node and to every peer that responds. One broken link is not enough.
func (n *Node) isDownOrFenced(ctx context.Context, id api.NodeID) bool {
	target := n.catalog.Head().Node(id)
	if target.GetFenced() {
		return true
	}
	if target == nil || id == n.disks.node || n.transport.Up(id) {
		return false
	}
	addresses := []string{target.Address}
	for _, peer := range n.transport.Peers() {
		if peer.Up {
			addresses = append(addresses, peer.Address)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, livenessQueryTimeout)
	defer cancel()
	var isUp atomic.Bool
	var queries sync.WaitGroup
	for _, address := range addresses {
		queries.Go(func() {
			_ = n.call(address, func(peer api.AdminClient) error { // A failure is no evidence that the node is up.
				status, err := peer.Describe(ctx, &api.DescribeRequest{})
				if status.GetNode().GetId() == id || slices.ContainsFunc(status.GetPeers(), func(p *api.PeerStatus) bool { return p.Node == id && p.Up }) {
					isUp.Store(true)
				}
				return err
			})
		})
	}
	queries.Wait()
	return !isUp.Load()
}
