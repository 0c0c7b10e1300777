package node

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
)

const (
	// Each further attempt follows a concurrent change that succeeded.
	maxPolicyAttempts = 64
	// An audit record names this many queues. Its totals cover all.
	maxAuditedQueues = 5
)

func (a admin) ChangePolicy(ctx context.Context, request *api.ChangePolicyRequest) (*api.ChangePolicyResponse, error) {
	if len(request.Who) > api.MaxNameBytes {
		return nil, refuse("who has %d bytes, and the limit is %d", len(request.Who), api.MaxNameBytes)
	}
	for attempt := 1; ; attempt++ {
		preview, err := a.n.previewPolicyChange(ctx, request.Change)
		if err != nil {
			return nil, err
		}
		if request.DryRun || !isCoveredByConsent(preview, request.Consent) {
			return &api.ChangePolicyResponse{Preview: preview}, nil
		}
		audit := &api.PolicyAudit{
			Change: request.Change, Base: preview.Base, Who: request.Who, Caller: describeCaller(ctx),
			Queues: preview.Queues[:min(len(preview.Queues), maxAuditedQueues)],
		}
		audit.Drops, audit.QueueCount, audit.UncountedQueueCount = preview.SumDrops()
		_, err = a.n.gateway.Commit(ctx, &api.Command{Change: &api.Command_ChangePolicy{ChangePolicy: audit}})
		if err == nil {
			// A repeat that changed nothing waits too: the first attempt may have been cut short.
			return &api.ChangePolicyResponse{Applied: true, Preview: preview}, a.n.waitForPolicies(ctx)
		}
		if attempt == maxPolicyAttempts || !a.n.isPolicyVersionStale(ctx, preview.Base) {
			return nil, err
		}
	}
}

func (n *Node) isPolicyVersionStale(ctx context.Context, version *api.PolicyVersion) bool {
	if n.gateway.CatchUp(ctx) != nil {
		return false
	}
	_, current := n.catalog.GetPolicies()
	return !proto.Equal(version, current)
}

// commitPolicyCommand serves Admin.Commit for the commands that change policies, which carry no consent.
func (a admin) commitPolicyCommand(ctx context.Context, command *api.Command) (*api.CommandResult, error) {
	change := &api.PolicyChange{}
	switch c := command.Change.(type) {
	case *api.Command_SetPolicy:
		change.Operation = &api.PolicyChange_Set{Set: c.SetPolicy}
	case *api.Command_DeletePolicy:
		change.Operation = &api.PolicyChange_Delete{Delete: c.DeletePolicy}
	default:
		return nil, refuse("change_policy is for nodes alone; call ChangePolicy")
	}
	response, err := a.ChangePolicy(ctx, &api.ChangePolicyRequest{Change: change})
	if err != nil {
		return nil, err
	}
	if !response.Applied {
		total, queueCount, uncountedQueueCount := response.Preview.SumDrops()
		return nil, refuse("this policy change needs consent (entries to drop: %d, queues affected: %d, queues not counted: %d), so nothing was changed; "+
			"use `requorum policy` of the same release as the nodes, or the ChangePolicy call", total.Entries, queueCount, uncountedQueueCount)
	}
	return &api.CommandResult{}, nil
}

// waitForPolicies returns once no node can act on policies older than this node's: each
// other node has applied the catalog that far, or every lease that predates them is over.
func (n *Node) waitForPolicies(ctx context.Context) error {
	var waits errgroup.Group
	for _, peer := range n.catalog.Head().GetNodes() {
		if peer.Id != n.disks.node {
			waits.Go(func() error { return n.waitForPeerCatalog(ctx, peer) })
		}
	}
	if err := waits.Wait(); err != nil {
		return fmt.Errorf("the policy change is committed, but a node may not have it yet; run the command again: %w", err)
	}
	return nil
}

func (n *Node) waitForPeerCatalog(ctx context.Context, peer *api.Node) error {
	lastRead, err := look(ctx, n.catalogHost(), func(e multiraft.Editor) time.Time { return e.LastRead([]api.NodeID{peer.Id}) })
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	confirmed := make(chan struct{})
	go func() {
		if n.syncPeerCatalog(ctx, peer) == nil {
			close(confirmed)
			cancel()
		}
	}()
	err = n.gateway.OutlastLease(ctx, lastRead)
	select {
	case <-confirmed:
		return nil
	default:
		return err
	}
}

// syncPeerCatalog returns nil once peer has applied all that the catalog committed before the call.
func (n *Node) syncPeerCatalog(ctx context.Context, peer *api.Node) error {
	return n.call(peer.Address, func(admin api.AdminClient) error {
		stream, err := admin.ReadCatalog(metadata.AppendToOutgoingContext(ctx, api.NodeHeader, peer.Id.String()),
			&api.ReadCatalogRequest{Current: true, Groups: []api.GroupID{api.CatalogGroup}})
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	})
}

func (a admin) ReadPolicyAudit(_ *api.Empty, stream grpc.ServerStreamingServer[api.PolicyAudit]) error {
	if a.n.catalog.Head() == nil {
		return errNoCatalog
	}
	for _, audit := range a.n.catalog.ListPolicyAudits() {
		if err := stream.Send(audit); err != nil {
			return err
		}
	}
	return nil
}
