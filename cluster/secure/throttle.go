package secure

import (
	"log/slog"
	"sync"
	"time"
)

// maxWarnings bounds the lines of one interval, however many strangers knock.
const maxWarnings = 64

// throttle logs each different warning once in an interval.
type throttle struct {
	log      *slog.Logger
	interval time.Duration

	mu    sync.Mutex
	since time.Time
	seen  map[[3]string]bool
}

func newThrottle(log *slog.Logger, interval time.Duration) *throttle {
	return &throttle{log: log, interval: interval, seen: map[[3]string]bool{}}
}

func (t *throttle) warn(message, key, value, cause string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.since) > t.interval {
		t.since = time.Now()
		clear(t.seen)
	}
	if line := [3]string{message, value, cause}; !t.seen[line] && len(t.seen) < maxWarnings {
		t.seen[line] = true
		t.log.Warn(message, key, value, "cause", cause)
	}
}

func (t *throttle) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.seen)
}
