package check

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/store"
)

// Disks is the replicas on some stores, as they are on disk.
type Disks struct {
	// FalseRollback reports a store that took an ordinary restart for a rollback.
	FalseRollback error
	// IsScrubbed: the nodes have had the time to find every flipped bit, so none is excused.
	IsScrubbed bool

	stores   []*store.Store
	replicas []replica
}

type replica struct {
	store.Record
	store  *store.Store
	on     api.StoreID
	where  string
	faults StoreFaults
}

// StoreFaults is what has been done to a store without its node being told.
type StoreFaults struct {
	IsFlipped bool
	// IsCopied: it was restored from a copy, or a clone ran on one.
	IsCopied bool
	// RolledBack are the replicas that were restored from a copy.
	RolledBack []api.ReplicaID
}

// isExcused reports whether err is a flipped bit in r, which no node need have read yet.
func (d *Disks) isExcused(r replica, err error) bool {
	return !d.IsScrubbed && r.faults.IsFlipped && pebble.IsCorruptionError(err)
}

// Add reads one store.
func (d *Disks) Add(machine string, disk vfs.FS, dir string, faults StoreFaults) error {
	opened, err := openReadOnly(disk, dir)
	if err != nil {
		return err
	}
	d.stores = append(d.stores, opened)
	identity, err := opened.Identity()
	if err != nil {
		return err
	}
	d.FalseRollback = errors.Join(d.FalseRollback, verifyRollbackIsReal(machine+dir, identity, faults))
	records, err := opened.Records()
	if err != nil {
		return err
	}
	for _, record := range records {
		d.replicas = append(d.replicas, replica{record, opened, identity.Store, machine + dir, faults})
	}
	return nil
}

// Close closes the stores.
func (d *Disks) Close() (err error) {
	for _, opened := range d.stores {
		err = errors.Join(err, opened.Close())
	}
	return err
}

func (d *Disks) find(id api.ReplicaID) (replica, bool) {
	at := slices.IndexFunc(d.replicas, func(r replica) bool { return r.Replica.Id == id })
	if at < 0 {
		return replica{}, false
	}
	return d.replicas[at], true
}

// HoldTold checks that each of a queue's in-sync replicas that is here and sound has those entries.
func (d *Disks) HoldTold(q *api.Queue, told []Entry) error {
	for _, id := range q.InSync {
		r, found := d.find(id)
		if !found || r.Replica.Damage != "" || slices.Contains(r.faults.RolledBack, id) {
			continue
		}
		held, err := r.entries()
		if d.isExcused(r, err) {
			continue
		} else if err != nil {
			return fmt.Errorf("in-sync set of %s: read the replica on %s: %w", q.Name, r.where, err)
		}
		if at := slices.IndexFunc(told, func(entry Entry) bool { return !held[entry] }); at >= 0 {
			return fmt.Errorf("in-sync set of %s: the replica on %s lacks %v, which a client was told of", q.Name, r.where, told[at])
		}
	}
	return nil
}

// entries is what the replica would hold if it were forced.
func (r replica) entries() (map[Entry]bool, error) {
	held := map[Entry]bool{}
	take := func(record queue.Record) error {
		if record.Type != queue.EntryRecord {
			return nil
		}
		number, err := strconv.Atoi(queue.SplitFields[string](record.Body)[1])
		held[Entry{ID(record.ID), Message(number)}] = true
		return err
	}
	return held, multiraft.Replay(r.store, r.Record, queue.OpenReplica, func(state store.State) error {
		return queue.Export(state, func(part *api.ExportPart) error { return queue.EachRecord(part.Records, take) })
	})
}

// Agree checks a cluster at rest: the disks hold the replicas that the catalog
// lists and no others, and those of one group are the same, byte for byte.
func (d *Disks) Agree(groups []*api.Queue) (err error) {
	for _, r := range d.replicas {
		if !slices.ContainsFunc(groups, func(q *api.Queue) bool { return q.Id == r.Replica.Group && q.Members.Has(r.Replica.Id) }) {
			return fmt.Errorf("disks: %s has replica %s of %q, which the catalog does not list", r.where, r.Replica.Id, r.Replica.Name)
		}
	}
	for _, q := range groups {
		if err := d.agreeOn(q); err != nil {
			return fmt.Errorf("disks: group %q: %w", q.Name, err)
		}
	}
	return nil
}

func (d *Disks) agreeOn(q *api.Queue) error {
	var first replica
	var firstState []byte
	for member := range q.Members.All() {
		r, found := d.find(member.Replica)
		if !found || r.on != member.Store || r.Replica.Damage != "" || r.Replica.Seal != 0 {
			return fmt.Errorf("member %s is missing, damaged or sealed: %v", member.Replica, r.Replica)
		}
		if slices.Contains(r.faults.RolledBack, member.Replica) {
			return fmt.Errorf("member %s on %s was rolled back, and is still in service", member.Replica, r.where)
		}
		if r.Replica.Epoch != q.Epoch || r.Replica.ConfigIndex != q.ConfigIndex || r.Replica.Members != q.Members {
			return fmt.Errorf("%s has epoch %x and members %v at %d, and the catalog %x and %v at %d", r.where,
				r.Replica.Epoch, slices.Collect(r.Replica.Members.All()), r.Replica.ConfigIndex, q.Epoch, slices.Collect(q.Members.All()), q.ConfigIndex)
		}
		if len(r.Progress.PendingChanges) > 0 {
			return fmt.Errorf("%s still has a membership change pending, at %v", r.where, r.Progress.PendingChanges)
		}
		cursor := r.store.NewCursor(r.Replica.Data)
		state, _, err := cursor.Next(nil, math.MaxInt)
		if err = errors.Join(err, cursor.Close()); d.isExcused(r, err) {
			continue
		} else if err != nil {
			return err
		}
		if first.store == nil {
			first, firstState = r, state
		}
		// Scrubs keep the catalog recording store positions, so its copies may have stopped at different entries.
		isComparable := q.Id != api.CatalogGroup || !d.IsScrubbed || r.Progress.Applied == first.Progress.Applied
		if isComparable && !bytes.Equal(state, firstState) {
			return fmt.Errorf("the copies on %s (at entry %d) and %s (at entry %d) differ: %s",
				first.where, first.Progress.Applied, r.where, r.Progress.Applied, describeDifference(firstState, state))
		}
	}
	return nil
}

// describeDifference quotes both states around the first offset at which they differ.
func describeDifference(a, b []byte) string {
	const contextBytes = 40
	offset := 0
	for offset < min(len(a), len(b)) && a[offset] == b[offset] {
		offset++
	}
	start, end := max(0, offset-contextBytes), offset+contextBytes
	return fmt.Sprintf("at offset %d, %q and %q", offset, a[start:min(end, len(a))], b[start:min(end, len(b))])
}
