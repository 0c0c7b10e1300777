package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

const (
	// Temporal's schedules count in seconds.
	minIntervalMs = 1000
	// MaxSettingDuration bounds interval, trigger_interval and replace_after.
	MaxSettingDuration = 365 * 24 * time.Hour
	// MaxHoldDuration keeps a mistyped hold from disabling automatic repair for good.
	MaxHoldDuration = 7 * 24 * time.Hour
	// holdClockTolerance is how far the clock of a hold's caller may be ahead.
	holdClockTolerance = time.Hour
)

// CheckConfigureLimits rejects a command that exceeds MaxHoldDuration or MaxSettingDuration. A node calls it before
// it proposes the command. Applying does not, since logged commands above these limits must apply as they first did.
func CheckConfigureLimits(command *api.Configure, now time.Time) error {
	if command.GetHoldUntilMs() > now.Add(MaxHoldDuration+holdClockTolerance).UnixMilli() {
		return fmt.Errorf("a hold lasts at most %.0fh, but this one ends at %s and the node's clock reads %s; give a shorter one, or correct the clock",
			MaxHoldDuration.Hours(), time.UnixMilli(command.GetHoldUntilMs()).UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	for _, settings := range []interface {
		GetIntervalMs() int64
		GetTriggerIntervalMs() int64
		GetReplaceAfterMs() int64
	}{command.GetStreams(), command.GetQueues(), command.GetStreamsPatch(), command.GetQueuesPatch()} {
		longestMs := max(settings.GetIntervalMs(), settings.GetTriggerIntervalMs(), settings.GetReplaceAfterMs())
		if longestMs > MaxSettingDuration.Milliseconds() {
			return fmt.Errorf("interval, trigger_interval and replace_after may be at most %.0fh, not %d ms", MaxSettingDuration.Hours(), longestMs)
		}
	}
	return nil
}

func (e *editor) configure(command *api.Configure) error {
	streams := patchSettings(cmp.Or(command.Streams, e.Head().Streams), command.StreamsPatch)
	queues := patchSettings(cmp.Or(command.Queues, e.Head().Queues), command.QueuesPatch)
	if err := cmp.Or(validateSettings(streams), validateSettings(queues)); err != nil {
		return err
	}
	e.editHead(func(head *api.Head) {
		head.Streams, head.Queues = streams, queues
		if command.HoldUntilMs != nil {
			head.HoldUntilMs = command.GetHoldUntilMs()
		}
	})
	return nil
}

// patchSettings returns settings with the fields that patch has. It modifies neither argument.
func patchSettings(settings *api.ReconcileSettings, patch *api.ReconcileSettingsPatch) *api.ReconcileSettings {
	if patch == nil {
		return settings
	}
	patched := proto.CloneOf(settings)
	patched.Enabled = *cmp.Or(patch.Enabled, &settings.Enabled)
	patched.AutoRemove = *cmp.Or(patch.AutoRemove, &settings.AutoRemove)
	patched.IntervalMs = *cmp.Or(patch.IntervalMs, &settings.IntervalMs)
	patched.TriggerIntervalMs = *cmp.Or(patch.TriggerIntervalMs, &settings.TriggerIntervalMs)
	patched.TargetGroupSize = *cmp.Or(patch.TargetGroupSize, &settings.TargetGroupSize)
	patched.ReplaceAfterMs = *cmp.Or(patch.ReplaceAfterMs, &settings.ReplaceAfterMs)
	return patched
}

func validateSettings(settings *api.ReconcileSettings) error {
	switch {
	case settings.TargetGroupSize < 1 || settings.TargetGroupSize > api.MaxGroupSize:
		return fmt.Errorf("target_group_size is %d; give 1 to %d", settings.TargetGroupSize, api.MaxGroupSize)
	case settings.IntervalMs < minIntervalMs:
		return errors.New("interval must be at least 1s")
	case settings.TriggerIntervalMs < 0:
		return errors.New("trigger_interval cannot be negative")
	case settings.ReplaceAfterMs < 0:
		return errors.New("replace_after cannot be negative; 0 means never")
	}
	return nil
}
