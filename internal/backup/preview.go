package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

// PreviewImport lists the queues from which the cluster's policies would drop entries as soon as they
// are imported, the most first. Age drops none, since it counts from the import.
func (c *Cluster) PreviewImport(ctx context.Context, queues []Queue) ([]*api.QueueDrops, error) {
	var mu sync.Mutex
	var affected []*api.QueueDrops
	_, err := eachQueue(ctx, queues, func(ctx context.Context, outcome *Outcome) error {
		source := outcome.Queue
		drops, err := countImportDrops(ctx, source, c.head.Policy(source.Name))
		if err != nil {
			return fmt.Errorf("count what retention would drop from %q: %w", source.Name, err)
		}
		if drops.Entries == 0 {
			return nil
		}
		held, imported, err := (&importJob{Cluster: c, source: source}).readTarget(ctx)
		if err == nil && !held.unused() && imported.Origin != source.Origin {
			return nil // The import will leave that queue as it is.
		}
		mu.Lock()
		defer mu.Unlock()
		affected = append(affected, &api.QueueDrops{Name: source.Name, Drops: drops})
		return nil
	})
	slices.SortFunc(affected, func(a, b *api.QueueDrops) int {
		return cmp.Or(cmp.Compare(b.Drops.Entries, a.Drops.Entries), cmp.Compare(a.Name, b.Name))
	})
	return affected, err
}

// countImportDrops reads source at most twice: for its size and groups, and then for the entries that go.
func countImportDrops(ctx context.Context, source Queue, policy *api.Policy) (*api.DropCount, error) {
	drops, limits := &api.DropCount{}, queue.RetentionOf(policy)
	if policy.GetRetention().GetMaxBytes() == 0 && !limits.DropsBySize(int64(source.Entries), 0) {
		return drops, nil
	}
	var entryCount, byteCount int64
	var groupPositions []queue.ID
	pendingIDs := map[queue.ID]bool{}
	err := source.Read(ctx, func(r queue.Record) error {
		switch r.Type {
		case queue.EntryRecord:
			entryCount, byteCount = entryCount+1, byteCount+int64(len(r.Body))
		case queue.GroupRecord:
			groupPositions = append(groupPositions, r.ID)
		case queue.PendingRecord:
			pendingIDs[r.ID] = true
		default:
		}
		return nil
	})
	if err != nil || !limits.DropsBySize(entryCount, byteCount) {
		return drops, err
	}
	var deliveredID queue.ID
	if len(groupPositions) > 0 {
		deliveredID = slices.MinFunc(groupPositions, queue.ID.Compare)
	}
	return drops, source.Read(ctx, func(r queue.Record) error {
		if r.Type != queue.EntryRecord || !limits.DropsBySize(entryCount, byteCount) {
			return nil
		}
		entryCount, byteCount = entryCount-1, byteCount-int64(len(r.Body))
		drops.Entries++
		if deliveredID.Less(r.ID) {
			drops.Undelivered++
		} else if pendingIDs[r.ID] {
			drops.Pending++
		}
		return nil
	})
}
