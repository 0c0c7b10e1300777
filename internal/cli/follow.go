package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/requorum/requorum/workflows"
)

const (
	// progressInterval is how often a run is asked for its progress, once it has a plan.
	progressInterval = 250 * time.Millisecond
	// troubleInterval is how long a run may stand still before the command looks for why.
	troubleInterval = 2 * time.Second
	// outagePatience is how long a run is followed through an outage of Temporal.
	outagePatience = time.Minute
)

// errDetached means that the command leaves the run to itself, as asked.
var errDetached = errors.New("detached")

// follower stays with a run until it ends.
type follower struct {
	*App
	run   runHandle
	flags *runFlags
	// digest, unless empty, is that of the only plan that may be approved.
	digest string
	// started: this command started the run, and has yet to approve anything.
	started bool

	latest workflows.Progress
	moved  time.Time
	// shown counts the plans that have been dealt with.
	shown int
	bar   *progressBar
	noted map[string]bool
}

type ending struct {
	result workflows.Result
	err    error
}

func (f *follower) follow(ctx context.Context) error {
	f.bar, f.moved, f.noted = newProgressBar(f.Err), time.Now(), map[string]bool{}
	result, err := f.watch(ctx)
	f.bar.clear()
	switch {
	case errors.Is(err, errDetached):
		return f.printDetached()
	case ctx.Err() != nil:
		return errors.Join(f.printDetached(), ErrReported)
	case err != nil:
		return err
	}
	if f.shown == 0 && result.Plan != nil {
		if err := f.Show(func(page *Page) { writeSummary(page, *result.Plan) }); err != nil {
			return err
		}
	}
	if f.started && f.digest != "" && result.Error == "" && result.Plan.Digest != f.digest {
		return f.overtaken(result.Plan.Digest)
	}
	return f.printResult(result)
}

func (f *follower) watch(ctx context.Context) (workflows.Result, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended, polled := make(chan ending, 1), make(chan workflows.Progress)
	go func() { ended <- f.awaitEnd(ctx) }()
	go f.poll(ctx, polled)
	trouble := time.NewTicker(troubleInterval)
	defer trouble.Stop()
	for {
		var err error
		select {
		case end := <-ended:
			return end.result, end.err
		case progress := <-polled:
			err = f.take(ctx, progress)
		case <-trouble.C:
			err = f.lookForTrouble(ctx)
		}
		if err != nil {
			return workflows.Result{}, err
		}
	}
}

func (f *follower) awaitEnd(ctx context.Context) ending {
	for {
		result, err := f.run.result(ctx)
		if err == nil || ctx.Err() != nil {
			return ending{result, err}
		}
		_, err = backoff.Retry(ctx, func() (bool, error) {
			_, err := f.run.describe(ctx)
			return true, err
		}, backoff.WithBackOff(backoff.NewConstantBackOff(progressInterval)), backoff.WithMaxElapsedTime(outagePatience))
		if err != nil {
			return ending{err: fmt.Errorf("%w\nThe run goes on when Temporal is back: %s", err, f.Command("runs", "show", f.run.id))}
		}
	}
}

// poll asks often at first, since an operator is waiting for the plan.
func (f *follower) poll(ctx context.Context, polled chan<- workflows.Progress) {
	for wait := 10 * time.Millisecond; ; wait = min(wait*5/4, progressInterval) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		progress, err := f.run.progress(ctx)
		if err != nil {
			continue // lookForTrouble says why, if it lasts.
		}
		if progress.Plan != nil {
			wait = progressInterval
		}
		select {
		case <-ctx.Done():
		case polled <- progress:
		}
	}
}

func (f *follower) take(ctx context.Context, progress workflows.Progress) error {
	if progress.String() != f.latest.String() {
		f.moved = time.Now()
	}
	f.latest = progress
	if !progress.AwaitingApproval {
		f.bar.show(progress)
		return nil
	}
	if progress.Plans <= f.shown {
		return nil
	}
	f.bar.clear()
	f.shown = progress.Plans
	return f.decide(ctx, progress)
}

// lookForTrouble says why a run is standing still. One that no worker has ever taken up is ended.
func (f *follower) lookForTrouble(ctx context.Context) error {
	if time.Since(f.moved) < troubleInterval {
		return nil
	}
	described, err := f.run.describe(ctx)
	if err != nil {
		f.noteOnce(fmt.Sprintf("Waiting, because Temporal at %s does not answer.", f.run.temporal.Address))
		return nil
	}
	const eventsAtStart = 2
	if f.started && described.WorkflowExecutionInfo.HistoryLength <= eventsAtStart && time.Since(f.moved) > 2*troubleInterval {
		err := f.run.temporal.TerminateWorkflow(ctx, f.run.id, "", "no worker took it up")
		return errors.Join(fmt.Errorf("no worker is polling task queue %q of Temporal at %s, so nothing was changed. Start one, and run this again:\n  %s",
			workflows.TaskQueue, f.run.temporal.Address, f.Command("worker")), err)
	}
	task := described.PendingWorkflowTask
	abandoned := task != nil && time.Since(task.ScheduledTime.AsTime()) > workflows.HeartbeatTimeout
	for _, pending := range described.PendingActivities {
		if pending.LastFailure.GetTimeoutFailureInfo() != nil {
			abandoned = true
		} else if pending.LastFailure != nil {
			f.noteOnce("Trying again: " + pending.LastFailure.Message)
		}
	}
	if abandoned {
		f.noteOnce("A worker has stopped. The run goes on as soon as any worker is running.")
	}
	return nil
}

func (f *follower) noteOnce(note string) {
	if !f.noted[note] {
		f.noted[note] = true
		f.bar.clear()
		f.Notef("%s", note)
	}
}
