package activities

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
)

// Force seals a batch of queues, takes the binding verdict on each, and records
// the survivors, which the nodes then force by themselves. A queue whose verdict
// has worsened is left alone, and counted in Outcome.Replan.
func (a *Activities) Force(ctx context.Context, batch Batch, warrant Warrant) (Outcome, error) {
	rescues, err := loadBatch[plan.Rescue](ctx, a.Store, batch)
	if err != nil {
		return Outcome{}, err
	}
	f := forcing{cluster: a.Cluster, warrant: warrant, calls: batch.Calls, approved: map[api.GroupID]plan.Rescue{}}
	options := client.SurveyOptions{MaxConcurrency: batch.Calls}
	for _, rescue := range rescues {
		if warrant.Consents.Allow(rescue.Verdict) {
			f.approved[rescue.Group], options.Groups = rescue, append(options.Groups, rescue.Group)
		}
	}
	if len(options.Groups) == 0 {
		return Outcome{}, nil
	}
	survey, err := a.Cluster.Survey(ctx, options)
	if err != nil {
		return Outcome{}, err
	}
	err = f.run(ctx, survey.View(warrant.Dead...))
	return f.outcome, err
}

// forcing is one attempt at one batch.
type forcing struct {
	cluster  Cluster
	warrant  Warrant
	calls    int
	approved map[api.GroupID]plan.Rescue
	outcome  Outcome
}

func (f *forcing) run(ctx context.Context, view *plan.View) error {
	for _, id := range f.warrant.Dead {
		if node := view.Nodes.Get(id); node != nil && !node.Fenced {
			return Refusef("%s is no longer fenced, so no more queues were forced; see `requorum status`", view.Label(id))
		}
	}
	groups := f.undecided(view)
	if len(groups) == 0 {
		return nil
	}
	sealed, err := f.seal(ctx, view, groups)
	if err != nil {
		return err
	}
	frozen, err := f.freeze(ctx, groups)
	if err != nil {
		return err
	}
	return f.decide(ctx, f.choose(view.AfterSeal(frozen, sealed), view.Placer()))
}

// undecided leaves out what an earlier attempt has decided, and what has a quorum again.
func (f *forcing) undecided(view *plan.View) []*plan.Group {
	return slices.DeleteFunc(view.Matching(""), func(g *plan.Group) bool {
		if g.Queue.Decision.GetSeal() == f.warrant.Seal {
			f.outcome.Done++
			return true
		}
		rescue, stuck := view.Judge(g)
		if rescue.Verdict == plan.Blocked {
			f.fail(g.Queue.Name, rescue.Cause)
		}
		return !stuck || rescue.Verdict == plan.Blocked
	})
}

// seal returns what each node sealed. One that cannot be reached is left out, and blocks only its own queues.
func (f *forcing) seal(ctx context.Context, view *plan.View, groups []*plan.Group) (map[api.NodeID][]*api.Report, error) {
	request := &api.SealRequest{Seal: f.warrant.Seal}
	for _, g := range groups {
		request.Targets = append(request.Targets, &api.SealTarget{Group: g.Queue.Id, Epoch: g.Epoch})
	}
	nodes := view.Holders(groups)
	reports := make([][]*api.Report, len(nodes))
	failures := eachNode(nodes, f.calls, func(i int, node api.NodeID) (err error) {
		reports[i], err = f.cluster.Seal(ctx, node, request)
		return err
	})
	sealed := map[api.NodeID][]*api.Report{}
	for i, node := range nodes {
		if failures[i] == nil {
			sealed[node] = reports[i]
		}
	}
	return sealed, errors.Join(slices.DeleteFunc(failures, client.Unreachable)...)
}

func (f *forcing) freeze(ctx context.Context, groups []*plan.Group) ([]*api.Queue, error) {
	freeze := &api.Freeze{Seal: f.warrant.Seal}
	for _, g := range groups {
		freeze.Queues = append(freeze.Queues, g.Queue.Id)
	}
	return f.commit(ctx, &api.Command{Change: &api.Command_Freeze{Freeze: freeze}}, freeze.Queues)
}

// commit returns the queues that a command was not refused for.
func (f *forcing) commit(ctx context.Context, command *api.Command, named []api.GroupID) ([]*api.Queue, error) {
	result, err := f.cluster.Commit(ctx, command)
	if err != nil {
		return nil, err
	}
	if len(result.Queues) != len(named) {
		return nil, fmt.Errorf("the catalog gave %d results for %d queues", len(result.Queues), len(named))
	}
	var queues []*api.Queue
	for i, each := range result.Queues {
		if each.Refusal != "" {
			f.fail(f.approved[named[i]].Name, each.Refusal)
		} else {
			queues = append(queues, each.Queue)
		}
	}
	return queues, nil
}

// choose makes a decision for each queue whose binding verdict is no worse than the approved one.
func (f *forcing) choose(view *plan.View, placer *plan.Placer) []*api.Decision {
	var decisions []*api.Decision
	for _, g := range view.Matching("") {
		rescue, stuck := view.Judge(g)
		approved := f.approved[g.Queue.Id]
		unsealed, escaped := view.Unsealed(g, f.warrant.Seal)
		switch {
		case !stuck:
		case rescue.Verdict == plan.Blocked:
			f.fail(rescue.Name, rescue.Cause)
		case escaped:
			f.fail(rescue.Name, "the seal on "+view.Label(unsealed.Node)+" was lifted, or replaced by another recovery's")
		case rescue.WorseThan(approved) || !f.warrant.Consents.Allow(rescue.Verdict):
			f.fail(rescue.Name, "its verdict is no longer the one approved: it is now "+plan.VerdictName(rescue.Verdict))
			f.outcome.Replan++
		default:
			if decision := f.decision(rescue, placer); decision != nil {
				decision.CorruptMembers = g.ListCorruptMembers()
				decisions = append(decisions, decision)
			}
		}
	}
	return decisions
}

func (f *forcing) decision(rescue plan.Rescue, placer *plan.Placer) *api.Decision {
	decision := &api.Decision{
		Queue: rescue.Group, Name: rescue.Name, Seal: f.warrant.Seal, Verdict: rescue.Verdict,
		Survivor: rescue.Survivor.Replica, SurvivorEpoch: rescue.SurvivorEpoch, Node: rescue.Survivor.Node, Store: rescue.Survivor.Store,
		Successor: api.NewID[api.ReplicaID](rand.Uint64), Kept: rescue.Kept,
	}
	if rescue.Verdict != plan.Lost {
		return decision
	}
	var placed bool
	if decision.Node, decision.Store, placed = placer.Pick(""); !placed {
		f.fail(rescue.Name, "no node can take it: all are cordoned or silent")
		return nil
	}
	return decision
}

func (f *forcing) decide(ctx context.Context, decisions []*api.Decision) error {
	if len(decisions) == 0 {
		return nil
	}
	named := make([]api.GroupID, len(decisions))
	for i, decision := range decisions {
		named[i] = decision.Queue
	}
	decide := &api.Decide{Audit: f.warrant.audit(ctx), Decisions: decisions}
	decided, err := f.commit(ctx, &api.Command{Change: &api.Command_Decide{Decide: decide}}, named)
	f.outcome.Done += len(decided)
	return err
}

func (f *forcing) fail(queue, cause string) {
	f.outcome.Failed.Add(plan.Failure{Queue: queue, Cause: cause})
}
