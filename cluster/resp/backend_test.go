package resp

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/store"
)

// oneStore is a Backend of real queues on a real store, without replication.
// Calls to one queue that are submitted together make one log entry.
type oneStore struct {
	t     testing.TB
	kind  api.Kind
	batch *store.Batch

	mu       sync.Mutex
	queues   map[string]*testQueue
	created  api.DataID
	index    uint64
	watchers map[*func()]string
	news     map[string]uint64
	calls    int
	// failures are the errors that queues answer with. While paused, calls gather in held.
	failures map[string]error
	paused   bool
	held     []Call
}

type testQueue struct {
	data    api.DataID
	machine *queue.Machine
	log     []logEntry
}

type logEntry struct {
	nowMs int64
	calls []Call
}

func newStore(t testing.TB) *store.Store {
	s, err := store.Open("store", store.Options{Disk: vfs.NewMem(), Log: slog.Default()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func newBackend(t testing.TB, kind api.Kind) *oneStore {
	return &oneStore{
		t: t, kind: kind, batch: newStore(t).NewBatch(), queues: map[string]*testQueue{},
		watchers: map[*func()]string{}, news: map[string]uint64{}, failures: map[string]error{},
	}
}

func (b *oneStore) locked(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

func (b *oneStore) Submit(calls []Call) {
	b.locked(func() {
		b.calls += len(calls)
		b.held = append(b.held, calls...)
		b.runHeld()
	})
}

func (b *oneStore) pause(paused bool) {
	b.locked(func() {
		b.paused = paused
		b.runHeld()
	})
}

func (b *oneStore) runHeld() {
	for !b.paused && len(b.held) > 0 {
		first, n := b.held[0], 1
		b.index++
		position := Position{Queue: first.Queue, Index: b.index}
		if err := b.failures[first.Queue]; err != nil {
			first.Done(Result{Err: err})
		} else if b.queues[first.Queue] == nil && !first.Create {
			first.Done(Result{Missing: true, Position: position})
		} else {
			for n < len(b.held) && b.held[n].Queue == first.Queue {
				n++
			}
			b.apply(position, b.held[:n:n])
		}
		b.held = b.held[n:]
	}
}

func (b *oneStore) apply(at Position, calls []Call) {
	q := b.queues[at.Queue]
	if q == nil {
		b.created++
		q = &testQueue{data: b.created}
		b.queues[at.Queue] = q
	}
	entry := logEntry{time.Now().UnixMilli(), calls}
	q.log = append(q.log, entry)
	var anyNews bool
	err := b.batch.Update(q.data, func(state store.State) {
		if q.machine == nil {
			q.machine = queue.Open(state, b.kind)
		}
		for _, call := range calls {
			answer, news := q.machine.Apply(state, entry.nowMs, call.Command, nil)
			call.Done(Result{Reply: answer, Position: at})
			anyNews = anyNews || news
		}
		q.machine.EndEntry(state)
		q.machine.Flush(state, at.Index, &api.Mark{})
	})
	if err = errors.Join(err, b.batch.Commit()); err != nil {
		b.t.Error(err)
	}
	if anyNews {
		b.announce(at.Queue)
	}
}

func (b *oneStore) announce(name string) {
	b.index++
	b.news[name] = b.index
	for wake, watched := range b.watchers {
		if watched == name {
			delete(b.watchers, wake)
			(*wake)()
		}
	}
}

func (b *oneStore) IsQueueKnown(name string) (isKnown bool) {
	b.locked(func() { isKnown = b.queues[name] != nil })
	return isKnown
}

func (b *oneStore) Watch(after Position, wake func()) (cancel func()) {
	b.locked(func() {
		if b.news[after.Queue] > after.Index {
			wake()
		} else {
			b.watchers[&wake] = after.Queue
		}
	})
	return func() { b.locked(func() { delete(b.watchers, &wake) }) }
}

func (b *oneStore) Delete(_ context.Context, names []string) (deleted int, err error) {
	b.locked(func() {
		for _, name := range names {
			if b.queues[name] != nil {
				deleted++
				delete(b.queues, name)
				b.announce(name)
			}
		}
	})
	return deleted, nil
}

func (b *oneStore) Queues(context.Context) (names []string, err error) {
	b.locked(func() { names = slices.Collect(maps.Keys(b.queues)) })
	return names, nil
}

// eventually waits for a condition on the backend's fields.
func (b *oneStore) eventually(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, func() (holds bool) {
		b.locked(func() { holds = condition() })
		return holds
	}, patience, time.Millisecond)
}

func (b *oneStore) awaitWatchers(t testing.TB, n int) {
	t.Helper()
	b.eventually(t, func() bool { return len(b.watchers) == n })
}
