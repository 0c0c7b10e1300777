package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/simulation/check"
)

// witness stands between a worker and the cluster. It holds the run to what was
// approved, and enters in the history each loss that it declares. No other loss is allowed.
type witness struct {
	*client.Client
	simulator *simulator
	consents  plan.Consents
	// approved has the plan's line for each queue that it lists: name, verdict, survivor, last ID kept.
	approved map[string][]string
	// What the run has been told of its seals and freezes.
	sealed map[api.GroupID][]*api.Report
	frozen map[api.GroupID]*api.Queue
	// unreadable are the sealed replicas that were reported as sound, and cannot be read.
	unreadable []api.ReplicaID
	// shrinksToTarget: the run must leave each queue at the target size that it has in plannedHead.
	shrinksToTarget bool
	// latest is the catalog in the run's latest cluster snapshot, and plannedHead is from the one before the approval.
	latest      plan.Catalog
	plannedHead *api.Head
}

func (s *simulator) newWitness(cluster *client.Client) *witness {
	return &witness{Client: cluster, simulator: s, sealed: map[api.GroupID][]*api.Report{}, frozen: map[api.GroupID]*api.Queue{}}
}

// Survey starts every attempt at a batch, so what an earlier one sealed no longer counts.
func (v *witness) Survey(ctx context.Context, options client.SurveyOptions) (*plan.Survey, error) {
	clear(v.sealed)
	survey, err := v.Client.Survey(ctx, options)
	if err == nil && len(survey.Catalog.Queues) > 0 {
		v.latest = survey.Catalog
	}
	return survey, err
}

func (v *witness) ChangeMembers(ctx context.Context, via api.NodeID, changes []*api.Change, wait time.Duration) ([]*api.ChangeResult, error) {
	for _, change := range changes {
		index := slices.IndexFunc(v.latest.Queues, func(q *api.Queue) bool { return q.Id == change.Group })
		if v.shrinksToTarget && v.plannedHead != nil && index >= 0 {
			q := v.latest.Queues[index]
			v.simulator.report.Checks["change within the approved shrink"]++
			v.simulator.reportViolation(check.VerifyShrink(change, len(q.Members.Voters()), v.plannedHead.Target(q)))
		}
	}
	return v.Client.ChangeMembers(ctx, via, changes, wait)
}

func (v *witness) Seal(ctx context.Context, node api.NodeID, request *api.SealRequest) ([]*api.Report, error) {
	reports, err := v.Client.Seal(ctx, node, request)
	v.unreadable = append(v.unreadable, v.simulator.findUnreadable(reports)...)
	for _, r := range reports {
		v.sealed[r.Group] = append(v.sealed[r.Group], r)
	}
	return reports, err
}

func (v *witness) approve(summary *activities.Summary, consents plan.Consents) {
	v.consents, v.approved, v.plannedHead = consents, map[string][]string{}, v.latest.Head
	for _, row := range summary.Examples {
		v.approved[row[0]] = row
	}
}

// vet returns the last ID that a decision must keep: its own, or the plan's if that is higher.
func (v *witness) vet(d *api.Decision) check.ID {
	kept, row := check.ID{Ms: d.Kept.GetLastMs(), Sequence: d.Kept.GetLastSequence()}, v.approved[d.Name]
	order := []string{"lossless", "unproven", "lost", "blocked"}
	worsened := row != nil && slices.Index(order, plan.VerdictName(d.Verdict)) > slices.Index(order, row[1])
	if worsened || d.Verdict == plan.Unproven && !v.consents.AcceptLoss || d.Verdict == plan.Lost && !v.consents.RecreateLost {
		v.simulator.reportViolation(fmt.Errorf("consent: %s was forced as %s, under %+v and the plan %q", d.Name, plan.VerdictName(d.Verdict), v.consents, row))
	}
	v.simulator.reportViolation(check.Survivor(d, v.frozen[d.Queue], v.sealed[d.Queue]))
	if d.Verdict == plan.Lossless && slices.Contains(v.unreadable, d.Survivor) {
		v.simulator.reportViolation(fmt.Errorf("unreadable survivor: %s was forced as lossless on replica %s, which was corrupt when it was sealed", d.Name, d.Survivor))
	}
	if refuted := check.FindRefutedDecision(v.frozen[d.Queue], v.sealed[d.Queue]); refuted != nil {
		v.simulator.refutedDecisions = append(v.simulator.refutedDecisions, refuted)
	}
	if row != nil && row[1] == "unproven" && parseID(row[3]).Compare(kept) > 0 {
		return parseID(row[3])
	}
	return kept
}

func (v *witness) Commit(ctx context.Context, command *api.Command) (*api.CommandResult, error) {
	s, decisions := v.simulator, command.GetDecide().GetDecisions()
	var losses []*check.Operation
	for _, d := range decisions {
		if kept := v.vet(d); d.Verdict != plan.Lossless {
			losses = append(losses, s.allowLoss(d.Seal, kept, d.Name)...)
		}
	}
	if len(decisions) > 0 {
		defer v.aftershock(ctx, decisions[0].Node)
	}
	result, err := v.Client.Commit(ctx, command)
	for _, each := range result.GetQueues() {
		v.frozen[each.Queue.GetId()] = each.Queue
	}
	// The client may have tried several nodes, so even a refusal can follow an attempt that took effect.
	if err == nil {
		s.history.EndLosses(losses)
	}
	for i, d := range decisions {
		s.logf("DECISION %s is %s up to %s, on %s: %v %s", d.Name, plan.VerdictName(d.Verdict), d.Kept.LastID(), d.Node, err, refusalOf(result, i))
		if err == nil && refusalOf(result, i) == "" {
			s.report.Verdicts[plan.VerdictName(d.Verdict)]++
		}
	}
	return result, err
}

// CommitOn lifts seals, after which no decision under them can still take effect.
func (v *witness) CommitOn(ctx context.Context, node api.NodeID, command *api.Command) (*api.CommandResult, error) {
	result, err := v.Client.CommitOn(ctx, node, command)
	if seal := command.GetLift().GetSeal(); err == nil && seal != 0 {
		time.AfterFunc(outlastsALease, func() { v.simulator.endLosses(seal) })
	}
	return result, err
}

func refusalOf(result *api.CommandResult, queue int) string {
	if result == nil {
		return ""
	}
	return result.Queues[queue].Refusal
}

// aftershock sometimes takes a survivor away just as it is being forced.
func (v *witness) aftershock(ctx context.Context, survivor api.NodeID) {
	s := v.simulator
	if s.faultPhase.Err() != nil || !oneIn(s.random, 5) {
		return
	}
	status, _ := v.Describe(ctx, survivor)
	if at := slices.IndexFunc(s.machines, func(m *machine) bool { return string(m.name) == status.GetNode().GetName() }); at >= 0 {
		s.recordFault("survivor lost", s.machines[at])
		s.tasks.Go(func() { s.lose(s.fork(), s.machines[at:at+1]) })
	}
}

func (v *witness) Fence(ctx context.Context, via api.NodeID, nodes []api.NodeID) error {
	v.simulator.namedDead = append(v.simulator.namedDead, nodes...)
	return v.Client.Fence(ctx, via, nodes)
}

// ForceCatalog may undo the creation or deletion of a queue, and any recovery that the surviving copy never heard of.
func (v *witness) ForceCatalog(ctx context.Context, node api.NodeID, request *api.ForceCatalogRequest) error {
	s := v.simulator
	if status, _ := v.Describe(ctx, node); s.undoesRecovery(status.GetHead(), request.Audit.DeadNodes) {
		s.allowRollback(request.Audit.Seal)
	}
	s.allowLoss(request.Audit.Seal, check.ID{}, s.passing...)
	s.history.Begin(retainedQueue, check.SetLimits, check.Entry{}) // It suspends the limits, and must not restore earlier ones.
	s.namedDead = append(s.namedDead, request.Audit.DeadNodes...)
	defer v.aftershock(ctx, node)
	err := v.Client.ForceCatalog(ctx, node, request)
	if s.logf("DECISION the catalog is forced on %s: %v", node, err); err == nil {
		s.report.Verdicts["catalog"]++
	}
	return err
}

// undoesRecovery reports whether a node that was named dead, and has not served since, would count as alive.
func (s *simulator) undoesRecovery(head *api.Head, dead []api.NodeID) bool {
	return slices.ContainsFunc(s.namedDead, func(id api.NodeID) bool { return !slices.Contains(dead, id) && !head.Node(id).GetFenced() })
}

// noteReadmitted clears the names of the nodes that serve under the newest catalog.
func (s *simulator) noteReadmitted(view *plan.View) {
	s.namedDead = slices.DeleteFunc(s.namedDead, func(id api.NodeID) bool { return view.Usable(id) && view.Answer(id).Status.Serving })
}

// outlastsALease: nodes may answer from before a forced catalog for as long as their leases last.
const outlastsALease = 4 * time.Second

// openLoss has happened by the time that its seal is lifted, or never will.
type openLoss struct {
	*check.Operation
	seal api.Seal
}

// allowLoss lets each queue lose, once, whatever is above an ID.
func (s *simulator) allowLoss(seal api.Seal, kept check.ID, queues ...string) (losses []*check.Operation) {
	for _, queue := range queues {
		loss := s.history.Begin(queue, check.Lose, check.Entry{ID: kept})
		losses, s.openLosses = append(losses, loss), append(s.openLosses, openLoss{loss, seal})
	}
	return losses
}

func (s *simulator) allowRollback(seal api.Seal) []*check.Operation {
	s.logf("DECISION an earlier recovery may be undone")
	s.report.RolledBack = true
	return s.allowLoss(seal, check.ID{}, slices.Concat(s.lasting, s.passing)...)
}

func (s *simulator) endLosses(upTo api.Seal) {
	for _, loss := range s.openLosses {
		if loss.seal <= upTo {
			s.history.EndLosses([]*check.Operation{loss.Operation})
		}
	}
}
