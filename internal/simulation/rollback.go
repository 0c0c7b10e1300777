package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/wire"
	"github.com/requorum/requorum/internal/simulation/check"
	"github.com/requorum/requorum/internal/simulation/hardware"
	"github.com/requorum/requorum/internal/simulation/network"
)

// cloneSuffix follows a machine's name in that of the host that runs a copy of its stores.
const cloneSuffix = "-clone"

// backup is a copy of some of a machine's stores.
type backup struct {
	files  vfs.FS
	stores []check.StoreCopy
}

func (b backup) isBehind(positions []*api.StorePosition) bool {
	return !slices.ContainsFunc(b.stores, func(store check.StoreCopy) bool { return !store.IsBehind(positions) })
}

// takeBackup copies the stores in dirs, as a snapshot of the running machine or after a clean stop.
func (m *machine) takeBackup(dirs []string, stopsFirst bool) (b backup, err error) {
	if stopsFirst {
		m.stayOff(func() {
			m.stop()
			b.files = m.disk.Snapshot(100)
		})
	} else {
		b.files = m.disk.Snapshot(pick(m.simulator.random, 0, 100))
	}
	for _, dir := range dirs {
		store, err := check.ReadStoreCopy(b.files, dir)
		if err != nil {
			return backup{}, err
		}
		b.stores = append(b.stores, store)
	}
	m.simulator.logf("%s has %v copied", m.name, dirs)
	return b, nil
}

// restoreBackup replaces the stores of a machine that is off.
func (m *machine) restoreBackup(b backup) {
	for _, store := range b.stores {
		m.simulator.reportViolation(m.disk.Restore(b.files, store.Dir))
		m.copiedStores = append(m.copiedStores, store.Dir)
		m.rolledBack = append(m.rolledBack, store.Replicas...)
	}
}

// prepareRollback takes a backup of m, and waits until restoring it would be outside the window in which a rollback
// cannot be detected: the catalog copy of every machine must record a later position of each store. On success it
// has used one of the seed's store losses. The caller must clear m.isBeingCopied.
func (s *simulator) prepareRollback(random *rand.Rand, m *machine, dirs []string) (backup, bool) {
	m.isBeingCopied = true
	b, err := m.takeBackup(dirs, oneIn(random, 3))
	if err != nil { // The store is new, or has failed.
		return backup{}, false
	}
	cluster, _ := s.connect("backup-operator")
	defer func() { _ = cluster.Close() }()
	unaware := slices.Clone(s.machines)
	for len(unaware) > 0 && s.faultPhase.Err() == nil {
		time.Sleep(400 * time.Millisecond)
		unaware = slices.DeleteFunc(unaware, func(other *machine) bool { return b.isBehind(readRecordedPositions(cluster, other)) })
	}
	return b, len(unaware) == 0 && s.mayLose()
}

// readRecordedPositions returns the store positions in m's own copy of the catalog, or nil if m does not respond.
func readRecordedPositions(cluster *client.Client, m *machine) (positions []*api.StorePosition) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	_ = cluster.At(ctx, m.address(), func(ctx context.Context, admin api.AdminClient) error {
		stream, err := admin.ReadCatalog(ctx, &api.ReadCatalogRequest{})
		if err != nil {
			return err
		}
		return client.Receive(stream, func(part *api.CatalogPart) { positions = append(positions, part.StorePositions...) })
	})
	return positions
}

// pickMachineToCopy returns nil unless the seed may lose a store, and has copied none.
func (s *simulator) pickMachineToCopy(random *rand.Rand) *machine {
	m := pick(random, s.machines...)
	isCopied := func(other *machine) bool { return other.isBeingCopied || len(other.copiedStores) > 0 }
	if m.flipped || s.losses >= s.getMaxLosses() || slices.ContainsFunc(s.machines, isCopied) {
		return nil
	}
	return m
}

// restoreStores puts back an earlier copy of one or all of a machine's stores. Two other machines may die just before or after.
func (s *simulator) restoreStores(random *rand.Rand) {
	m := s.pickMachineToCopy(random)
	if m == nil {
		return
	}
	defer func() { m.isBeingCopied = false }()
	dirs := pick(random, m.stores, []string{pick(random, m.stores...)})
	b, isPrepared := s.prepareRollback(random, m, dirs)
	if !isPrepared {
		return
	}
	if oneIn(random, 2) {
		others := s.pickOthers(random, m, 2)
		delay, loseRandom := pick(random, 0, between(random, 0, 200*time.Millisecond)), s.fork()
		s.recordFault("machines lost around a restore", others...)
		s.tasks.Go(func() {
			time.Sleep(delay)
			s.lose(loseRandom, others)
		})
	}
	if len(dirs) < len(m.stores) {
		s.recordFault("one store restored", m)
	} else {
		s.recordFault("all stores restored", m)
	}
	m.halt(oneIn(random, 2))
	m.stayOff(func() {
		m.restoreBackup(b)
		time.Sleep(between(random, 0, 100*time.Millisecond))
	})
}

// startClone runs a second process on a copy of all of m's stores, on another host.
func (m *machine) startClone(b backup) {
	s := m.simulator
	m.clone = &machine{simulator: s, name: m.name + cloneSuffix, zone: m.zone, stores: m.stores, disk: hardware.NewDisk(s.fork(), s.syncTime), original: m}
	m.clone.restoreBackup(b)
	m.clone.start()
}

// cloneNode starts a clone beside the original. Later it is discarded, or the original is killed and the clone's disk replaces it.
func (s *simulator) cloneNode(random *rand.Rand) {
	m := s.pickMachineToCopy(random)
	if m == nil {
		return
	}
	defer func() { m.isBeingCopied = false }()
	b, isPrepared := s.prepareRollback(random, m, m.stores)
	if !isPrepared {
		return
	}
	s.recordFault("node cloned", m)
	m.copiedStores = m.stores // Peers may see the clone's start, which the original's history lacks.
	m.startClone(b)
	clone := m.clone
	s.waitFaultDuration(random)
	if oneIn(random, 3) {
		clone.halt(true)
		m.clone = nil
		m.start() // Peers may have admitted the clone, and rejected the original.
		return
	}
	s.recordFault("original of a clone killed", m)
	m.halt(oneIn(random, 2))
	m.stayOff(func() {
		clone.start()
		s.waitFaultDuration(random)
		clone.halt(false)
		m.clone, b.files = nil, clone.disk.Snapshot(100)
		m.restoreBackup(b)
	})
}

// checkCloneIsRejected starts an up-to-date clone. It needs a cluster without faults, where every peer is connected to the original.
func (s *simulator) checkCloneIsRejected(m *machine) error {
	b, err := m.takeBackup(m.stores, false)
	if err != nil {
		return err
	}
	s.recordFault("node cloned with no other fault", m)
	m.startClone(b)
	time.Sleep(500 * time.Millisecond)
	clone := m.clone
	isRunning := clone.process != nil
	clone.halt(true)
	m.clone = nil
	if isRunning || m.process == nil {
		return fmt.Errorf("clone: of two processes for %s, the second must stop and the first go on; second runs: %t, first runs: %t", m.name, isRunning, m.process != nil)
	}
	return nil
}

// restoreBeforeCatalogRecords rolls m back as soon as every peer has been sent a later position. It
// needs a cluster without faults, since the peers' memory may be the only evidence.
func (s *simulator) restoreBeforeCatalogRecords(m *machine) error {
	b, err := m.takeBackup(m.stores[:1], false)
	if err != nil {
		return err
	}
	informed := map[network.Host]bool{}
	s.trap = func(link network.Link, message *wire.Envelope) {
		sent := &api.StorePositions{}
		if link.From == m.name && message.Kind == wire.Positions {
			err = errors.Join(err, proto.Unmarshal(message.Body, sent))
			informed[link.To] = informed[link.To] || b.isBehind(sent.Positions)
		}
	}
	isUninformed := func(peer *machine) bool { return peer != m && !informed[peer.name] }
	for deadline := time.Now().Add(time.Second); slices.ContainsFunc(s.machines, isUninformed) && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	s.trap = nil
	if err != nil || slices.ContainsFunc(s.machines, isUninformed) || !s.mayLose() {
		return err
	}
	s.recordFault("store restored with no other fault", m)
	m.halt(false) // What it has sent still arrives.
	m.restoreBackup(b)
	m.start()
	time.Sleep(300 * time.Millisecond)
	return nil
}

// checkPositionIsRecorded checks that a cluster without faults records the position of m's stores in about a second.
func (s *simulator) checkPositionIsRecorded(m *machine) error {
	const recordTimeout = 1500 * time.Millisecond
	b, err := m.takeBackup(m.stores, false)
	time.Sleep(recordTimeout)
	cluster, _ := s.connect("backup-operator")
	positions := readRecordedPositions(cluster, m)
	s.report.Checks["store position recorded"]++
	for _, store := range b.stores {
		if !store.IsRecorded(positions) {
			err = errors.Join(err, fmt.Errorf("store position: the catalog lacks %v of %s%s after %s", store.Position, m.name, store.Dir, recordTimeout))
		}
	}
	return errors.Join(err, cluster.Close())
}

// runFaultFreeCopy makes, in some seeds, one of the copies that can be judged only while no other fault is active.
func (s *simulator) runFaultFreeCopy(random *rand.Rand) {
	m := pick(random, s.machines...)
	switch random.IntN(12) {
	case 0:
		time.Sleep(500 * time.Millisecond) // All peers connect.
		s.reportViolation(s.checkCloneIsRejected(m))
	case 1:
		s.reportViolation(s.restoreBeforeCatalogRecords(m))
	case 2:
		time.Sleep(100 * time.Millisecond) // Clients write.
		s.reportViolation(s.checkPositionIsRecorded(m))
	}
}

// checkSender reports a vote or an acknowledgement by a replica that was rolled back.
func (s *simulator) checkSender(host network.Host, message *wire.Envelope) {
	m := s.machine(host)
	if m.name != host {
		m = m.clone
	}
	if len(s.report.Violations) == 0 { // One such replica sends hundreds.
		s.reportViolation(check.VerifyAbstains(string(host), m.rolledBack, message))
	}
}
