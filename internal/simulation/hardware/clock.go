// Package hardware is a simulated machine's clock, disks and processor, and the ways in which they fail.
package hardware

import (
	"time"
	"unsafe"

	"github.com/jonboulle/clockwork"
)

// Processor lets a process be paused. It stops at its next use of a clock, a disk or the network.
type Processor struct{ resumed chan struct{} }

// Pause does nothing to a process that is paused already.
func (p *Processor) Pause() {
	if p.resumed == nil {
		p.resumed = make(chan struct{})
	}
}

// Resume does nothing to a process that runs.
func (p *Processor) Resume() {
	if p.resumed != nil {
		close(p.resumed)
		p.resumed = nil
	}
}

// Awake returns once the process is not paused.
func (p *Processor) Awake() {
	for p.resumed != nil {
		<-p.resumed
	}
}

// Clock runs at its own rate, and its time of day can jump. Its monotonic reading never does.
type Clock struct {
	clockwork.Clock
	// Offset is how far the time of day is from the truth.
	Offset time.Duration

	processor *Processor
	rate      float64
	started   time.Time
}

// NewClock makes a clock that counts rate seconds in each true one.
func NewClock(processor *Processor, rate float64) *Clock {
	return &Clock{Clock: clockwork.NewRealClock(), processor: processor, rate: rate, started: time.Now()}
}

// Now gives both readings.
func (c *Clock) Now() time.Time {
	c.processor.Awake()
	now := time.Now()
	return withMonotonic(now.Add(c.Offset), time.Duration(float64(now.Sub(c.started))*c.rate))
}

// Since goes by the monotonic reading, if t has one.
func (c *Clock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Until goes by the monotonic reading, if t has one.
func (c *Clock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

// After waits at the clock's rate.
func (c *Clock) After(d time.Duration) <-chan time.Time { return time.After(c.truly(d)) }

// NewTicker ticks at the clock's rate.
func (c *Clock) NewTicker(d time.Duration) clockwork.Ticker { return c.Clock.NewTicker(c.truly(d)) }

func (c *Clock) truly(d time.Duration) time.Duration { return time.Duration(float64(d) / c.rate) }

// withMonotonic lays out a time.Time by hand, since package time has no way to set the two readings apart.
func withMonotonic(wall time.Time, monotonic time.Duration) time.Time {
	const hasMonotonic, nanosecondBits, from1885To1970 = 1 << 63, 30, 2682288000
	laidOut := struct {
		wall      uint64
		monotonic time.Duration
		location  *time.Location
	}{hasMonotonic | uint64(wall.Unix()+from1885To1970)<<nanosecondBits | uint64(wall.Nanosecond()), monotonic, time.Local}
	return *(*time.Time)(unsafe.Pointer(&laidOut))
}
