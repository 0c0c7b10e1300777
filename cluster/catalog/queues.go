package catalog

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/requorum/requorum/cluster/api"
)

// MaxQueues bounds the queue count, since every node holds the whole catalog in memory.
const MaxQueues = 2_000_000

var (
	errNoQueue  = errors.New("the queue has been deleted")
	errAdopting = errors.New("the catalog's recovery is not finished; run `requorum recover` again")
)

// CheckInitialVoters returns an error if the new queue q has fewer voters than a majority of its target
// size. A cluster that is smaller than that majority must give q a voter on every node instead.
//
// Fenced and retired nodes have left the cluster and do not count. Nodes that are down, full or cordoned
// do count: otherwise two full disks would let the third acknowledge writes that have a single copy.
func CheckInitialVoters(head *api.Head, q *api.Queue) error {
	nodeCount := 0
	for _, node := range head.GetNodes() {
		if !node.Fenced && !node.Retired {
			nodeCount++
		}
	}
	target := head.Target(q)
	required := max(min(target/2+1, nodeCount), 1)
	if voterCount := len(q.Members.Voters()); voterCount < required {
		return fmt.Errorf("a new queue with target size %d needs at least %d of the cluster's %d nodes, and %d can take a replica",
			target, required, nodeCount, voterCount)
	}
	return nil
}

func (e *editor) createQueues(order *api.Create) []*api.QueueResult {
	return each(order.GetQueues(), func(requested *api.Queue) (*api.Queue, error) {
		if order.GetRequireMajority() && e.names[requested.Name] == nil {
			q := &api.Queue{Name: requested.Name, Kind: e.Head().KindOf(requested.Name), Members: requested.Members}
			if err := CheckInitialVoters(e.Head(), q); err != nil {
				return nil, fmt.Errorf("%w; try again, and see `requorum status` if this persists", err)
			}
		}
		return e.create(requested)
	})
}

// create returns the queue that has the name already, or nil if it made one.
func (e *editor) create(requested *api.Queue) (*api.Queue, error) {
	head := e.Head()
	if existing := e.names[requested.Name]; existing != nil {
		return existing, nil
	}
	if head.Adopting {
		return nil, errAdopting
	}
	if len(e.queues) >= MaxQueues {
		return nil, fmt.Errorf("the cluster has %d queues, which is the limit; delete some first", MaxQueues)
	}
	for m := range requested.Members.All() {
		if node := head.Node(m.Node); node == nil || node.Cordoned || node.Fenced {
			return nil, fmt.Errorf("node %s no longer takes replicas; try again", m.Node)
		}
	}
	q := &api.Queue{
		Id: requested.Id, Name: requested.Name, Kind: head.KindOf(requested.Name), CreatedMs: e.nowMs,
		Epoch: api.FirstEpoch, ConfigIndex: api.FirstIndex, Members: requested.Members,
	}
	if head.KeepsInSync(q.Name) {
		q.InSync = q.Members.Voters()
	}
	e.addQueue(q)
	if q.Members.Len() < head.Target(q) {
		e.editHead(func(head *api.Head) { head.Events++ })
	}
	return nil, nil
}

// delete returns the queue if it was there to delete.
func (e *editor) delete(id api.GroupID) (*api.Queue, error) {
	q := e.queues[id]
	if q != nil {
		e.dropQueue(q)
	}
	e.deleted[id] = struct{}{}
	e.state.Set(key(deletedKey, id), nil)
	e.changed = append(e.changed, id)
	return q, nil
}

func (e *editor) updateSet(update *api.SetUpdate) (*api.Queue, error) {
	head, q := e.Head(), e.queues[update.Queue]
	switch {
	case q == nil:
		return nil, errNoQueue
	case update.CatalogEpoch != head.Epoch:
		return nil, errors.New("the leader was elected under another epoch of the catalog")
	case head.Adopting:
		return nil, errAdopting
	case head.Frozen(q):
		return nil, errors.New("a recovery has frozen the set")
	case update.Epoch != q.Epoch || cmp.Or(cmp.Compare(update.Term, q.SetTerm), cmp.Compare(update.Sequence, q.SetSequence)) < 0:
		return nil, errors.New("a later update has been recorded")
	}
	e.editQueue(q, func(q *api.Queue) {
		q.InSync, q.SetTerm, q.SetSequence = update.InSync, update.Term, update.Sequence
		if update.ConfigIndex > q.ConfigIndex {
			q.ConfigIndex, q.Members = update.ConfigIndex, update.Members
		}
	})
	return nil, nil
}
