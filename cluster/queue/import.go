package queue

import (
	"errors"
	"fmt"

	"github.com/requorum/requorum/cluster/api"
)

// beingImported must not start with LOADING: on that word go-redis resends the whole pipeline,
// including the commands that succeeded on other queues.
const beingImported = "IMPORTING this queue is being imported; if `requorum import` has stopped, run it again"

// Import names the import that wrote a queue. Any other write makes the queue forget it.
type Import struct {
	// Origin stands for the source. Only an import from the same one may carry on.
	Origin uint64
	// Attempt is random. A new attempt shuts out the one before.
	Attempt uint64
	// Open is set in a queue until the import is finished.
	Open bool
}

func (i *Import) code(c *codec) {
	var open uint64
	if i.Open {
		open = 1
	}
	c.uint(&i.Origin)
	c.uint(&i.Attempt)
	c.uint(&open)
	i.Open = open != 0
}

// Imports reports whether the operation is a step of an import. Each is safe to repeat.
func (op Op) Imports() bool { return op == OpBeginImport || op == OpImport || op == OpFinishImport }

// ParseImportStep decodes a caller's import command, with its records. A caller's
// bytes must pass it before they are logged: an undecodable command stops every replica.
func ParseImportStep(data []byte) (c Command, err error) {
	if !c.parse(data) || !c.Op.Imports() {
		return c, errors.New("the command is not an import step that this release knows")
	}
	return c, EachRecord(c.Body, func(Record) error { return nil })
}

func (w *work) importStep() {
	c, known := &w.command, &w.header.imported
	var err error
	switch ours := c.Import.Attempt != 0 && known.Attempt == c.Import.Attempt; {
	case c.Op == OpBeginImport && !ours:
		err = w.beginImport()
	case !ours:
		err = errors.New("another import or a client has written to the queue meanwhile")
	case c.Op == OpFinishImport:
		err = w.finishImport()
	case c.Op == OpImport && known.Open:
		err = EachRecord(c.Body, w.importRecord)
		if errors.Is(err, errUnreadableRecord) && !c.legacy { // Legacy commands were logged unvalidated.
			w.failUnreadable(c.Append(nil))
		}
	}
	if w.wrote = true; err != nil {
		w.out.Error("ERR " + err.Error())
	} else {
		w.out.Status("OK")
	}
}

// finishImport runs under the limits that the leader put into this log entry, so a
// policy that was set after the importer's preview cannot drop entries unseen.
func (w *work) finishImport() error {
	c, h := &w.command, w.header
	limits := w.retention.WithoutAge()
	accepted := Retention{length: c.Length, bytes: c.Count}
	if !c.legacy && h.imported.Open && limits != accepted && limits.DropsBySize(h.length, h.bytes) {
		return fmt.Errorf("its retention policy would drop some of its %d entries, which was not confirmed, so the copy stays closed to clients", h.length)
	}
	if h.imported.Open && !c.legacy {
		h.times.importedMs = w.nowMs
	}
	h.imported.Open, w.news = false, true
	return nil
}

// beginImport keeps the entries of an earlier attempt, but not its groups, which may have moved at the source.
func (w *work) beginImport() error {
	wanted, h := w.command.Import, w.header
	unused := h.last == ID{} && h.added == 0 && h.groups == 0
	if wanted.Origin == 0 || !unused && h.imported.Origin != wanted.Origin {
		return errors.New("the queue is in use, and an import never overwrites")
	}
	w.state.DeleteRange([]byte(groupsPrefix), prefixEnd(groupsPrefix))
	w.state.DeleteRange([]byte(membersPrefix), prefixEnd(membersPrefix))
	clear(w.groups)
	w.allLoaded, h.groups = nil, 0
	h.imported = Import{Origin: wanted.Origin, Attempt: wanted.Attempt, Open: true}
	return nil
}

func (w *work) importRecord(r Record) error {
	switch h := w.header; {
	case max(len(r.Group), len(r.Consumer)) > api.MaxNameBytes:
		return fmt.Errorf("the name of a group or consumer may have at most %d bytes", api.MaxNameBytes)
	case r.Type == EntryRecord && SplitFields[string](r.Body) == nil:
		return fmt.Errorf("entry %s is not made of fields and values", r.ID)
	case r.Type == EntryRecord:
		if h.last.Less(r.ID) {
			w.append(w.newEntry(r.ID, r.Body))
		}
	case r.Type == TotalsRecord:
		if r.ID.Less(h.last) || r.Count < h.length {
			return errors.New("the last ID or the count of entries added is below what the queue holds")
		}
		h.last, h.maxDeleted, h.added = r.ID, r.MaxDeleted, r.Count
	case r.Type == GroupRecord:
		return w.importGroup(r)
	default:
		return w.importMember(r)
	}
	return nil
}

func (w *work) importGroup(r Record) error {
	if w.group(r.Group) != nil {
		return nil
	}
	if w.header.groups >= maxGroups {
		return fmt.Errorf("a queue may have at most %d consumer groups", maxGroups)
	}
	g := w.newGroup(r.Group)
	g.delivered, g.start, g.read, g.changed = r.ID, r.ID, r.Count, true
	g.save()
	return nil
}

func (w *work) importMember(r Record) error {
	g := w.group(r.Group)
	switch {
	case g != nil && r.Type == ConsumerRecord:
		g.meet(r.Consumer, r.TimeMs).activeMs = r.ActiveMs
	case g == nil || g.consumer(r.Consumer) == nil:
		return fmt.Errorf("group %q or its consumer %q is not listed before it is used", r.Group, r.Consumer)
	default:
		g.appendPending(pendingEntry{id: r.ID, owner: r.Consumer, deliveredMs: r.TimeMs, deliveries: r.Count})
	}
	return nil
}

// appendPending is putPending for entries that come in rising order: it fills
// the last block, where putPending would start one for each entry.
func (g *group) appendPending(p pendingEntry) {
	b := &g.current
	if g.pending == 0 || !g.high.Less(p.id) || !g.seek(g.high) || len(b.items) >= maxBlockItems {
		g.putPending(p)
		return
	}
	if len(b.storedOwners) > 0 {
		g.store(&pendingBlock{bound: b.bound, storedOwners: b.storedOwners})
	}
	if g.low == b.bound {
		g.low = p.id
	}
	b.items, b.bound, b.storedOwners, b.changed = append(b.items, p), p.id, nil, true
	g.high = p.id
	g.count(p.owner, 1)
}
