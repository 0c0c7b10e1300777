package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/internal/simulation/check"
)

// shortScrubInterval is that of the seeds that scrub. The others keep the default, which no seed reaches.
const shortScrubInterval = 6 * time.Second

// flipBitInTable corrupts a table, which no start reads in full. Two other machines may then die before a scrub finds it.
func (s *simulator) flipBitInTable(random *rand.Rand) {
	m := pick(random, s.machines...)
	if m.process == nil || m.isBeingCopied || s.losses >= s.getMaxLosses() {
		return
	}
	m.halt(false)
	m.start() // A start writes the write-ahead log to a table.
	time.Sleep(between(random, 200*time.Millisecond, time.Second))
	if m.process == nil || m.process.node == nil || m.isBeingCopied || !s.mayLose() {
		return
	}
	s.recordFault("bit flip in a table", m)
	where, err := m.disk.FlipBit(pick(random, m.stores...)+"/db", ".sst")
	m.flipped, m.process.mayCacheCorruptBlock = true, true
	s.logf("%s has a bit flipped: %s", m.name, where)
	s.reportViolation(err)
	if oneIn(random, 2) {
		m.halt(false)
		m.start()
	}
	if oneIn(random, 2) && s.faultPhase.Err() == nil {
		s.lose(random, s.pickOthers(random, m, 2))
	}
}

// divergeReplica changes one replica's state under valid checksums.
func (s *simulator) divergeReplica(random *rand.Rand) {
	m := pick(random, s.machines...)
	if s.hasDiverged || m.process == nil || m.flipped {
		return
	}
	m.halt(false)
	defer m.start()
	// The edit is made on a copy, so that it takes no simulated time in which another fault could meet an open store.
	dir, files := pick(random, m.stores...), m.disk.Snapshot(100)
	name, err := s.addStrayKey(random, files, dir)
	if err != nil {
		s.logf("no replica of %s diverges: %v", m.name, err)
		return
	}
	s.hasDiverged = true
	s.recordFault("replica diverged", m)
	s.logf("the replica of %s on %s diverges", name, m.name)
	s.reportViolation(m.disk.Restore(files, dir))
}

// addStrayKey writes a key that no command reads, since clients of a divergent leader could otherwise be told anything.
// It picks a queue with a target of three voters: with an even number, no quorum need agree on one checksum.
func (s *simulator) addStrayKey(random *rand.Rand, files vfs.FS, dir string) (queue string, err error) {
	opened, err := store.Open(dir, store.Options{Disk: files, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	records, err := opened.Records()
	records = slices.DeleteFunc(records, func(r store.Record) bool {
		hasDefaultSize := s.lastingVoters == defaultTargetSize || slices.Contains(s.passing, r.Replica.Name) || slices.Contains(s.lasting[:s.quorumAcks], r.Replica.Name)
		return r.Replica.Group == api.CatalogGroup || !hasDefaultSize
	})
	if err != nil || len(records) == 0 {
		return "", errors.Join(err, fmt.Errorf("store %s has no suitable replica", dir))
	}
	replica, batch := pick(random, records...).Replica, opened.NewBatch()
	batch.RequireSync()
	err = batch.Update(replica.Data, func(state store.State) { state.Set([]byte("stray"), []byte{1}) })
	return replica.Name, errors.Join(err, batch.Commit())
}

// waitForScrub heals until a whole scrub has passed over the corrupted machines and found nothing more to repair.
func (s *simulator) waitForScrub() error {
	isCorrupted := s.hasDiverged || slices.ContainsFunc(s.machines, func(m *machine) bool { return m.flipped })
	if s.scrubInterval == 0 || !isCorrupted {
		return nil
	}
	s.report.Checks["no corruption after a scrub"]++
	const maxAttempts = 6
	for range maxAttempts {
		if _, err := s.heal(); err != nil {
			return err
		}
		// A scrub skips the replicas that were compared in the half interval before it.
		time.Sleep(s.scrubInterval*3/2 + 2*time.Second)
		var health plan.Health
		err := s.withView(func(_ context.Context, _ *client.Client, view *plan.View) error {
			health = view.Status().Health
			return nil
		})
		if err == nil && health == plan.Healthy {
			return nil
		}
	}
	return fmt.Errorf("each of %d scrubs left the cluster unhealthy again", maxAttempts)
}

// findUnreadable returns those of the sealed replicas that claim to be sound, and that their process cannot have read.
func (s *simulator) findUnreadable(sealed []*api.Report) (unreadable []api.ReplicaID) {
	corrupted := slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool {
		return !m.flipped || m.process == nil || m.process.mayCacheCorruptBlock
	})
	disks, _ := s.readDisks(corrupted) // A store that does not open has sealed nothing.
	for _, report := range sealed {
		if report.Damage == "" && disks.IsUnreadable(report.Replica) {
			unreadable = append(unreadable, report.Replica)
		}
	}
	s.reportViolation(disks.Close())
	return unreadable
}

// checkAudit checks that no lossless verdict stands whose survivor turned out to be corrupt.
func (s *simulator) checkAudit(ctx context.Context, cluster *client.Client) error {
	if len(s.refutedDecisions) == 0 {
		return nil
	}
	s.report.Checks["verdict lowered"]++
	probed, err := cluster.Probe(ctx)
	if err != nil {
		return err
	}
	audits, err := cluster.ReadAudit(ctx, probed, "")
	return errors.Join(err, check.VerifyVerdictsLowered(s.refutedDecisions, audits))
}
