package queue

import (
	"iter"
	"math"

	"github.com/requorum/requorum/cluster/resp/wire"
)

func (w *work) add() {
	c := &w.command
	if c.Flags.Has(Idempotent) {
		if id, found := w.findDuplicate(); found {
			w.writeID(id)
			return
		}
	}
	if w.header.last == MaxID {
		w.out.Error("ERR The stream has exhausted the last possible ID, unable to add more items")
		return
	}
	id := w.newID()
	if !w.header.last.Less(id) {
		w.out.Error("ERR The ID specified in XADD is equal or smaller than the target stream top item")
		return
	}
	w.append(w.newEntry(id, c.Body))
	if c.Flags.Has(Idempotent) {
		w.remember(id)
	}
	w.trim()
	w.retain()
	w.writeID(id)
	w.news = true
}

func (w *work) newID() ID {
	c, last := &w.command, w.header.last
	switch {
	case c.Flags.Has(AutoID):
		return later(ID{Ms: max(uint64(w.nowMs), w.header.floorMs)}, last.Next())
	case c.Flags.Has(AutoSequence) && c.ID.Ms == last.Ms:
		return ID{last.Ms, last.Sequence + 1} // Wraps, and is then refused.
	}
	return c.ID
}

func (w *work) setID() {
	c, h := &w.command, w.header
	top, _ := firstOf(w.descend(ID{}, MaxID))
	switch {
	case c.ID.Less(h.maxDeleted):
		w.out.Error("ERR The ID specified in XSETID is smaller than current max_deleted_entry_id")
	case c.ID.Less(top):
		w.out.Error("ERR The ID specified in XSETID is smaller than the target stream top item")
	case c.Counter != Unset && c.Counter < h.length:
		w.out.Error("ERR The entries_added specified in XSETID is smaller than the target stream length")
	default:
		h.last = c.ID
		if c.Counter != Unset {
			h.added = c.Counter
		}
		if c.End != (ID{}) {
			h.maxDeleted = c.End
		}
		w.out.Status("OK")
	}
}

func firstOf(all iter.Seq[entry]) (id ID, found bool) {
	for e := range all {
		return e.id, true
	}
	return ID{}, false
}

// bound turns a count in which zero means all into a plain limit.
func bound(count int64) int64 {
	if count <= 0 {
		return math.MaxInt64
	}
	return count
}

// writeEntries writes an array of at most count entries. If the answer fills up
// first, it returns the first entry that was left out.
func (w *work) writeEntries(all iter.Seq[entry], count int64) (written int, next ID, cut bool) {
	list := w.out.Begin()
	for e := range all {
		if w.full() {
			next, cut = e.id, true
			break
		}
		w.writeEntry(e)
		if counted(&list, count) {
			break
		}
	}
	w.out.End(list)
	return list.Len, next, cut
}

// counted adds one to a list's length, and reports whether that makes count.
func counted(list *wire.List, count int64) bool {
	list.Len++
	return int64(list.Len) == count
}

func (w *work) readRange() {
	c, direction := &w.command, w.ascend
	if c.Flags.Has(Reverse) {
		direction = w.descend
	}
	if _, next, cut := w.writeEntries(direction(c.ID, c.End), c.Count); cut {
		w.prependCursor(next)
	}
}

// after yields the entries above id.
func (s *entries) after(id ID) iter.Seq[entry] {
	if id == MaxID {
		return s.ascend(MaxID, ID{})
	}
	return s.ascend(id.Next(), MaxID)
}

func (w *work) read() {
	c := &w.command
	if c.Flags.Has(AtEnd | LastEntry) {
		c.ID = w.header.last
	}
	all := w.after(c.ID)
	if c.Flags.Has(LastEntry) {
		all, c.Count = w.descend(ID{}, MaxID), 1
	}
	if written, _, _ := w.writeEntries(all, c.Count); written == 0 {
		w.prependCursor(c.ID)
	}
}
