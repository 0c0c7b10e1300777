package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

var errOvertaken = errors.New("a later recovery has taken this queue over")

func (e *editor) checkSeal(seal api.Seal) error {
	if seal <= e.Head().LiftedSeal {
		return errors.New("this recovery's seals have been lifted; start a new recovery")
	}
	if e.Head().Adopting {
		return errAdopting
	}
	return nil
}

func (e *editor) freeze(order *api.Freeze) ([]*api.QueueResult, error) {
	if err := e.checkSeal(order.Seal); err != nil {
		return nil, err
	}
	return each(order.Queues, func(id api.GroupID) (*api.Queue, error) {
		switch q := e.queues[id]; {
		case q == nil:
			return nil, errNoQueue
		case max(q.Seal, q.Decision.GetSeal()) > order.Seal:
			return q, errOvertaken
		case q.Decision.GetSeal() == order.Seal:
			return q, nil // An earlier attempt went on to decide.
		default:
			return e.editQueue(q, func(q *api.Queue) { q.Seal = order.Seal }), nil
		}
	}), nil
}

func (e *editor) decide(order *api.Decide) ([]*api.QueueResult, error) {
	seal := order.Audit.GetSeal()
	if err := e.checkSeal(seal); err != nil {
		return nil, err
	}
	for _, id := range order.Audit.DeadNodes {
		if !e.Head().Node(id).GetFenced() {
			return nil, fmt.Errorf("node %s was named dead but is not fenced; start a new recovery", id)
		}
	}
	defer e.publishUnresolved()
	return each(order.Decisions, func(decision *api.Decision) (*api.Queue, error) {
		q := e.queues[decision.Queue]
		if q.GetDecision().GetSeal() == seal {
			return q, nil
		}
		if err := e.checkDecision(q, seal, decision); err != nil {
			return q, err
		}
		return e.record(q, order.Audit, decision), nil
	}), nil
}

func (e *editor) checkDecision(q *api.Queue, seal api.Seal, decision *api.Decision) error {
	switch verdict := decision.Verdict; {
	case q == nil:
		return errNoQueue
	case q.Seal > seal || q.Decision.GetSeal() > seal:
		return errOvertaken
	case q.Seal != seal:
		return errors.New("its in-sync set is not frozen")
	case verdict < api.Verdict_VERDICT_LOSSLESS || verdict > api.Verdict_VERDICT_LOST || decision.Successor == 0 ||
		(verdict == api.Verdict_VERDICT_LOST) != (decision.Survivor == 0):
		return errors.New("the decision is incomplete")
	case e.writtenOff(api.Member{Node: decision.Node, Store: decision.Store}):
		return errors.New("the survivor's node is fenced, or no longer has that store")
	case verdict == api.Verdict_VERDICT_LOSSLESS && (decision.SurvivorEpoch != q.Epoch || !slices.Contains(q.InSync, decision.Survivor)):
		return errors.New("the survivor is not in the in-sync set, so the recovery cannot be called lossless")
	}
	// An earlier epoch, or nothing, may replace a forced one only if that one never got going, is out of reach or is corrupt.
	if decision.SurvivorEpoch < q.Epoch && (decision.Survivor != 0 || q.ConfigIndex == 0) {
		mayServe := func(m api.Member) bool {
			return m.Role.Votes() && !e.writtenOff(m) && !slices.Contains(decision.CorruptMembers, m.Replica)
		}
		if _, remains := q.Members.First(mayServe); remains {
			return errors.New("another recovery has already chosen a survivor")
		}
	}
	return nil
}

func (e *editor) writtenOff(m api.Member) bool {
	node := e.Head().Node(m.Node)
	return node == nil || node.Fenced || !slices.Contains(node.Stores, m.Store)
}

func (e *editor) record(q *api.Queue, audit *api.Audit, decision *api.Decision) *api.Queue {
	decision.Name, decision.Seal, decision.DecidedMs, decision.Lowering = q.Name, audit.Seal, e.nowMs, nil
	decision.Epoch = max(q.Epoch, decision.SurvivorEpoch).Next(e.Head().Epoch)
	part := e.audit(audit, false)
	part.Decisions = append(part.Decisions, decision)
	e.putDecision(decision)
	return e.editQueue(q, func(q *api.Queue) {
		q.Epoch, q.ConfigIndex, q.Decision = decision.Epoch, 0, decision
		q.Members = api.Pack(api.Member{Replica: decision.Successor, Node: decision.Node, Store: decision.Store, Role: api.Voter})
		q.InSync, q.SetTerm, q.SetSequence, q.Seal = []api.ReplicaID{decision.Successor}, 0, 0, 0
	})
}

// audit returns the record of a recovery, and makes it if this is its first mention.
func (e *editor) audit(audit *api.Audit, catalogForced bool) *api.AuditPart {
	if e.audits[audit.Seal] == nil {
		audit.TimeMs, audit.CatalogForced, audit.Resolutions = e.nowMs, catalogForced, nil
		e.audits[audit.Seal] = &api.AuditPart{Audit: audit}
		e.put(key(auditKey, audit.Seal), audit)
	}
	return e.audits[audit.Seal]
}

// forced empties every set, since the catalog may have lost updates that dropped a replica.
func (e *editor) forced(forced *api.Forced) {
	e.editHead(func(head *api.Head) {
		head.Epoch, head.Adopting = forced.Epoch, true
		fence(head, forced.Audit.GetDeadNodes())
		// The tail of the survivor's log may hold its own fence, and nobody would be left to lift that.
		if survivor := head.Node(forced.Decision.GetNode()); survivor != nil {
			survivor.Fenced = false
		}
	})
	e.audit(forced.Audit, true)
	e.publishUnresolved()
	for _, id := range slices.Sorted(maps.Keys(e.queues)) {
		if q := e.queues[id]; len(q.InSync) > 0 {
			e.editQueue(q, func(q *api.Queue) { q.InSync = nil })
		}
	}
}

// adopt ignores a late repeat, which finds the adoption over.
func (e *editor) adopt(order *api.Adopt) {
	if !e.Head().Adopting {
		return
	}
	for _, id := range order.Deleted {
		_, _ = e.delete(id) // It is never refused.
	}
	for _, found := range order.Queues {
		e.adoptQueue(found)
	}
	e.editHead(func(head *api.Head) {
		for _, node := range order.Nodes {
			if known := head.Node(node.Id); known == nil {
				head.Nodes = append(head.Nodes, node)
			} else {
				known.Fenced, known.Name = known.Fenced || node.Fenced, cmp.Or(known.Name, node.Name)
			}
		}
		head.Adopting = !order.Last
	})
	e.reloaded = e.reloaded || order.Last
}

func (e *editor) adoptQueue(found *api.Queue) {
	if _, deleted := e.deleted[found.Id]; deleted {
		return
	}
	if known := e.queues[found.Id]; known != nil {
		if cmp.Or(cmp.Compare(found.Epoch, known.Epoch), cmp.Compare(found.ConfigIndex, known.ConfigIndex)) > 0 {
			e.editQueue(known, func(q *api.Queue) {
				if found.Epoch > q.Epoch {
					q.Epoch, q.Decision, q.SetTerm, q.SetSequence = found.Epoch, found.Decision, 0, 0
				}
				q.ConfigIndex, q.Members = found.ConfigIndex, found.Members
			})
		}
		return
	}
	// The loser of a name is merely unlisted, so the nodes quarantine its replicas.
	if rival := e.names[found.Name]; rival != nil {
		if cmp.Or(cmp.Compare(rival.CreatedMs, found.CreatedMs), cmp.Compare(rival.Id, found.Id)) > 0 {
			return
		}
		e.dropQueue(rival)
	}
	found.InSync, found.SetTerm, found.SetSequence, found.Seal = nil, 0, 0, 0
	e.addQueue(found)
}
