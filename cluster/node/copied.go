package node

import (
	"context"
	"errors"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// isCopied reports whether the store's files were copied into place, and it has not been verified since.
func (d *disk) isCopied() bool {
	recordedNs := d.published.Load().BirthTimeNs
	return recordedNs != 0 && d.birthTimeNs != 0 && recordedNs != d.birthTimeNs
}

// isAbstaining reports whether the catalog's replica must count toward no quorum.
//
// The catalog cannot vouch for a store that its own quorum depends on. If C is down, A and B acknowledge
// writes, A is restored and B stops, then A and C elect a catalog that knows nothing of those writes.
// So a replica on a copied store waits until every other voter has checked it, or they have a leader without it.
func (v *storeVerifier) isAbstaining() bool {
	seat := v.n.seat.Load()
	if seat == nil || !seat.disk.isCopied() || v.isVerified.Load() {
		return false
	}
	_, members := seat.host.CatalogMembers()
	v.mu.Lock()
	defer v.mu.Unlock()
	_, missing := members.First(func(m api.Member) bool {
		return m.Role.Votes() && m.Node != v.n.disks.node && !v.checkedBy[m.Node]
	})
	return missing
}

// rollBackUnconfirmedCopies must precede the sealing of the catalog. That recovery writes off
// the voters that could have confirmed a copied store, so it has to count as rolled back.
func (n *Node) rollBackUnconfirmedCopies(ctx context.Context) (err error) {
	if !n.verifier.isAbstaining() {
		return nil
	}
	for _, d := range slices.DeleteFunc(n.working(), func(d *disk) bool { return !d.isCopied() }) {
		err = errors.Join(err, n.handleRollback(ctx, d, d.getID(), "its files are a copy, and the nodes that could confirm that it is current were named dead"))
	}
	return err
}
