package queue

import (
	"iter"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// What XDELEX and XACKDEL answer for each ID.
const (
	notFound        = -1
	deleted         = 1
	stillReferenced = 2
)

func (w *work) delete() {
	var count int64
	for _, id := range w.command.IDs {
		if w.deleteEntry(id) == deleted {
			count++
		}
	}
	w.out.Int(count)
}

func (w *work) deleteEach() {
	w.out.Array(len(w.command.IDs))
	for _, id := range w.command.IDs {
		w.out.Int(w.deleteEntry(id))
	}
}

func (w *work) deleteEntry(id ID) int64 {
	if !w.release(id) {
		return stillReferenced
	}
	if !w.remove(id) {
		return notFound
	}
	w.header.maxDeleted = later(w.header.maxDeleted, id)
	return deleted
}

// release follows the command's DELREF or ACKED, and reports whether the entry may go.
func (w *work) release(id ID) bool {
	if w.command.Flags.Has(OnlyAcknowledged) {
		return !w.needed(id)
	}
	if w.command.Flags.Has(DeleteReferences) {
		for _, g := range w.allGroups() {
			g.removePending(id)
		}
	}
	return true
}

// needed reports whether any group has yet to receive or to acknowledge the entry.
func (w *work) needed(id ID) bool {
	return slices.ContainsFunc(w.allGroups(), func(g *group) bool {
		if g.delivered.Less(id) {
			return true
		}
		_, pending := g.findPending(id)
		return pending
	})
}

// passedByAll is the highest ID that no group has yet to receive.
func (w *work) passedByAll() ID {
	lowest := MaxID
	for _, g := range w.allGroups() {
		if g.delivered.Less(lowest) {
			lowest = g.delivered
		}
	}
	return lowest
}

func (w *work) trim() int64 {
	c := &w.command
	through, limit := MaxID, bound(c.Count)
	switch {
	case c.Flags.Has(TrimLength):
		limit = min(limit, w.header.length-c.Length)
	case c.Flags.Has(TrimID) && c.End != ID{}:
		through = c.End.Previous()
	default:
		return 0
	}
	if w.header.groups == 0 || !c.Flags.Has(DeleteReferences|OnlyAcknowledged) || limit <= 0 {
		return w.removeHead(through, limit)
	}
	if passed := w.passedByAll(); c.Flags.Has(OnlyAcknowledged) && passed.Less(through) {
		through = passed
	}
	var count int64
	for id := range w.idsBetween(ID{}, through) {
		if w.release(id) && w.remove(id) {
			if count++; count == limit {
				break
			}
		}
	}
	return count
}

// idsBetween yields the IDs of the entries in [from, to], which the caller may remove.
func (s *entries) idsBetween(from, to ID) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for size := 1; ; size = min(2*size, maxBlockItems) {
			ids := make([]ID, 0, size)
			for e := range s.ascend(from, to) {
				if ids = append(ids, e.id); len(ids) == size {
					break
				}
			}
			for _, id := range ids {
				if !yield(id) {
					return
				}
			}
			if len(ids) < size || ids[size-1] == to {
				return
			}
			from = ids[size-1].Next()
		}
	}
}

// consumed drops an entry that a group is done with, if this is a queue and no other group needs it.
func (w *work) consumed(id ID) {
	if w.kind == api.Kind_KIND_QUEUE && !w.needed(id) {
		w.remove(id)
	}
}

// dropConsumed drops what only a destroyed group was keeping in a queue. Entries
// that every remaining group skipped were acknowledged by none, and stay.
func (w *work) dropConsumed() {
	if w.kind != api.Kind_KIND_QUEUE || w.header.groups == 0 {
		return
	}
	start := slices.MinFunc(w.allGroups(), func(a, b *group) int { return a.start.Compare(b.start) }).start
	for id := range w.idsBetween(start, w.passedByAll()) {
		if id != start {
			w.consumed(id)
		}
	}
}
