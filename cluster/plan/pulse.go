package plan

import (
	"fmt"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

// Pulse is what decides when Reconcile runs. A view of the nodes alone gives it.
type Pulse struct {
	// Interval and TriggerInterval are the shortest of the kinds that are enabled. With none, both are 0.
	Interval, TriggerInterval time.Duration
	// State differs after every event: a node up, down, joined or retired, a
	// change of policy or settings, or a queue created short of its target.
	State string
	// Expired counts the grace periods and holds that have run out, and ExpiredAt says when the last did.
	Expired   int
	ExpiredAt time.Time
}

// Pulse takes the cluster's pulse.
func (v *View) Pulse(now time.Time) Pulse {
	pulse := Pulse{State: fmt.Sprint(v.Cluster, v.Head.GetEpoch(), v.Head.GetEvents())}
	for _, node := range v.Nodes {
		pulse.State += fmt.Sprint(" ", node.State, node.Answer != nil && node.Answer.Status.Serving)
	}
	if until := v.Head.GetHoldUntilMs(); until > 0 {
		pulse.expire(time.UnixMilli(until), now)
	}
	downFor := v.DownFor()
	for _, settings := range []*api.ReconcileSettings{v.Head.GetStreams(), v.Head.GetQueues()} {
		if !settings.GetEnabled() {
			continue
		}
		interval, trigger := Milliseconds(settings.IntervalMs), Milliseconds(settings.TriggerIntervalMs)
		if pulse.Interval > 0 {
			interval, trigger = min(interval, pulse.Interval), min(trigger, pulse.TriggerInterval)
		}
		pulse.Interval, pulse.TriggerInterval = interval, trigger
		for _, down := range downFor {
			if settings.ReplaceAfterMs > 0 {
				pulse.expire(now.Add(Milliseconds(settings.ReplaceAfterMs)-down), now)
			}
		}
	}
	return pulse
}

func (p *Pulse) expire(at, now time.Time) {
	if at.After(now) {
		return
	}
	if p.Expired++; at.After(p.ExpiredAt) {
		p.ExpiredAt = at
	}
}

// Milliseconds is a setting as a duration.
func Milliseconds(count int64) time.Duration { return time.Duration(count) * time.Millisecond }
