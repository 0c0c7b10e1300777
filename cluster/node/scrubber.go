package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/store"
)

// The defaults of Config.ScrubInterval and Config.ScrubBytesPerSecond. They cover 675 GiB a store.
const (
	DefaultScrubInterval       = 24 * time.Hour
	DefaultScrubBytesPerSecond = 8 << 20
)

const (
	scrubPollInterval = time.Second
	// An overdue scrub leaves a node this long to catch up after a start.
	scrubStartDelay = 10 * time.Minute
	// Comparisons that did not finish are tried again after this long.
	scrubRetryInterval = 15 * time.Second
	scrubBurstBytes    = 1 << 20
	// A comparison wakes its queue. It is charged this much for that, which by default bounds it to 32 queues a second.
	comparisonCostBytes = 256 << 10
	maxComparisonBatch  = 16
	comparisonTimeout   = 15 * time.Second
)

// scrubber checks one store in full, once in each interval: it reads the
// store's files, and then has each of its replicas compared with the group's others.
type scrubber struct {
	n       *Node
	disk    *disk
	limiter *rate.Limiter
	dueAt   time.Time
	// startedAt is when the files were last read. The scrub is complete once uncompared is empty.
	startedAt  time.Time
	uncompared []api.GroupID
	// damagedSpans wait until every replica in them has been replaced.
	damagedSpans []store.DamagedSpan
}

func newScrubber(n *Node, d *disk) *scrubber {
	interval, now := n.config.ScrubInterval, n.config.Clock.Now()
	remaining := time.UnixMilli(d.scrubbedMs.Load()).Add(interval).Sub(now)
	return &scrubber{
		n: n, disk: d, limiter: rate.NewLimiter(rate.Limit(n.config.ScrubBytesPerSecond), scrubBurstBytes),
		dueAt: now.Add(min(max(remaining, scrubStartDelay), interval)),
	}
}

// isScrubOverdue reports whether the store's scrub is more than an interval late. A node that has just started has had no chance.
func (n *Node) isScrubOverdue(d *disk) bool {
	interval := n.config.ScrubInterval
	return n.standing.getUptime() > 2*interval && n.config.Clock.Since(time.UnixMilli(d.scrubbedMs.Load())) > 2*interval
}

func (s *scrubber) runIfDue(ctx context.Context) {
	config := s.n.config
	s.exciseReplacedSpans(ctx)
	if config.Clock.Now().Before(s.dueAt) || !s.n.standing.serving() || s.disk.full.Load() { // A scrub ends with a flush, which needs space.
		return
	}
	var err error
	if len(s.uncompared) == 0 || config.Clock.Since(s.startedAt) > max(config.ScrubInterval, 4*scrubRetryInterval) {
		err = s.scrubFiles(ctx)
	}
	if err == nil {
		err = s.compareReplicas(ctx)
	}
	now := config.Clock.Now()
	s.dueAt = now.Add(min(scrubRetryInterval, config.ScrubInterval))
	switch {
	case errors.Is(err, store.ErrDamaged):
		s.disk.Fail(err)
	case err != nil && ctx.Err() == nil:
		config.Log.Warn("a scrub was interrupted, and will be repeated", "store", s.disk.Dir(), "cause", err)
	case err == nil && len(s.uncompared) == 0:
		s.dueAt = s.startedAt.Add(config.ScrubInterval)
		s.disk.Fail(s.n.disks.recordScrub(s.disk, now))
	}
}

// throttle waits until that many bytes may be read.
func (s *scrubber) throttle(ctx context.Context, byteCount int) error {
	clock := s.n.config.Clock
	var delay time.Duration
	for now := clock.Now(); byteCount > 0; byteCount -= scrubBurstBytes {
		delay = s.limiter.ReserveN(now, min(byteCount, scrubBurstBytes)).DelayFrom(now)
	}
	select {
	case <-ctx.Done():
	case <-clock.After(delay):
	}
	return ctx.Err()
}

func (s *scrubber) scrubFiles(ctx context.Context) error {
	startedAt := s.n.config.Clock.Now()
	s.uncompared, s.damagedSpans = nil, nil
	throttle := func(byteCount int) error { return s.throttle(ctx, byteCount) }
	err := s.disk.ScrubFiles(ctx, throttle, func(span store.DamagedSpan) (err error) {
		s.n.config.Log.Error("a scrub found a damaged table", "store", s.disk.Dir(), "cause", span.Cause)
		s.damagedSpans = append(s.damagedSpans, span)
		for _, host := range s.n.listHostsOn(s.disk) {
			err = errors.Join(err, host.Edit(ctx, func(e multiraft.Editor) { e.MarkSpanCorrupt(span) }))
		}
		return err
	})
	if err != nil {
		return err
	}
	var groups []api.GroupID
	for _, host := range s.n.listHostsOn(s.disk) {
		found, err := look(ctx, host, multiraft.Editor.Groups) // In map order, so that nodes seldom start on the same group.
		if err != nil {
			return err
		}
		groups = append(groups, found...)
	}
	s.startedAt, s.uncompared = startedAt, groups
	return nil
}

// compareReplicas leaves in s.uncompared the groups whose comparison did not succeed.
func (s *scrubber) compareReplicas(ctx context.Context) error {
	var failed []api.GroupID
	var differingCount uint64
	defer func() { s.uncompared = append(s.uncompared, failed...) }()
	for len(s.uncompared) > 0 {
		s.exciseReplacedSpans(ctx)
		changes, byteCount, err := s.takeBatch(ctx)
		for _, change := range changes {
			failed = append(failed, change.Group)
		}
		if err == nil {
			err = s.throttle(ctx, len(changes)*comparisonCostBytes)
		}
		if err != nil {
			return err
		}
		// Other nodes' comparisons share each store's rate.
		timeout := comparisonTimeout + 8*time.Duration(byteCount/uint64(s.n.config.ScrubBytesPerSecond))*time.Second
		results, err := s.n.gateway.ChangeMembers(ctx, changes, timeout)
		if err != nil {
			return err
		}
		failed = failed[:len(failed)-len(changes)]
		for i, result := range results {
			if result.Outcome == api.ChangeResult_REFUSED {
				differingCount++
				s.n.config.Log.Error("a scrub found that replicas differ; one that differs from a quorum is replaced",
					"queue", s.n.catalog.Queue(changes[i].Group).GetName(), "group", changes[i].Group, "cause", result.Cause)
			}
			if result.Outcome != api.ChangeResult_DONE && result.Outcome != api.ChangeResult_DELETED {
				failed = append(failed, changes[i].Group)
			}
		}
	}
	s.disk.differingCount.Store(differingCount)
	return nil
}

// takeBatch takes groups from s.uncompared, and returns a comparison for each that needs one, with their total size.
func (s *scrubber) takeBatch(ctx context.Context) (changes []*api.Change, byteCount uint64, err error) {
	count := min(len(s.uncompared), maxComparisonBatch)
	batch := s.uncompared[:count]
	// Each member's node scrubs, and one comparison serves them all.
	recent := s.startedAt.Add(-s.n.config.ScrubInterval / 2)
	type comparison struct {
		change    *api.Change
		byteCount uint64
	}
	for _, host := range s.n.listHostsOn(s.disk) {
		needed, err := look(ctx, host, func(e multiraft.Editor) (needed []comparison) {
			for _, id := range batch {
				replica := e.Replica(id)
				if replica != nil && replica.Damage == "" && replica.Members.Len() > 1 && e.GetMatchTime(id).Before(recent) {
					needed = append(needed, comparison{&api.Change{Group: id, Epoch: replica.Epoch, Verify: true, Background: true}, e.Mark(id).GetBytes()})
				}
			}
			return needed
		})
		if err != nil {
			return nil, 0, err
		}
		for _, c := range needed {
			changes, byteCount = append(changes, c.change), byteCount+c.byteCount
		}
	}
	s.uncompared = s.uncompared[count:]
	return changes, byteCount, nil
}

// exciseReplacedSpans deletes each damaged span once it holds nothing but parts of corrupt copies that replication has replaced.
func (s *scrubber) exciseReplacedSpans(ctx context.Context) {
	s.damagedSpans = slices.DeleteFunc(s.damagedSpans, func(span store.DamagedSpan) bool {
		excised, err := exciseIfUnused(ctx, s.n.listHostsOn(s.disk), span, func() (bool, error) {
			copies, err := s.disk.Quarantined()
			if err != nil || slices.ContainsFunc(copies, func(kept *api.Quarantined) bool { return s.isNeeded(kept, span) }) {
				return false, err
			}
			return true, s.disk.Excise(ctx, span)
		})
		if err != nil && ctx.Err() == nil {
			s.n.config.Log.Warn("cannot delete a damaged part of a table; the next scrub tries again", "store", s.disk.Dir(), "cause", err)
		}
		return excised
	})
}

// isNeeded reports whether a quarantined copy has data in the span that may exist nowhere else.
func (s *scrubber) isNeeded(kept *api.Quarantined, span store.DamagedSpan) bool {
	replica := kept.Replica
	epoch := s.n.catalog.Queue(replica.Group).GetEpoch()
	if replica.Group == api.CatalogGroup {
		epoch = s.n.catalog.Head().GetEpoch()
	}
	isReplaced := replica.Damage != "" && replica.DamageKind == api.DamageKind_DAMAGE_KIND_CORRUPT && (epoch == replica.Epoch || s.n.catalog.Deleted(replica.Group))
	return !isReplaced && span.OverlapsRecord(store.Record{Replica: replica, Progress: kept.Progress})
}

// exciseIfUnused calls excise if no host has data in the span. It holds all their loops meanwhile, so that none puts any there.
func exciseIfUnused(ctx context.Context, hosts []*multiraft.Host, span store.DamagedSpan, excise func() (bool, error)) (bool, error) {
	if len(hosts) == 0 {
		return excise()
	}
	type outcome struct {
		excised bool
		err     error
	}
	last := len(hosts) - 1 // The catalog's host is first, and is held for the shortest time.
	result, err := look(ctx, hosts[last], func(e multiraft.Editor) (result outcome) {
		if !e.UsesSpan(span) {
			result.excised, result.err = exciseIfUnused(ctx, hosts[:last], span, excise)
		}
		return result
	})
	return result.excised, errors.Join(err, result.err)
}
