package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/store"
)

// Copy is a queue as a stopped node's store holds it.
type Copy struct {
	store.Record
	Quarantined bool
	disk        *store.Store
}

// ReadStore opens a store read-only, and lists its copies of queues: by name, and the newest first.
func ReadStore(dir string, log *slog.Logger) (copies []Copy, closeStore func() error, err error) {
	disk, err := store.Open(dir, store.Options{Disk: vfs.Default, Log: log, ReadOnly: true, Salvage: true})
	if err != nil {
		return nil, nil, err
	}
	records, recordsErr := disk.Records()
	quarantined, err := disk.Quarantined()
	if err = errors.Join(recordsErr, err); err != nil {
		return nil, nil, errors.Join(err, disk.Close())
	}
	for _, record := range records {
		copies = append(copies, Copy{record, false, disk})
	}
	for _, kept := range quarantined {
		copies = append(copies, Copy{store.Record{Replica: kept.Replica, Progress: kept.Progress}, true, disk})
	}
	copies = slices.DeleteFunc(copies, func(c Copy) bool { return c.Replica.Group == api.CatalogGroup })
	slices.SortFunc(copies, func(a, b Copy) int {
		return cmp.Or(cmp.Compare(a.Replica.Name, b.Replica.Name), cmp.Compare(b.Replica.CreatedMs, a.Replica.CreatedMs),
			cmp.Compare(b.Replica.Epoch, a.Replica.Epoch), cmp.Compare(b.Progress.LastIndex, a.Progress.LastIndex))
	})
	return copies, disk.Close, nil
}

// Queue reads the copy with all of its log applied.
func (c Copy) Queue() Queue {
	return Queue{Name: c.Replica.Name, Kind: c.Replica.Kind, Read: func(ctx context.Context, visit Visitor) error {
		if c.Progress.LastIndex == 0 {
			return errors.New("this replica had not received the queue yet; use another node's disk")
		}
		return multiraft.Replay(c.disk, c.Record, queue.OpenReplica, func(state store.State) error {
			return queue.Export(state, func(part *api.ExportPart) error {
				if part.Importing {
					return errImporting
				}
				return cmp.Or(ctx.Err(), queue.EachRecord(part.Records, visit))
			})
		})
	}}
}

// Warning says why the copy may hold less than it once did, or is empty.
func (c Copy) Warning() string {
	if c.Replica.IsRolledBack() && c.disk.Loss() == nil {
		return fmt.Sprintf("the copy of %q is from a store that was rolled back, and may lack its latest entries: %s", c.Replica.Name, c.Replica.Damage)
	}
	damage := c.Replica.Damage
	if loss := c.disk.Loss(); loss != nil {
		damage = loss.Error()
	}
	if damage == "" {
		return ""
	}
	return fmt.Sprintf("the copy of %q is damaged, and may lack entries: %s", c.Replica.Name, damage)
}

// After keeps only the entries above an ID, and no groups.
func (q Queue) After(id queue.ID) Queue {
	read := q.Read
	q.Read = func(ctx context.Context, visit Visitor) error {
		return read(ctx, func(r queue.Record) error {
			if r.Type == queue.TotalsRecord || r.Type == queue.EntryRecord && id.Less(r.ID) {
				return visit(r)
			}
			return nil
		})
	}
	return q
}
