package queue

func (w *work) readGroup(g *group) {
	c := &w.command
	reader := g.meet(c.Consumer, w.nowMs)
	if !c.Flags.Has(Undelivered) {
		w.readHistory(g)
		return
	}
	given := make([]pendingEntry, 0, min(bound(c.Count), maxBlockItems))
	list := w.out.Begin()
	for e := range w.after(g.delivered) {
		w.writeEntry(e)
		g.advanceTo(e.id)
		given = append(given, pendingEntry{id: e.id, owner: c.Consumer, deliveredMs: w.nowMs, deliveries: 1})
		if counted(&list, c.Count) || w.full() {
			break
		}
	}
	w.out.End(list)
	if c.Flags.Has(NoAck) {
		for _, p := range given {
			w.consumed(p.id)
		}
	} else if len(given) > 0 {
		g.addPending(given)
		reader.activeMs = w.nowMs
	}
}

// readHistory delivers a consumer's pending entries again.
func (w *work) readHistory(g *group) {
	c := &w.command
	list := w.out.Begin()
	for p := range g.pendingOf(c.Consumer, c.ID, MaxID) {
		if p.id == c.ID {
			continue
		}
		if e, found := w.find(p.id); found {
			w.writeEntry(e)
			p.deliveredMs = w.nowMs
			p.deliveries++
			g.putPending(p)
		} else {
			w.out.Array(2)
			w.writeID(p.id)
			w.out.NullArray()
		}
		if counted(&list, c.Count) || w.full() {
			break
		}
	}
	w.out.End(list)
}

func (w *work) ack(g *group) {
	var count int64
	for _, id := range w.command.IDs {
		if g.removePending(id) {
			count++
			w.consumed(id)
		}
	}
	w.out.Int(count)
}

func (w *work) ackDelete(g *group) {
	w.out.Array(len(w.command.IDs))
	for _, id := range w.command.IDs {
		if g.removePending(id) {
			w.out.Int(max(w.deleteEntry(id), deleted)) // An entry that is gone already counts as deleted.
		} else {
			w.out.Int(notFound)
		}
	}
}

func (w *work) claim(g *group) {
	c := &w.command
	if g.delivered.Less(c.ID) {
		g.delivered, g.start, g.changed = c.ID, c.ID, true
	}
	if c.Flags.Has(RelativeTime) {
		c.TimeMs = w.nowMs - c.TimeMs
	}
	if c.TimeMs < 0 || c.TimeMs > w.nowMs {
		c.TimeMs = w.nowMs
	}
	g.meet(c.Consumer, w.nowMs)
	list := w.out.Begin()
	for _, id := range c.IDs {
		p, pending := g.findPending(id)
		e, exists := w.find(id)
		switch {
		case w.full():
		case !exists:
			g.removePending(id)
		case pending && p.idleMs(w.nowMs) >= c.MinIdleMs:
			w.handOver(g, e, p.deliveries)
			list.Len++
		case !pending && c.Flags.Has(Force):
			w.handOver(g, e, 1)
			list.Len++
		}
	}
	w.out.End(list)
}

// handOver gives an entry to the claiming consumer, and writes it to the answer.
func (w *work) handOver(g *group, e entry, deliveries int64) {
	c := &w.command
	if c.Flags.Has(JustID) {
		w.writeID(e.id)
	} else {
		w.writeEntry(e)
		deliveries++
	}
	if c.Counter >= 0 {
		deliveries = c.Counter
	}
	g.putPending(pendingEntry{id: e.id, owner: c.Consumer, deliveredMs: c.TimeMs, deliveries: deliveries})
	g.meet(c.Consumer, w.nowMs).activeMs = w.nowMs
}

const (
	// attemptsPerClaim is how many pending entries XAUTOCLAIM looks at for each that it may return.
	attemptsPerClaim = 10
	// maxAutoClaim bounds one call's work, and its list of deleted IDs. The cursor leads to the rest.
	maxAutoClaim = 100_000
)

func (w *work) autoClaim(g *group) {
	c := &w.command
	c.TimeMs, c.Counter = w.nowMs, Unset
	g.meet(c.Consumer, w.nowMs)
	count := int(min(bound(c.Count), maxAutoClaim))
	attempts := count * attemptsPerClaim
	var cursor ID
	var gone []ID
	list := w.out.Begin()
	for p := range g.pendingBetween(c.ID, MaxID) {
		if attempts == 0 || list.Len+len(gone) == count || w.full() {
			cursor = p.id
			break
		}
		attempts--
		if e, exists := w.find(p.id); !exists {
			g.removePending(p.id)
			gone = append(gone, p.id)
		} else if p.idleMs(w.nowMs) >= c.MinIdleMs {
			w.handOver(g, e, p.deliveries)
			list.Len++
		}
	}
	w.out.End(list)
	w.out.Array(len(gone))
	for _, id := range gone {
		w.writeID(id)
	}
	w.prepend(func() {
		w.out.Array(3)
		w.writeID(cursor)
	})
}
