package node

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
)

// A node that this one has not heard from for seconds gets this long to answer a last probe.
const probeTimeout = 300 * time.Millisecond

// sealReadBytes is how much of a batch's replicas a store reads as it seals them, so that the recovery keeps a copy
// that can be read. It takes a fraction of a second. Corruption beyond it lowers the verdict once it is found.
const sealReadBytes = 128 << 20

// confirmDead refuses if one of the nodes answers, unless it is fenced already.
func (n *Node) confirmDead(ctx context.Context, nodes []api.NodeID) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var probes errgroup.Group
	for _, id := range nodes {
		node := n.catalog.Head().Node(id)
		probes.Go(func() error {
			if node.GetFenced() || id != n.disks.node && !n.transport.Up(id) && !n.answers(ctx, node) {
				return nil
			}
			return refuse("node %s@%s was named dead, but it answers; stop it, or leave it out and plan again", node.GetName(), id)
		})
	}
	return probes.Wait()
}

func (n *Node) answers(ctx context.Context, node *api.Node) (answers bool) {
	if node.GetAddress() != "" {
		_ = n.call(node.Address, func(peer api.AdminClient) error { // Any failure is silence.
			status, err := peer.Describe(ctx, &api.DescribeRequest{})
			answers = status.GetNode().GetId() == node.Id
			return err
		})
	}
	return answers
}

func (a admin) FenceNodes(ctx context.Context, request *api.Fence) (*api.Empty, error) {
	n := a.n
	if err := n.confirmDead(ctx, request.Nodes); err != nil {
		return nil, err
	}
	if _, err := n.gateway.Commit(ctx, &api.Command{Change: &api.Command_Fence{Fence: request}}); err != nil {
		return nil, err
	}
	lastRead, err := look(ctx, n.catalogHost(), func(e multiraft.Editor) time.Time { return e.LastRead(request.Nodes) })
	if err != nil {
		return nil, err
	}
	return &api.Empty{}, n.gateway.OutlastLease(ctx, lastRead)
}

func (a admin) SealReplicas(ctx context.Context, request *api.SealRequest) (*api.SealResponse, error) {
	response := &api.SealResponse{}
	var collecting sync.Mutex
	seal := func(host *multiraft.Host) error {
		for batch := range slices.Chunk(request.Targets, groupsPerEdit) {
			sealed, err := look(ctx, host, func(e multiraft.Editor) []*api.Report { return a.seal(e, request.Seal, batch) })
			if err != nil {
				return err
			}
			collecting.Lock()
			response.Replicas = append(response.Replicas, sealed...)
			collecting.Unlock()
		}
		return nil
	}
	if slices.ContainsFunc(request.Targets, func(t *api.SealTarget) bool { return t.Group == api.CatalogGroup }) {
		if err := a.n.rollBackUnconfirmedCopies(ctx); err != nil {
			return nil, err
		}
		if err := seal(a.n.catalogHost()); err != nil {
			return nil, err
		}
	} else if err := a.n.waitUntilVerified(ctx); err != nil { // A sealed replica's report gives the binding verdict.
		return nil, err
	}
	return response, a.n.eachStore(func(_ *disk, host *multiraft.Host) error { return seal(host) })
}

func (a admin) seal(e multiraft.Editor, seal api.Seal, targets []*api.SealTarget) (sealed []*api.Report) {
	lifted := seal <= a.n.catalog.Head().GetLiftedSeal()
	readBudget := sealReadBytes
	for _, target := range targets {
		if replica := e.Replica(target.Group); replica != nil {
			if !lifted && replica.Epoch <= target.Epoch {
				e.Seal(target.Group, seal)
			}
			if readBudget > 0 {
				readBudget -= e.CheckReadable(target.Group, readBudget)
			}
			sealed = append(sealed, e.Report(target.Group, false))
		}
	}
	return sealed
}

func (a admin) UnsealCatalog(ctx context.Context, request *api.Lift) (*api.Empty, error) {
	return &api.Empty{}, a.n.catalogHost().Edit(ctx, func(e multiraft.Editor) { e.Unseal(api.CatalogGroup, request.Seal) })
}

func (a admin) ForceCatalog(ctx context.Context, request *api.ForceCatalogRequest) (*api.Empty, error) {
	n, seal := a.n, request.Audit.GetSeal()
	if request.Audit != nil {
		request.Audit.Caller = describeCaller(ctx)
	}
	if err := n.confirmDead(ctx, request.Audit.GetDeadNodes()); err != nil {
		return nil, err
	}
	refusal, err := look(ctx, n.catalogHost(), func(e multiraft.Editor) error {
		switch replica := e.Replica(api.CatalogGroup); {
		case !e.Report(api.CatalogGroup, false).IsForceable():
			return refuse("node %s has no usable copy of the catalog; plan again", n.config.Name)
		case replica.Id != request.Survivor && replica.ForcedIndex > 0 && replica.LiftedSeal == seal && replica.Seal == 0:
			return nil // An earlier attempt did it.
		case replica.Id != request.Survivor || seal == 0 || replica.Seal != seal:
			return refuse("the catalog on node %s is not sealed by this recovery: it was cancelled, or a later one has taken over", n.config.Name)
		default:
			epoch := max(replica.Epoch, request.HighestEpoch, n.standing.word.Load().GetCatalogEpoch()).NextOfCatalog(seal)
			e.Force(api.CatalogGroup, api.NewID[api.ReplicaID](n.config.Random), &api.Forced{Audit: request.Audit, Decision: &api.Decision{Node: n.disks.node}, Epoch: epoch, SuspendRetention: true})
			e.Campaign(api.CatalogGroup)
			return nil
		}
	})
	if err != nil {
		return nil, err
	} else if refusal != nil {
		return nil, refusal
	}
	return &api.Empty{}, network{n}.Barrier(ctx)
}

func (a admin) PurgeQuarantine(ctx context.Context, request *api.PurgeRequest) (*api.PurgeResponse, error) {
	var purged atomic.Uint64
	replicas := slices.Compact(slices.Sorted(slices.Values(request.Replicas)))
	err := a.n.eachStore(func(_ *disk, host *multiraft.Host) (err error) {
		for batch := range slices.Chunk(replicas, groupsPerEdit) {
			if err == nil {
				err = host.Edit(ctx, func(e multiraft.Editor) {
					for _, replica := range batch {
						if e.Purge(replica) {
							purged.Add(1)
						}
					}
				})
			}
		}
		return err
	})
	return &api.PurgeResponse{Purged: purged.Load()}, err
}
