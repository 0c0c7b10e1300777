// Package suite takes a system through the rows, and checks after each that no acknowledged message is gone.
package suite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/requorum/requorum/bench/ledger"
	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/system"
)

const messageBytes = 256

// Runner holds what is the same for every system.
type Runner struct {
	// Rows are those to report. Others run only as far as these need them.
	Rows []results.Row
	// Dir takes a folder for each cluster.
	Dir string
	// Limit bounds each step.
	Limit time.Duration
	// Duration is how long a row of throughput publishes.
	Duration time.Duration
	// Reaction is how long after a fault the operator gives the command.
	Reaction time.Duration
	// Record takes each sample once it has been checked.
	Record func(results.Sample)
}

func (r *Runner) wants(rows ...results.Row) bool {
	return slices.ContainsFunc(rows, func(row results.Row) bool { return slices.Contains(r.Rows, row) })
}

// trial is the life of one cluster.
type trial struct {
	*Runner
	cluster system.Cluster
	// blank has what all its samples share.
	blank results.Sample
	// owed are the wanted rows that have no sample yet, and unchecked the samples that await a read-back.
	owed      []results.Row
	unchecked []results.Sample
}

// try does the work on a new cluster, if any of its rows is wanted. Each of those gets a sample, whatever happens.
func (r *Runner) try(ctx context.Context, broker system.System, options system.Options, queues int, rows []results.Row, work func(*trial) error) {
	t := r.newTrial(broker.Name(), queues, rows)
	if len(t.owed) == 0 || ctx.Err() != nil {
		return
	}
	t.end(ctx, r.inFolder(func(dir string) error {
		options.Dir = dir
		err := t.prepare(ctx, "start the cluster", func(ctx context.Context) (err error) {
			t.cluster, err = broker.Start(ctx, options)
			return err
		})
		if err != nil {
			return err
		}
		defer t.cluster.Close()
		return work(t)
	}))
}

func (r *Runner) newTrial(name string, queues int, rows []results.Row) *trial {
	owed := slices.DeleteFunc(slices.Clone(rows), func(row results.Row) bool { return !r.wants(row) })
	return &trial{Runner: r, blank: results.Sample{System: name, Queues: queues}, owed: owed}
}

func (r *Runner) inFolder(work func(dir string) error) error {
	dir, err := os.MkdirTemp(r.Dir, "bench-")
	if err != nil {
		return err
	}
	return errors.Join(work(dir), os.RemoveAll(dir))
}

// end gives the cause to the rows that were not reached. After Ctrl-C it records nothing.
func (t *trial) end(ctx context.Context, cause error) {
	if ctx.Err() != nil {
		return
	}
	t.flush()
	for _, row := range slices.Clone(t.owed) {
		sample := t.note(row, 0, cause)
		if sample.Outcome != results.NotApplicable {
			sample.Outcome = results.NotReached
		}
	}
	t.flush()
}

// prepare does a step that is not timed.
func (t *trial) prepare(ctx context.Context, what string, step func(context.Context) error) error {
	if _, err := within(ctx, t.Limit, step); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// errLimit marks a step that was cut short.
var errLimit = errors.New("it hit the time limit")

// within does a step, and returns the seconds that it took.
func within(ctx context.Context, limit time.Duration, step func(context.Context) error) (float64, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := step(ctx)
	deadline, _ := ctx.Deadline() // That of an outer step may come first.
	if err == nil || time.Now().Before(deadline) {
		return time.Since(began).Seconds(), err
	}
	return max(0, deadline.Sub(began).Seconds()), fmt.Errorf("%w of %s: %w", errLimit, limit, err)
}

// timed does a step whose duration is the row's value.
func (t *trial) timed(ctx context.Context, row results.Row, limit time.Duration, step func(context.Context) error) error {
	took, err := within(ctx, limit, step)
	t.note(row, took, err)
	if err != nil {
		return fmt.Errorf("%s: %w", row.ID, err)
	}
	return nil
}

// measure does a step that works out the row's value.
func (t *trial) measure(ctx context.Context, row results.Row, step func(context.Context) (float64, error)) error {
	var value float64
	_, err := within(ctx, t.Limit, func(ctx context.Context) (err error) {
		value, err = step(ctx)
		return err
	})
	if err != nil {
		value = 0 // Nothing is known of it.
	}
	t.note(row, value, err)
	return err
}

// note makes a row's sample, which is kept if the row is owed one. It may be changed until the next call.
func (t *trial) note(row results.Row, value float64, err error) *results.Sample {
	sample := t.blank
	sample.Row, sample.Value, sample.Outcome = row.ID, value, results.Measured
	switch {
	case err == nil:
	case errors.Is(err, system.ErrNotApplicable):
		sample.Outcome, sample.Value = results.NotApplicable, 0
	case errors.Is(err, errLimit):
		sample.Outcome, sample.Note = results.HitLimit, err.Error()
	default:
		sample.Outcome, sample.Value, sample.Note = results.Failed, 0, err.Error()
	}
	i := slices.Index(t.owed, row)
	if i < 0 {
		return &sample
	}
	t.owed = slices.Delete(t.owed, i, i+1)
	t.unchecked = append(t.unchecked, sample)
	return &t.unchecked[len(t.unchecked)-1]
}

// readBack checks the ledger through a node, and records the samples that waited for that.
func (t *trial) readBack(ctx context.Context, node system.Node, book *ledger.Ledger, keep bool) error {
	var tally ledger.Tally
	err := t.prepare(ctx, "read back", func(ctx context.Context) (err error) {
		tally, err = book.Check(func(each system.Receiver) error { return t.cluster.ReadBack(ctx, node, book.Queues, keep, each) })
		return err
	})
	return t.settle(ctx, tally, err)
}

// settle records the unchecked samples. None stays a measurement unless the check was made and passed.
func (t *trial) settle(ctx context.Context, tally ledger.Tally, err error) error {
	if tally.Lost > 0 {
		err = fmt.Errorf("%d of %d acknowledged messages did not come back", tally.Lost, tally.Acknowledged)
	}
	for i := range t.unchecked {
		sample := &t.unchecked[i]
		sample.Checked = tally.Acknowledged
		if tally.Lost > 0 {
			sample.Outcome, sample.Value, sample.Note = results.LostMessages, 0, err.Error()
		} else if err != nil && sample.Outcome == results.Measured {
			sample.Outcome, sample.Value, sample.Note = results.Failed, 0, fmt.Sprintf("it gave %.4g, which could not be checked: %v", sample.Value, err)
		}
	}
	if ctx.Err() == nil {
		t.flush()
	}
	return err
}

func (t *trial) flush() {
	for _, sample := range t.unchecked {
		t.Record(sample)
	}
	t.unchecked = nil
}

func (t *trial) placements(ctx context.Context, via system.Node, queues []string) (placements []system.Placement, err error) {
	err = t.prepare(ctx, "find the queues", func(ctx context.Context) (err error) {
		if placements, err = t.cluster.Placements(ctx, via, queues); err == nil && len(placements) != len(queues) {
			return fmt.Errorf("%d of %d were listed", len(placements), len(queues))
		}
		return err
	})
	return placements, err
}

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
