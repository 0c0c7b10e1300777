package check

import (
	"fmt"
	"slices"
	"time"
)

// limitPeriod is an interval in which limits may have been applied to a queue.
type limitPeriod struct {
	Limits
	start, end Moment
}

// removalRules decides when an entry may leave a queue, other than by a loss.
type removalRules struct {
	publishes []*Operation
	// removers are the operations that remove entries by ID.
	removers  []*Operation
	periods   []limitPeriod
	clockSkew time.Duration
}

func (q *queueIndex) newRemovalRules(clockSkew time.Duration) removalRules {
	rules := removalRules{publishes: q.selectOperations(Publish), removers: q.selectOperations(TrimByID), clockSkew: clockSkew}
	if q.queueType == WorkQueue {
		rules.removers = append(rules.removers, q.selectOperations(Ack)...)
	}
	for _, trim := range q.selectOperations(TrimByLength) {
		rules.periods = append(rules.periods, limitPeriod{trim.Limits, trim.called, trim.ended})
	}
	changes := q.selectOperations(SetLimits)
	for _, change := range changes {
		// A change with an unknown outcome may take effect at any later time, so nothing ends its period.
		period := limitPeriod{change.Limits, change.called, never}
		for _, later := range changes {
			if later.called > change.ended {
				period.end = min(period.end, later.ended)
			}
		}
		rules.periods = append(rules.periods, period)
	}
	return rules
}

// findEarliestRemoval returns the first moment at which entry may have been removed, or never.
func (r removalRules) findEarliestRemoval(entry Entry) Moment {
	earliest := never
	for _, o := range r.removers {
		if o.Verb == TrimByID && entry.ID.Compare(o.Entry.ID) < 0 || o.Verb == Ack && entry.ID == o.Entry.ID {
			earliest = min(earliest, o.called)
		}
	}
	if len(r.periods) == 0 {
		return earliest
	}
	index := slices.IndexFunc(r.publishes, func(o *Operation) bool { return o.Entry.Message == entry.Message })
	if index < 0 {
		return earliest // checkOrder reports an entry that nobody published.
	}
	publish := r.publishes[index]
	successors := slices.DeleteFunc(slices.Clone(r.publishes), func(o *Operation) bool { return o == publish || o.ended < publish.called })
	for _, period := range r.periods {
		exceededAt := never
		if period.MaxLength > 0 && len(successors) >= period.MaxLength {
			exceededAt = successors[period.MaxLength-1].called
		}
		if period.MaxAge > 0 {
			const clockResolution = time.Millisecond
			exceededAt = min(exceededAt, publish.called+Moment(period.MaxAge-r.clockSkew-clockResolution))
		}
		removableAt := max(exceededAt, period.start, publish.called)
		if removableAt < period.end {
			earliest = min(earliest, removableAt)
		}
	}
	return earliest
}

// checkRemovals checks that no read returns entries that an earlier trim, acknowledgement or retained publish had to remove.
func (q *queueIndex) checkRemovals() error {
	if q.queueType == AppendOnly {
		return nil
	}
	changes := q.selectOperations(SetLimits)
	for _, read := range q.selectOperations(ReadAll) {
		for _, o := range q.operations {
			if o.Outcome == Done && o.ended < read.called && !q.hasLossBetween(o.called, read.ended) && !q.reflectsRemoval(read, o, changes) {
				return fmt.Errorf("entries were not removed by %v; the read was %.200s", o, read)
			}
		}
	}
	return nil
}

// reflectsRemoval reports whether read lacks what the earlier operation o had to remove.
func (q *queueIndex) reflectsRemoval(read, o *Operation, changes []*Operation) bool {
	countEntries := func(matches func(Entry) bool) (count int) {
		for _, entry := range read.Got {
			if matches(entry) {
				count++
			}
		}
		return count
	}
	isOlder := func(entry Entry) bool { return q.confirmedAt[entry] < o.called }
	switch o.Verb {
	case TrimByID:
		return countEntries(func(entry Entry) bool { return isOlder(entry) && entry.ID.Compare(o.Entry.ID) < 0 }) == 0
	case TrimByLength:
		return countEntries(isOlder) <= o.Limits.MaxLength
	case Ack:
		return q.queueType != WorkQueue || len(o.Got) == 0 || !slices.Contains(read.Got, o.Entry)
	case Publish:
		maxLength := findCertainLimits(changes, o).MaxLength
		return maxLength == 0 || countEntries(func(entry Entry) bool { return entry.ID.Compare(o.Entry.ID) <= 0 }) <= maxLength
	default:
		return true
	}
}

// findCertainLimits returns the limits that were in force throughout o, or none if that is ambiguous.
func findCertainLimits(changes []*Operation, o *Operation) Limits {
	for _, change := range changes {
		maySupersede := func(other *Operation) bool {
			return other != change && other.ended > change.called && other.called < o.ended
		}
		if change.ended < o.called && !slices.ContainsFunc(changes, maySupersede) {
			return change.Limits
		}
	}
	return Limits{}
}
