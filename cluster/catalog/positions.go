package catalog

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// positionTable is how far each store is known to have come. It is kept apart from
// the head, since it changes every second under load and a change of the head is an event.
type positionTable struct {
	observed api.ObservedPositions
	// commandCount counts the commands of any other kind since the table was loaded.
	commandCount uint64
	// incarnationCount counts the incarnations that were recorded since then.
	incarnationCount uint64
}

func (t *positionTable) load(value []byte) error {
	stored := &api.StorePositions{}
	err := proto.Unmarshal(value, stored)
	for _, position := range stored.Positions {
		t.observed.Merge(position)
	}
	return err
}

func (t *positionTable) listAll() []*api.StorePosition {
	return slices.Concat(slices.Collect(maps.Values(t.observed))...)
}

func (e *editor) recordPositions(report *api.StorePositions) {
	for _, position := range report.GetPositions() {
		isSameIncarnation := func(known *api.StorePosition) bool { return known.Incarnation == position.Incarnation }
		if !slices.ContainsFunc(e.positions.observed[position.Store], isSameIncarnation) {
			e.positions.incarnationCount++
		}
		e.positions.observed.Merge(position)
		e.put(key(positionKey, position.Store), &api.StorePositions{Positions: e.positions.observed[position.Store]})
	}
}

// GetStorePositions returns the recorded positions of a store, oldest first.
func (c *Catalog) GetStorePositions(store api.StoreID) []*api.StorePosition {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.positions.observed[store]
}

// GetCommandCount returns a number that changes with each command, except those that record positions.
func (c *Catalog) GetCommandCount() uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.positions.commandCount
}

// GetIncarnationCount returns a number that changes when a store's start is first recorded.
func (c *Catalog) GetIncarnationCount() uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.positions.incarnationCount
}
