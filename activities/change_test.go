package activities

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

type probedCluster struct {
	Surveyor
	nodes []*api.Node
}

func (c probedCluster) Probe(context.Context) (*plan.Survey, error) {
	return &plan.Survey{Catalog: plan.Catalog{Head: &api.Head{Nodes: c.nodes}}}, nil
}

func TestFailuresCallNodesByName(t *testing.T) {
	cluster := probedCluster{nodes: []*api.Node{{Id: 1, Name: "n1"}, {Id: 2, Name: "n2"}, {Id: 3, Name: "n2"}}}
	for node, want := range map[api.NodeID]string{1: "n1", 3: "n2@0000000000000003", 4: "node 0000000000000004"} {
		failures := collectFailures([]plan.Failure{{Queue: "q", Cause: fmt.Sprintf("node %s, which was to get a replica, is down", node)}})
		failures.Count = 7
		named := nameNodes(t.Context(), cluster, failures)
		require.Equal(t, []plan.Failure{{Queue: "q", Cause: want + ", which was to get a replica, is down"}}, named.List())
		require.Equal(t, 7, named.Count)
	}
}

func TestAChangeIsWaitedForOnlyWhileItProgresses(t *testing.T) {
	var outcome Outcome
	step := openStep{Step: plan.Step{Name: "q", Change: &api.Change{}}}
	copying := &api.ChangeResult{Outcome: api.ChangeResult_PENDING, Cause: "catching up"}
	for range 100 {
		copying.CopiedBytes++
		require.False(t, step.settle(copying, pendingPatience/2, &outcome))
	}
	require.False(t, step.settle(copying, pendingPatience/2, &outcome))
	require.True(t, step.settle(copying, pendingPatience/2, &outcome))
	require.Equal(t, "no progress for 1m0s: catching up", outcome.Failed.List()[0].Cause)
	require.Zero(t, outcome.Done)
}

func TestOnlyAStaleChangeIsWorthANewPlan(t *testing.T) {
	var outcome Outcome
	for _, ending := range []api.ChangeResult_Outcome{api.ChangeResult_DONE, api.ChangeResult_STALE, api.ChangeResult_REFUSED, api.ChangeResult_UNSET} {
		step := openStep{Step: plan.Step{Change: &api.Change{Verify: true}}}
		require.True(t, step.settle(&api.ChangeResult{Outcome: ending}, time.Millisecond, &outcome))
	}
	require.Equal(t, []int{1, 1, 3, 1}, []int{outcome.Done, outcome.Verified, outcome.Failed.Count, outcome.Replan})
}

func TestTheRateIsSharedAmongTheChangesThatCopy(t *testing.T) {
	step := func(add api.Members) openStep { return openStep{Step: plan.Step{Change: &api.Change{Add: add}}} }
	newcomer := api.Pack(api.Member{Replica: 2})
	changes := shareRate([]openStep{step(newcomer), step(""), step(newcomer)}, 1000)
	require.Equal(t, []uint64{500, 0, 500}, []uint64{changes[0].BytesPerSecond, changes[1].BytesPerSecond, changes[2].BytesPerSecond})
}

func TestFailuresAreAllCountedAndFitInAPayload(t *testing.T) {
	var total Failures
	for batch := range 100 {
		var failures Failures
		for i := range 1000 {
			failures.Add(plan.Failure{Queue: fmt.Sprint(batch, strings.Repeat("\x01", 100), i), Cause: "lost", NextStep: "recreate it"})
		}
		total.Merge(failures)
	}
	require.Equal(t, 100_000, total.Count)
	require.Greater(t, len(total.List()), 1000)
	payload, err := json.Marshal(total.List())
	require.NoError(t, err)
	require.Less(t, len(payload), 2<<20)
}
