package queue

import (
	"iter"
	"strconv"
)

func (w *work) pendingSummary(g *group) {
	w.out.Array(4)
	w.out.Int(g.pending)
	if g.pending == 0 {
		w.out.Null()
		w.out.Null()
		w.out.NullArray()
		return
	}
	for p := range g.pendingBetween(ID{}, MaxID) {
		w.writeID(p.id)
		break
	}
	w.writeID(g.lastPending())
	list := w.out.Begin()
	for name, c := range g.allConsumers() {
		if c.pending > 0 && !w.full() {
			w.out.Array(2)
			w.out.Text(name)
			w.out.Text(strconv.FormatInt(c.pending, 10))
			list.Len++
		}
	}
	w.out.End(list)
	w.refuseIfFull()
}

func (w *work) pendingRange(g *group) {
	c := &w.command
	if c.Count <= 0 {
		w.out.Array(0)
		return
	}
	all := g.pendingBetween(c.ID, c.End)
	if c.Flags.Has(OneConsumer) {
		all = g.pendingOf(c.Consumer, c.ID, c.End)
	}
	list := w.out.Begin()
	for p := range all {
		if idleMs := p.idleMs(w.nowMs); idleMs >= c.MinIdleMs {
			w.writePending(p, true, idleMs)
			if counted(&list, c.Count) || w.full() {
				break
			}
		}
	}
	w.out.End(list)
	w.refuseIfFull()
}

func (w *work) writePending(p pendingEntry, withOwner bool, timeMs int64) {
	if withOwner {
		w.out.Array(4)
		w.writeID(p.id)
		w.out.Text(p.owner)
	} else {
		w.out.Array(3)
		w.writeID(p.id)
	}
	w.out.Int(timeMs)
	w.out.Int(p.deliveries)
}

// writeStreamFields starts the map of XINFO STREAM, to which the caller adds more pairs.
func (w *work) writeStreamFields(more int) {
	h := w.header
	w.out.Map(13 + more)
	w.out.Field("length", h.length)
	w.out.Field("radix-tree-keys", 0) // There is no such tree, but clients expect the fields.
	w.out.Field("radix-tree-nodes", 0)
	w.writeIDField("last-generated-id", h.last)
	w.writeIDField("max-deleted-entry-id", h.maxDeleted)
	w.out.Field("entries-added", h.added)
	w.writeIDField("recorded-first-entry-id", h.first)
	w.out.Field("idmp-duration", h.dedupe.durationMs/1000)
	w.out.Field("idmp-maxsize", h.dedupe.maxSize)
	w.out.Field("pids-tracked", h.dedupe.producers)
	w.out.Field("iids-tracked", h.dedupe.tracked)
	w.out.Field("iids-added", h.dedupe.added)
	w.out.Field("iids-duplicates", h.dedupe.duplicates)
}

func (w *work) streamInfo() {
	w.writeStreamFields(3)
	w.out.Field("groups", w.header.groups)
	w.writeFirstEntry("first-entry", w.ascend(ID{}, MaxID))
	w.writeFirstEntry("last-entry", w.descend(ID{}, MaxID))
}

func (w *work) writeFirstEntry(name string, all iter.Seq[entry]) {
	w.out.Text(name)
	for e := range all {
		w.writeEntry(e)
		return
	}
	w.out.Null()
}

func (w *work) fullStreamInfo() {
	w.writeStreamFields(2)
	w.out.Text("entries")
	w.writeEntries(w.ascend(ID{}, MaxID), w.command.Count)
	w.out.Text("groups")
	w.out.Array(len(w.allGroups()))
	for _, g := range w.allGroups() {
		if !w.full() {
			w.writeFullGroup(g)
		}
	}
	w.refuseIfFull()
}

func (w *work) writeFullGroup(g *group) {
	w.out.Map(8)
	w.writeName(g.name)
	w.writeProgress(g)
	w.out.Field("pel-count", g.pending)
	w.out.Field("nacked-count", 0)
	w.writePendingField(g.pendingBetween(ID{}, MaxID), true)
	w.out.Text("consumers")
	w.writeConsumers(g, func(name string, c consumer) {
		w.out.Map(5)
		w.writeName(name)
		w.out.Field("seen-time", c.seenMs)
		w.out.Field("active-time", c.activeMs)
		w.out.Field("pel-count", c.pending)
		w.writePendingField(g.pendingOf(name, ID{}, MaxID), false)
	})
}

func (w *work) writePendingField(all iter.Seq[pendingEntry], withOwner bool) {
	w.out.Text("pending")
	list := w.out.Begin()
	for p := range all {
		w.writePending(p, withOwner, p.deliveredMs)
		if counted(&list, w.command.Count) || w.full() {
			break
		}
	}
	w.out.End(list)
}

func (w *work) writeName(name string) {
	w.out.Text("name")
	w.out.Text(name)
}

// writeProgress writes three pairs.
func (w *work) writeProgress(g *group) {
	w.writeIDField("last-delivered-id", g.delivered)
	w.writeIfKnown("entries-read", g.read, g.read != Unset)
	lag, known := g.lag()
	w.writeIfKnown("lag", lag, known)
}

func (w *work) writeIfKnown(name string, value int64, known bool) {
	if w.out.Text(name); known {
		w.out.Int(value)
	} else {
		w.out.Null()
	}
}

func (w *work) groupsInfo() {
	w.out.Array(len(w.allGroups()))
	for _, g := range w.allGroups() {
		w.out.Map(6)
		w.writeName(g.name)
		w.out.Field("consumers", g.consumerCount)
		w.out.Field("pending", g.pending)
		w.writeProgress(g)
	}
}

func (w *work) writeConsumers(g *group, write func(name string, c consumer)) {
	w.out.Array(int(g.consumerCount))
	for name, c := range g.allConsumers() {
		if write(name, c); w.full() {
			break
		}
	}
}

func (w *work) consumersInfo(g *group) {
	w.writeConsumers(g, func(name string, c consumer) {
		inactiveMs := int64(Unset)
		if c.activeMs != Unset {
			inactiveMs = max(w.nowMs-c.activeMs, 0)
		}
		w.out.Map(4)
		w.writeName(name)
		w.out.Field("pending", c.pending)
		w.out.Field("idle", max(w.nowMs-c.seenMs, 0))
		w.out.Field("inactive", inactiveMs)
	})
	w.refuseIfFull()
}
