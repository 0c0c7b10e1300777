// Package multiraft runs many Raft groups on one store.
//
// A Host is one loop. Each pass takes what has arrived, lets every group that
// was touched make progress, and writes all of it with at most one fsync. A
// group with nothing to do has no timers, and in time no Raft instance.
package multiraft

import (
	"container/list"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/time/rate"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

// TickInterval is the grain of every timer in a host.
const TickInterval = 100 * time.Millisecond

const maxSkippedTicks = 4

// Network is how a host reaches other hosts, on its own node too.
type Network interface {
	Send(*wire.Envelope)
	Flush()
	Up(api.NodeID) bool
}

// Registry is the catalog, as the leaders of other groups need it.
type Registry interface {
	// Serving reports whether this node holds a lease.
	Serving() bool
	// IsStoreVerified reports whether the store has been checked against the positions in a current
	// catalog. Until then it may have been rolled back, so no replica on it votes or acknowledges.
	IsStoreVerified() bool
	Epoch() api.Epoch
	// EpochOf is the epoch that the catalog has on record for a group.
	EpochOf(api.GroupID) api.Epoch
	KeepsInSync(name string) bool
	// GetRetentionCommand returns the command that enforces the named queue's retention limits, or nil if it has none.
	GetRetentionCommand(name string) []byte
	// UpdateSet calls done once, from any goroutine: with nil if the update was
	// committed, ErrSetRefused if it was refused, and any other error if unsure.
	UpdateSet(update *api.SetUpdate, done func(error))
}

// ErrSetRefused tells a leader that the catalog no longer listens to it.
var ErrSetRefused = errors.New("the catalog refused the in-sync set")

// ErrStopped is the answer of a host whose loop has ended.
var ErrStopped = errors.New("the node is stopping")

// Config gives a host its place and its surroundings.
type Config struct {
	Node  api.NodeID
	Store api.StoreID
	Disk  *store.Store
	// Catalog makes this the host of the catalog's group, and of no other. That
	// group never sleeps and needs no Registry.
	Catalog bool
	// IsAbstaining reports whether the catalog's replica must count toward no quorum now. Only its host needs it.
	IsAbstaining func() bool
	Registry     Registry
	Network      Network
	Open         func(store.State, *api.Replica) Machine
	Clock        clockwork.Clock
	Random       func() uint64
	Log          *slog.Logger
	// ScrubBytesPerSecond bounds the reads of background comparisons.
	ScrubBytesPerSecond int
	// ReportRollback is called, in the host's loop, when a replica shows that the store has lost synced writes.
	ReportRollback func(store api.StoreID, cause string)
}

// Host runs the groups of one store. Pass and Tick belong to one goroutine; the
// other methods are safe for concurrent use.
type Host struct {
	config Config
	inbox  inbox
	batch  *store.Batch
	// The catalog replica's epoch and members, for other goroutines.
	published atomic.Pointer[api.Replica]
	now       time.Time // When this pass began.

	groups          map[api.GroupID]*group
	filing          filing
	sealed, damaged map[api.GroupID]struct{}
	spoiled         map[api.GroupID]api.ReplicaID // Those whose reads have met damage since the start.
	dirty, spare    []*instance                   // Those with something to do in this pass.
	awake           []*instance                   // Those with timers.
	asleep          list.List                     // The other instances, longest asleep first.
	afterSync       []*wire.Envelope

	// hasReadIndex is set once a leader of the catalog has confirmed a read for this host.
	hasReadIndex bool

	parked       parking
	watches      map[api.GroupID][]watch
	barriers     []*barrier
	transfers    []*transfer
	checksums    []*checksum
	scrubLimiter *rate.Limiter
	scratch      struct{ entry, answer, sessions []byte }
}

// NewHost takes charge of those replicas of a store. All start asleep, and the catalog wakes at the first Tick.
func NewHost(config Config, records []store.Record) *Host {
	writer := store.QueueWriter
	if config.Catalog {
		writer = store.CatalogWriter
	}
	h := &Host{
		config:  config,
		batch:   config.Disk.NewSequencedBatch(writer),
		now:     config.Clock.Now(),
		groups:  make(map[api.GroupID]*group, len(records)),
		sealed:  map[api.GroupID]struct{}{},
		damaged: map[api.GroupID]struct{}{},
		spoiled: map[api.GroupID]api.ReplicaID{},
		parked:  parking{},
		watches: map[api.GroupID][]watch{},

		scrubLimiter: rate.NewLimiter(rate.Limit(config.ScrubBytesPerSecond), checksumBytesPerPass),
	}
	h.inbox.open()
	for _, record := range records {
		h.groups[record.Replica.Group] = &group{Record: record}
		if record.Replica.Seal != 0 {
			h.sealed[record.Replica.Group] = struct{}{}
		}
		if record.Replica.Damage != "" {
			h.damaged[record.Replica.Group] = struct{}{}
		}
	}
	h.publishCatalog()
	return h
}

// Run makes passes until ctx ends or the store fails, and returns that failure.
func (h *Host) Run(ctx context.Context) error {
	ticker := h.config.Clock.NewTicker(TickInterval)
	defer ticker.Stop()
	var err error
	for skipped := 0; err == nil && ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-ticker.Chan():
			// A host that is behind catches up first, or it would take its own delay for its peers' silence.
			if skipped++; skipped > maxSkippedTicks || !h.inbox.crowded() {
				skipped, err = 0, h.Tick()
			}
		case <-h.inbox.ready:
			err = h.Pass()
		}
	}
	h.Stop(err)
	return err
}

// Stop ends the host's work, for good. Cause is the store's failure, if any.
func (h *Host) Stop(cause error) {
	for _, t := range h.transfers {
		t.finish(h)
	}
	for _, c := range h.checksums {
		h.batch.Fail(c.cursor.Close())
	}
	h.inbox.close(cause)
}

// Abandon releases all who wait on a host whose store has failed, even if its loop is stuck in that store.
func (h *Host) Abandon(cause error) { h.inbox.close(cause) }

// Busy reports whether a pass would find work.
func (h *Host) Busy() bool { return len(h.dirty) > 0 || h.findDueChecksum() >= 0 || h.inbox.waiting() }

// Tick runs the timers. The work that they find is left to the next pass.
func (h *Host) Tick() error {
	return h.guard(func() {
		h.now = h.config.Clock.Now()
		h.tickGroups()
		h.evict()
		h.expireParked()
		h.retryBarriers()
		h.inbox.ready.Ring()
	})
}

// Pass does one round of work. After an error the host is of no more use.
func (h *Host) Pass() error {
	return h.guard(func() {
		h.now = h.config.Clock.Now()
		orders, envelopes := h.inbox.take()
		for _, order := range orders {
			order()
		}
		for _, e := range envelopes {
			h.receive(e)
		}
		h.requestBarriers()
		h.process()
		h.publishCatalog()
		h.sendChunks()
		h.advanceChecksums()
		h.config.Network.Flush()
		if h.Busy() {
			h.inbox.ready.Ring()
		}
	})
}

// process takes every touched group through one Raft round, around one write.
func (h *Host) process() {
	round := h.dirty
	h.dirty = h.spare[:0]
	for _, in := range round {
		in.prepare()
	}
	h.config.Network.Flush() // Followers write while this store does.
	runtime.Gosched()        // Else the goroutines that send could wait behind the one that blocks in fsync.
	h.must(h.batch.Commit())
	for _, e := range h.afterSync {
		h.config.Network.Send(e)
	}
	clear(h.afterSync)
	h.afterSync = h.afterSync[:0]
	for _, in := range round {
		in.advance()
	}
	h.releaseBarriers()
	clear(round)
	h.spare = round
}

// storeFailure unwinds a pass. The Raft library has no other way to report a failed read.
type storeFailure struct{ error }

func (h *Host) must(err error) {
	if err != nil {
		panic(storeFailure{err})
	}
}

func (h *Host) guard(work func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case storeFailure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}
