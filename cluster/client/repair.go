package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// method is a unary method of api.AdminClient.
type method[Request, Response any] func(api.AdminClient, context.Context, Request, ...grpc.CallOption) (Response, error)

// into makes a Call of a method, which leaves its response where told.
func into[Request, Response any](response *Response, m method[Request, Response], request Request) Call {
	return func(ctx context.Context, admin api.AdminClient) (err error) {
		*response, err = m(admin, ctx, request)
		return err
	}
}

// Describe asks one node for its status.
func (c *Client) Describe(ctx context.Context, node api.NodeID) (status *api.NodeStatus, err error) {
	err = c.On(ctx, node, into(&status, api.AdminClient.Describe, &api.DescribeRequest{}))
	return status, err
}

// Commit has the catalog apply a command, through any serving node.
func (c *Client) Commit(ctx context.Context, command *api.Command) (result *api.CommandResult, err error) {
	err = c.Any(ctx, into(&result, api.AdminClient.Commit, command))
	return result, err
}

// CommitOn is Commit through one node, which need not be serving.
func (c *Client) CommitOn(ctx context.Context, node api.NodeID, command *api.Command) (result *api.CommandResult, err error) {
	err = c.On(ctx, node, into(&result, api.AdminClient.Commit, command))
	return result, err
}

// ChangeMembers hands changes to a serving node, via if it can. The results are in their order.
func (c *Client) ChangeMembers(ctx context.Context, via api.NodeID, changes []*api.Change, wait time.Duration) ([]*api.ChangeResult, error) {
	var response *api.ChangeMembersResponse
	request := &api.ChangeMembersRequest{Changes: changes, WaitMs: wait.Milliseconds()}
	if err := c.Prefer(ctx, via, into(&response, api.AdminClient.ChangeMembers, request)); err != nil {
		return nil, err
	}
	if len(response.Results) != len(changes) {
		return nil, fmt.Errorf("a node gave %d results for %d changes", len(response.Results), len(changes))
	}
	return response.Results, nil
}

// Fence has a node, best the catalog's leader, fence others and outwait their leases.
func (c *Client) Fence(ctx context.Context, via api.NodeID, nodes []api.NodeID) error {
	return c.On(ctx, via, into(new(*api.Empty), api.AdminClient.FenceNodes, &api.Fence{Nodes: nodes}))
}

// Seal seals a node's replicas, and returns them as they then are.
func (c *Client) Seal(ctx context.Context, node api.NodeID, request *api.SealRequest) ([]*api.Report, error) {
	var response *api.SealResponse
	err := c.On(ctx, node, into(&response, api.AdminClient.SealReplicas, request))
	return response.GetReplicas(), err
}

// UnsealCatalog voids the seals, up to this one, on a node's replica of the catalog.
func (c *Client) UnsealCatalog(ctx context.Context, node api.NodeID, seal api.Seal) error {
	return c.On(ctx, node, into(new(*api.Empty), api.AdminClient.UnsealCatalog, &api.Lift{Seal: seal}))
}

// ForceCatalog makes a node's replica of the catalog its sole voter.
func (c *Client) ForceCatalog(ctx context.Context, node api.NodeID, request *api.ForceCatalogRequest) error {
	return c.On(ctx, node, into(new(*api.Empty), api.AdminClient.ForceCatalog, request))
}

// Purge deletes quarantined copies from a node, and says how many there were.
func (c *Client) Purge(ctx context.Context, node api.NodeID, replicas []api.ReplicaID) (uint64, error) {
	var response *api.PurgeResponse
	err := c.On(ctx, node, into(&response, api.AdminClient.PurgeQuarantine, &api.PurgeRequest{Replicas: replicas}))
	return response.GetPurged(), err
}

// ReadAudit reads the forced recoveries of one run, or of all if that is empty,
// from the newest copy of the catalog. Each comes with all of its decisions.
func (c *Client) ReadAudit(ctx context.Context, probed *plan.Survey, runID string) (audits []*api.AuditPart, err error) {
	take := func(part *api.AuditPart) {
		if last := len(audits) - 1; last >= 0 && audits[last].Audit.GetSeal() == part.Audit.GetSeal() {
			audits[last].Decisions = append(audits[last].Decisions, part.Decisions...)
		} else {
			audits = append(audits, part)
		}
	}
	err = errNoCatalog
	for _, holder := range probed.ByCatalog() {
		audits = nil
		err = c.On(ctx, holder.ID(), func(ctx context.Context, admin api.AdminClient) error {
			stream, err := admin.ReadAudit(ctx, &api.ReadAuditRequest{RunId: runID})
			if err != nil {
				return err
			}
			return Receive(stream, take)
		})
		if err == nil {
			return audits, nil
		}
	}
	return nil, err
}

var errNoCatalog = errors.New("no node that answered has a copy of the catalog; start another node of the cluster, or wait for these to join")

// Identify returns the cluster of the first seed to answer, or 0 if none does within patientTimeout.
func (c *Client) Identify(ctx context.Context) api.ClusterID {
	ctx, cancel := context.WithTimeout(ctx, patientTimeout)
	defer cancel()
	answers := make(chan api.ClusterID, len(c.seeds))
	for _, seed := range c.seeds {
		go func() {
			var status *api.NodeStatus
			_ = c.At(ctx, seed, into(&status, api.AdminClient.Describe, &api.DescribeRequest{})) // Silence names no cluster.
			answers <- status.GetCluster()
		}()
	}
	for range c.seeds {
		if cluster := <-answers; cluster != 0 {
			return cluster
		}
	}
	return 0
}
