package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

func confirmed(args ...string) []string { return append(args, "--confirm", "y", "--json") }

// order runs a workflow's command, which must succeed.
func (d *disaster) order(args ...string) workflows.Result {
	d.t.Helper()
	return testcluster.Decode[workflows.Result](d.t, d.MustRun(confirmed(args...)...))
}

// detach starts and approves a run, and returns its ID.
func (d *disaster) detach(args ...string) string {
	d.t.Helper()
	return testcluster.Decode[waitingRun](d.t, d.MustRun(confirmed(append(args, "--detach")...)...)).RunID
}

func (d *disaster) awaitResult(id string) (result workflows.Result) {
	d.t.Helper()
	require.NoError(d.t, d.Temporal().GetWorkflow(d.t.Context(), id, "").Get(d.t.Context(), &result))
	return result
}

func (d *disaster) setNodes(state string, names ...string) {
	d.t.Helper()
	for _, name := range names {
		d.MustRun("nodes", state, name)
	}
}

func countQueues(queues []plan.QueueHealth, matches func(plan.QueueHealth) bool) int {
	return len(queues) - len(slices.DeleteFunc(slices.Clone(queues), matches))
}

func votingOn(node string) func(plan.QueueHealth) bool {
	return func(q plan.QueueHealth) bool { return slices.Contains(q.Voters, node) }
}

func inSyncOn(voters int) func(plan.QueueHealth) bool {
	return func(q plan.QueueHealth) bool {
		return len(q.Voters) == voters && len(q.InSync) == voters && len(q.Learners) == 0
	}
}

func hasLearner(q plan.QueueHealth) bool { return len(q.Learners) > 0 }

// awaitView polls the nodes until there is no obstacle.
func (d *disaster) awaitView(obstacle func(*plan.View) error) {
	d.t.Helper()
	admin := d.Admin()
	testcluster.Await(d.t, func() error {
		survey, err := admin.Survey(d.t.Context(), client.SurveyOptions{})
		if err != nil {
			return err
		}
		return obstacle(survey.View())
	})
}

// awaitQueues returns the queues once the number that match is as wanted.
func (d *disaster) awaitQueues(matches func(plan.QueueHealth) bool, wanted func(count, total int) bool) (queues []plan.QueueHealth) {
	d.t.Helper()
	d.awaitView(func(v *plan.View) error {
		if queues = v.QueueHealth(""); !wanted(countQueues(queues, matches), len(queues)) {
			return fmt.Errorf("%d of %d queues match; the first is %+v", countQueues(queues, matches), len(queues), queues[0])
		}
		return nil
	})
	return queues
}

func everyOne(count, total int) bool { return count == total }
func anyOne(count, _ int) bool       { return count > 0 }

// requireAgreement waits until the catalog, each group and the disks agree, and then holds the cluster to the ledger.
func (d *disaster) requireAgreement(through string) {
	d.t.Helper()
	d.awaitView(func(v *plan.View) error {
		for _, g := range v.Matching("") {
			if g.Members != g.Queue.Members || g.Members.Joint() || !v.SetIsFull(g) {
				return fmt.Errorf("the catalog's record of %s is behind", g.Queue.Name)
			}
		}
		for _, node := range v.Nodes {
			if node.Answer != nil && len(node.Answer.Replicas) != node.Replicas {
				return fmt.Errorf("%s has %d replicas for %d seats", node.Name, len(node.Answer.Replicas), node.Replicas)
			}
		}
		return nil
	})
	require.Zero(d.t, d.Check(d.book, through).Missing)
}

// addBacklog puts entries of that size into each queue, through n1.
func (d *disaster) addBacklog(queues []string, entries, bytes int) {
	d.t.Helper()
	pipe, body := d.Redis("n1").Pipeline(), strings.Repeat("x", bytes)
	for _, queue := range queues {
		for range entries {
			pipe.Do(d.t.Context(), "XADD", queue, "*", "body", body)
		}
	}
	_, err := pipe.Exec(d.t.Context())
	require.NoError(d.t, err)
}

func errorIf(obstructed bool, obstacle string) error {
	if obstructed {
		return errors.New(obstacle)
	}
	return nil
}
