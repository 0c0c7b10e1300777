package simulation

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
	sdkworker "go.temporal.io/sdk/worker"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/simulation/network"
	"github.com/requorum/requorum/worker"
	"github.com/requorum/requorum/workflows"
)

// order is a workflow to run, and how its operator and its worker behave.
type order struct {
	workflow string
	input    json.RawMessage
	consents plan.Consents
	// dead are the machines that the operator really turns off before confirming that they are.
	dead []*machine
	// unlucky: activities are repeated, and the run store forgets.
	unlucky bool
	// Unless zero, the run is cancelled after that long, or its worker dies for good.
	cancelAfter, dieAfter time.Duration
	// The worker also dies when this is closed.
	dieWhen <-chan struct{}
	// beforeApproval, unless nil, runs between the display of a plan and its approval.
	beforeApproval func()
}

func inputOf[Input workflows.RecoverInput | workflows.ReshapeInput](input Input) json.RawMessage {
	raw, err := json.Marshal(input)
	if err != nil {
		panic(err)
	}
	return raw
}

// jinx has some runs go wrong.
func (o order) jinx(random *rand.Rand) order {
	after := between(random, time.Millisecond, pick(random, 200*time.Millisecond, 4*time.Second))
	switch o.unlucky = oneIn(random, 3); random.IntN(8) {
	case 0:
		o.cancelAfter = after
	case 1:
		o.dieAfter = after
	}
	return o
}

// run runs the production workflow and activities on a worker of its own, with the Temporal SDK's test environment for a server.
func (s *simulator) run(o order, random *rand.Rand) (result workflows.Result) {
	s.report.Runs[o.workflow]++
	id := fmt.Sprint(strings.ToLower(o.workflow), s.report.Runs[o.workflow])
	s.logf("RUN %s %s %+v", id, o.input, o.consents)
	cluster, endpoint := s.connect(network.Host("worker-" + id))
	defer func() { _ = cluster.Close() }()

	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	env, luck := suite.NewTestWorkflowEnvironment(), &luck{simulator: s, run: id, random: random, bad: o.unlucky, blobs: map[string][]byte{}}
	env.SetStartTime(time.Now())
	env.SetTestTimeout(time.Hour)
	env.SetStartWorkflowOptions(temporal.StartWorkflowOptions{ID: id})
	env.SetWorkerOptions(sdkworker.Options{Interceptors: append(worker.Interceptors(), luck)})
	workflows.Register(env)
	seen := s.newWitness(cluster)
	seen.shrinksToTarget = o.beforeApproval != nil
	env.RegisterActivity(&activities.Activities{
		Cluster: seen, Store: luck, Runs: func(context.Context) ([]plan.Run, error) { return nil, nil },
	})
	s.attend(env, o, id, seen)
	defer s.interrupt(o, env.CancelWorkflow, endpoint)()
	env.ExecuteWorkflow(o.workflow, o.input)
	if err := env.GetWorkflowError(); err != nil {
		result = workflows.ResultOf(id, err)
	} else {
		s.reportViolation(env.GetWorkflowResult(&result))
	}
	s.logf("RUN %s ends: done %d, failed %v, warnings %q, error %q", id, result.Done, result.Failed, result.Warnings, result.Error)
	return result
}

// interrupt cancels a run, or kills its worker, as its order says.
func (s *simulator) interrupt(o order, cancel func(), worker *network.Endpoint) (stop func()) {
	running, stop := context.WithCancel(context.Background())
	after := func(d time.Duration) <-chan time.Time {
		if d == 0 {
			return nil
		}
		return time.After(d)
	}
	go func() {
		select {
		case <-running.Done():
			return
		case <-after(o.cancelAfter):
			s.recordFault("run cancelled")
			cancel()
			return
		case <-after(o.dieAfter):
		case <-o.dieWhen:
		}
		s.recordFault("worker lost")
		worker.Kill(true)
	}()
	return stop
}

// attend approves each plan that the run puts up.
func (s *simulator) attend(env *testsuite.TestWorkflowEnvironment, o order, id string, seen *witness) {
	approved := 0
	var look func()
	look = func() {
		defer env.RegisterDelayedCallback(look, 100*time.Millisecond)
		var progress workflows.Progress
		if answer, err := env.QueryWorkflow(workflows.QueryProgress); err != nil || answer.Get(&progress) != nil || !progress.AwaitingApproval || progress.Plans == approved {
			return
		}
		approved = progress.Plans
		s.logf("RUN %s plans: %q %q", id, progress.Plan.Lines, progress.Plan.Examples)
		consents := o.consents
		if consents.ConfirmPoweredOff = progress.Plan.Risks.ForcesCatalog; consents.ConfirmPoweredOff {
			for _, m := range o.dead {
				m.writtenOff = time.Now()
				m.halt(true)
				if m.clone != nil {
					m.clone.halt(true)
				}
			}
		}
		seen.approve(progress.Plan, consents)
		if o.beforeApproval != nil {
			o.beforeApproval()
		}
		env.UpdateWorkflow(workflows.UpdateApprove, "", &testsuite.TestUpdateCallback{
			OnAccept: func() {}, OnComplete: func(any, error) {},
			OnReject: func(err error) {
				s.logf("RUN %s refuses its approval: %v", id, err)
				env.CancelWorkflow()
			},
		}, workflows.Approval{Digest: progress.Plan.Digest, Who: "simulation", Consents: consents})
	}
	env.RegisterDelayedCallback(look, 100*time.Millisecond)
}
