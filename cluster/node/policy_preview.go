package node

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp"
)

const (
	// A preview reads this many queues at a time, which bounds its share of a store's loop.
	previewBatchSize = 64
	// Publishers go on while the operator reads a preview, so an exact count could never be
	// confirmed on a busy queue. Consent covers this multiple of each count that was shown.
	consentGrowthFactor = 2
)

// queueScan is the count of one queue whose limits a change tightens.
type queueScan struct {
	queue   *api.Queue
	scan    *queue.DropScan
	failure string
}

// previewPolicyChange counts what change would drop now. It reads each queue whose limits get
// stricter through its leader, so the count includes every acknowledged entry.
func (n *Node) previewPolicyChange(ctx context.Context, change *api.PolicyChange) (*api.PolicyPreview, error) {
	if err := n.gateway.CatchUp(ctx); err != nil {
		return nil, err
	}
	before, version := n.catalog.GetPolicies()
	policies, err := catalog.ApplyPolicyChange(before.Policies, change)
	if err != nil {
		return nil, refuse("%s", err)
	}
	preview := &api.PolicyPreview{Change: change, Base: version}
	for batch := range slices.Chunk(n.listQueueScans(before, &api.Head{Policies: policies}), previewBatchSize) {
		if err := n.runQueueScans(ctx, batch); err != nil {
			return nil, err
		}
		for _, s := range batch {
			if drops := s.scan.GetCount(); drops.Entries > 0 || s.failure != "" {
				preview.Queues = append(preview.Queues, &api.QueueDrops{Queue: s.queue.Id, Name: s.queue.Name, Drops: drops, Failure: s.failure})
			}
		}
	}
	slices.SortFunc(preview.Queues, func(a, b *api.QueueDrops) int {
		return cmp.Or(cmp.Compare(a.Failure, b.Failure), cmp.Compare(b.Drops.Entries, a.Drops.Entries), cmp.Compare(a.Name, b.Name))
	})
	return preview, nil
}

// listQueueScans compares each queue's effective limits, and so covers deletions and changes of pattern or priority.
func (n *Node) listQueueScans(before, after *api.Head) (scans []*queueScan) {
	for _, q := range n.catalog.Read(nil).Queues {
		limits := queue.RetentionOf(after.Policy(q.Name))
		if !limits.IsStricterThan(queue.RetentionOf(before.Policy(q.Name))) {
			continue
		}
		s := &queueScan{queue: q, scan: queue.NewDropScan(limits)}
		if before.Frozen(q) {
			s.failure = "a recovery has sealed it"
		} else if !q.Members.Quorum(n.present) {
			s.failure = "it has no quorum"
		}
		scans = append(scans, s)
	}
	return scans
}

func (n *Node) runQueueScans(ctx context.Context, scans []*queueScan) error {
	running := slices.Clone(scans)
	for {
		running = slices.DeleteFunc(running, func(s *queueScan) bool { return s.failure != "" || s.scan.IsDone() })
		if len(running) == 0 {
			return nil
		}
		calls := make([]resp.Call, len(running))
		for i, s := range running {
			calls[i] = resp.Call{Queue: s.queue.Name, Command: s.scan.EncodeCommand(), ReadOnly: true}
		}
		results, err := n.gateway.Ask(ctx, calls...)
		if err != nil {
			return err
		}
		for i, result := range results {
			running[i].recordResult(result)
		}
	}
}

func (s *queueScan) recordResult(result resp.Result) {
	err := result.Err
	if err == nil && result.Missing {
		s.scan.Discard()
	} else if err == nil {
		err = s.scan.Advance(result.Reply)
	}
	if err != nil {
		s.failure = err.Error()
	}
}

// isCoveredByConsent reports whether preview drops nothing beyond what consent, which may be nil, showed.
func isCoveredByConsent(preview, consent *api.PolicyPreview) bool {
	if len(preview.Queues) == 0 {
		return true
	}
	if !proto.Equal(preview.Change, consent.GetChange()) || !proto.Equal(preview.Base, consent.GetBase()) {
		return false
	}
	shownByID := make(map[api.GroupID]*api.QueueDrops, len(consent.Queues))
	for _, shown := range consent.Queues {
		shownByID[shown.Queue] = shown
	}
	for _, q := range preview.Queues {
		shown := shownByID[q.Queue]
		if shown.GetFailure() != "" {
			continue // The operator accepted any count.
		}
		if q.Failure != "" || exceedsConsent(q.Drops, shown.GetDrops()) {
			return false
		}
	}
	return true
}

// exceedsConsent compares each count that the operator decided on, so that a preview with no undelivered entry covers none.
func exceedsConsent(drops, shown *api.DropCount) bool {
	return drops.Entries > consentGrowthFactor*shown.GetEntries() ||
		drops.Undelivered > consentGrowthFactor*shown.GetUndelivered() ||
		drops.Undelivered+drops.Pending > consentGrowthFactor*(shown.GetUndelivered()+shown.GetPending())
}
