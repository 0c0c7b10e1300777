package simulation

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/requorum/requorum/internal/simulation/hardware"
	"github.com/requorum/requorum/internal/simulation/network"
)

func (s *simulator) recordFault(kind string, targets ...*machine) {
	s.report.Faults[kind]++
	s.logf("FAULT %s %v", kind, names(targets))
}

func names(machines []*machine) (hosts []network.Host) {
	for _, m := range machines {
		hosts = append(hosts, m.name)
	}
	return hosts
}

// waitFaultDuration lasts as long as a fault does: it may be over before anyone notices, or outlast a lease.
func (s *simulator) waitFaultDuration(random *rand.Rand) {
	s.sleepDuringFaults(between(random, 0, pick(random, 200*time.Millisecond, 2*time.Second, 2*time.Second, 5*time.Second)))
}

// crash may wait for an fsync, to land between a write and its being durable.
func (s *simulator) crash(random *rand.Rand) {
	m, powerCut := pick(random, s.machines...), !oneIn(random, 3)
	if powerCut && oneIn(random, 2) {
		syncing := make(chan struct{})
		m.disk.OnSync = func() error {
			close(syncing)
			time.Sleep(time.Microsecond)
			return nil
		}
		select {
		case <-syncing:
		case <-time.After(time.Second):
		}
	}
	s.recordFault(map[bool]string{true: "power cut", false: "kill"}[powerCut], m)
	m.halt(powerCut)
	m.stayOff(func() { s.waitFaultDuration(random) })
}

func (s *simulator) blackout(random *rand.Rand) {
	s.recordFault("power cut of all")
	for _, m := range s.machines {
		m.halt(true)
		delay := between(random, 0, 500*time.Millisecond)
		s.tasks.Go(func() { m.stayOff(func() { s.sleepDuringFaults(delay) }) })
	}
}

func (s *simulator) restartCleanly(random *rand.Rand) {
	m := pick(random, s.machines...)
	s.recordFault("clean restart", m)
	m.stayOff(func() {
		m.stop()
		s.waitFaultDuration(random)
	})
}

func (s *simulator) pause(random *rand.Rand) {
	m := pick(random, s.machines...)
	if p := m.process; p != nil {
		s.recordFault("pause", m)
		p.Pause()
		s.waitFaultDuration(random)
		p.Resume()
		s.logf("%s resumes", m.name)
	}
}

// isolate cuts some machines off from the others and from operators. Clients still reach both sides.
func (s *simulator) isolate(machines []*machine) (heal func()) {
	inside := names(machines)
	return s.cut(func(link network.Link) bool {
		return slices.Contains(inside, link.From) != slices.Contains(inside, link.To) && !isClient(link.From) && !isClient(link.To)
	})
}

// cut's traffic may arrive late once it heals, or be lost with its connections.
func (s *simulator) cut(matches func(network.Link) bool) (heal func()) {
	mend := s.network.Cut(matches)
	return func() {
		s.logf("a cut heals")
		if oneIn(s.random, 2) {
			s.network.Reset(matches)
		}
		mend()
	}
}

func (s *simulator) partition(random *rand.Rand) {
	machines := s.some(random, 1+random.IntN(s.nodes/2))
	s.recordFault("partition", machines...)
	defer s.isolate(machines)()
	s.waitFaultDuration(random)
}

// cutOneWay cuts what one machine sends to another, all that it sends, or all that it is sent.
func (s *simulator) cutOneWay(random *rand.Rand) {
	pair := s.some(random, 2)
	from, to := pair[0].name, pair[1].name
	s.recordFault("one-way partition", pair...)
	defer s.cut(pick(random,
		func(link network.Link) bool { return link.From == from && link.To == to },
		func(link network.Link) bool { return link.From == from && !isClient(link.To) },
		func(link network.Link) bool { return link.To == to && !isClient(link.From) },
	))()
	s.waitFaultDuration(random)
}

func (s *simulator) resetConnections(random *rand.Rand) {
	m := pick(random, s.machines...)
	s.recordFault("connections reset", m)
	s.network.Reset(func(link network.Link) bool { return link.From == m.name && oneIn(random, 2) })
}

func (s *simulator) buffet(random *rand.Rand) {
	s.recordFault("messages lost, doubled, delayed and reordered")
	s.network.Weather = network.Weather{
		Lose: pick(random, 0, 0.02, 0.15), Double: pick(random, 0.02, 0.2), Delay: pick(random, 0.05, 0.3),
		MaxDelay: pick(random, 20*time.Millisecond, 300*time.Millisecond, 3*time.Second),
	}
	s.waitFaultDuration(random)
	s.network.Weather = network.Weather{}
	s.logf("the weather clears")
}

func (s *simulator) jumpClock(random *rand.Rand) {
	m, limit := pick(random, s.machines...), 2400*time.Millisecond
	if s.wildClocks {
		limit = time.Hour
	}
	s.recordFault("clock jump", m)
	m.setClockOffset(between(random, -limit, limit))
	s.minClockOffset, s.maxClockOffset = min(s.minClockOffset, m.skew), max(s.maxClockOffset, m.skew)
	s.history.ClockSkew = s.maxClockOffset - s.minClockOffset
}

// fillDisk leaves the reserve, or nothing at all.
func (s *simulator) fillDisk(random *rand.Rand) {
	m := pick(random, s.machines...)
	s.recordFault("full disk", m)
	m.disk.Free = pick[uint64](random, 0, 64<<20, 1<<30)
	s.waitFaultDuration(random)
	if m.disk.Free == 0 {
		defer m.start() // A store whose write has failed stays out of service until a restart.
		m.halt(false)
	}
	m.disk.Free = hardware.Capacity / 2
}

func (s *simulator) failSync(random *rand.Rand) {
	m := pick(random, s.machines...)
	s.recordFault("failed fsync", m)
	m.disk.OnSync = func() error { return syscall.EIO }
	s.waitFaultDuration(random)
	m.halt(true)
	m.start()
}

func (s *simulator) slowDisk(random *rand.Rand) {
	m := pick(random, s.machines...)
	s.recordFault("slow disk", m)
	m.disk.SyncTime = pick(random, 100*time.Millisecond, 1500*time.Millisecond)
	s.waitFaultDuration(random)
	m.disk.SyncTime = s.syncTime
}

// mayLose keeps the lost stores too few to take every copy of the catalog, since nothing could be recovered then.
func (s *simulator) mayLose() bool {
	s.losses++
	return s.losses <= s.getMaxLosses()
}

func (s *simulator) getMaxLosses() int { return (s.nodes - 1) / 2 }

// flipBit follows no power cut: damage to the last second's writes would then pass for a torn write.
func (s *simulator) flipBit(random *rand.Rand) {
	m := pick(random, s.machines...)
	if m.process == nil || m.process.node == nil || m.isBeingCopied || !s.mayLose() {
		return
	}
	s.recordFault("bit flip", m)
	m.halt(false)
	m.stayOff(func() {
		store := pick(random, m.stores...)
		where, err := m.disk.FlipBit(store+pick(random, "/db", "/db", "/recovery"), "")
		m.flipped = true
		s.logf("%s has a bit flipped: %s", m.name, where)
		s.reportViolation(err)
		s.waitFaultDuration(random)
	})
}

func (s *simulator) wipe(random *rand.Rand) {
	m := pick(random, s.machines...)
	if m.isBeingCopied || !s.mayLose() {
		return
	}
	s.recordFault("wiped disk", m)
	m.halt(true)
	m.stayOff(func() {
		s.reportViolation(m.disk.Wipe(pick(random, m.stores...)))
		s.waitFaultDuration(random)
	})
}
