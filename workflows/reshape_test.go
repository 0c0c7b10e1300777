package workflows

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// reshapeScript plans one batch with each of its digests in turn, and then nothing.
type reshapeScript struct {
	digests []string
	refused activities.Failures
	calls   []string
}

func (s *reshapeScript) PlanReshaping(_ context.Context, request activities.ReshapeRequest) (activities.ReshapePlan, error) {
	s.calls = append(s.calls, "plan "+request.Order.Node)
	request.Order.Node = "pinned"
	planned := activities.ReshapePlan{Again: request, Leaving: 7, Changes: activities.Changes{Refused: s.refused}}
	if planned.Summary.Idle = len(s.digests) == 0; !planned.Summary.Idle {
		planned.Summary.Digest, s.digests = s.digests[0], s.digests[1:]
		planned.Work = activities.Work{Key: planned.Summary.Digest, Batches: 1, Queues: 2}
	}
	return planned, nil
}

func (s *reshapeScript) Cordon(context.Context, api.NodeID) error {
	s.calls = append(s.calls, "cordon")
	return nil
}

func (s *reshapeScript) Release(_ context.Context, request activities.ReleaseRequest) ([]string, error) {
	if request.Retire {
		s.calls = append(s.calls, "retire")
	}
	return nil, nil
}

type reshapeWorkflow func(workflow.Context, json.RawMessage, Checkpoint[reshapeState]) (Result, error)

// run approves each of those digests in turn, two minutes after its plan was made.
func (s *reshapeScript) run(t *testing.T, verb reshapeWorkflow, input string, approvals ...string) (result Result, changed []activities.Batch) {
	shared := &script{}
	r := newRig(t, shared)
	r.RegisterActivity(s)
	for _, digest := range approvals {
		r.then(func() {})
		r.send(UpdateApprove, `{"digest": "`+digest+`", "who": "ada"}`, "")
	}
	r.ExecuteWorkflow(verb, json.RawMessage(input), Checkpoint[reshapeState]{})
	if err := r.GetWorkflowError(); err != nil {
		return ResultOf("", err), shared.changed
	}
	require.NoError(t, r.GetWorkflowResult(&result))
	return result, shared.changed
}

func TestAnOldPlanIsMadeAgainAndApprovedAgainIfItDiffers(t *testing.T) {
	s := &reshapeScript{digests: []string{"old", "new"}}
	result, changed := s.run(t, Replace, `{"node": "n1"}`, "old")
	require.Contains(t, result.Error, "nobody approved")
	require.Empty(t, changed)

	s = &reshapeScript{digests: []string{"old", "new", "new"}}
	result, changed = s.run(t, Replace, `{"node": "n1"}`, "old", "new")
	require.True(t, result.Succeeded(), result.Error)
	require.Equal(t, "new", changed[0].Key)
	require.Equal(t, []string{"plan n1", "plan pinned", "plan pinned", "cordon", "plan pinned", "retire"}, s.calls)
}

func TestShrink_LaterPlanNotCheckedAgainstApproval_IsNotExecuted(t *testing.T) {
	s := &reshapeScript{digests: []string{"approved", "approved", "never-shown"}}
	result, changed := s.run(t, Shrink, `{"to_target": true}`, "approved")
	require.Contains(t, result.Error, "made plan never-shown without checking it")
	require.NotEmpty(t, changed)
	for _, batch := range changed {
		require.Equal(t, "approved", batch.Key)
	}
}

func TestNodeIsNotRetiredWhileAQueueIsLeftOnIt(t *testing.T) {
	s := &reshapeScript{digests: []string{"d", "d"}}
	s.refused.Add(plan.Failure{Queue: "q", Cause: "it has no quorum"})
	result, _ := s.run(t, Replace, `{"node": "n1"}`, "d")
	require.Equal(t, 1, result.FailedCount)
	require.NotContains(t, s.calls, "retire")
}

func TestOnlyReconcileGoesAheadUnapproved(t *testing.T) {
	result, changed := (&reshapeScript{digests: []string{"d"}}).run(t, Reconcile, `{}`)
	require.True(t, result.Succeeded(), result.Error)
	require.NotEmpty(t, changed)
	for input, says := range map[string]string{
		`{"node": "n1", "await_approval": false}`: "nobody approved",
		`{"node": "n1", "with": "n2"}`:            `unknown field "with"`,
		`{"nodes": "n1"}`:                         "unknown field",
		`{}`:                                      `either "node"`,
	} {
		result, changed = (&reshapeScript{digests: []string{"d"}}).run(t, Shrink, input)
		require.Contains(t, result.Error, says)
		require.Empty(t, changed)
	}
}
