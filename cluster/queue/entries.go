package queue

import (
	"iter"
	"slices"

	"github.com/requorum/requorum/cluster/store"
)

// entries is a queue's backlog. Each block is stored under its last entry's ID.
// Every walk starts at header.first or later, and so never crosses the
// tombstones of what was trimmed or consumed.
type entries struct {
	state  store.State
	header *header

	// tail is what this log entry has added and is not yet stored.
	tail      block
	tailCount int
	tailLast  ID

	// current, unless empty, is the stored block for every ID in [low, key].
	current        block
	low, key       ID
	currentChanged bool
}

// emptied keeps only the buffers, unless a large entry has stretched them.
func (s *entries) emptied() entries {
	if max(cap(s.tail), cap(s.current)) > 4*maxBlockBytes {
		return entries{}
	}
	return entries{tail: s.tail[:0], current: s.current[:0]}
}

// append adds an entry above all others. It reads nothing.
func (s *entries) append(e entry) {
	if len(s.tail)+len(e.body) > maxBlockBytes || s.tailCount == maxBlockItems {
		s.sealTail()
	}
	s.tail, s.tailLast = s.tail.with(e), e.id
	s.tailCount++
	h := s.header
	if h.length == 0 {
		h.first, h.times.firstMs = e.id, e.addedMs
	}
	h.last = e.id
	h.length++
	h.added++
	h.bytes += int64(len(e.body))
}

func (s *entries) sealTail() {
	if len(s.tail) > 0 {
		s.state.Set(idKey(entriesPrefix, s.tailLast), s.tail)
		s.tail, s.tailCount = s.tail[:0], 0
	}
}

func (s *entries) saveCurrent() {
	if s.currentChanged {
		s.state.Set(idKey(entriesPrefix, s.key), s.current)
		s.currentChanged = false
	}
}

func (s *entries) dropCurrent() { s.current, s.currentChanged = s.current[:0], false }

func (s *entries) inTail(id ID) bool { return len(s.tail) > 0 && !id.Less(binaryID(s.tail)) }

func (s *entries) inCurrent(id ID) bool {
	return len(s.current) > 0 && !id.Less(s.low) && !s.key.Less(id)
}

func (s *entries) spans(id ID) bool {
	return s.header.length > 0 && !id.Less(s.header.first) && !s.header.last.Less(id)
}

type walk func(from, to []byte, visit func(key, value []byte) bool)

// stored yields the stored blocks whose keys are in [from, to], with their keys.
func (s *entries) stored(direction walk, from, to ID) iter.Seq2[ID, block] {
	return func(yield func(ID, block) bool) {
		if to.Less(from) {
			return
		}
		s.saveCurrent()
		direction(idKey(entriesPrefix, from), idKeyAfter(entriesPrefix, to), func(key, value []byte) bool {
			last := keyID(s.state, key)
			if !block(value).endsAt(last) {
				corrupt(s.state, "block of entries", key)
				return false
			}
			return yield(last, value)
		})
	}
}

// seek makes current the first stored block that ends at or above id, if there is one.
func (s *entries) seek(id ID) bool { return s.inCurrent(id) || s.fetch(id) }

func (s *entries) fetch(id ID) (found bool) {
	for key, b := range s.stored(s.state.Ascend, id, s.header.last) {
		s.current, s.low, s.key, found = append(s.current[:0], b...), id, key, true
		if start := binaryID(b); start.Less(id) {
			s.low = later(start, s.header.first)
		}
		break
	}
	return found
}

// blocks yields, in order, the blocks that end at or above from, and last the tail.
func (s *entries) blocks(from ID) iter.Seq2[ID, block] {
	return func(yield func(ID, block) bool) {
		if s.inCurrent(from) {
			if !yield(s.key, s.current) || s.key == MaxID {
				return
			}
			from = s.key.Next()
		}
		if !s.inTail(from) {
			for key, b := range s.stored(s.state.Ascend, from, s.header.last) {
				if !yield(key, b) {
					return
				}
			}
		}
		if len(s.tail) > 0 {
			yield(s.tailLast, s.tail)
		}
	}
}

// ascend yields the entries in [from, to]. The backlog must not change meanwhile.
func (s *entries) ascend(from, to ID) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		if from = later(from, s.header.first); !s.spans(from) || to.Less(from) {
			return
		}
		for _, b := range s.blocks(from) {
			for b = b.from(from); len(b) > 0; {
				var e entry
				if e, b = b.cut(); to.Less(e.id) || !yield(e) || e.id == to {
					return
				}
			}
		}
	}
}

// descend is ascend backwards.
func (s *entries) descend(from, to ID) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		if from = later(from, s.header.first); !s.spans(from) || to.Less(from) {
			return
		}
		var list []entry
		backwards := func(_ ID, b block) bool {
			list = b.appendEntries(list[:0])
			for _, e := range slices.Backward(list) {
				if !to.Less(e.id) && (e.id.Less(from) || !yield(e) || e.id == from) {
					return false
				}
			}
			return true
		}
		top := s.header.last
		if to.Less(top) && s.seek(to) {
			top = s.key
		}
		if backwards(s.tailLast, s.tail) {
			s.stored(s.state.Descend, from, top)(backwards)
		}
	}
}

// find returns one entry, which is valid until the backlog is next used.
func (s *entries) find(id ID) (entry, bool) {
	var b block
	switch {
	case !s.spans(id):
	case s.inTail(id):
		b = s.tail.from(id)
	case s.seek(id):
		b = s.current.from(id)
	}
	if len(b) == 0 {
		return entry{}, false
	}
	e, _ := b.cut()
	return e, e.id == id
}

// remove deletes one entry, and reports whether it was there.
func (s *entries) remove(id ID) bool {
	if s.inTail(id) {
		s.sealTail()
	}
	e, found := s.find(id)
	if !found {
		return false
	}
	if id == s.header.first {
		s.removeHead(id, 1)
		return true
	}
	s.header.length--
	s.header.bytes -= int64(len(e.body))
	fromEntry := s.current.from(id)
	_, afterEntry := fromEntry.cut()
	s.current = slices.Delete(s.current, len(s.current)-len(fromEntry), len(s.current)-len(afterEntry))
	s.currentChanged = len(s.current) > 0
	if id == s.key {
		s.state.Delete(idKey(entriesPrefix, id))
		for b := s.current; len(b) > 0; _, b = b.cut() {
			s.key = binaryID(b)
		}
	}
	return true
}

// removeHead deletes the lowest entries, up to through and at most limit, and counts them.
// A block that is left partly used is not rewritten.
func (s *entries) removeHead(through ID, limit int64) int64 {
	h := s.header
	before, first := h.length, h.first
	if before == 0 || limit <= 0 || through.Less(first) {
		return 0
	}
	passed := h.last
	if limit >= before && !through.Less(h.last) {
		h.length, h.bytes = 0, 0
	} else {
		passed = s.advance(through, limit)
	}
	if !passed.Less(first) && !s.inTail(first) {
		s.state.DeleteRange(idKey(entriesPrefix, first), idKeyAfter(entriesPrefix, passed))
		if !passed.Less(s.key) {
			s.dropCurrent()
		}
	}
	if h.length == 0 {
		h.first, h.times.firstMs, s.tail, s.tailCount = ID{}, 0, s.tail[:0], 0
	}
	return before - h.length
}

// advance moves header.first up, and returns the end of the last block that it passed, or zero.
func (s *entries) advance(through ID, limit int64) (passed ID) {
	h := s.header
	if !s.inTail(h.first) {
		s.seek(h.first) // The next trim will most likely need the same block.
	}
	for key, b := range s.blocks(h.first) {
		for b = b.from(h.first); len(b) > 0; limit-- {
			var e entry
			e, b = b.cut()
			h.first, h.times.firstMs = e.id, e.addedMs
			if limit == 0 || through.Less(e.id) {
				return passed
			}
			h.length--
			h.bytes -= int64(len(e.body))
		}
		if passed = key; h.length == 0 {
			break
		}
	}
	return passed
}
