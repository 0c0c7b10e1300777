package worker

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
)

func at(second int) time.Time { return time.Unix(1_000_000+int64(second), 0) }

func pulse(state string) plan.Pulse {
	return plan.Pulse{Interval: time.Hour, TriggerInterval: 10 * time.Second, State: state}
}

// quiet is an alarm whose first look has been followed by a pass.
func quiet(t *testing.T) *alarm {
	a := &alarm{}
	a.note(pulse("calm"), at(-100))
	require.True(t, a.rings(at(-90)), "a worker that starts may have missed events")
	a.passStarted(at(-90))
	require.False(t, a.rings(at(0)))
	return a
}

func TestSteadyEventsDoNotPostponeAPass(t *testing.T) {
	a := quiet(t)
	var passes []int
	for second := range 35 {
		if a.note(pulse(fmt.Sprint(second)), at(second)); a.rings(at(second)) {
			passes = append(passes, second)
			a.passStarted(at(second).Add(time.Millisecond))
		}
	}
	require.Equal(t, []int{10, 21, 32}, passes)
}

func TestOnlyAPassAfterTheLastEventCounts(t *testing.T) {
	a := quiet(t)
	a.note(pulse("down"), at(0))
	a.note(pulse("up"), at(5))
	a.passStarted(at(3))
	require.True(t, a.rings(at(10)))
	a.passStarted(at(6))
	require.False(t, a.rings(at(10)))
}

func TestExpiryRingsAtOnceAndOnlyOnce(t *testing.T) {
	a, expired := quiet(t), pulse("calm")
	expired.Expired, expired.ExpiredAt = 1, at(0)
	a.note(expired, at(1))
	require.True(t, a.rings(at(1)))
	a.passStarted(at(1))
	a.note(expired, at(2))
	require.False(t, a.rings(at(100)))
}

func TestNothingRingsWhileDisabled(t *testing.T) {
	a := quiet(t)
	a.note(plan.Pulse{State: "disabled"}, at(0))
	require.False(t, a.rings(at(100)))
}
