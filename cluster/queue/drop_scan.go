package queue

import (
	"bytes"
	"fmt"

	"github.com/requorum/requorum/cluster/api"
)

// One OpCountDrops reads at most this much, so that a long queue does not hold up its store.
const (
	maxScanLookups = 8192
	maxScanBytes   = 1 << 20
)

// DropScan counts the entries that retention limits would drop, over several read-only commands.
// The first step fixes the queue's size and the time, so a scan ends even while publishers go on.
type DropScan struct {
	limits Retention
	phase  scanPhase
	// cursor is the last entry that was counted. Above it, the queue had remainingLength entries with remainingBytes.
	cursor                          ID
	remainingLength, remainingBytes int64
	nowMs                           int64

	entries, undelivered, pending uint64
}

type scanPhase uint64

const (
	scanNotStarted scanPhase = iota
	scanRunning
	scanDone
)

// NewDropScan returns a scan that has not started.
func NewDropScan(limits Retention) *DropScan { return &DropScan{limits: limits} }

func (s *DropScan) code(c *codec) {
	c.uint((*uint64)(&s.phase))
	c.ids(&s.cursor)
	c.ints(&s.limits.length, &s.limits.bytes, &s.limits.ageMs, &s.remainingLength, &s.remainingBytes, &s.nowMs)
	c.uint(&s.entries)
	c.uint(&s.undelivered)
	c.uint(&s.pending)
}

// EncodeCommand returns the command for the next step.
func (s *DropScan) EncodeCommand() []byte {
	return (&Command{Op: OpCountDrops, Body: encode(s)}).Append(nil)
}

// scanReplyMarker keeps a reply from being taken for an error.
const scanReplyMarker = "#"

// Advance takes the reply to EncodeCommand.
func (s *DropScan) Advance(reply []byte) error {
	data, found := bytes.CutPrefix(reply, []byte(scanReplyMarker))
	if !found || !decode(data, s) {
		return fmt.Errorf("unexpected reply %.100q to a count of drops", reply)
	}
	return nil
}

// Discard ends the scan of a deleted queue, with a count of 0.
func (s *DropScan) Discard() { *s = DropScan{phase: scanDone} }

// IsDone reports whether GetCount is final.
func (s *DropScan) IsDone() bool { return s.phase == scanDone }

// GetCount returns what the scan has counted.
func (s *DropScan) GetCount() *api.DropCount {
	return &api.DropCount{Entries: s.entries, Undelivered: s.undelivered, Pending: s.pending}
}

func (w *work) countDrops() {
	var scan DropScan
	if !decode(w.command.Body, &scan) {
		w.failUnreadable(w.command.Append(nil))
		return
	}
	if scan.phase == scanNotStarted {
		scan.remainingLength, scan.remainingBytes, scan.nowMs = w.header.length, w.header.bytes, w.nowMs
	}
	ids := w.scanDrops(&scan)
	if len(ids) > 0 {
		deliveredID := w.passedByAll()
		for _, id := range ids {
			if w.header.groups == 0 || deliveredID.Less(id) {
				scan.undelivered++
			} else if w.needed(id) {
				scan.pending++
			}
		}
	}
	w.out.Raw(append([]byte(scanReplyMarker), encode(&scan)...))
}

// scanDrops advances scan by one step, and returns the entries that it passed.
func (w *work) scanDrops(scan *DropScan) (ids []ID) {
	maxEntries := max(1, maxScanLookups/max(1, int(w.header.groups)))
	times, byteCount := w.header.times, 0
	times.legacy = w.header.getLegacyBound()
	scan.phase = scanDone
	for e := range w.after(scan.cursor) {
		if !scan.limits.drops(times.getAddedMs(e), scan.remainingLength, scan.remainingBytes, scan.nowMs) {
			break
		}
		if len(ids) == maxEntries || byteCount >= maxScanBytes {
			scan.phase = scanRunning
			break
		}
		ids, byteCount = append(ids, e.id), byteCount+len(e.body)
		scan.cursor = e.id
		scan.entries++
		scan.remainingLength--
		scan.remainingBytes -= int64(len(e.body))
	}
	return ids
}
