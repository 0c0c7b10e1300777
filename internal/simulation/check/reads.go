package check

import (
	"fmt"
	"slices"
)

// queueIndex is one queue's operations, in call order, with what the checks derive from them.
type queueIndex struct {
	queueType  QueueType
	operations []*Operation
	// losses are the Lose and Delete operations that may have taken effect.
	losses       []*Operation
	observations []observation
	// confirmedAt is when a client first knew of each entry.
	confirmedAt map[Entry]Moment
	// removableAt is when each entry may first have been removed by a trim, retention or an acknowledgement.
	removableAt map[Entry]Moment
}

// observation is an entry that a response showed at confirmedAt. No read that ends before expiresAt may lack it.
type observation struct {
	Entry
	confirmedAt, expiresAt Moment
}

func (h *History) indexQueue(queue string) *queueIndex {
	q := &queueIndex{queueType: h.Types[queue], operations: h.queues[queue], confirmedAt: map[Entry]Moment{}, removableAt: map[Entry]Moment{}}
	q.losses = q.selectOperations(Lose, Delete)
	rules := q.newRemovalRules(h.ClockSkew)
	for _, o := range q.operations {
		if o.Outcome != Done || o.Verb == Ack {
			continue
		}
		entries := o.Got
		if o.Verb == Publish {
			entries = []Entry{o.Entry}
		}
		for _, entry := range entries {
			if _, known := q.confirmedAt[entry]; !known {
				q.confirmedAt[entry], q.removableAt[entry] = never, rules.findEarliestRemoval(entry)
			}
			q.confirmedAt[entry] = min(q.confirmedAt[entry], o.ended)
			expiresAt := q.removableAt[entry]
			for _, loss := range q.losses {
				if o.called < loss.ended && entry.ID.Compare(loss.Entry.ID) > 0 {
					expiresAt = min(expiresAt, loss.called)
				}
			}
			q.observations = append(q.observations, observation{entry, o.ended, expiresAt})
		}
	}
	return q
}

// selectOperations returns the operations with one of the verbs that were not refused.
func (q *queueIndex) selectOperations(verbs ...Verb) (selected []*Operation) {
	for _, o := range q.operations {
		if o.Outcome != Refused && slices.Contains(verbs, o.Verb) {
			selected = append(selected, o)
		}
	}
	return selected
}

// hasLossBetween reports whether a loss may have taken effect between the two moments.
func (q *queueIndex) hasLossBetween(start, end Moment) bool {
	return slices.ContainsFunc(q.losses, func(loss *Operation) bool { return loss.ended > start && loss.called < end })
}

// listRequired returns the entries that the queue must hold throughout the interval from start to end.
func (q *queueIndex) listRequired(start, end Moment) (required []Entry) {
	for _, seen := range q.observations {
		if seen.confirmedAt <= start && seen.expiresAt > end {
			required = append(required, seen.Entry)
		}
	}
	return required
}

// Told lists the entries that clients had been told of by then, and that nothing has been allowed to remove since.
func (h *History) Told(queue string, by Moment) []Entry {
	return h.indexQueue(queue).listRequired(by, h.Now())
}

// HasEntryAbove reports whether the queue must now hold an entry above cursor, which a blocked read would have to return.
func (h *History) HasEntryAbove(queue string, cursor ID) bool {
	return slices.ContainsFunc(h.Told(queue, h.Now()), func(entry Entry) bool { return entry.ID.Compare(cursor) > 0 })
}

// checkReads checks that each read returns every required entry of its range, once and in order.
func (q *queueIndex) checkReads() error {
	for _, read := range q.selectOperations(ReadAll, ReadLast, BlockedRead) {
		if read.Outcome != Done || read.Verb == ReadLast && q.queueType == AppendOnly { // The model checks that one.
			continue
		}
		var cursor ID
		if read.Verb == BlockedRead {
			cursor = read.Entry.ID
		}
		got, previous := map[Message]ID{}, cursor
		for _, entry := range read.Got {
			if _, twice := got[entry.Message]; twice {
				return fmt.Errorf("message %d is there twice", entry.Message)
			}
			if entry.ID.Compare(previous) <= 0 {
				return fmt.Errorf("%v is not above %v in %.100s", entry, previous, read)
			}
			got[entry.Message], previous = entry.ID, entry.ID
		}
		if read.Verb == ReadLast {
			cursor = read.last().ID
		}
		for _, entry := range q.listRequired(read.called, read.ended) {
			if entry.ID.Compare(cursor) > 0 && got[entry.Message] != entry.ID {
				return fmt.Errorf("%v is lost, although a client was told of it and no verdict, trim, limit or acknowledgement allowed that; the read was %.100s", entry, read)
			}
		}
	}
	return nil
}
