package activities

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/gob"
	"fmt"
	"slices"

	"go.temporal.io/sdk/activity"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/runstore"
)

// batchFormat is the version of the stored batches. A worker finds only those
// of its own format, and plans again otherwise.
const batchFormat = 1

// Work refers to batches in the run store.
type Work struct {
	Key     string `json:"key,omitempty"`
	Batches int    `json:"batches"`
	Queues  int    `json:"queues"`
}

// Batch refers to one batch of some Work, and gives its share of the run's limits.
type Batch struct {
	Key   string `json:"key"`
	Index int    `json:"index"`
	// Turn counts the activities that have worked on it and left something pending.
	Turn int `json:"turn,omitempty"`
	// Calls bounds its calls in flight, and Rate its bytes of catch-up a second, unless 0.
	Calls int    `json:"calls"`
	Rate  uint64 `json:"rate,omitempty"`
}

// Outcome counts what became of a batch's queues.
type Outcome struct {
	Done int `json:"done,omitempty"`
	// Verified counts those of the done whose contents were compared.
	Verified int `json:"verified,omitempty"`
	// Pending queues are stored for the batch's next turn.
	Pending int      `json:"pending,omitempty"`
	Failed  Failures `json:"failed,omitzero"`
	// Replan counts those of the failed that a new plan may get further with.
	Replan int `json:"replan,omitempty"`
}

// Add takes in the outcome of another batch.
func (o *Outcome) Add(other Outcome) {
	o.Done += other.Done
	o.Verified += other.Verified
	o.Replan += other.Replan
	o.Failed.Merge(other.Failed)
}

// Failures counts every failed queue, and names as many as a history has room for.
type Failures struct {
	Count  int            `json:"count"`
	Groups []FailureGroup `json:"groups,omitempty"`
	Bytes  int            `json:"bytes,omitempty"`
}

// FailureGroup is the queues that failed for one reason.
type FailureGroup struct {
	Cause    string   `json:"cause"`
	NextStep string   `json:"next_step"`
	Queues   []string `json:"queues"`
}

// maxFailureBytes bounds the list that Failures expands to. It is an eighth of
// a Temporal payload, which leaves room for JSON's escapes.
const maxFailureBytes = 256 << 10

// Add records one failure.
func (f *Failures) Add(failure plan.Failure) {
	f.Count++
	size := len(failure.Queue) + len(failure.Cause) + len(failure.NextStep)
	if f.Bytes+size > maxFailureBytes {
		return
	}
	f.Bytes += size
	i := slices.IndexFunc(f.Groups, func(g FailureGroup) bool { return g.Cause == failure.Cause && g.NextStep == failure.NextStep })
	if i < 0 {
		i, f.Groups = len(f.Groups), append(f.Groups, FailureGroup{Cause: failure.Cause, NextStep: failure.NextStep})
	}
	f.Groups[i].Queues = append(f.Groups[i].Queues, plan.Text(failure.Queue))
}

// Merge records the failures of another.
func (f *Failures) Merge(other Failures) {
	total := f.Count + other.Count
	for _, failure := range other.List() {
		f.Add(failure)
	}
	f.Count = total
}

// List gives the failures that are named.
func (f Failures) List() []plan.Failure {
	list := []plan.Failure{}
	for _, group := range f.Groups {
		for _, queue := range group.Queues {
			list = append(list, plan.Failure{Queue: queue, Cause: group.Cause, NextStep: group.NextStep})
		}
	}
	return list
}

func collectFailures(list []plan.Failure) (failures Failures) {
	for _, failure := range list {
		failures.Add(failure)
	}
	return failures
}

// storeWork puts batches under a fresh key, so that no earlier attempt can overwrite them.
func storeWork[Item any](ctx context.Context, store runstore.Store, batches [][]Item) (Work, error) {
	work := Work{Key: rand.Text(), Batches: len(batches)}
	for index, items := range batches {
		work.Queues += len(items)
		if err := storeBatch(ctx, store, Batch{Key: work.Key, Index: index}, items); err != nil {
			return Work{}, err
		}
	}
	return work, nil
}

func storeBatch[Item any](ctx context.Context, store runstore.Store, batch Batch, items []Item) error {
	var blob bytes.Buffer
	if err := gob.NewEncoder(&blob).Encode(items); err != nil {
		return fmt.Errorf("encode a batch: %w", err)
	}
	return store.Put(ctx, runID(ctx), batch.storeKey(), blob.Bytes())
}

func loadBatch[Item any](ctx context.Context, store runstore.Store, batch Batch) ([]Item, error) {
	blob, err := store.Get(ctx, runID(ctx), batch.storeKey())
	if err != nil {
		return nil, err
	}
	var items []Item
	if err := gob.NewDecoder(bytes.NewReader(blob)).Decode(&items); err != nil {
		return nil, fmt.Errorf("a damaged batch (%w) counts as %w", err, runstore.ErrNotFound)
	}
	return items, nil
}

func (b Batch) storeKey() string {
	return fmt.Sprintf("batch-v%d/%s/%d/%d", batchFormat, b.Key, b.Index, b.Turn)
}

func runID(ctx context.Context) string { return activity.GetInfo(ctx).WorkflowExecution.ID }
