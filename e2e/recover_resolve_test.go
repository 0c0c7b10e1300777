package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
)

func TestRecover_PossibleLoss_StaysVisibleUntilResolved(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{})
	redisDo(t, d.Redis("n1"), "XADD q 1-0 kept yes")
	d.MustRun("policy", "set", "logs", "--pattern", "logs.*", "--max-length", "100")
	d.AwaitSeated()
	d.Terminate("n3")
	testcluster.Await(t, func() error {
		return d.Redis("n1").XAdd(t.Context(), &redis.XAddArgs{Stream: "late", Values: []string{"f", "v"}}).Err()
	})
	redisDo(t, d.Redis("n1"), "XADD q 2-0 kept no")
	d.Kill("n1", "n2")
	d.Restart("n3")
	d.StartWorker()
	output := d.MustRun("recover", "--dead-nodes", "n1,n2", "--confirm", "y", "--accept-loss", "--confirm-powered-off").Stdout
	require.Contains(t, output, "Recovered 1 queue, but messages may be missing.")
	require.NotContains(t, output, "Done")
	require.Contains(t, output, "requorum policy confirm")

	unresolved := d.Status().UnresolvedRecoveries
	require.Len(t, unresolved, 1)
	recovery, address := unresolved[0], d.Node("n3").HTTP
	require.Equal(t, []any{1, 0, true}, []any{recovery.Unproven, recovery.Lost, recovery.CatalogForced})
	require.Equal(t, recovery.RunID, d.recover().UnresolvedRecoveries[0].RunID, "a repeat, with nothing left to do, names it too")
	d.MustRun("nodes", "retire", "n2")
	d.Restart("n3")
	d.AwaitReady("n3")
	status := d.Run("status").Stdout
	require.Contains(t, status, "messages may be missing: 1 unresolved recovery.")
	for _, step := range recovery.NextSteps {
		require.Contains(t, output, step.Command)
		require.Contains(t, status, step.Command)
		awaitPage(t, address, "/", http.StatusOK, step.Command+" --cluster")
	}
	awaitMetric(t, address, 1, "requorum_unresolved_recoveries", `run_id="`+recovery.RunID+`"`)
	awaitMetric(t, address, 1, "requorum_suspended_policies")
	require.Equal(t, plan.Unsure, testcluster.Decode[plan.Check](t, d.Run("check", "destroy", "n2", "--json")).Answer)
	require.Equal(t, 2, d.Run("recover", "resolve", recovery.RunID).Status)
	requireFailure(t, d.Run("recover", "resolve", "typo", "--reason", "x"), `no recovery with run ID "typo"`)

	placeholders := map[string]string{"DIR": d.Node("n2").Stores[0], "salvage.jsonl": filepath.Join(d.Dir, "salvage.jsonl"), "TEXT": "salvaged from n2"}
	for _, step := range recovery.NextSteps {
		args := strings.Fields(step.Command)[1:]
		for i, arg := range args {
			if value, found := placeholders[arg]; found {
				args[i] = value
			}
		}
		d.MustRun(append(args, "--temporal", d.FreeAddress())...)
	}
	require.Contains(t, redisDo(t, d.Redis("n3"), "XRANGE salvaged.q - +"), "[2-0 [kept no]]")
	require.Contains(t, redisDo(t, d.Redis("n3"), "XRANGE salvaged.late - +"), "[f v]", "the forced catalog never had this queue")

	d.Restart("n3")
	d.AwaitReady("n3")
	require.Contains(t, d.MustRun("recover", "resolve", recovery.RunID, "--reason", "again").Stdout, "Nothing was changed")
	require.Contains(t, d.Run("status", "--json").Stdout, `"unresolved_recoveries": []`)
	awaitMetric(t, address, 0, "requorum_unresolved_recoveries")
	require.Regexp(t, `Resolved at \S+ by \S+ \(as claimed\): "salvaged from n2"`, d.MustRun("audit").Stdout)
	d.MustRun("check", "destroy", "n2")
}
