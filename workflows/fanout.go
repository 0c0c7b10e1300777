package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
)

// fan is a fan-out in progress. It survives continuing as new.
type fan struct {
	Work activities.Work `json:"work"`
	// Next is the first batch that has not been started.
	Next int `json:"next"`
	// Open lists the batches that have been started and not finished.
	Open    []activities.Batch `json:"open,omitempty"`
	Outcome activities.Outcome `json:"outcome"`
}

// launcher starts the activity for one turn of one batch. It returns an activities.Outcome.
type launcher func(ctx workflow.Context, summary string, batch activities.Batch) workflow.Future

// fanOut works through the batches in order, within the run's limits, and adds
// up their outcomes. A batch that leaves queues pending goes first again. On
// errContinue, or a cancellation, r.Fan says what is still open.
func (r *run) fanOut(ctx workflow.Context, work activities.Work, launch launcher) (activities.Outcome, error) {
	if r.Fan == nil || r.Fan.Work != work {
		r.Fan, r.Progress.Done, r.Progress.Total = &fan{Work: work}, 0, work.Queues
	}
	f := &flight{run: r, launch: launch, waiting: slices.Clone(r.Fan.Open)}
	for f.remaining() > 0 {
		if err := workflow.Await(ctx, func() bool { return f.running == 0 || f.mayLaunch(ctx) }); err != nil {
			return r.Fan.Outcome, err
		}
		if f.running == 0 && (f.failure != nil || f.remaining() == 0) {
			break
		}
		if f.running == 0 {
			if err := r.yield(ctx); err != nil {
				return r.Fan.Outcome, err
			}
		}
		for f.mayLaunch(ctx) {
			f.launchNext(ctx)
		}
	}
	outcome := r.Fan.Outcome
	if f.failure == nil {
		r.Fan = nil
	}
	return outcome, f.failure
}

// flight is the part of a fan-out that one execution of the workflow has in hand.
type flight struct {
	*run
	launch launcher
	// waiting lists the open batches that have no activity running.
	waiting []activities.Batch
	running int
	failure error
}

func (f *flight) remaining() int { return len(f.Fan.Open) + f.Fan.Work.Batches - f.Fan.Next }

func (f *flight) mayLaunch(ctx workflow.Context) bool {
	return f.failure == nil && !f.Progress.Paused && !historyIsLong(ctx) && f.running < min(f.Progress.MaxConcurrency, f.remaining())
}

func (f *flight) launchNext(ctx workflow.Context) {
	var batch activities.Batch
	if len(f.waiting) > 0 {
		batch, f.waiting = f.waiting[0], f.waiting[1:]
	} else {
		batch = activities.Batch{Key: f.Fan.Work.Key, Index: f.Fan.Next}
		f.Fan.Open, f.Fan.Next = append(f.Fan.Open, batch), f.Fan.Next+1
	}
	sharers := min(f.Progress.MaxConcurrency, f.remaining())
	batch.Calls = f.Progress.MaxConcurrency / sharers
	if batch.Rate = 0; f.Progress.MaxRate > 0 {
		batch.Rate = max(f.Progress.MaxRate/uint64(sharers), 1)
	}
	future := f.launch(ctx, fmt.Sprintf("%s: batch %d of %d", f.Progress.Phase, batch.Index+1, f.Fan.Work.Batches), batch)
	f.running++
	state := f.Fan
	workflow.Go(ctx, func(ctx workflow.Context) {
		var outcome activities.Outcome
		err := future.Get(ctx, &outcome)
		if f.running--; err == nil && f.Fan == state {
			f.land(ctx, batch, outcome)
		} else if f.failure == nil {
			f.failure = err
		}
	})
}

func (f *flight) land(ctx workflow.Context, batch activities.Batch, outcome activities.Outcome) {
	f.Fan.Outcome.Add(outcome)
	f.Progress.Done = f.Fan.Outcome.Done + f.Fan.Outcome.Failed.Count
	at := slices.IndexFunc(f.Fan.Open, func(open activities.Batch) bool { return open.Index == batch.Index })
	if outcome.Pending > 0 {
		batch.Turn++
		f.Fan.Open[at], f.waiting = batch, append(f.waiting, batch)
	} else {
		f.Fan.Open = slices.Delete(f.Fan.Open, at, at+1)
	}
	f.publish(ctx)
}
