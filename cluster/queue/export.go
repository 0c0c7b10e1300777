package queue

import (
	"cmp"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

// PartBytes is the size at which a run of records is sent on.
const PartBytes = 512 << 10

type exporter struct {
	*work
	records []byte
	send    func(*api.ExportPart) error
	err     error
}

// Export sends all of a queue's records, in one part or more. The state must not change meanwhile.
func Export(state store.State, send func(*api.ExportPart) error) error {
	h := &Open(state, api.Kind_KIND_UNSET).header
	e := exporter{work: &work{entries: entries{state: state, header: h}, groups: map[string]*group{}}, send: send}
	e.exportEntries()
	for _, g := range e.allGroups() {
		e.exportGroup(g)
	}
	e.records = Record{Type: TotalsRecord, ID: h.last, MaxDeleted: h.maxDeleted, Count: h.added}.Append(e.records)
	e.flush()
	return e.err
}

// exportEntries sends between walks, since an open walk pins the store's memory for as long as the receiver takes.
func (e *exporter) exportEntries() {
	for last, more := (ID{}), true; more && e.err == nil; {
		more = false
		for found := range e.after(last) {
			e.records, last = Record{Type: EntryRecord, ID: found.id, Body: found.body}.Append(e.records), found.id
			if more = len(e.records) >= PartBytes; more {
				break
			}
		}
		if more {
			e.flush()
		}
	}
}

func (e *exporter) exportGroup(g *group) {
	e.put(Record{Type: GroupRecord, Group: g.name, ID: g.delivered, Count: g.read})
	for name, c := range g.allConsumers() {
		if !e.put(Record{Type: ConsumerRecord, Group: g.name, Consumer: name, TimeMs: c.seenMs, ActiveMs: c.activeMs}) {
			return
		}
	}
	for p := range g.pendingBetween(ID{}, MaxID) {
		if !e.put(Record{Type: PendingRecord, Group: g.name, Consumer: p.owner, ID: p.id, TimeMs: p.deliveredMs, Count: p.deliveries}) {
			return
		}
	}
}

func (e *exporter) put(r Record) (ok bool) {
	if e.records = r.Append(e.records); len(e.records) >= PartBytes {
		e.flush()
	}
	return e.err == nil
}

func (e *exporter) flush() {
	if e.err = cmp.Or(e.err, e.state.Err()); e.err == nil {
		e.err = e.send(&api.ExportPart{Records: e.records, ImportOrigin: e.header.imported.Origin, Importing: e.header.imported.Open})
	}
	e.records = nil
}
