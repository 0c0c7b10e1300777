// Package simulation runs real nodes, workflows and activities on simulated
// clocks, disks and networks, under faults that a seed chooses, and then checks
// that every guarantee held. See docs/testing.md.
//
// It takes no locks: on the runtime that package runner builds, one goroutine
// runs at a time and none is preempted.
package simulation

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
	"io"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/cluster/wire"
	"github.com/requorum/requorum/internal/simulation/check"
	"github.com/requorum/requorum/internal/simulation/network"
)

// Seed decides everything about a run.
type Seed uint64

// The independent random streams of one seed. A change to the product leaves the scenario and the schedules as they were.
const (
	mainStream = iota
	clusterScheduleStream
	dataScenarioStream
	dataScheduleStream
)

// Report is how a run went.
type Report struct {
	Seed       Seed
	Violations []string
	// Acknowledged counts the publishes and XACKs that clients were told of.
	Acknowledged int
	// Faults, Runs and Verdicts count by name. Verdicts are those of the queues that were forced.
	Faults, Runs, Verdicts map[string]int
	// Operations counts the client operations and policy changes that succeeded. Checks counts how often each conditional check applied.
	Operations, Checks map[string]int
	// Inspections counts the times that in-sync replicas were read from disk.
	Inspections int
	// RolledBack: nodes that one recovery wrote off were all that a later one had, so any queue was allowed to go back once.
	RolledBack bool
	Simulated  time.Duration
	// Digest covers the trace, and the time of every message between nodes.
	Digest uint64
}

// simulator is one run.
type simulator struct {
	scenario
	random   *rand.Rand
	network  *network.Network
	machines []*machine
	history  *check.History
	epochs   *check.Epochs
	report   Report

	// faultPhase is cancelled when fault injection ends. tasks are the faults and operators' runs that are still under way.
	faultPhase context.Context
	tasks      sync.WaitGroup
	messages   check.Message
	// delivered has the entries that consumers have received, by queue. Any client may claim them.
	delivered map[string][]check.Entry
	followers []*follower
	// isChangingRetention and isCordoning keep the events of those kinds sequential.
	isChangingRetention, isCordoning bool
	// minClockOffset and maxClockOffset bound the offsets that clocks have had.
	minClockOffset, maxClockOffset time.Duration
	// hasDiverged: a replica was changed. One in a seed leaves the others of its queue a quorum.
	hasDiverged bool
	// refutedDecisions were lossless, and their survivors turned out to be corrupt.
	refutedDecisions []*api.Decision
	// losses counts the wiped and damaged stores.
	losses int
	// namedDead are the nodes that recoveries have written off.
	namedDead []api.NodeID
	// openLosses were allowed at a moment that is not known yet.
	openLosses []openLoss
	// badgering: the client that writes to cut-off machines is at work.
	badgering bool
	// appends counts the messages that have carried log entries.
	appends int
	busiest busiest
	// catalogLeader last sent entries of the catalog.
	catalogLeader network.Host
	// trap, unless nil, sees each message between nodes.
	trap func(network.Link, *wire.Envelope)
	// Clients send nothing until lullEnds.
	lullEnds time.Time

	started time.Time
	trace   io.Writer
	digest  hash.Hash64
}

// Run must be called inside a synctest bubble. It writes its events to trace, unless that is nil.
func Run(seed Seed, trace io.Writer) Report {
	random := rand.New(rand.NewPCG(uint64(seed), mainStream))
	dataRandom := rand.New(rand.NewPCG(uint64(seed), dataScenarioStream))
	s := &simulator{
		scenario: newScenario(random, dataRandom), random: random, history: check.NewHistory(), epochs: check.NewEpochs(),
		report: Report{
			Seed: seed, Faults: map[string]int{}, Runs: map[string]int{}, Verdicts: map[string]int{},
			Operations: map[string]int{}, Checks: map[string]int{},
		},
		started: time.Now(), trace: trace, digest: fnv.New64a(), delivered: map[string][]check.Entry{},
	}
	s.network = network.New(s.fork(), s.latency)
	s.network.Tap = s.tap
	s.history.Types = s.queueTypes
	go collectGarbage()
	s.logf("scenario: %+v", s.scenario)
	if err := s.bootstrap(); err != nil {
		s.reportViolation(fmt.Errorf("set up: %w", err))
	} else {
		s.runFaultPhase()
		s.checkGuarantees()
	}
	s.report.Acknowledged, s.report.Simulated, s.report.Digest = s.history.Acknowledged(), time.Since(s.started), s.digest.Sum64()
	s.history.AddCompleted(s.report.Operations)
	return s.report
}

// runFaultPhase runs clients, faults and operators together, and returns when all have ended.
func (s *simulator) runFaultPhase() {
	faultPhase, end := context.WithCancel(context.Background())
	s.faultPhase = faultPhase
	var clients sync.WaitGroup
	for i := range s.clients {
		clients.Go(s.newClient(i).work)
	}
	s.startFollowers()
	dataRandom := rand.New(rand.NewPCG(uint64(s.report.Seed), dataScheduleStream))
	s.runFaultFreeCopy(dataRandom)
	s.tasks.Go(func() { s.runDataSchedule(dataRandom) })
	s.runClusterSchedule()
	time.Sleep(time.Second)
	end()
	s.tasks.Wait()
	clients.Wait()
	if s.scrubInterval != 0 { // The queues are now idle, so only a scrub can find this.
		pick(dataRandom, s.divergeReplica, s.flipBitInTable)(dataRandom)
	}
}

func (s *simulator) runClusterSchedule() {
	random := rand.New(rand.NewPCG(uint64(s.report.Seed), clusterScheduleStream))
	for i := range s.clusterSchedule.eventCount {
		if s.lull && i == s.clusterSchedule.eventCount/2 {
			const untilUnloaded = 65 * time.Second
			s.lullEnds = time.Now().Add(untilUnloaded)
			time.Sleep(untilUnloaded)
		}
		time.Sleep(between(random, 0, 2*s.eventInterval))
		s.startEvent(random, s.clusterSchedule.chooseEvent(random))
	}
}

// runDataSchedule spreads its events over the expected duration of the cluster schedule.
func (s *simulator) runDataSchedule(random *rand.Rand) {
	interval := s.eventInterval * time.Duration(s.clusterSchedule.eventCount) / time.Duration(s.dataSchedule.eventCount+1)
	for range s.dataSchedule.eventCount {
		s.sleepDuringFaults(between(random, 0, 2*interval))
		if s.faultPhase.Err() != nil {
			return
		}
		s.startEvent(random, s.dataSchedule.chooseEvent(random))
	}
}

func (s *simulator) startEvent(scheduleRandom *rand.Rand, e event) {
	random := rand.New(rand.NewPCG(scheduleRandom.Uint64(), 0))
	s.tasks.Go(func() { e.happen(s, random) })
}

// checkGuarantees heals the cluster, and then holds it to its guarantees.
func (s *simulator) checkGuarantees() {
	s.reportViolation(s.converge())
	for _, queue := range s.lasting {
		if s.idsRise() {
			s.reportViolation(s.history.IDsRise(queue))
		}
	}
	s.report.Violations = append(s.report.Violations, s.epochs.Violations...)
	s.report.Violations = append(s.report.Violations, s.history.Check()...)
}

// idsRise reports whether the run has kept to the conditions on which new IDs are above lost ones.
func (s *simulator) idsRise() bool { return !s.wildClocks && !s.report.RolledBack }

// converge heals again if the last reads come upon a flipped bit, or commit a
// learner that a cancelled run had left in the tail of a sleeping log.
func (s *simulator) converge() error {
	if err := s.waitForScrub(); err != nil {
		return fmt.Errorf("no convergence: %w", err)
	}
	for rounds := 5; ; rounds-- {
		serving, err := s.heal()
		if err != nil {
			return fmt.Errorf("no convergence: %w", err)
		}
		s.endLosses(math.MaxUint64)
		unreadable := s.readEverything(serving)
		s.reportViolation(s.stopFollowers(serving))
		guardErr := s.checkOperatorGuards()
		view, err := s.awaitRest()
		if err != nil {
			return err
		}
		damaged := view.Status().Health != plan.Healthy && slices.ContainsFunc(s.machines, func(m *machine) bool { return m.flipped })
		stranded := slices.ContainsFunc(view.Catalog.Queues, func(q *api.Queue) bool { return len(q.Members.Voters()) < q.Members.Len() })
		if rounds == 0 || !damaged && !stranded {
			return errors.Join(unreadable, guardErr, s.checkAtRest(view, serving))
		}
	}
}

func (s *simulator) reportViolation(err error) {
	if err != nil {
		s.logf("VIOLATION %v", err)
		s.report.Violations = append(s.report.Violations, err.Error())
	}
}

func (s *simulator) logf(format string, values ...any) {
	line := fmt.Appendf(nil, "%8.4f %s\n", time.Since(s.started).Seconds(), fmt.Sprintf(format, values...))
	_, _ = s.digest.Write(line) // It never fails.
	if s.trace != nil {
		_, _ = s.trace.Write(line)
	}
}

// Write takes a line of a node's log.
func (s *simulator) Write(line []byte) (int, error) {
	if s.trace != nil {
		_, _ = fmt.Fprintf(s.trace, "%8.4f     %s", time.Since(s.started).Seconds(), line)
	}
	return len(line), nil
}

func (s *simulator) tap(link network.Link, message *wire.Envelope) {
	var room [32]byte
	_, _ = s.digest.Write(wire.AppendNumbers(room[:0], uint64(time.Since(s.started)), uint64(message.Kind), uint64(message.Group)))
	if len(message.Raft.GetEntries()) > 0 {
		if !s.isAlwaysWritten(message.Group) {
			s.appends++
		}
		if message.Group == api.CatalogGroup {
			s.catalogLeader = link.From
		}
		s.busiest.note(link, message.Group)
	}
	if message.Raft != nil {
		s.checkSender(link.From, message)
	}
	if s.trap != nil {
		s.trap(link, message)
	}
	if !s.report.RolledBack {
		s.epochs.See(string(link.From), string(link.To), message)
	}
}

// fork gives a component a source of its own.
func (s *simulator) fork() *rand.Rand { return rand.New(rand.NewPCG(s.random.Uint64(), 0)) }

// sleepDuringFaults waits for d, or until the faults end.
func (s *simulator) sleepDuringFaults(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.faultPhase.Done():
	}
}

// collectGarbage runs the collector only while all else waits, where it cannot change the order of anything.
func collectGarbage() {
	for range time.Tick(10 * time.Second) {
		synctest.Wait()
		runtime.GC()
	}
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

func pick[Item any](random *rand.Rand, items ...Item) Item { return items[random.IntN(len(items))] }

func oneIn(random *rand.Rand, chances int) bool { return random.IntN(chances) == 0 }
