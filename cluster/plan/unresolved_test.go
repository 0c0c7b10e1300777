package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func TestStatus_UnresolvedRecovery_ShowsWithAndWithoutAQuorum(t *testing.T) {
	w := newWorld(3)
	w.queue("q", 1, 2, 3)
	require.Equal(t, "healthy", w.survey().View().Status().FormatHealth())
	w.head.UnresolvedRecoveries = []*api.UnresolvedRecovery{{RunId: "run", Unproven: 2000, Lost: 1}}

	status := w.survey().View().Status()
	require.Equal(t, plan.Healthy, status.Health)
	require.Empty(t, status.Advice, "a script that runs the advice must not resolve a loss")
	require.Equal(t, "serving, but messages may be missing: 1 unresolved recovery", status.FormatHealth())
	require.Equal(t, "Recovery run may have lost acknowledged messages: 2,000 unproven queues and 1 lost queue recreated empty.", status.UnresolvedRecoveries[0].Problem)

	w.kill(1, 2)
	require.Equal(t, "unavailable, and messages may be missing: 1 unresolved recovery", w.survey().View().Status().FormatHealth())
}

func TestListUnresolvedRecoveries_RunID_StaysOneArgument(t *testing.T) {
	for runID, expected := range map[string]string{
		"recover-1": "requorum recover resolve recover-1 --reason TEXT --cluster a:1",
		"a; b":      "requorum recover resolve 'a; b' --reason TEXT --cluster a:1",
		"a\nb":      `requorum recover resolve $'a\x0ab' --reason TEXT --cluster a:1`,
		"--help":    "requorum --cluster a:1 recover resolve --reason TEXT -- --help",
	} {
		steps := plan.ListUnresolvedRecoveries(&api.Head{UnresolvedRecoveries: []*api.UnresolvedRecovery{{RunId: runID}}})[0].NextSteps
		require.Equal(t, expected, plan.AddFlags(steps[len(steps)-1].Command, "--cluster a:1"))
	}
}
