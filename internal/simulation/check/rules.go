package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/anishathalye/porcupine"
)

// Check returns a violation for each queue whose history no single stream could have given.
func (h *History) Check() (violations []string) {
	for _, queue := range slices.Sorted(maps.Keys(h.queues)) {
		q := h.indexQueue(queue)
		err := cmp.Or(q.checkReads(), q.checkRemovals(), q.checkAcks(), q.checkClaims(), q.checkOrder())
		if err != nil {
			violations = append(violations, fmt.Sprintf("history of %s: %v", queue, err))
		}
	}
	return violations
}

// sighting is an entry that was read, and when the first such read ended.
type sighting struct {
	Entry
	by Moment
}

// checkOrder checks that only published messages are read, and that an AppendOnly queue is linearizable.
func (q *queueIndex) checkOrder() error {
	seen := map[Message][]sighting{}
	for _, o := range q.operations {
		for _, entry := range o.Got {
			if at := slices.IndexFunc(seen[entry.Message], func(s sighting) bool { return s.Entry == entry }); at < 0 {
				seen[entry.Message] = append(seen[entry.Message], sighting{entry, o.ended})
			} else {
				seen[entry.Message][at].by = min(seen[entry.Message][at].by, o.ended)
			}
		}
	}
	resolved, err := resolve(q.operations, seen)
	if err != nil {
		return err
	}
	if q.queueType != AppendOnly {
		return q.checkDeliveries()
	}
	links := chain{}
	for _, o := range q.operations {
		if err := links.learn(o); err != nil {
			return err
		}
	}
	return links.linearize(resolved)
}

// learn takes the neighbours that an operation shows. They must be the same whenever they are seen.
func (c chain) learn(o *Operation) error {
	if o.Verb != ReadAll && o.Verb != Publish {
		return nil
	}
	row := o.Got
	if o.Verb == ReadAll || len(row) == 1 {
		row = slices.Concat([]Entry{{}}, row)
	}
	for i := 1; i < len(row); i++ {
		if before, known := c[row[i]]; known && before != row[i-1] || row[i].ID.Compare(row[i-1].ID) <= 0 {
			return fmt.Errorf("%v follows %v in one read, and %v in another", row[i], row[i-1], before)
		}
		c[row[i]] = row[i-1]
	}
	return nil
}

// resolve settles unknown publishes by what was read. One that nobody saw can be left out, since every read names its entries.
func resolve(operations []*Operation, seen map[Message][]sighting) (resolved []porcupine.Operation, err error) {
	lossy := slices.ContainsFunc(operations, func(o *Operation) bool { return o.Verb == Lose })
	add := func(o *Operation, ended Moment) {
		resolved = append(resolved, porcupine.Operation{Input: o, Call: o.called, Return: ended})
	}
	for _, o := range operations {
		switch {
		case o.Verb == Publish:
			others := seen[o.Entry.Message]
			delete(seen, o.Entry.Message)
			if o.Outcome == Done {
				add(o, o.ended)
				others = slices.DeleteFunc(others, func(s sighting) bool { return s.Entry == o.Entry })
			}
			// A survivor that was behind may hold an abandoned attempt, under another ID.
			if o.Outcome == Refused && len(others) > 0 || !lossy && (len(others) > 1 || len(others) == 1 && o.Outcome == Done) {
				return nil, fmt.Errorf("%v, and yet it was read as %v", o, others)
			}
			for _, s := range others {
				add(&Operation{Verb: Publish, Outcome: Unknown, Entry: s.Entry, called: o.called}, s.by)
			}
		case !o.isModeled() || o.Outcome == Refused:
		case o.Outcome == Done || o.Verb == Delete || o.Verb == Lose:
			add(o, o.ended)
		case o.Verb == Consume:
			add(o, o.called) // From then on the model allows for it, which spares a search for its moment.
		}
	}
	if len(seen) > 0 {
		return nil, fmt.Errorf("messages were read that nobody published to it: %v", seen)
	}
	return resolved, nil
}

// IDsRise checks that a queue never issues an ID at or below one that it had already told, even one that was then lost.
func (h *History) IDsRise(queue string) error {
	publishes := slices.DeleteFunc(slices.Clone(h.queues[queue]), func(o *Operation) bool { return o.Verb != Publish || o.Outcome != Done })
	for i, later := range publishes {
		for _, earlier := range publishes[:i] {
			if earlier.ended < later.called && later.Entry.ID.Compare(earlier.Entry.ID) <= 0 {
				return fmt.Errorf("IDs of %s: %v came after %v", queue, later, earlier)
			}
		}
	}
	return nil
}
