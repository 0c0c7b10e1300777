package store

import "time"

// When compaction falls behind, Pebble stops all writes until it has caught up,
// which can take longer than a lease. So the store slows writes by their size
// well before that, and small ones, such as the catalog's, hardly notice.
const (
	easySublevels    = 20
	stoppedSublevels = 1000
	// For each MiB written, and each sublevel of level 0 beyond the easy ones.
	pausePerMiB = 2 * time.Millisecond
	maxPause    = 400 * time.Millisecond
)

// BacklogInterval is how often MeasureBacklog should be called.
const BacklogInterval = 250 * time.Millisecond

// MeasureBacklog notes how far behind compaction is.
func (s *Store) MeasureBacklog() {
	s.backlog.Store(max(0, s.db.Metrics().Levels[0].Sublevels-easySublevels))
}

func (s *Store) pace(bytes int) {
	if backlog := s.backlog.Load(); backlog > 0 {
		time.Sleep(min(pausePerMiB*time.Duration(backlog)*time.Duration(bytes)>>20, maxPause))
	}
}
