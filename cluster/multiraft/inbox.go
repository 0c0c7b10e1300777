package multiraft

import (
	"cmp"
	"context"
	"sync"

	"github.com/requorum/requorum/cluster/bell"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// A pass takes no more than this, so that timers and orders get their turn.
	maxEnvelopesPerPass = 4096
	// Beyond this the inbox drops envelopes, and their senders try again.
	maxEnvelopesWaiting = 1 << 18
)

// inbox is the only part of a host that other goroutines touch.
type inbox struct {
	ready  bell.Bell
	closed chan struct{}

	mu        sync.Mutex
	envelopes []*wire.Envelope
	orders    []func()
	failure   error
}

func (b *inbox) open() { b.ready, b.closed = bell.New(), make(chan struct{}) }

func (b *inbox) close(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure == nil {
		b.failure, b.envelopes, b.orders = cmp.Or(cause, ErrStopped), nil, nil
		close(b.closed)
	}
}

func (b *inbox) waiting() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.envelopes)+len(b.orders) > 0
}

func (b *inbox) crowded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.envelopes) > maxEnvelopesPerPass/4
}

func (b *inbox) take() (orders []func(), envelopes []*wire.Envelope) {
	b.mu.Lock()
	defer b.mu.Unlock()
	orders, b.orders = b.orders, nil
	envelopes, b.envelopes = b.envelopes, nil
	if len(envelopes) > maxEnvelopesPerPass {
		envelopes, b.envelopes = envelopes[:maxEnvelopesPerPass], envelopes[maxEnvelopesPerPass:]
	}
	return orders, envelopes
}

// post has the loop run order at the start of a pass.
func (b *inbox) post(order func()) {
	b.mu.Lock()
	if b.failure == nil {
		b.orders = append(b.orders, order)
	}
	b.mu.Unlock()
	b.ready.Ring()
}

// await waits for the loop to close done.
func (b *inbox) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-b.closed:
		return b.failure
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Deliver hands envelopes to the host. It reports false once the host has stopped.
func (h *Host) Deliver(envelopes ...*wire.Envelope) bool {
	b := &h.inbox
	b.mu.Lock()
	running := b.failure == nil
	if running && len(b.envelopes) < maxEnvelopesWaiting {
		b.envelopes = append(b.envelopes, envelopes...)
	}
	b.mu.Unlock()
	b.ready.Ring()
	return running
}

// Stopped is closed when the host has stopped.
func (h *Host) Stopped() <-chan struct{} { return h.inbox.closed }

// Failure says why the host has stopped, or is nil while it runs.
func (h *Host) Failure() error {
	h.inbox.mu.Lock()
	defer h.inbox.mu.Unlock()
	return h.inbox.failure
}
