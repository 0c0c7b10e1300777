// Package catalog is the state machine of the one group that every node
// follows: the cluster's nodes, policies, queues and audit.
package catalog

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/requorum/requorum/cluster/api"
)

// Catalog is a node's copy. It is safe for concurrent use. The records that it
// hands out are never changed, by it or by the caller.
type Catalog struct {
	head atomic.Pointer[api.Head] // Nil until there is a replica with something in it.

	mu sync.RWMutex
	tables
	applied  uint64
	advanced chan struct{} // Closed and replaced whenever applied changes.
	// The queues whose replicas may need attention since TakeChanged.
	changed  []api.GroupID
	reloaded bool
}

type tables struct {
	queues  map[api.GroupID]*api.Queue
	names   map[string]*api.Queue
	deleted map[api.GroupID]struct{}
	load    map[api.StoreID]int
	audits  map[api.Seal]*api.AuditPart
	// policyAudits is in order of revision.
	policyAudits []*api.PolicyAudit

	positions positionTable
}

func newTables() tables {
	return tables{
		queues: map[api.GroupID]*api.Queue{}, names: map[string]*api.Queue{}, deleted: map[api.GroupID]struct{}{},
		load: map[api.StoreID]int{}, audits: map[api.Seal]*api.AuditPart{},
		positions: positionTable{observed: api.ObservedPositions{}},
	}
}

// New makes a copy that knows nothing until Open.
func New() *Catalog { return &Catalog{tables: newTables(), advanced: make(chan struct{})} }

// Head returns everything but the queues and the audit, or nil.
func (c *Catalog) Head() *api.Head { return c.head.Load() }

// Queue returns a queue's record, or nil.
func (c *Catalog) Queue(id api.GroupID) *api.Queue {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.queues[id]
}

// Named returns the queue of that name, or nil.
func (c *Catalog) Named(name string) *api.Queue {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.names[name]
}

// Count counts the queues.
func (c *Catalog) Count() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.queues)
}

// Deleted reports whether a queue's deletion is on record.
func (c *Catalog) Deleted(id api.GroupID) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	_, deleted := c.deleted[id]
	return deleted
}

// Load counts the replicas on each store.
func (c *Catalog) Load() map[api.StoreID]int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return maps.Clone(c.load)
}

// Read returns the catalog, or the part asked for, as of one moment.
func (c *Catalog) Read(request *api.ReadCatalogRequest) *api.CatalogPart {
	c.mu.RLock()
	defer c.mu.RUnlock()
	part := &api.CatalogPart{Head: c.Head(), Applied: c.applied, StorePositions: c.positions.listAll()}
	if len(request.GetGroups())+len(request.GetNames()) == 0 {
		part.Queues = slices.AppendSeq(make([]*api.Queue, 0, len(c.queues)), maps.Values(c.queues))
	}
	for _, id := range request.GetGroups() {
		part.Queues = append(part.Queues, c.queues[id])
	}
	for _, name := range request.GetNames() {
		part.Queues = append(part.Queues, c.names[name])
	}
	part.Queues = slices.DeleteFunc(part.Queues, func(q *api.Queue) bool { return q == nil })
	if request.GetDeleted() {
		part.Deleted = slices.Collect(maps.Keys(c.deleted))
	}
	return part
}

// Audits returns every forced recovery with its decisions, oldest first.
func (c *Catalog) Audits() []*api.AuditPart {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var parts []*api.AuditPart
	for _, seal := range slices.Sorted(maps.Keys(c.audits)) {
		parts = append(parts, &api.AuditPart{Audit: c.audits[seal].Audit, Decisions: slices.Clip(c.audits[seal].Decisions)})
	}
	return parts
}

// Audit returns the record of the recovery that used a seal, or nil.
func (c *Catalog) Audit(seal api.Seal) *api.Audit {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.audits[seal].GetAudit()
}

// Applied returns how far this copy has come, and a channel that is closed when it moves.
func (c *Catalog) Applied() (uint64, <-chan struct{}) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.applied, c.advanced
}

// WaitApplied returns once this copy has applied that index.
func (c *Catalog) WaitApplied(ctx context.Context, index uint64) error {
	for {
		applied, advanced := c.Applied()
		if applied >= index {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// TakeChanged lists the queues that were created, deleted, forced or given other
// members since the last call. With all, any queue may have been.
func (c *Catalog) TakeChanged() (changed []api.GroupID, all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	changed, all, c.changed, c.reloaded = c.changed, c.reloaded, nil, false
	return changed, all
}

// Backlog counts what TakeChanged would return.
func (c *Catalog) Backlog() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.reloaded {
		return len(c.queues) + 1
	}
	return len(c.changed)
}
