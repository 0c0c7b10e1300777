package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/requorum/requorum/internal/simulation/check"
)

// The lasting queues that are not append-only.
const (
	retainedQueue = "lasting-retained"
	trimmedQueue  = "lasting-trimmed"
	workQueue     = "lasting-work"
)

// scenario is the shape of a run. Each seed leaves some kinds of event out, so that the others meet more often.
type scenario struct {
	nodes, storesEach, zones int
	// lasting queues have a consumer group and are never deleted. Clients create and delete the passing ones.
	lasting, passing []string
	// queueTypes has the lasting queues from which entries are removed.
	queueTypes map[string]check.QueueType
	clients    int
	// quorumAcks is how many lasting queues are under "ack: quorum". The others have lastingVoters.
	quorumAcks    int
	lastingVoters int
	// wildClocks lets clocks differ by more than the 5 s that generated IDs allow for.
	wildClocks bool
	// lull stops the clients halfway, until the nodes have unloaded their sleeping queues.
	lull bool
	// scrubInterval is zero unless the nodes scrub during the run.
	scrubInterval time.Duration

	latency, syncTime time.Duration
	replaceAfter      time.Duration
	eventInterval     time.Duration
	// Each schedule has its own random source, so a kind that is added to one leaves the others of a seed as they were.
	clusterSchedule, dataSchedule schedule
}

// schedule is a number of events, drawn by weight.
type schedule struct {
	eventCount int
	events     []event
}

func newSchedule(random *rand.Rand, eventCount int, events []event) schedule {
	s := schedule{eventCount: eventCount, events: slices.Clone(events)}
	for i := range s.events {
		s.events[i].weight *= pick(random, 0, 1, 1, 2)
	}
	s.events[0].weight++ // The total weight must be positive.
	return s
}

func newScenario(random, dataRandom *rand.Rand) scenario {
	s := scenario{
		nodes: pick(random, 3, 4, 5, 5, 5, 5, 5, 6), storesEach: pick(random, 1, 1, 1, 2), zones: pick(random, 0, 0, 3),
		clients: 3 + random.IntN(3), quorumAcks: pick(random, 0, 0, 1, 2), wildClocks: oneIn(random, 5), lull: oneIn(random, 25),
		latency:      pick(random, 100*time.Microsecond, time.Millisecond, 5*time.Millisecond),
		syncTime:     pick(random, 200*time.Microsecond, 2*time.Millisecond, 8*time.Millisecond),
		replaceAfter: pick(random, 2*time.Second, 5*time.Minute),
	}
	eventCount := 14 + random.IntN(8)
	s.eventInterval = pick(random, 500*time.Millisecond, 700*time.Millisecond, 1200*time.Millisecond)
	s.lastingVoters = min(pick(random, 3, 3, 3, 3, 4, 4, 5), s.nodes)
	for i := range 3 + random.IntN(3) {
		s.lasting = append(s.lasting, fmt.Sprint("lasting", i))
	}
	for i := range 1 + random.IntN(2) {
		s.passing = append(s.passing, fmt.Sprint("passing", i))
	}
	s.clusterSchedule = newSchedule(random, eventCount, clusterEvents)
	events := dataEvents
	if oneIn(dataRandom, 3) && !s.lull { // A scrub would keep the queues from being unloaded.
		s.scrubInterval, events = shortScrubInterval, slices.Concat(dataEvents, scrubEvents)
	}
	s.dataSchedule = newSchedule(dataRandom, 3+dataRandom.IntN(3), events)
	s.queueTypes = pick(dataRandom,
		map[string]check.QueueType{retainedQueue: check.Retained, trimmedQueue: check.Trimmed},
		map[string]check.QueueType{retainedQueue: check.Retained, workQueue: check.WorkQueue})
	s.lasting = append(s.lasting, slices.Sorted(maps.Keys(s.queueTypes))...)
	return s
}

// event is something that can happen during the fault phase. It returns when it is over.
type event struct {
	weight int
	happen func(*simulator, *rand.Rand)
}

var clusterEvents = []event{
	{10, (*simulator).crash},
	{2, (*simulator).blackout},
	{3, (*simulator).restartCleanly},
	{5, (*simulator).pause},
	{8, (*simulator).partition},
	{5, (*simulator).cutOneWay},
	{4, (*simulator).resetConnections},
	{6, (*simulator).buffet},
	{4, (*simulator).jumpClock},
	{2, (*simulator).fillDisk},
	{2, (*simulator).failSync},
	{2, (*simulator).slowDisk},
	{2, (*simulator).flipBit},
	{2, (*simulator).wipe},
	{7, (*simulator).disaster},
	{7, (*simulator).reshape},
	{3, (*simulator).ambush},
	{8, (*simulator).inspect},
}

var dataEvents = []event{
	{4, (*simulator).changeRetention},
	{5, (*simulator).loosenRetentionAroundNode},
	{1, (*simulator).createQueueOnOneNode},
	{2, (*simulator).lowerTargetAfterApproval},
	{5, (*simulator).restoreStores},
	{3, (*simulator).cloneNode},
}

// scrubEvents are data events too, in the seeds that scrub.
var scrubEvents = []event{
	{10, (*simulator).flipBitInTable},
	{5, (*simulator).divergeReplica},
}

func (s schedule) chooseEvent(random *rand.Rand) event {
	total := 0
	for _, e := range s.events {
		total += e.weight
	}
	index := 0
	for remaining := random.IntN(total); remaining >= s.events[index].weight; index++ {
		remaining -= s.events[index].weight
	}
	return s.events[index]
}
