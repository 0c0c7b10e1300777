package workflows

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/mock"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// script stands in for the activities, to put the workflow where real nodes seldom do.
type script struct {
	mu sync.Mutex
	// plans are handed out in turn; the last is repeated.
	plans []activities.RecoveryPlan
	force func(activities.Batch) (activities.Outcome, error)
	// regrowth is the work of a pass that is not a check. Each batch takes two turns.
	regrowth activities.Work
	// unresolved and unresolvedError are the response of ListUnresolvedRecoveries.
	unresolved      []plan.UnresolvedRecovery
	unresolvedError error

	forced, changed []activities.Batch
	lifted          []api.Seal
	running, most   int
}

func (s *script) PlanRecovery(context.Context, activities.RecoveryRequest) (activities.RecoveryPlan, error) {
	next := s.plans[0]
	s.plans = s.plans[min(1, len(s.plans)-1):]
	return next, nil
}

func (s *script) ListUnresolvedRecoveries(context.Context, activities.Scope) ([]plan.UnresolvedRecovery, error) {
	return s.unresolved, s.unresolvedError
}

func (s *script) Fence(context.Context, activities.FenceRequest) error { return nil }

func (s *script) Force(_ context.Context, batch activities.Batch, _ activities.Warrant) (activities.Outcome, error) {
	s.mu.Lock()
	s.forced, s.running = append(s.forced, batch), s.running+1
	s.most = max(s.most, s.running)
	s.mu.Unlock()
	<-time.After(2 * time.Millisecond) // Long enough for batches to overlap.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running--; s.force != nil {
		return s.force(batch)
	}
	return activities.Outcome{Done: 1}, nil
}

func (s *script) Lift(_ context.Context, seal api.Seal, _ bool, _ int) error {
	s.lifted = append(s.lifted, seal)
	return nil
}

func (s *script) PlanRegrowth(_ context.Context, request activities.RegrowthRequest) (activities.Changes, error) {
	if !request.Order.Verify {
		return activities.Changes{}, nil
	}
	return activities.Changes{Work: s.regrowth}, nil
}

func (s *script) ChangeMembers(_ context.Context, batch activities.Batch) (activities.Outcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed = append(s.changed, batch); batch.Turn == 0 {
		return activities.Outcome{Done: 1, Verified: 1, Pending: 1}, nil
	}
	return activities.Outcome{Done: 1, Verified: 1}, nil
}

func (s *script) VerifyCatalog(context.Context, []api.NodeID) ([]string, error) { return nil, nil }

func planned(digest string, batches int, risks plan.Risks) activities.RecoveryPlan {
	return activities.RecoveryPlan{
		Summary: activities.Summary{Digest: digest, Risks: risks}, QueuesDigest: digest,
		Work: activities.Work{Key: digest, Batches: batches, Queues: batches},
	}
}

type rig struct {
	*testsuite.TestWorkflowEnvironment
	t     *testing.T
	clock time.Duration
}

func newRig(t *testing.T, s *script) *rig {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	r := &rig{TestWorkflowEnvironment: suite.NewTestWorkflowEnvironment(), t: t}
	r.RegisterActivity(s)
	return r
}

// then acts a minute after the last action, by when the workflow has done all that it can.
func (r *rig) then(act func()) {
	r.clock += time.Minute
	r.RegisterDelayedCallback(act, r.clock)
}

// send sends an Update, which must be refused with that text, or accepted if it is empty.
func (r *rig) send(name, argument, refusal string) {
	r.then(func() {
		var arguments []any
		if argument != "" {
			arguments = append(arguments, json.RawMessage(argument))
		}
		r.UpdateWorkflow(name, "", &testsuite.TestUpdateCallback{
			OnAccept:   func() { require.Empty(r.t, refusal, "%s was accepted", argument) },
			OnComplete: func(_ any, err error) { require.NoError(r.t, err) },
			OnReject: func(err error) {
				require.NotEmpty(r.t, refusal, "%s was refused: %v", argument, err)
				require.ErrorContains(r.t, err, refusal)
			},
		}, arguments...)
	})
}

func (r *rig) recover(input string, checkpoint Checkpoint[recoveryState]) (result Result) {
	r.ExecuteWorkflow(Recover, json.RawMessage(input), checkpoint)
	if err := r.GetWorkflowError(); err != nil {
		return ResultOf("", err)
	}
	require.NoError(r.t, r.GetWorkflowResult(&result))
	return result
}

func (r *rig) run(input string) Result { return r.recover(input, Checkpoint[recoveryState]{}) }

func TestConsentIsNoPartOfTheInput(t *testing.T) {
	require.Contains(t, newRig(t, &script{}).run(`{"accept_loss": true}`).Error, `unknown field "accept_loss"`)
	copied := Checkpoint[recoveryState]{Shared: shared{Chain: "another", Approval: &Approval{}, Progress: Progress{Phase: PhaseForce}}}
	require.Contains(t, newRig(t, &script{}).recover(`{}`, copied).Error, "belongs to another run")
}

func TestApprovalIsBoundToTheDigestAndNeedsItsConsents(t *testing.T) {
	s := &script{plans: []activities.RecoveryPlan{planned("d", 1, plan.Risks{Unproven: 1, ForcesCatalog: true})}}
	r := newRig(t, s)
	r.send(UpdateApprove, `{"digest": "other", "who": "ada", "accept_loss": true, "confirm_powered_off": true}`, "has digest d")
	r.send(UpdateApprove, `{"digest": "d", "who": "ada", "confirm_powered_off": true}`, `"accept_loss": true`)
	r.send(UpdateApprove, `{"digest": "d", "who": "ada", "accept_loss": true}`, `"confirm_powered_off": true`)
	r.send(UpdateApprove, `{"digest": "d", "who": "ada", "yes": true}`, "unknown field")
	require.Contains(t, r.run(`{}`).Error, "nobody approved")
	require.Empty(t, s.forced)
}

func TestApprove_BlankApprover_IsRejected(t *testing.T) {
	s := &script{plans: []activities.RecoveryPlan{planned("d", 1, plan.Risks{ForcesCatalog: true})}}
	r := newRig(t, s)
	note := approvalNote(s.plans[0].Summary)
	r.send(UpdateApprove, note[strings.LastIndex(note, "{"):], `"who" must name the approver`)
	for _, field := range []string{``, `"who": null,`, `"who": " \t\r\n",`, `"who": "\u00a0\u200b\ufeff",`} {
		r.send(UpdateApprove, `{`+field+`"digest": "d", "confirm_powered_off": true}`, `"who" must name the approver`)
	}
	r.then(func() { require.Empty(t, s.forced) })
	r.send(UpdateApprove, `{"digest": "d", "who": "李", "confirm_powered_off": true}`, "")
	require.True(t, r.run(`{}`).Succeeded())
	require.Len(t, s.forced, 1)
}

func TestAnApprovalThatComesBeforeThePlanCountsForNothing(t *testing.T) {
	s := &script{plans: []activities.RecoveryPlan{planned("d", 1, plan.Risks{})}}
	r := newRig(t, s)
	r.OnActivity(s.PlanRecovery, mock.Anything, mock.Anything).After(time.Hour).Return(s.plans[0], nil)
	r.send(UpdateApprove, `{"digest": "d", "who": "ada"}`, StillPlanning)
	require.Contains(t, r.run(`{}`).Error, "nobody approved")
}

func TestPauseAndLimitsHold(t *testing.T) {
	s := &script{plans: []activities.RecoveryPlan{planned("d", 20, plan.Risks{})}, regrowth: activities.Work{Key: "r", Batches: 3, Queues: 6}}
	r := newRig(t, s)
	r.send(UpdatePause, "", "")
	r.send(UpdateApprove, `{"digest": "d", "who": "ada"}`, "")
	r.send(UpdateLimit, `{"max_concurrency": 0}`, "pause it")
	r.send(UpdateLimit, `{"max_concurrency": 3, "max_rate": 900}`, "")
	r.then(func() { require.Empty(t, s.forced) })
	r.send(UpdateResume, "", "")
	result := r.run(`{"max_concurrency": 50}`)
	require.True(t, result.Succeeded(), result.Error)
	require.Equal(t, 6, result.Done)
	require.Len(t, s.forced, 20)
	require.LessOrEqual(t, s.most, 3)
	require.Len(t, s.changed, 6)
	require.EqualValues(t, 300, s.changed[0].Rate)
}

func TestAWorsenedVerdictWaitsForANewApproval(t *testing.T) {
	s := &script{plans: []activities.RecoveryPlan{planned("first", 1, plan.Risks{}), planned("second", 1, plan.Risks{Unproven: 1})}}
	s.force = func(batch activities.Batch) (outcome activities.Outcome, _ error) {
		if batch.Key == "first" {
			outcome.Replan = 1
		}
		return outcome, nil
	}
	r := newRig(t, s)
	r.send(UpdateApprove, `{"digest": "first", "who": "ada", "accept_loss": true}`, "")
	r.then(func() {
		require.Len(t, s.forced, 1)
		require.Len(t, s.lifted, 1, "nothing stays sealed while it waits")
	})
	r.send(UpdateApprove, `{"digest": "second", "who": "ada", "accept_loss": true}`, "")
	require.True(t, r.run(`{}`).Succeeded())
	require.Len(t, s.forced, 2)
	require.Greater(t, s.lifted[1], s.lifted[0])
}

func TestALostPlanIsApprovedAgainOnlyIfItDiffers(t *testing.T) {
	for digest, succeeds := range map[string]bool{"d": true, "different": false} {
		s := &script{plans: []activities.RecoveryPlan{planned("d", 1, plan.Risks{}), planned(digest, 1, plan.Risks{})}}
		s.force = func(activities.Batch) (activities.Outcome, error) {
			s.force = nil
			return activities.Outcome{}, temporal.NewNonRetryableApplicationError("flushed", activities.PlanLost, nil)
		}
		r := newRig(t, s)
		r.send(UpdateApprove, `{"digest": "d", "who": "ada"}`, "")
		require.Equal(t, succeeds, r.run(`{}`).Succeeded())
		require.Len(t, s.lifted, 1)
	}
}

func TestRetriesAreBoundedAndARunThatStopsLiftsItsSeal(t *testing.T) {
	for attempts, failure := range map[int]error{1: activities.Refusef("no"), 7: errors.New("no")} {
		s := &script{plans: []activities.RecoveryPlan{planned("d", 1, plan.Risks{})}}
		s.force = func(activities.Batch) (activities.Outcome, error) { return activities.Outcome{}, failure }
		r := newRig(t, s)
		r.send(UpdateApprove, `{"digest": "d", "who": "ada"}`, "")
		require.Equal(t, "no", r.run(`{}`).Error)
		require.Len(t, s.forced, attempts)
		require.Len(t, s.lifted, 1)
	}
}

func TestContinuingAsNewNeitherRepeatsNorDropsABatch(t *testing.T) {
	s := &script{plans: []activities.RecoveryPlan{planned("d", 9, plan.Risks{})}, regrowth: activities.Work{Key: "r", Batches: 4, Queues: 8}}
	var checkpoint Checkpoint[recoveryState]
	for runs := 0; ; runs++ {
		r := newRig(t, s)
		r.SetOnActivityCompletedListener(func(info *activity.Info, _ converter.EncodedValue, _ error) {
			r.SetContinueAsNewSuggested(info.ActivityType.Name != "PlanRecovery")
		})
		if runs == 0 {
			r.send(UpdateApprove, `{"digest": "d", "who": "ada"}`, "")
		} else {
			r.SetContinuedExecutionRunID("earlier")
		}
		result := r.recover(`{"max_concurrency": 2}`, checkpoint)
		next := new(workflow.ContinueAsNewError)
		if !errors.As(r.GetWorkflowError(), &next) {
			require.True(t, result.Succeeded(), result.Error)
			require.Equal(t, 8, result.Done)
			require.Greater(t, runs, 8)
			break
		}
		checkpoint = Checkpoint[recoveryState]{}
		require.NoError(t, converter.GetDefaultDataConverter().FromPayloads(next.Input, new(json.RawMessage), &checkpoint))
	}
	require.Len(t, s.forced, 9)
	require.Len(t, s.changed, 8)
	require.Len(t, s.lifted, 1)
}
