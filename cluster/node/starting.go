package node

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
)

const progressInterval = 2 * time.Second

// starting says how far a start has come, on /readyz and now and then in the log.
type starting struct {
	stage atomic.Pointer[string]
}

func (s *starting) enter(stage string) { s.stage.Store(&stage) }

func (s *starting) readiness() error { return fmt.Errorf("starting: %s", *s.stage.Load()) }

// narrate logs progress until the function that it returns is called.
func (s *starting) narrate(clock clockwork.Clock, log *slog.Logger) (finished func()) {
	began, ticker, done := clock.Now(), clock.NewTicker(progressInterval), make(chan struct{})
	go func() {
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.Chan():
				log.Info("still starting", "stage", *s.stage.Load(), "elapsed", clock.Since(began).Round(time.Second))
			}
		}
	}()
	return func() { close(done) }
}
