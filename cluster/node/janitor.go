package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
)

// janitor is the state of the work that brings a node's replicas in line with the catalog.
type janitor struct {
	working       atomic.Int64 // 1 while it has changes in hand.
	refillDue     atomic.Bool
	strangersDue  atomic.Bool
	damaged       atomic.Uint64        // How many replicas are.
	hasQuarantine atomic.Pointer[bool] // Nil until scanQuarantine is conclusive.
	sweptAt       time.Time
	loaded        uint64 // The most Raft instances seen since memory was last returned.
}

// followCatalog acts on each change to the catalog.
func (n *Node) followCatalog(ctx context.Context) {
	var seen *api.Head
	var alignedSeal api.Seal
	var incarnationCount uint64
	verified := n.verifier.verified
	for ctx.Err() == nil {
		_, advanced := n.catalog.Applied()
		head := n.catalog.Head()
		if head != seen {
			n.headChanged(head)
		}
		// A store records its incarnation once it is verified. Only then can it be brought back in sync.
		if count := n.catalog.GetIncarnationCount(); count != incarnationCount {
			incarnationCount = count
			n.peersChanged()
		}
		// A node that was written off leaves its disks as they are, and so does one that may have been rolled back.
		if head != nil && !n.standing.fenced() && !n.outdated() && n.verifier.isVerified.Load() {
			n.janitor.working.Store(1)
			n.alignChanged(ctx, head.GetLiftedSeal() != alignedSeal)
			n.janitor.working.Store(0)
			alignedSeal = head.GetLiftedSeal()
		}
		seen = head
		select {
		case <-ctx.Done():
		case <-advanced:
		case <-verified:
			verified = nil
		case <-n.config.Clock.After(time.Second):
		}
	}
}

func (n *Node) headChanged(head *api.Head) {
	n.learn(head.GetNodes())
	n.hear(n.standingOf(n.disks.node))
	n.peersChanged()
	if !n.standing.serving() {
		n.bells.lease.Ring()
	}
}

func (n *Node) alignChanged(ctx context.Context, lifted bool) {
	changed, all := n.catalog.TakeChanged()
	if all {
		n.janitor.strangersDue.Store(true)
		for _, q := range n.catalog.Read(nil).Queues {
			if _, here := q.Members.On(n.disks.node); here {
				changed = append(changed, q.Id)
			}
		}
	}
	if len(changed) == 0 && !all && !lifted {
		return
	}
	// An error here is the end of the node or of a store, and either is reported elsewhere.
	_ = n.eachStore(func(d *disk, host *multiraft.Host) error {
		local, err := look(ctx, host, func(e multiraft.Editor) []api.GroupID {
			if all {
				return e.Groups()
			} else if lifted {
				return e.Sealed()
			}
			return nil
		})
		if err != nil {
			return err
		}
		return n.align(ctx, d, slices.Concat(changed, local))
	})
	n.gateway.ReviewWatches(false)
}

func (n *Node) align(ctx context.Context, d *disk, groups []api.GroupID) error {
	for batch := range slices.Chunk(groups, groupsPerEdit) {
		err := d.host.Edit(ctx, func(e multiraft.Editor) {
			for _, id := range batch {
				n.alignReplica(e, id)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// alignReplica carries out what the catalog has on record for one group on one
// store. A replica that the catalog merely does not list is left alone.
func (n *Node) alignReplica(e multiraft.Editor, id api.GroupID) {
	store := e.GetStoreID()
	lifted := n.catalog.Head().LiftedSeal // Before the queue, so that a decision is seen before its seal's lifting.
	q, local := n.catalog.Queue(id), e.Replica(id)
	switch {
	case q == nil:
		if local != nil && n.catalog.Deleted(id) {
			e.Delete(id, true)
		}
	case q.ConfigIndex == 0 && q.Decision.GetStore() == store && local.GetEpoch() < q.Epoch:
		n.force(e, q, local)
	case local == nil:
		if m, ok := q.Members.On(n.disks.node); ok && m.Store == store && q.ConfigIndex == api.FirstIndex && q.Epoch == api.FirstEpoch {
			e.Found(founder(q, m.Replica))
		}
	case local.Epoch < q.Epoch:
		// Until the survivor has taken over, this copy stays as it is, in case the survivor dies too.
		if q.SetTerm > 0 {
			e.Quarantine(id, fmt.Sprintf("overruled: the group has gone on to epoch %d", q.Epoch.Count()))
		}
	case local.Epoch == q.Epoch && local.ConfigIndex <= q.ConfigIndex && !q.Members.Has(local.Id):
		if local.Damage != "" {
			e.Quarantine(id, "damaged: "+local.Damage)
		} else {
			e.Delete(id, false)
		}
	case local.Seal != 0 && local.Seal <= lifted:
		e.Unseal(id, lifted)
	}
}

func founder(q *api.Queue, id api.ReplicaID) *api.Replica {
	return &api.Replica{Group: q.Id, Id: id, Name: q.Name, Kind: q.Kind, CreatedMs: q.CreatedMs, Epoch: q.Epoch, Members: q.Members}
}

// force carries out a decision that names this store.
func (n *Node) force(e multiraft.Editor, q *api.Queue, local *api.Replica) {
	decision := q.Decision
	if decision.Verdict == api.Verdict_VERDICT_LOST {
		if local != nil {
			e.Quarantine(q.Id, "overruled: the queue was recreated empty")
		}
		if !e.Found(founder(q, decision.Successor)) {
			return
		}
	} else if local.GetId() != decision.Survivor {
		return
	}
	// Any former member, or any node named dead, may have issued IDs that the survivor lacks.
	audit := n.catalog.Audit(decision.Seal)
	var stores []api.StoreID
	for member := range local.GetMembers().All() {
		stores = append(stores, member.Store)
	}
	for _, dead := range audit.GetDeadNodes() {
		stores = append(stores, n.catalog.Head().Node(dead).GetStores()...)
	}
	e.Force(q.Id, decision.Successor, &api.Forced{Audit: audit, Decision: decision, Epoch: q.Epoch, HighestClockMs: n.verifier.getHighestClockMs(stores)})
}

// quarantineStrangers sets aside replicas that a current catalog cannot explain,
// such as those of a history that a forced catalog has lost.
func (n *Node) quarantineStrangers(ctx context.Context) error {
	return n.eachStore(func(_ *disk, host *multiraft.Host) error {
		strange := func(replica *api.Replica) bool {
			return replica != nil && n.catalog.Queue(replica.Group).GetEpoch() < replica.Epoch && !n.catalog.Deleted(replica.Group)
		}
		suspects, err := look(ctx, host, func(e multiraft.Editor) map[api.GroupID]api.ReplicaID {
			suspects := map[api.GroupID]api.ReplicaID{}
			for _, id := range e.Groups() {
				if replica := e.Replica(id); strange(replica) {
					suspects[id] = replica.Id
				}
			}
			return suspects
		})
		if err != nil || len(suspects) == 0 {
			return err
		}
		// They were here before this barrier, so a catalog that knows of them shows them after it.
		if err := (network{n}).Barrier(ctx); err != nil || n.catalog.Head().Adopting || n.outdated() {
			return errNoCatalog
		}
		return host.Edit(ctx, func(e multiraft.Editor) {
			for _, id := range slices.Sorted(maps.Keys(suspects)) {
				if replica := e.Replica(id); strange(replica) && replica.Id == suspects[id] {
					e.Quarantine(id, "unexplained: the catalog has no record of it")
				}
			}
		})
	})
}
