package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/requorum/requorum/cluster/api"
)

// storeVerifier holds this node's stores against every position that a peer or the catalog
// has seen of them, and remembers the positions of its peers' stores for the same purpose.
type storeVerifier struct {
	n *Node
	// verified is closed once the stores have been checked against a current catalog. Until then
	// the node has no lease, and its queues' replicas neither vote, acknowledge, nor are created or forced.
	verified   chan struct{}
	isVerified atomic.Bool

	mu       sync.Mutex
	observed api.ObservedPositions
	owners   map[api.StoreID]api.NodeID
	// checkedBy has the peers whose known positions this node's stores have been held against.
	checkedBy map[api.NodeID]bool
	// clockAheadMs is how far each peer's clock was ahead of this node's at its last report.
	clockAheadMs map[api.NodeID]int64
}

func newStoreVerifier(n *Node) *storeVerifier {
	return &storeVerifier{
		n: n, verified: make(chan struct{}), observed: api.ObservedPositions{},
		owners: map[api.StoreID]api.NodeID{}, checkedBy: map[api.NodeID]bool{}, clockAheadMs: map[api.NodeID]int64{},
	}
}

// GetOwnPositions implements transport.StoreVerifier. It includes failed stores, whose last acknowledgements still count.
func (v *storeVerifier) GetOwnPositions() []*api.StorePosition {
	nowMs := v.n.config.Clock.Now().UnixMilli()
	positions := make([]*api.StorePosition, len(v.n.disks.all))
	for i, d := range v.n.disks.all {
		positions[i] = d.getPosition()
		positions[i].ClockMs = nowMs
	}
	return positions
}

// ObservePositions implements transport.StoreVerifier.
func (v *storeVerifier) ObservePositions(peer api.NodeID, positions []*api.StorePosition) {
	nowMs := v.n.config.Clock.Now().UnixMilli()
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, position := range positions {
		v.observed.Merge(position)
		v.owners[position.Store], v.clockAheadMs[peer] = peer, position.ClockMs-nowMs
	}
}

// NewWelcome implements transport.StoreVerifier.
func (v *storeVerifier) NewWelcome(stores []api.StoreID) *api.Welcome {
	return &api.Welcome{CatalogEpoch: v.n.catalog.Head().GetEpoch(), Positions: v.listKnownPositions(stores)}
}

// forgetObserved is for a node that learns of a forced catalog, for the reason in VerifyOwnStores.
func (v *storeVerifier) forgetObserved() {
	v.mu.Lock()
	defer v.mu.Unlock()
	clear(v.observed)
}

func (v *storeVerifier) listKnownPositions(stores []api.StoreID) (known []*api.StorePosition) {
	for _, store := range stores {
		known = append(known, v.n.catalog.GetStorePositions(store)...)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, store := range stores {
		known = append(known, v.observed[store]...)
	}
	return known
}

// VerifyOwnStores implements transport.StoreVerifier.
func (v *storeVerifier) VerifyOwnStores(ctx context.Context, peer api.NodeID, welcome *api.Welcome) error {
	known := welcome.Positions
	// The operator has accepted the loss of what only the nodes of an earlier catalog knew. If that
	// counted, a dead node that was switched on again could take the recovered stores out of service.
	if welcome.CatalogEpoch < v.n.catalog.Head().GetEpoch() && welcome.CatalogEpoch != 0 {
		known = nil
	}
	source := "node " + peer.String()
	if name := v.n.catalog.Head().Node(peer).GetName(); name != "" {
		source = "node " + name
	}
	err := v.checkStores(ctx, source, func(store api.StoreID) []*api.StorePosition {
		return slices.DeleteFunc(slices.Clone(known), func(p *api.StorePosition) bool { return p.Store != store })
	})
	v.mu.Lock()
	defer v.mu.Unlock()
	v.checkedBy[peer] = err == nil
	return err
}

// verifyAgainstCatalog must follow a read barrier, so that the catalog has every position that was recorded before this start.
func (v *storeVerifier) verifyAgainstCatalog(ctx context.Context) error {
	err := v.checkStores(ctx, "the catalog", v.n.catalog.GetStorePositions)
	if err != nil || v.isVerified.Swap(true) {
		return err
	}
	close(v.verified)
	for _, d := range v.n.working() {
		d.host.RedeliverBuffered()
		if d.isCopied() {
			d.Fail(v.n.disks.acceptCopy(d))
		}
	}
	return nil
}

func (v *storeVerifier) checkStores(ctx context.Context, source string, getPositions func(api.StoreID) []*api.StorePosition) error {
	for _, d := range v.n.working() {
		store := d.getID()
		positions := getPositions(store)
		if conflict := d.getHistory().CheckPositions(positions); conflict != nil {
			if err := v.n.handleRollback(ctx, d, store, fmt.Sprintf("%s, which %s has seen", conflict, source)); err != nil {
				return err
			}
		}
	}
	return nil
}

// listObserved returns the remembered positions of peers' stores in order of store, and the node of each store.
func (v *storeVerifier) listObserved() (positions []*api.StorePosition, owners map[api.StoreID]api.NodeID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, store := range slices.Sorted(maps.Keys(v.observed)) {
		positions = append(positions, v.observed[store]...)
	}
	return positions, maps.Clone(v.owners)
}

func (v *storeVerifier) getClockAheadMs(peer api.NodeID) int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.clockAheadMs[peer]
}

// getHighestClockMs returns the highest time that the node of any of these stores is known to have reported.
func (v *storeVerifier) getHighestClockMs(stores []api.StoreID) (highestMs int64) {
	for _, position := range v.listKnownPositions(stores) {
		highestMs = max(highestMs, position.ClockMs)
	}
	return highestMs
}

// waitUntilVerified returns an error if the stores are not verified within one lease.
func (n *Node) waitUntilVerified(ctx context.Context) error {
	select {
	case <-n.verifier.verified:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-n.config.Clock.After(api.LeaseDuration):
		return fmt.Errorf("node %s has not checked its stores against the catalog since it started: %w", n.config.Name, errNoCatalog)
	}
}
