package node

import (
	"time"

	"golang.org/x/sys/unix"
)

// getSystemUptime reads CLOCK_BOOTTIME. Go's monotonic clock stops while the machine is suspended, so a lease on it would outlive its time.
func getSystemUptime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		panic(err) // Every kernel that Go runs on has this clock.
	}
	return time.Duration(now.Nano())
}
