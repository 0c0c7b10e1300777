package activities

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

const (
	// changeBatchSize is how many queues one call changes.
	changeBatchSize = 1000
	// changeWait is how long a node works on a call before it reports.
	changeWait = 2 * time.Second
	// turnLength is how long an activity keeps a batch, and so how soon a pause or a new limit takes effect.
	turnLength = 3 * time.Second

	// How long a queue may make no progress: with no leader or behind another
	// change, with its leader at work, and with its leader held back by a rate.
	unavailablePatience = 20 * time.Second
	pendingPatience     = time.Minute
	throttledPatience   = 10 * time.Minute
)

// Changes is a plan of changes to members, which ChangeMembers carries out.
type Changes struct {
	Work Work `json:"work"`
	// Refused lists the queues that the plan cannot help.
	Refused  Failures `json:"refused,omitzero"`
	Warnings []string `json:"warnings,omitempty"`
}

// openStep is a step, and how it has been getting on.
type openStep struct {
	plan.Step
	CopiedBytes uint64
	ConfigIndex uint64
	// Stalled is for how long it has been asked for without progress.
	Stalled time.Duration
	// Asked: a leader may be at work on it.
	Asked bool
	// Debt is what the batch has copied beyond its rate. The first step carries it to the next turn.
	Debt uint64
}

func openBatches(steps []plan.Step) [][]openStep {
	var batches [][]openStep
	for _, batch := range plan.Batches(steps, changeBatchSize) {
		open := make([]openStep, len(batch))
		for i, step := range batch {
			open[i].Step = step
		}
		batches = append(batches, open)
	}
	return batches
}

// storeChanges is how a planning activity hands its steps to the fan-out.
func (a *Activities) storeChanges(ctx context.Context, steps []plan.Step, refused []plan.Failure) (Changes, error) {
	work, err := storeWork(ctx, a.Store, openBatches(steps))
	return Changes{Work: work, Refused: collectFailures(refused)}, err
}

// ChangeMembers works on a batch of Changes for one turn.
func (a *Activities) ChangeMembers(ctx context.Context, batch Batch) (Outcome, error) {
	steps, err := loadBatch[openStep](ctx, a.Store, batch)
	if err != nil {
		return Outcome{}, err
	}
	outcome, pending, err := takeTurn(ctx, a.Cluster, steps, batch.Rate)
	outcome.Failed = nameNodes(ctx, a.Cluster, outcome.Failed)
	if err != nil || len(pending) == 0 {
		return outcome, err
	}
	batch.Turn++
	return outcome, storeBatch(ctx, a.Store, batch, pending)
}

// nodeByID is how a queue's leader, which knows no names, refers to a node.
var nodeByID = regexp.MustCompile(`node [0-9a-f]{16}\b`)

// nameNodes puts names in place of the nodes' IDs in the causes. If the cluster does not answer, the IDs stay.
func nameNodes(ctx context.Context, cluster Surveyor, failures Failures) Failures {
	if !slices.ContainsFunc(failures.Groups, func(g FailureGroup) bool { return nodeByID.MatchString(g.Cause) }) {
		return failures
	}
	survey, err := cluster.Probe(ctx)
	if err != nil {
		return failures
	}
	var pairs []string
	nodes := survey.Nodes()
	for _, node := range nodes {
		pairs = append(pairs, "node "+node.Id.String(), display.Name(nodes.Label(node.Id)))
	}
	names, list := strings.NewReplacer(pairs...), failures.List()
	for i := range list {
		list[i].Cause = names.Replace(list[i].Cause)
	}
	named := collectFailures(list)
	named.Count = failures.Count
	return named
}

func takeTurn(ctx context.Context, cluster Changer, steps []openStep, bytesPerSecond uint64) (Outcome, []openStep, error) {
	var outcome Outcome
	pace := rate.NewLimiter(rate.Every(50*time.Millisecond), 1)
	for end := time.Now().Add(turnLength); len(steps) > 0 && time.Now().Before(end); {
		asked := time.Now()
		if err := pace.Wait(ctx); err != nil {
			return outcome, nil, err
		}
		debt, err := steps[0].Debt, error(nil)
		if debt == 0 {
			steps, debt, err = ask(ctx, cluster, steps, bytesPerSecond, asked, &outcome)
		}
		if err == nil {
			debt, err = repay(ctx, debt, bytesPerSecond, asked, end)
		}
		if err != nil {
			return outcome, nil, err
		}
		if len(steps) > 0 {
			steps[0].Debt = debt
		}
	}
	outcome.Pending = len(steps)
	return outcome, steps, nil
}

// ask makes one call for the steps that the rate admits. It returns those still open, and the bytes copied.
func ask(ctx context.Context, cluster Changer, steps []openStep, bytesPerSecond uint64, asked time.Time, outcome *Outcome) (pending []openStep, copied uint64, err error) {
	admitted := admit(steps, bytesPerSecond)
	results, err := cluster.ChangeMembers(ctx, steps[0].Via, shareRate(steps[:admitted], bytesPerSecond), changeWait)
	if err != nil {
		return nil, 0, err
	}
	for i, step := range steps[:admitted] {
		step.Asked, copied = true, copied+step.cost(results[i])
		if !step.settle(results[i], time.Since(asked), outcome) {
			pending = append(pending, step)
		}
	}
	return append(pending, steps[admitted:]...), copied, nil
}

// shareRate returns the steps' changes, with the rate divided among those that copy data.
func shareRate(steps []openStep, bytesPerSecond uint64) []*api.Change {
	var copying uint64
	for _, step := range steps {
		if step.Change.Add != "" {
			copying++
		}
	}
	changes := make([]*api.Change, len(steps))
	for i, step := range steps {
		changes[i] = step.Change
		if changes[i].BytesPerSecond = 0; bytesPerSecond > 0 && step.Change.Add != "" {
			changes[i].BytesPerSecond = max(bytesPerSecond/copying, 1)
		}
	}
	return changes
}

// settle counts a result into the outcome, or reports false if the step should be asked for again.
func (s *openStep) settle(result *api.ChangeResult, took time.Duration, outcome *Outcome) bool {
	failure := plan.Failure{Queue: s.Name, Cause: cmp.Or(result.Cause, result.Outcome.String()), NextStep: "see `requorum queues show` for it, then run this again"}
	switch result.Outcome {
	case api.ChangeResult_DONE:
		if outcome.Done++; s.Change.Verify {
			outcome.Verified++
		}
		return true
	case api.ChangeResult_DELETED:
		return true
	case api.ChangeResult_STALE:
		outcome.Replan++
	case api.ChangeResult_PENDING, api.ChangeResult_UNAVAILABLE, api.ChangeResult_BUSY:
		patience := s.patience(result)
		if s.note(result, took); s.Stalled < patience {
			return false
		}
		failure.Cause = fmt.Sprintf("no progress for %s: %s", patience, failure.Cause)
		failure.NextStep = "do what `requorum status` says, then run this again"
	}
	outcome.Failed.Add(failure)
	return true
}

func (s *openStep) patience(result *api.ChangeResult) time.Duration {
	switch {
	case result.Outcome != api.ChangeResult_PENDING:
		return unavailablePatience
	case s.Change.BytesPerSecond > 0:
		return throttledPatience
	}
	return pendingPatience
}

func (s *openStep) note(result *api.ChangeResult, took time.Duration) {
	s.Stalled += took
	if result.CopiedBytes > s.CopiedBytes || result.ConfigIndex > s.ConfigIndex {
		s.Stalled = 0
	}
	s.CopiedBytes, s.ConfigIndex = max(s.CopiedBytes, result.CopiedBytes), max(s.ConfigIndex, result.ConfigIndex)
}

// AbandonChanges removes the learners that a batch has added and not promoted, which frees their partial copies.
func (a *Activities) AbandonChanges(ctx context.Context, batch Batch) (Outcome, error) {
	steps, err := loadBatch[openStep](ctx, a.Store, batch)
	if err != nil {
		return Outcome{}, err
	}
	options, added := client.SurveyOptions{MaxConcurrency: batch.Calls}, map[api.GroupID]api.Members{}
	for _, step := range steps {
		options.Groups, added[step.Change.Group] = append(options.Groups, step.Change.Group), step.Change.Add
	}
	survey, err := a.Cluster.Survey(ctx, options)
	if err != nil {
		return Outcome{}, err
	}
	view := survey.View()
	var undo []openStep
	for _, g := range view.Matching("") {
		step := view.NewStep(g)
		for member := range g.Members.All() {
			if member.Role == api.Learner && added[g.Queue.Id].Has(member.Replica) {
				step.Change.Remove = append(step.Change.Remove, member.Replica)
			}
		}
		undo = append(undo, openStep{Step: step})
	}
	undo = slices.DeleteFunc(undo, func(s openStep) bool { return len(s.Change.Remove) == 0 })
	outcome, _, err := takeTurn(ctx, a.Cluster, undo, 0)
	return outcome, err
}
