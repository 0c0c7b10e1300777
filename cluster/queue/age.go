package queue

import "github.com/requorum/requorum/cluster/api"

// addedTimes is the part of the header that gives an entry's age. An entry stores the
// time at which it was added only if its ID does not hold that time.
type addedTimes struct {
	// firstMs is addedMs of the lowest entry.
	firstMs int64
	// highestMs is the highest header.writtenMs that a leader with a slower clock has overwritten.
	highestMs int64
	// importedMs is when the last import finished. No age counts from before it, however long that import took.
	importedMs int64
	legacy     legacyBound
}

func (t *addedTimes) code(c *codec) {
	c.ids(&t.legacy.lastID)
	c.ints(&t.firstMs, &t.highestMs, &t.importedMs, &t.legacy.addedMs)
}

// legacyBound says that no entry up to lastID without a stored time was added after addedMs. Legacy
// commands stored no time, so without it one of their IDs in microseconds would stop expiry for good.
// It is set at most once, and is zero until then.
type legacyBound struct {
	lastID  ID
	addedMs int64
}

func (b legacyBound) covers(id ID) bool { return !b.lastID.Less(id) }

// getAddedMs returns the Unix time from which the age of e counts.
func (t addedTimes) getAddedMs(e entry) uint64 {
	addedMs := e.id.Ms
	if e.addedMs != 0 {
		addedMs = uint64(e.addedMs)
	} else if t.legacy.covers(e.id) {
		addedMs = min(e.id.Ms, uint64(t.legacy.addedMs))
	}
	return max(addedMs, uint64(t.importedMs))
}

func isAheadOfClock(idMs uint64, clockMs int64) bool {
	return clockMs > 0 && idMs > uint64(clockMs+api.MaxClockSkew.Milliseconds())
}

// getLatestWriteMs never decreases, so a leader whose clock is behind cannot age entries early.
func (h *header) getLatestWriteMs() int64 { return max(h.writtenMs, h.times.highestMs) }

// getLegacyBound returns the stored bound, or the one to store now.
func (h *header) getLegacyBound() legacyBound {
	if h.times.legacy == (legacyBound{}) && isAheadOfClock(h.last.Ms, h.getLatestWriteMs()) {
		return legacyBound{lastID: h.last, addedMs: h.getLatestWriteMs()}
	}
	return h.times.legacy
}

func (h *header) getFirstAddedMs() uint64 {
	return h.times.getAddedMs(entry{id: h.first, addedMs: h.times.firstMs})
}

// newEntry returns an entry that the current command adds.
func (w *work) newEntry(id ID, body []byte) entry {
	addedMs := max(w.nowMs, w.header.getLatestWriteMs())
	// After XSETID, a new ID can fall under the legacy bound, which would age the entry early.
	if w.command.legacy || id.Ms == uint64(addedMs) && !w.header.times.legacy.covers(id) {
		return entry{id: id, body: body}
	}
	return entry{id: id, body: body, addedMs: addedMs}
}
