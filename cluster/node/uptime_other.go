//go:build !linux

package node

import (
	"time"

	"golang.org/x/sys/unix"
)

// getSystemUptime reads CLOCK_MONOTONIC, which on macOS goes on while the machine sleeps.
func getSystemUptime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err) // POSIX requires this clock.
	}
	return time.Duration(now.Nano())
}
