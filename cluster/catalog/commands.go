package catalog

import (
	"errors"

	"github.com/requorum/requorum/cluster/api"
)

func (e *editor) run(command *api.Command) ([]*api.QueueResult, error) {
	if command.GetRecordPositions() == nil {
		e.positions.commandCount++
	}
	switch c := command.Change.(type) {
	case *api.Command_RecordPositions:
		e.recordPositions(c.RecordPositions)
		return nil, nil
	case *api.Command_Register:
		return nil, e.register(c.Register)
	case *api.Command_Create:
		return e.createQueues(c.Create), nil
	case *api.Command_Delete:
		return each(c.Delete.GetQueues(), e.delete), nil
	case *api.Command_UpdateSets:
		return each(c.UpdateSets.GetUpdates(), e.updateSet), nil
	case *api.Command_Fence:
		e.editHead(func(head *api.Head) { fence(head, c.Fence.GetNodes()) })
		return nil, nil
	case *api.Command_SetNodeState:
		return nil, e.setNodeState(c.SetNodeState)
	case *api.Command_ChangePolicy:
		return nil, e.changePolicy(c.ChangePolicy)
	case *api.Command_SetPolicy:
		return nil, e.setPolicy(c.SetPolicy)
	case *api.Command_DeletePolicy:
		e.editHead(func(head *api.Head) { deletePolicy(head, c.DeletePolicy) })
		return nil, nil
	case *api.Command_Configure:
		return nil, e.configure(c.Configure)
	case *api.Command_Freeze:
		return e.freeze(c.Freeze)
	case *api.Command_Decide:
		return e.decide(c.Decide)
	case *api.Command_Lift:
		e.editHead(func(head *api.Head) { head.LiftedSeal = max(head.LiftedSeal, c.Lift.GetSeal()) })
		return nil, nil
	case *api.Command_Adopt:
		e.adopt(c.Adopt)
		return nil, nil
	case *api.Command_Resolve:
		return nil, e.resolveRecovery(c.Resolve)
	case *api.Command_LowerVerdict:
		return nil, e.lowerVerdict(c.LowerVerdict)
	default:
		return nil, errors.New("this release does not know that command; upgrade every node first")
	}
}

// each gives one result for each item of a batch.
func each[Item any](items []Item, run func(Item) (*api.Queue, error)) []*api.QueueResult {
	results := make([]*api.QueueResult, len(items))
	for i, item := range items {
		q, err := run(item)
		results[i] = &api.QueueResult{Queue: q}
		if err != nil {
			results[i].Refusal = err.Error()
		}
	}
	return results
}
