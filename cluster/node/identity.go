package node

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// getID returns the ID under which the store takes part in the cluster. It changes only after a rollback.
func (d *disk) getID() api.StoreID { return d.published.Load().Store }

// getHistory returns the store's incarnations, up to its last fsync.
func (d *disk) getHistory() api.StoreHistory {
	return api.StoreHistory(d.published.Load().History).Advance(d.GetSequences())
}

// getPosition returns the last position of getHistory. The caller may modify it.
func (d *disk) getPosition() *api.StorePosition {
	history := d.published.Load().History
	return api.StoreHistory(history[len(history)-1:]).Advance(d.GetSequences())[0]
}

// beginIncarnation adds this start to the store's history. It must be saved before any position is reported.
func (d *disk) beginIncarnation(incarnation api.IncarnationID) {
	queueSequence, catalogSequence := d.GetSequences()
	d.identity.History = api.StoreHistory(d.identity.History).Extend(d.identity.Store, incarnation, queueSequence, catalogSequence)
	d.scrubbedMs.Store(d.identity.ScrubbedMs)
	d.birthTimeNs = d.GetBirthTimeNs()
	d.identity.BirthTimeNs = cmp.Or(d.identity.BirthTimeNs, d.birthTimeNs)
	d.published.Store(proto.CloneOf(d.identity))
}

// acceptCopy records that a copied store has been verified, so that later starts are ordinary ones.
func (ds *disks) acceptCopy(d *disk) error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d.identity.BirthTimeNs = d.birthTimeNs
	return ds.saveIdentity(d)
}

// recordScrub stores when a complete scrub ended.
func (ds *disks) recordScrub(d *disk, endedAt time.Time) error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d.identity.ScrubbedMs = endedAt.UnixMilli()
	d.scrubbedMs.Store(d.identity.ScrubbedMs)
	return ds.saveIdentity(d)
}

// save writes the identity to every store, with the standing if that is newer.
func (ds *disks) save(standing *api.Standing) (err error) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if later(standing, ds.saved) {
		ds.saved = standing
	}
	for _, d := range ds.all {
		if d.Failure() == nil {
			err = errors.Join(err, ds.saveIdentity(d))
		}
	}
	return err
}

// saveIdentity requires ds.mu.
func (ds *disks) saveIdentity(d *disk) error {
	identity := d.identity
	identity.Cluster, identity.Node, identity.NodeName, identity.Boots, identity.Standing = ds.cluster(), ds.node, ds.name, ds.boot, ds.saved
	return d.SaveIdentity(identity)
}

// beginRollback stores a new ID and history for the store, unless a rollback is already pending, and returns its identity.
func (ds *disks) beginRollback(d *disk, store api.StoreID, rollback *api.Rollback) (*api.Identity, error) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if !d.identity.Rollback.GetPending() {
		queueSequence, catalogSequence := d.GetSequences()
		d.identity.Store, d.identity.Rollback, d.identity.BirthTimeNs = store, rollback, d.birthTimeNs
		d.identity.History = api.StoreHistory(nil).Extend(store, ds.incarnation, queueSequence, catalogSequence)
	}
	return proto.CloneOf(d.identity), ds.saveIdentity(d)
}

// finishRollback publishes the store's new ID. Every replica of the old one must be durably marked.
func (ds *disks) finishRollback(d *disk) error {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d.identity.Rollback.Pending = false
	if err := ds.saveIdentity(d); err != nil {
		return err
	}
	d.published.Store(proto.CloneOf(d.identity))
	return nil
}
