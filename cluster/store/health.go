package store

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// ErrDamaged marks a read that found one replica's data corrupt or senseless.
// The store as a whole can go on.
var ErrDamaged = errors.New("stored data is damaged")

// ErrRefused marks a store that is sound, but not to be opened by this process.
var ErrRefused = errors.New("cannot use store")

// Pebble retries failed background work at once, which on a full or damaged disk would spin.
const retryPause = 100 * time.Millisecond

func markDamage(err error) error {
	if pebble.IsCorruptionError(err) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// health takes Pebble's messages, and remembers a failure of the whole store.
type health struct {
	log     *slog.Logger
	once    sync.Once
	failed  chan struct{}
	opened  atomic.Bool
	cause   error
	damaged sync.Map // The files that have been reported.
}

// Failed is closed when the store can no longer be written. Calls into it may
// then block for ever, and it is never closed.
func (s *Store) Failed() <-chan struct{} { return s.health.failed }

// Failure says why, or is nil.
func (s *Store) Failure() error {
	if s.health.hasFailed() {
		return s.health.cause
	}
	return nil
}

func (h *health) hasFailed() bool {
	select {
	case <-h.failed:
		return true
	default:
		return false
	}
}

// open gives up on a database that fails while it opens, since Pebble would not.
func (h *health) open(path string, settings *pebble.Options) (db *pebble.DB, err error) {
	var opened *pebble.DB
	done := make(chan error, 1)
	go func() {
		var err error
		opened, err = pebble.Open(path, settings)
		done <- err
	}()
	select {
	case err := <-done:
		h.opened.Store(true)
		if h.hasFailed() {
			return nil, h.cause
		}
		return opened, err
	case <-h.failed:
		return nil, h.cause
	}
}

// Fail takes the store out of service, unless cause is nil.
func (s *Store) Fail(cause error) {
	if cause != nil {
		s.health.fail(cause)
	}
}

func (h *health) fail(cause error) {
	h.once.Do(func() {
		h.cause = cause
		close(h.failed)
	})
}

func (h *health) events() *pebble.EventListener {
	return &pebble.EventListener{
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			if _, known := h.damaged.LoadOrStore(info.Path, true); !known {
				h.log.Error("a file of the store is damaged", "file", info.Path, "cause", info.Details.Error())
			}
		},
		FlushEnd: func(info pebble.FlushInfo) {
			// Pebble would try again for ever. Only a lack of space can pass, and a start does not wait for that.
			harmless := info.Err == nil || strings.Contains(info.Err.Error(), "empty table") || errors.Is(info.Err, syscall.ENOSPC) && h.opened.Load()
			if !harmless {
				h.fail(info.Err)
			}
		},
		BackgroundError: func(err error) {
			if pebble.IsCorruptionError(err) { // Compaction can never get past it, so writes would stall in the end.
				h.fail(markDamage(err))
			} else if !h.hasFailed() {
				h.log.Error("the store's background work failed", "cause", err.Error())
			}
			time.Sleep(retryPause)
		},
	}
}

func (h *health) Infof(format string, args ...any)  { h.log.Debug(fmt.Sprintf(format, args...)) }
func (h *health) Errorf(format string, args ...any) { h.log.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return: Pebble calls it when a write or fsync of the manifest
// has failed, and to go on would treat that as if it had worked. Its goroutine
// stops for good, which spares the other stores.
func (h *health) Fatalf(format string, args ...any) {
	h.fail(fmt.Errorf(format, args...))
	select {}
}
