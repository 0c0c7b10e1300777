// Package node wires stores, Raft groups, the catalog, peers and clients into one process.
package node

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"net"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/jonboulle/clockwork"

	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/cluster/store"
)

// Config says what a node is called, and gives it its disks and listeners.
type Config struct {
	Name    string
	Zone    string
	Version string
	Stores  []string
	// Join lists admin addresses through which an empty node joins a cluster.
	Join []string
	// Advertise is where others reach Listener. By default, its own address.
	Advertise string

	// Listener takes admin and peer traffic. HTTP may be nil. The node closes all three.
	Listener net.Listener
	RESP     net.Listener
	HTTP     net.Listener

	// Identity, if set, puts mutual TLS on Listener and Dial, and holds each caller to its role.
	Identity *secure.Identity
	// Passwords, if set, are asked of Redis clients.
	Passwords *secure.Passwords
	// Web guards what HTTP serves. RESP and HTTP must bring their own TLS.
	Web secure.Web

	// MaxQueues is the count of queues at which this node creates no more. Zero leaves only the catalog's limit.
	MaxQueues int

	// ScrubInterval is how often each store is checked in full. ScrubBytesPerSecond bounds the reading
	// of its files, and separately that of its replicas for comparisons. Zero selects the default.
	ScrubInterval       time.Duration
	ScrubBytesPerSecond int

	Limits resp.Limits
	Log    *slog.Logger

	// The outside world. Each is the real thing when left nil.
	Disk   vfs.FS
	Clock  clockwork.Clock
	Dial   secure.Dialer
	Random func() uint64
	// GetUptime reads a monotonic clock that goes on while the machine is suspended. If only Clock is set, it follows Clock.
	GetUptime func() time.Duration
}

func (c *Config) setDefaults() {
	if c.Advertise == "" {
		c.Advertise = c.Listener.Addr().String()
	}
	c.ScrubInterval = cmp.Or(c.ScrubInterval, DefaultScrubInterval)
	c.ScrubBytesPerSecond = cmp.Or(c.ScrubBytesPerSecond, DefaultScrubBytesPerSecond)
	c.Log = cmp.Or(c.Log, slog.Default())
	c.Disk = cmp.Or(c.Disk, store.SystemDisk())
	if clock := c.Clock; c.GetUptime == nil && clock != nil {
		started := clock.Now()
		c.GetUptime = func() time.Duration { return clock.Since(started) }
	} else if c.GetUptime == nil {
		c.GetUptime = getSystemUptime
	}
	c.Clock = cmp.Or(c.Clock, clockwork.NewRealClock())
	if c.Dial == nil {
		c.Dial = secure.DialTCP
	}
	if c.Identity != nil {
		c.Listener, c.Dial = c.Identity.ListenMutual(c.Listener), c.Identity.DialNodes(c.Dial)
	}
	if c.Random == nil {
		c.Random = rand.Uint64 // ChaCha8, seeded by the system.
	}
}
