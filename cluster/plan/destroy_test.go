package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func checkDestroy(view *plan.View, node api.NodeID) *plan.Check {
	return view.CheckDestroy(view.Nodes.Get(node))
}

func TestCheckDestroy_FailedStore_IsUnknown(t *testing.T) {
	w := newWorld(6)
	w.head.Node(6).Cordoned = true
	survey := w.surveyAfter(0)
	require.Equal(t, plan.Safe, checkDestroy(survey.View(), 6).Answer)
	survey.Answer(6).Status.Stores = append(survey.Answer(6).Status.Stores, &api.StoreStatus{Path: "/b", Failure: "will not open"})
	require.Equal(t, plan.Unsure, checkDestroy(survey.View(), 6).Answer)
}

func TestCheckDestroy_UnresponsiveNode_IsUnknownUnlessRetiredWithoutQuarantine(t *testing.T) {
	w := newWorld(6)
	node := w.head.Node(6)
	node.Cordoned = true
	w.kill(6)
	check := checkDestroy(w.look(0), 6)
	require.Equal(t, plan.Unsure, check.Answer)
	require.Equal(t, "requorum nodes retire n6", check.Reasons[0].Command)
	node.Retired = true
	require.Equal(t, plan.Safe, checkDestroy(w.look(0), 6).Answer)
	node.HasQuarantine = true
	require.Equal(t, plan.Unsure, checkDestroy(w.look(0), 6).Answer)
}

func TestCheckDestroy_AfterALaterLosslessRecovery_IsUnknownUntilResolved(t *testing.T) {
	w := newWorld(6)
	w.queue("q", 1, 2, 3).Decision = &api.Decision{Verdict: plan.Lossless}
	w.head.UnresolvedRecoveries = []*api.UnresolvedRecovery{{RunId: "earlier", Unproven: 1}}
	node := w.head.Node(6)
	node.Fenced = true
	check := checkDestroy(w.look(0), 6)
	require.Equal(t, plan.Unsure, check.Answer, "a fenced node that answers has yet to quarantine its copies")
	require.Contains(t, check.Reasons[0].Command, "export --store DIR --after-recovery")
	require.Equal(t, "requorum recover resolve earlier --reason TEXT", check.Reasons[1].Command)

	w.kill(6)
	node.Retired = true
	require.Equal(t, plan.Unsure, checkDestroy(w.look(0), 6).Answer)
	w.head.UnresolvedRecoveries = nil
	require.Equal(t, plan.Safe, checkDestroy(w.look(0), 6).Answer)
}

func TestReconcileKeepsALiveLearnerWhileADeadVoterStays(t *testing.T) {
	w := newWorld(4)
	w.queueOf("q", w.member(1, api.Voter), w.member(2, api.Voter), w.member(3, api.Voter), w.member(4, api.Learner))
	w.kill(3)
	require.Empty(t, mustReshape(t, w.look(0), plan.Reconcile, plan.Order{}).Moves)
}
