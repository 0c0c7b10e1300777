package ledger

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/requorum/requorum/cluster/api"
)

// Fault is a way in which a cluster can break its word.
type Fault string

// The faults that Check finds.
const (
	Missing     Fault = "a message that was acknowledged or delivered is missing"
	Doubled     Fault = "a message is there twice"
	Reordered   Fault = "a message comes after one that was sent later"
	Renumbered  Fault = "a message has another ID than its client was told"
	SharedID    Fault = "two messages were given one ID"
	NotRefused  Fault = "a message that was refused is there"
	Stray       Fault = "an entry is there that nobody published to this queue"
	Redelivered Fault = "a message was delivered again after its ack was confirmed"
	Undelivered Fault = "a message that is there was never delivered"
)

// Problem is one fault, at one entry.
type Problem struct {
	Fault Fault  `json:"fault"`
	Queue string `json:"queue"`
	ID    string `json:"id"`
}

// Unproven gives, for each queue whose recovery was unproven, the last entry
// ID that it kept for certain. Such a queue may lose messages after that ID
// only, and may forget acks.
type Unproven map[string]string

// UnprovenOf takes the limits from the decisions that the catalog has recorded.
func UnprovenOf(queues []*api.Queue) Unproven {
	unproven := Unproven{}
	for _, queue := range queues {
		if queue.Decision.GetVerdict() == api.Verdict_VERDICT_UNPROVEN {
			unproven[queue.Name] = queue.Decision.Kept.LastID()
		}
	}
	return unproven
}

// excuse is one unproven recovery of a queue, which was over by that moment.
type excuse struct {
	kept string
	over moment
}

// Excuse notes unproven recoveries that are over. They excuse nothing of the messages that are sent from now on.
func (l *Ledger) Excuse(unproven Unproven) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.now++
	for queue, kept := range unproven {
		l.excuses[queue] = append(l.excuses[queue], excuse{kept, l.now})
	}
}

// Report is the outcome of a Check.
type Report struct {
	Tally
	// Missing counts acknowledged messages that are gone, and Redelivered acked
	// ones that came again, whether or not an unproven recovery excuses them.
	Missing     int `json:"missing"`
	Redelivered int `json:"redelivered"`
	// Problems are the faults that nothing excuses.
	Problems []Problem `json:"problems"`
}

// Err is nil if there are no problems, and otherwise names the first few.
func (r Report) Err() error {
	if len(r.Problems) == 0 {
		return nil
	}
	var lines []string
	for _, p := range r.Problems[:min(len(r.Problems), 10)] {
		lines = append(lines, fmt.Sprintf("  queue %q, entry %s: %s", p.Queue, p.ID, p.Fault))
	}
	return fmt.Errorf("the cluster disagrees with the ledger in %d places:\n%s", len(r.Problems), strings.Join(lines, "\n"))
}

// Check consumes what is left, reads every queue back, and compares. Any load
// must have stopped. The error is for a queue that cannot be read; see Report.Err.
func (l *Ledger) Check(ctx context.Context, client *redis.Client, unproven Unproven) (Report, error) {
	if l.hasGroups() {
		if err := l.drain(ctx, client); err != nil {
			return Report{}, err
		}
	}
	contents, err := readBack(ctx, client, l.queues)
	if err != nil {
		return Report{}, err
	}
	audit := &audit{Ledger: l, unproven: unproven, present: map[*message]bool{}, given: map[place]bool{}}
	audit.report = Report{Tally: l.Tally(), Problems: []Problem{}}

	l.mutex.Lock()
	defer l.mutex.Unlock()
	audit.report.Problems = append(audit.report.Problems, l.strays...)
	for _, queue := range l.queues {
		audit.checkEntries(queue, contents[queue])
	}
	if l.DropsAcked {
		audit.checkDropped()
	}
	for _, m := range l.messages {
		audit.checkPublication(m)
		audit.checkDelivery(m)
	}
	return audit.report, nil
}

func readBack(ctx context.Context, client *redis.Client, queues []string) (map[string][]redis.XMessage, error) {
	contents := map[string][]redis.XMessage{}
	for unread := slices.Clone(queues); len(unread) > 0; {
		batch := unread[:min(len(unread), pipelineLength)]
		unread = unread[len(batch):]
		pipeline := client.Pipeline()
		replies := make([]*redis.XMessageSliceCmd, len(batch))
		for i, queue := range batch {
			start := "-"
			if read := contents[queue]; len(read) > 0 {
				start = "(" + read[len(read)-1].ID
			}
			replies[i] = pipeline.XRangeN(ctx, queue, start, "+", entriesPerRead)
		}
		if _, err := pipeline.Exec(ctx); err != nil {
			return nil, fmt.Errorf("read the queues back: %w", err)
		}
		for i, queue := range batch {
			contents[queue] = append(contents[queue], replies[i].Val()...)
			if len(replies[i].Val()) == entriesPerRead {
				unread = append(unread, queue)
			}
		}
	}
	return contents, nil
}

type place struct{ queue, id string }

// audit is the state of one Check.
type audit struct {
	*Ledger
	unproven Unproven
	report   Report
	present  map[*message]bool
	given    map[place]bool
}

func (a *audit) fault(fault Fault, queue, id string) {
	a.report.Problems = append(a.report.Problems, Problem{fault, queue, id})
}

// checkEntries looks at what is in one queue.
func (a *audit) checkEntries(queue string, entries []redis.XMessage) {
	var held []*message
	for _, entry := range entries {
		m := a.find(queue, entry)
		switch {
		case m == nil:
			a.fault(Stray, queue, entry.ID)
			continue
		case a.present[m]:
			a.fault(Doubled, queue, entry.ID)
			continue
		case m.id != "" && m.id != entry.ID && !a.mayBeLost(m):
			a.fault(Renumbered, queue, entry.ID)
		}
		a.present[m], m.id, held = true, cmp.Or(m.id, entry.ID), append(held, m)
	}
	a.checkOrder(held)
}

// checkDropped judges the order of consumed messages by their IDs, since they cannot be read back.
func (a *audit) checkDropped() {
	dropped := map[string][]*message{}
	for _, m := range a.messages {
		if m.deliveredAs != "" && !a.present[m] {
			dropped[m.queue] = append(dropped[m.queue], m)
		}
	}
	for _, queue := range a.queues {
		slices.SortFunc(dropped[queue], func(x, y *message) int { return compareIDs(x.id, y.id) })
		a.checkOrder(dropped[queue])
	}
}

// checkOrder takes messages in the order that their queue gave them.
func (a *audit) checkOrder(messages []*message) {
	var latestSent moment
	lastOfPipeline := map[moment]int{}
	for _, m := range messages {
		if m.outcome == Acknowledged && m.answered < latestSent || m.number < lastOfPipeline[m.sent] {
			a.fault(Reordered, m.queue, m.id)
		}
		latestSent, lastOfPipeline[m.sent] = max(latestSent, m.sent), m.number
	}
}

// checkPublication looks at what became of a message that anyone has seen.
func (a *audit) checkPublication(m *message) {
	if m.id == "" {
		return
	}
	if a.given[place{m.queue, m.id}] {
		a.fault(SharedID, m.queue, m.id)
	}
	a.given[place{m.queue, m.id}] = true
	if m.outcome == Refused {
		a.fault(NotRefused, m.queue, m.id)
	}
	if a.present[m] || a.DropsAcked && m.deliveredAs != "" {
		return
	}
	if m.outcome == Acknowledged {
		a.report.Missing++
	}
	if !a.mayBeLost(m) {
		a.fault(Missing, m.queue, m.id)
	}
}

func (a *audit) checkDelivery(m *message) {
	if a.consuming && a.present[m] && m.outcome == Acknowledged && m.deliveredAs == "" {
		a.fault(Undelivered, m.queue, m.id)
	}
	if m.alsoAs != "" && !a.mayBeLost(m) {
		a.fault(Doubled, m.queue, m.alsoAs)
	}
	if m.deliveredAs != "" && m.deliveredAs != m.id && !a.mayBeLost(m) {
		a.fault(Renumbered, m.queue, m.deliveredAs)
	}
	if !m.redelivered {
		return
	}
	a.report.Redelivered++
	if len(a.excusesFor(m)) == 0 {
		a.fault(Redelivered, m.queue, m.id)
	}
}

// mayBeLost reports whether a message comes after what an unproven recovery kept. If the
// survivor had logged an earlier attempt at it, it may also come back under another ID.
func (a *audit) mayBeLost(m *message) bool {
	return slices.ContainsFunc(a.excusesFor(m), func(e excuse) bool { return compareIDs(m.id, e.kept) > 0 })
}

// excusesFor lists the unproven recoveries that can have touched a message.
func (a *audit) excusesFor(m *message) []excuse {
	excuses := slices.DeleteFunc(slices.Clone(a.excuses[m.queue]), func(e excuse) bool { return e.over < m.sent })
	if kept, isUnproven := a.unproven[m.queue]; isUnproven {
		excuses = append(excuses, excuse{kept: kept})
	}
	return excuses
}

func compareIDs(x, y string) int { return slices.Compare(parseID(x), parseID(y)) }

// parseID splits an entry ID. A malformed part reads as the highest number, so that as a limit it excuses nothing.
func parseID(id string) []uint64 {
	var numbers []uint64
	for part := range strings.SplitSeq(id, "-") {
		number, err := strconv.ParseUint(part, 10, 64)
		if err != nil {
			number = math.MaxUint64
		}
		numbers = append(numbers, number)
	}
	return numbers
}
