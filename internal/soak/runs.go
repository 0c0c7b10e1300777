package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"syscall"
	"time"

	"go.temporal.io/api/enums/v1"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/worker"
	"github.com/requorum/requorum/workflows"
)

const acceptLoss = "--accept-loss"

var runLine = regexp.MustCompile(`(?m)^Run (\S+)$`)

// runID is empty until the command has started a run.
func (c *command) runID() string {
	if match := runLine.FindStringSubmatch(c.output()); match != nil {
		return match[1]
	}
	return ""
}

// mishap is the kill of one server in the middle of a run.
type mishap struct {
	fault Fault
	// victim is nil for any of the nodes that the run needs.
	victim *server
}

func (s *Soak) allMishaps() []mishap {
	mishaps := []mishap{{NodeKilledInRun, nil}, {WorkerKilledInRun, s.workers[1]}, {TemporalKilledInRun, s.temporal}}
	if s.redis != nil {
		mishaps = append(mishaps, mishap{RedisKilledInRun, s.redis})
	}
	return mishaps
}

// complete runs a command that starts a workflow, until it succeeds. The next mishap strikes its first
// attempt in one of the phases, and may kill one of the nodes. Loss is accepted only once a plan asks for that.
func (s *Soak) complete(ctx context.Context, phases []string, nodes []*localstack.Node, args ...string) error {
	// All choices are drawn at once, so that the seed's later ones do not depend on how this run goes.
	earlier, node, outage := phases[:s.random.IntN(len(phases))], s.nodes[s.pick(nodes, 1)[0]], s.holdFor()/2
	due := len(s.mishaps) > 0
	return s.repeat(ctx, func() (*command, error) {
		c, err := s.launch(args)
		if err != nil {
			return nil, err
		}
		defer c.Kill()
		if due {
			due, err = false, s.strike(ctx, c, earlier, node, outage)
		}
		if err := errors.Join(err, s.finish(ctx, c)); err != nil {
			return nil, err
		}
		if c.status != cli.ExitDone && c.said(acceptLoss) && !slices.Contains(args, acceptLoss) {
			s.Sayf("The plan has unproven queues, so the operator consents to their loss.")
			args = append(slices.Clone(args), acceptLoss)
		}
		return c, s.closeRun(ctx, c)
	})
}

// strike lets the earlier phases of a run pass, and then has the next mishap happen. If the run has ended by then, it stays due.
func (s *Soak) strike(ctx context.Context, c *command, earlier []string, node *server, outage time.Duration) error {
	var phase string
	err := localstack.Await(ctx, func() error {
		progress, err := s.progress(ctx, c.runID())
		if phase = progress.Phase; c.Running() && (err != nil || slices.Contains(earlier, phase)) {
			return fmt.Errorf("`%s` makes no progress. It printed:\n%s", c.args[0], c.excerpt())
		}
		return nil
	})
	if err != nil || !c.Running() || phase == workflows.PhaseEnd {
		return err
	}
	next := s.mishaps[0]
	s.mishaps = s.mishaps[1:]
	victim := cmp.Or(next.victim, node)
	s.kill(victim)
	s.announce(next.fault, "Killed %s with SIGKILL, in the run's phase %q.", victim.name, phase)
	if next.fault == WorkerKilledInRun {
		s.Quote(s.sparedWorker().name + " is frozen until it is back, so that the run is hit whichever of them has it.")
		s.sparedWorker().Signal(syscall.SIGSTOP)
		defer s.sparedWorker().Signal(syscall.SIGCONT)
	}
	if err := wait(ctx, time.After(outage)); err != nil {
		return err
	}
	s.Sayf("Starting %s again.", victim.name)
	return s.start(ctx, victim)
}

func (s *Soak) progress(ctx context.Context, id string) (progress workflows.Progress, err error) {
	if id == "" {
		return progress, errors.New("no run has started")
	}
	return worker.ProgressOf(ctx, s.runs, id)
}

// closeRun sees a command's run to its end, cancelling one that was left waiting, and holds the exit status to Temporal's record.
func (s *Soak) closeRun(ctx context.Context, c *command) error {
	id := c.runID()
	if id == "" && c.status == cli.ExitDone {
		return fmt.Errorf("it started no run, yet %s", c)
	} else if id == "" {
		return nil
	}
	var status enums.WorkflowExecutionStatus
	err := localstack.Await(ctx, func() error {
		described, err := s.runs.DescribeWorkflowExecution(ctx, id, "")
		if status = described.GetWorkflowExecutionInfo().GetStatus(); err != nil || status != enums.WORKFLOW_EXECUTION_STATUS_RUNNING || c.status == cli.ExitDone {
			return err
		}
		if progress, _ := s.progress(ctx, id); progress.AwaitingApproval && c.said("runs cancel "+id) {
			_, err = s.run(ctx, []string{"runs", "cancel", id})
		}
		return errors.Join(fmt.Errorf("run %s does not end, after %s", id, c), err)
	})
	if err == nil && (status == enums.WORKFLOW_EXECUTION_STATUS_COMPLETED) != (c.status == cli.ExitDone) {
		return fmt.Errorf("in Temporal, run %s is %s, but %s", id, status, c)
	}
	return err
}
