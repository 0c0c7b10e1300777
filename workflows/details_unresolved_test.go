package workflows

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func TestRecover_UnresolvedRecovery_IsInTheResultHoweverTheRunEnds(t *testing.T) {
	unresolved := plan.ListUnresolvedRecoveries(&api.Head{UnresolvedRecoveries: []*api.UnresolvedRecovery{{RunId: "run", Unproven: 1}}})
	for _, forceError := range []error{nil, activities.Refusef("stopped")} {
		s := &script{plans: []activities.RecoveryPlan{planned("d", 1, plan.Risks{Unproven: 1})}, unresolved: unresolved}
		s.force = func(activities.Batch) (activities.Outcome, error) { return activities.Outcome{}, forceError }
		r := newRig(t, s)
		r.send(UpdateApprove, `{"digest": "d", "who": "ada", "accept_loss": true}`, "")
		result := r.run(`{}`)
		require.Equal(t, unresolved, result.UnresolvedRecoveries)

		page := details(Progress{Phase: PhaseEnd}, result)
		require.NotContains(t, page, "Done")
		for _, step := range unresolved[0].NextSteps {
			require.Contains(t, page, step.Command+"\n")
		}
	}
}

func TestRecover_UnreadableAudit_IsAWarning(t *testing.T) {
	r := newRig(t, &script{plans: []activities.RecoveryPlan{planned("d", 1, plan.Risks{})}, unresolvedError: errors.New("no node answered")})
	r.send(UpdateApprove, `{"digest": "d", "who": "ada"}`, "")
	require.Contains(t, r.run(`{}`).Warnings[0], "Messages may be missing, but the audit could not be read")
}
