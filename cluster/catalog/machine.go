package catalog

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
)

// The first byte of each key, and what follows it.
const (
	auditKey       = 'a' // seal
	decisionKey    = 'd' // seal, queue
	headKey        = 'h'
	policyAuditKey = 'l' // revision
	queueKey       = 'q' // queue
	positionKey    = 's' // store
	deletedKey     = 'x' // queue
)

func key[ID ~uint64](kind byte, id ID) []byte {
	return binary.BigEndian.AppendUint64([]byte{kind}, uint64(id))
}

// Machine applies the catalog's log to a Catalog.
type Machine struct{ catalog *Catalog }

// Open replaces the copy's contents with what is stored.
func (c *Catalog) Open(state store.State) Machine {
	head := &api.Head{Epoch: api.FirstEpoch, Streams: api.DefaultReconcileSettings(), Queues: api.DefaultReconcileSettings()}
	loaded := newTables()
	state.Ascend(nil, nil, func(key, value []byte) bool {
		err := loaded.read(head, key, value)
		if err != nil {
			state.Fail(fmt.Errorf("the catalog's record %q is damaged: %w", key, err))
		}
		return err == nil
	})
	if state.Err() != nil {
		return Machine{c} // Half a catalog would mislead whoever read it.
	}
	head.UnresolvedRecoveries = loaded.listUnresolved()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.head.Store(head)
	c.tables, c.changed, c.reloaded = loaded, nil, true
	return Machine{c}
}

func (t *tables) read(head *api.Head, key, value []byte) (err error) {
	switch key[0] {
	case headKey:
		err = proto.Unmarshal(value, head)
	case queueKey:
		q := &api.Queue{}
		err = proto.Unmarshal(value, q)
		t.list(q)
	case positionKey:
		err = t.positions.load(value)
	case policyAuditKey:
		audit := &api.PolicyAudit{}
		err = proto.Unmarshal(value, audit)
		t.policyAudits = append(t.policyAudits, audit)
	case deletedKey:
		t.deleted[api.GroupID(binary.BigEndian.Uint64(key[1:]))] = struct{}{}
	case auditKey:
		audit := &api.Audit{}
		err = proto.Unmarshal(value, audit)
		t.audits[audit.Seal] = &api.AuditPart{Audit: audit}
	case decisionKey:
		decision := &api.Decision{}
		err = proto.Unmarshal(value, decision)
		if part := t.audits[decision.Seal]; part != nil {
			part.Decisions = append(part.Decisions, decision)
		}
	}
	return err
}

func (t *tables) list(q *api.Queue) {
	t.queues[q.Id], t.names[q.Name] = q, q
	for m := range q.Members.All() {
		t.load[m.Store]++
	}
}

func (t *tables) unlist(q *api.Queue) {
	delete(t.queues, q.Id)
	delete(t.names, q.Name)
	for m := range q.Members.All() {
		t.load[m.Store]--
	}
}

// Apply runs an api.Command and answers with an api.CommandResult.
func (m Machine) Apply(state store.State, nowMs int64, command, reply []byte) ([]byte, bool) {
	parsed, result := &api.Command{}, &api.CommandResult{}
	err := proto.Unmarshal(command, parsed)
	if err != nil { // Skipping it would make this replica diverge from those that can decode it.
		state.Fail(fmt.Errorf("decode a committed catalog command of %d bytes: %w", len(command), err))
		return reply, false
	}
	m.edit(state, nowMs, func(e *editor) { result.Queues, err = e.run(parsed) })
	if err != nil {
		result = &api.CommandResult{Refusal: err.Error()}
	}
	if reply, err = (proto.MarshalOptions{}).MarshalAppend(reply, result); err != nil {
		state.Fail(err)
	}
	return reply, false
}

// Forced begins a new epoch of the catalog itself.
func (m Machine) Forced(state store.State, nowMs int64, forced *api.Forced) {
	m.edit(state, nowMs, func(e *editor) {
		e.forced(forced)
		if forced.SuspendRetention {
			e.suspendRetention(forced.Audit)
		}
	})
}

// EndEntry has nothing to do, since every command is stored as it runs.
func (Machine) EndEntry(store.State) {}

// Flush tells those who wait how far the copy has come.
func (m Machine) Flush(_ store.State, applied uint64, _ *api.Mark) {
	c := m.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.advanced)
	c.applied, c.advanced = applied, make(chan struct{})
}

// editor makes one command's changes, in memory and in the store alike.
type editor struct {
	*Catalog
	state store.State
	nowMs int64
}

func (m Machine) edit(state store.State, nowMs int64, change func(*editor)) {
	m.catalog.mu.Lock()
	defer m.catalog.mu.Unlock()
	change(&editor{Catalog: m.catalog, state: state, nowMs: nowMs})
}

func (e *editor) put(key []byte, record proto.Message) {
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(record)
	if err != nil {
		e.state.Fail(err)
	}
	e.state.Set(key, value)
}

// editHead replaces the head with a changed copy. Any change to it is an event.
func (e *editor) editHead(change func(*api.Head)) {
	head := proto.CloneOf(e.Head())
	if change(head); proto.Equal(head, e.Head()) {
		return
	}
	head.Events++
	e.head.Store(head)
	e.putHead(head)
}

// editQueue replaces a queue's record with a changed copy, and returns that.
func (e *editor) editQueue(old *api.Queue, change func(*api.Queue)) *api.Queue {
	q := &api.Queue{ // Shallow, since no part of a record is ever changed.
		Id: old.Id, Name: old.Name, Kind: old.Kind, CreatedMs: old.CreatedMs, Epoch: old.Epoch, ConfigIndex: old.ConfigIndex,
		Members: old.Members, InSync: old.InSync, SetTerm: old.SetTerm, SetSequence: old.SetSequence, Seal: old.Seal, Decision: old.Decision,
	}
	change(q)
	e.unlist(old)
	e.list(q)
	e.put(key(queueKey, q.Id), q)
	if q.Epoch != old.Epoch || q.ConfigIndex != old.ConfigIndex {
		e.changed = append(e.changed, q.Id)
	}
	return q
}

func (e *editor) addQueue(q *api.Queue) {
	e.list(q)
	e.put(key(queueKey, q.Id), q)
	e.changed = append(e.changed, q.Id)
}

func (e *editor) dropQueue(q *api.Queue) {
	e.unlist(q)
	e.state.Delete(key(queueKey, q.Id))
}
