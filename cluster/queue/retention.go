package queue

import "github.com/requorum/requorum/cluster/api"

// One command drops at most this much, so that a new policy on a long queue
// does not hold up its store. Later commands drop the rest.
const (
	maxDroppedEntries = 100_000
	maxDroppedBytes   = 64 << 20
)

// Retention bounds what a queue keeps. Zero is no limit.
type Retention struct{ length, bytes, ageMs int64 }

// RetentionOf returns the retention of a policy, which may be nil. A suspended policy has no limits.
func RetentionOf(policy *api.Policy) Retention {
	if policy.GetRetentionSuspended() {
		return Retention{}
	}
	r := policy.GetRetention()
	return Retention{r.GetMaxLength(), r.GetMaxBytes(), r.GetMaxAgeMs()}
}

// Limited reports whether there is any limit.
func (r Retention) Limited() bool { return r != Retention{} }

// WithoutAge returns the limits that apply to entries that have just been added.
func (r Retention) WithoutAge() Retention { return Retention{length: r.length, bytes: r.bytes} }

// IsStricterThan reports whether r can drop an entry that previous keeps.
func (r Retention) IsStricterThan(previous Retention) bool {
	isLower := func(limit, previous int64) bool { return limit > 0 && (previous == 0 || limit < previous) }
	return isLower(r.length, previous.length) || isLower(r.bytes, previous.bytes) || isLower(r.ageMs, previous.ageMs)
}

// DropsBySize reports whether a queue of length entries and that many bytes must drop its lowest entry.
func (r Retention) DropsBySize(length, bytes int64) bool {
	return r.length > 0 && length > r.length || r.bytes > 0 && bytes > r.bytes && length > 1
}

// NewFinishImport returns the OpFinishImport that accepts what r drops.
func (r Retention) NewFinishImport(claim Import) *Command {
	return &Command{Op: OpFinishImport, Import: claim, Length: r.length, Count: r.bytes}
}

// Command returns the command that carries the limits through the log.
func (r Retention) Command() []byte {
	return (&Command{Op: OpRetain, Length: r.length, Count: r.bytes, TimeMs: r.ageMs}).Append(nil)
}

// Exceeded reports whether a queue with that mark has something to drop.
func (r Retention) Exceeded(mark *api.Mark, nowMs int64) bool {
	firstMs := mark.GetFirstMs()
	if isAheadOfClock(mark.GetLastMs(), mark.GetWrittenMs()) { // As header.getLegacyBound will bound it.
		firstMs = min(firstMs, uint64(mark.GetWrittenMs()))
	}
	return r.drops(firstMs, int64(mark.GetLength()), int64(mark.GetBytes()), nowMs)
}

// drops reports whether the lowest entry must go. The newest never goes for its size alone.
func (r Retention) drops(firstMs uint64, length, bytes, nowMs int64) bool {
	return r.DropsBySize(length, bytes) || r.ageMs > 0 && length > 0 && nowMs > r.ageMs && firstMs < uint64(nowMs-r.ageMs)
}

func (w *work) setRetention() {
	c, h := &w.command, w.header
	if !h.imported.Open || !c.legacy {
		w.retention = Retention{c.Length, c.Count, c.TimeMs}
	}
	if bound := h.getLegacyBound(); !c.legacy && w.retention.ageMs > 0 && bound != h.times.legacy {
		h.times.legacy, w.wrote = bound, true
	}
	if !h.imported.Open { // An import is checked before anything is dropped.
		w.retain()
	}
	w.out.Status("OK")
}

func (w *work) retain() {
	h := w.header
	if !w.retention.drops(h.getFirstAddedMs(), h.length, h.bytes, w.nowMs) {
		return
	}
	var count, bytes int64
	for e := range w.ascend(ID{}, MaxID) {
		if count == maxDroppedEntries || bytes >= maxDroppedBytes || !w.retention.drops(h.times.getAddedMs(e), h.length-count, h.bytes-bytes, w.nowMs) {
			break
		}
		count, bytes = count+1, bytes+int64(len(e.body))
	}
	w.removeHead(MaxID, count)
	w.wrote, h.imported = true, Import{} // It is no longer what was imported, so that import cannot be resumed.
}
