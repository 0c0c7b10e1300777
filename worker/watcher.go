package worker

import (
	"context"
	"time"

	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/monitor"
)

const (
	// watchInterval is how often the watcher looks at the nodes, which also keeps their addresses fresh.
	watchInterval = 500 * time.Millisecond
	// syncInterval is how often it checks the Schedule with no reason to, in case that was deleted or edited.
	syncInterval = time.Minute
	watchTimeout = 15 * time.Second
)

// watcher keeps the Schedule in step with the settings, and triggers it after events.
type watcher struct {
	Config
	alarm    alarm
	interval time.Duration
	syncedAt time.Time
	trouble  string
}

func watch(ctx context.Context, config Config) {
	ctx = monitor.Untraced(ctx)
	w := &watcher{Config: config}
	for {
		switch err := w.look(ctx); {
		case err == nil || ctx.Err() != nil:
			w.trouble = ""
		case err.Error() != w.trouble:
			w.trouble = err.Error()
			w.Log.Warn("reconciliation cannot be kept up", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(watchInterval):
		}
	}
}

func (w *watcher) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	survey, err := w.Cluster.Probe(ctx)
	if err != nil || survey.Catalog.Head == nil {
		return err
	}
	now := time.Now()
	pulse := survey.View().Pulse(now)
	w.alarm.note(pulse, now)
	rings := w.alarm.rings(now)
	if !rings && pulse.Interval == w.interval && now.Sub(w.syncedAt) < syncInterval {
		return nil
	}
	schedule, err := syncSchedule(ctx, w.Config, pulse.Interval)
	if err != nil {
		return err
	}
	w.interval, w.syncedAt = schedule.Interval, now // As found, so that the next look checks a change.
	// The alarm rings until a pass is seen to have started, by whichever worker, so a lost trigger is repeated.
	if w.alarm.passStarted(schedule.LastPass); !w.alarm.rings(now) || schedule.Paused {
		return nil
	}
	return w.Temporal.ScheduleClient().GetHandle(ctx, ScheduleID).Trigger(ctx, temporal.ScheduleTriggerOptions{Overlap: overlap})
}

// alarm decides when a pass is due. Its first look counts as an event, which catches up with any that were missed.
type alarm struct {
	seen plan.Pulse
	// due is when a pass must start, or zero. One that starts after latest has seen every event.
	due, latest time.Time
}

func (a *alarm) note(pulse plan.Pulse, now time.Time) {
	if pulse.State != a.seen.State {
		a.set(now, now.Add(pulse.TriggerInterval))
	}
	if pulse.Expired > a.seen.Expired {
		a.set(pulse.ExpiredAt, now)
	}
	if a.seen = pulse; pulse.Interval == 0 {
		a.due = time.Time{}
	}
}

// set can bring a pass forward, and never puts one off.
func (a *alarm) set(happened, due time.Time) {
	if a.due.IsZero() || due.Before(a.due) {
		a.due = due
	}
	if happened.After(a.latest) {
		a.latest = happened
	}
}

func (a *alarm) rings(now time.Time) bool { return !a.due.IsZero() && !now.Before(a.due) }

func (a *alarm) passStarted(at time.Time) {
	if at.After(a.latest) {
		a.due = time.Time{}
	}
}
