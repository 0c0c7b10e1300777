package node

import (
	"context"
	"math"
	"slices"
	"sync"

	"google.golang.org/grpc"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/secure"
)

// recordsPerPart keeps each message of a stream near 1 MiB.
const recordsPerPart = 4096

func (a admin) Describe(ctx context.Context, _ *api.DescribeRequest) (*api.NodeStatus, error) {
	n := a.n
	status := &api.NodeStatus{
		Cluster: n.disks.cluster(), Node: n.self(), Version: n.config.Version, Serving: n.standing.serving(), Fenced: n.standing.fenced(),
		HighestCatalogEpoch: n.standing.word.Load().GetCatalogEpoch(),
	}
	if n.config.Identity != nil {
		own := n.config.Identity.Certificate()
		status.CertificateExpiresMs, status.CertificateExpiring = own.NotAfter.UnixMilli(), secure.Expiring(own, n.config.Clock.Now())
	}
	// In this order, no backlog means that all up to the catalog's position has been carried out.
	status.Catalog, _ = look(ctx, n.catalogHost(), func(e multiraft.Editor) *api.Report { return e.Report(api.CatalogGroup, false) })
	status.Head = n.catalog.Head()
	status.Backlog = uint64(n.catalog.Backlog())
	status.Backlog += uint64(n.janitor.working.Load())
	if known := status.Head.Node(n.disks.node); known != nil {
		status.Node.Cordoned, status.Node.Fenced, status.Node.Retired = known.Cordoned, known.Fenced, known.Retired
	}
	for _, d := range n.disks.all {
		status.Stores = append(status.Stores, n.describeStore(ctx, d))
	}
	status.Stores = append(status.Stores, n.disks.unopened...)
	for _, peer := range n.transport.Peers() {
		seen := &api.PeerStatus{Node: peer.Node, Up: peer.Up, ClockAheadMs: n.verifier.getClockAheadMs(peer.Node)}
		if !peer.Up {
			seen.DownMs = n.config.Clock.Since(peer.Since).Milliseconds()
		}
		status.Peers = append(status.Peers, seen)
	}
	return status, ctx.Err()
}

func (n *Node) describeStore(ctx context.Context, d *disk) (store *api.StoreStatus) {
	err := d.Failure()
	if err == nil {
		store, err = look(ctx, d.host, multiraft.Editor.Count)
	}
	if err != nil {
		store = &api.StoreStatus{Failure: err.Error()}
	}
	store.Id, store.Path, store.Full = d.getID(), d.Dir(), d.full.Load()
	store.ScrubbedMs, store.ScrubOverdue, store.DifferingReplicas = d.scrubbedMs.Load(), n.isScrubOverdue(d), d.differingCount.Load()
	if store.RolledBackReplicas > 0 {
		store.Rollback = d.published.Load().Rollback
	}
	if !n.verifier.isVerified.Load() {
		store.UnconfirmedCopy = d.isCopied() && n.verifier.isAbstaining()
		store.History = d.getHistory().Advance(math.MaxUint64, math.MaxUint64) // This incarnation may report more after this response.
	}
	return store
}

func (a admin) Survey(request *api.SurveyRequest, stream grpc.ServerStreamingServer[api.SurveyPart]) error {
	ctx := stream.Context()
	var sending sync.Mutex
	send := func(part *api.SurveyPart) error {
		sending.Lock()
		defer sending.Unlock()
		return stream.Send(part)
	}
	return a.n.eachStore(func(d *disk, host *multiraft.Host) (err error) {
		groups := request.Groups
		if len(groups) == 0 {
			if groups, err = look(ctx, host, multiraft.Editor.Groups); err != nil {
				return err
			}
		}
		for batch := range slices.Chunk(groups, groupsPerEdit) {
			found, err := look(ctx, host, func(e multiraft.Editor) []*api.Report { return reports(e, batch, request.Full) })
			if err == nil {
				err = send(&api.SurveyPart{Replicas: found})
			}
			if err != nil {
				return err
			}
		}
		return surveyRemains(d, request, send)
	})
}

func reports(e multiraft.Editor, groups []api.GroupID, full bool) []*api.Report {
	found := make([]*api.Report, 0, len(groups))
	for _, id := range groups {
		if report := e.Report(id, full); report != nil {
			found = append(found, report)
		}
	}
	return found
}

// surveyRemains sends what a store has of replicas that are no more.
func surveyRemains(d *disk, request *api.SurveyRequest, send func(*api.SurveyPart) error) error {
	copies, err := d.Quarantined()
	if len(request.Groups) > 0 && len(copies) > 0 {
		wanted := slices.Sorted(slices.Values(request.Groups))
		copies = slices.DeleteFunc(copies, func(kept *api.Quarantined) bool {
			_, found := slices.BinarySearch(wanted, kept.Replica.Group)
			return !found
		})
	}
	for batch := range slices.Chunk(copies, recordsPerPart) {
		if err == nil {
			err = send(&api.SurveyPart{Quarantined: batch})
		}
	}
	if err != nil || !request.Full {
		return err
	}
	deleted, err := d.DeletedQueues()
	for batch := range slices.Chunk(deleted, 32*recordsPerPart) {
		if err == nil {
			err = send(&api.SurveyPart{Deleted: batch})
		}
	}
	return err
}

func (a admin) ReadCatalog(request *api.ReadCatalogRequest, stream grpc.ServerStreamingServer[api.CatalogPart]) error {
	if request.Current {
		if err := (network{a.n}).Barrier(stream.Context()); err != nil {
			return err
		}
	}
	whole := a.n.catalog.Read(request)
	if whole.Head == nil {
		return errNoCatalog
	}
	parts := []*api.CatalogPart{{Head: whole.Head, Applied: whole.Applied, StorePositions: whole.StorePositions}}
	for batch := range slices.Chunk(whole.Queues, recordsPerPart) {
		parts = append(parts, &api.CatalogPart{Queues: batch})
	}
	for batch := range slices.Chunk(whole.Deleted, 32*recordsPerPart) {
		parts = append(parts, &api.CatalogPart{Deleted: batch})
	}
	for _, part := range parts {
		if err := stream.Send(part); err != nil {
			return err
		}
	}
	return nil
}

func (a admin) ReadAudit(request *api.ReadAuditRequest, stream grpc.ServerStreamingServer[api.AuditPart]) error {
	if a.n.catalog.Head() == nil {
		return errNoCatalog
	}
	for _, whole := range a.n.catalog.Audits() {
		for rest, first := whole.Decisions, true; (first || len(rest) > 0) && (request.RunId == "" || request.RunId == whole.Audit.RunId); first = false {
			count := min(len(rest), recordsPerPart)
			if err := stream.Send(&api.AuditPart{Audit: whole.Audit, Decisions: rest[:count]}); err != nil {
				return err
			}
			rest = rest[count:]
		}
	}
	return nil
}
