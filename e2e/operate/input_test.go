package operate

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"

	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

var workflowTypes = []string{"Recover", "Shrink", "Grow", "Replace", "Rebalance", "Reconcile", "Status"}

func TestBadInputFailsAtOnceAndNamesTheField(t *testing.T) {
	t.Parallel()
	r := &rig{Cluster: testcluster.Start(t, testcluster.Options{Nodes: 1}), t: t}
	r.client = r.Temporal()
	r.StartWorker()
	long := strings.Repeat("x", 1025)
	cases := [][3]string{
		{"Recover", `{"dead_nodes": "n1,n2"}`, `"dead_nodes" takes a list`},
		{"Recover", `{"dead_nodes": [1]}`, `"dead_nodes" takes text`},
		{"Recover", `{"dead_nodes": [""]}`, `"dead_nodes" must have`},
		{"Recover", `{"accept_loss": true}`, `unknown field "accept_loss"`},
		{"Recover", `{"reason": "` + long + `"}`, `"reason" may have at most`},
		{"Recover", `{"max_rate": "50MiB"}`, `"max_rate" takes a whole number of bytes`},
		{"Shrink", `{}`, `either "node" or "to_target"`},
		{"Shrink", `{"node": "n1", "with": "n2"}`, `unknown field "with"`},
		{"Grow", `{"to_size": 99}`, `"to_size" must be from 1 to 9`},
		{"Grow", `{"to_size": 2.5}`, `"to_size" takes a whole number`},
		{"Replace", `{"with": "n2"}`, `needs "node"`},
		{"Rebalance", `{"node": "n1"}`, `unknown field "node"`},
		{"Reconcile", `{"dry_run": "yes"}`, `"dry_run" takes true or false`},
	}
	for _, workflow := range workflowTypes {
		cases = append(cases, [3]string{workflow, `{"colour": 1}`, `unknown field "colour"`}, [3]string{workflow, `["n1"]`, "one JSON object"},
			[3]string{workflow, `{"cluster": 7}`, `"cluster" takes text`})
	}
	for _, workflow := range []string{"Recover", "Grow", "Status"} {
		cases = append(cases, [3]string{workflow, `{"max_concurrency": -1}`, `"max_concurrency" must be from 1 to 500`})
	}
	for _, each := range cases {
		run := r.start(each[0], each[1])
		require.Contains(t, run.result().Error, each[2], each[0])
		require.False(t, has(run.history(""), enums.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED), "%s %s got as far as a step", each[0], each[1])
	}
}

// manualExamples finds the rows of the manual's tables that give a name and its JSON.
func manualExamples(t *testing.T) map[string][]string {
	manual, err := os.ReadFile("../../docs/temporal.md")
	require.NoError(t, err)
	examples := map[string][]string{}
	rows := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| `(\\{.*?\\})` \\|").FindAllStringSubmatch(string(manual), -1)
	for _, row := range rows {
		examples[row[1]] = append(examples[row[1]], row[2])
	}
	require.Len(t, rows, strings.Count(string(manual), "`{"), "an example is outside the tables")
	return examples
}

// requireAccepted holds a run to making a plan that it does not refuse.
func (r run) requireAccepted() {
	r.t.Helper()
	if r.awaitProgress(func(p workflows.Progress) bool { return p.AwaitingApproval || p.Phase == workflows.PhaseEnd }).AwaitingApproval {
		r.cancel()
	} else {
		r.succeed()
	}
}

func TestTheManualsExamplesAreAccepted(t *testing.T) {
	t.Parallel()
	examples := manualExamples(t)
	r := startRig(t, testcluster.Options{Nodes: 5, Zones: []string{"a", "a", "b", "c", "d"}})
	r.StartWorker()
	r.Fill("orders.", 10, 1)
	r.AddNode("e")
	r.AwaitSeated()
	for _, workflow := range workflowTypes[1:] {
		require.NotEmpty(t, examples[workflow], workflow)
		for _, example := range examples[workflow] {
			if run := r.start(workflow, example); workflow == "Status" {
				run.succeed()
			} else {
				run.requireAccepted()
			}
		}
	}
	r.Kill("n1", "n2")
	for _, example := range examples["Recover"] {
		r.start("Recover", example).requireAccepted()
	}

	run := r.start("Recover", examples["Recover"][0])
	digest := run.awaitPlan().Plan.Digest
	require.NoError(t, run.update(workflows.UpdatePause))
	for _, update := range []string{workflows.UpdateLimit, workflows.UpdateApprove} {
		require.Len(t, examples[update], 1)
		require.NoError(t, run.update(update, json.RawMessage(strings.Replace(examples[update][0], "DIGEST", digest, 1))))
	}
	require.NoError(t, run.update(workflows.UpdateResume))
	run.succeed()
	require.Len(t, examples, len(workflowTypes)+2, "the manual has an example that is not tried")
}
