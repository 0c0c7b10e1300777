// Package queue is the state machine of one queue: a Redis stream with its
// consumer groups, kept in a replica's keys. It takes binary commands and gives
// answers in Redis's protocol.
package queue

import (
	"encoding/binary"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/resp/wire"
	"github.com/requorum/requorum/cluster/store"
)

// Machine is one replica of a queue. Between a Flush and the next command it
// holds only the queue's header.
type Machine struct {
	kind    api.Kind
	header  header
	changed bool
	work    *work
}

// work is what a machine needs from its first command until the next Flush.
type work struct {
	entries
	kind    api.Kind
	nowMs   int64
	command Command
	// retention holds until the end of this log entry.
	retention Retention
	// groups are those that this log entry has used. EndEntry saves them.
	groups    map[string]*group
	allLoaded []*group

	out                      wire.Writer
	answerStart, answerLimit int
	wrote, news              bool
}

var workPool = sync.Pool{New: func() any { return &work{groups: map[string]*group{}} }}

// Open reads a queue's header. An empty state is an empty queue.
func Open(state store.State, kind api.Kind) *Machine {
	m := &Machine{kind: kind, header: header{dedupe: defaultDedupe}}
	load(state, []byte(headerKey), &m.header)
	return m
}

// OpenReplica is Open, as a host calls it.
func OpenReplica(state store.State, replica *api.Replica) multiraft.Machine {
	return Open(state, replica.Kind)
}

// Apply runs one command and appends its answer to reply. News is whether a
// blocked reader might now get another answer.
func (m *Machine) Apply(state store.State, nowMs int64, command, reply []byte) (answer []byte, news bool) {
	if m.work == nil {
		m.work = workPool.Get().(*work)
		m.work.header, m.work.kind = &m.header, m.kind
	}
	w := m.work
	w.state, w.nowMs, w.wrote, w.news = state, max(nowMs, 0), false, false
	w.out.Bytes, w.answerLimit = reply, len(reply)+MaxAnswerBytes
	w.run(command, false)
	if w.wrote {
		if nowMs < m.header.writtenMs && !w.command.legacy {
			m.header.times.highestMs = m.header.getLatestWriteMs()
		}
		m.header.writtenMs, m.changed = nowMs, true
	}
	answer, w.out.Bytes = w.out.Bytes, nil
	return answer, w.news
}

// EndEntry stores what the commands of one log entry changed, except for the header.
func (m *Machine) EndEntry(state store.State) {
	if w := m.work; w != nil {
		w.state, w.retention = state, Retention{}
		w.saveGroups()
		w.saveCurrent()
		w.sealTail()
	}
}

// Forced keeps the record of a forced recovery. Unless that was lossless, IDs
// generated from now on are above any that the lost replicas can have issued.
func (m *Machine) Forced(state store.State, nowMs int64, forced *api.Forced) {
	audit, err := proto.MarshalOptions{Deterministic: true}.Marshal(forced)
	if err != nil {
		state.Fail(fmt.Errorf("encode the record of a forced recovery: %w", err))
		return
	}
	state.Set(numberKey(auditPrefix, uint64(forced.GetEpoch())), append(binary.AppendVarint(nil, nowMs), audit...))
	if forced.GetDecision().GetVerdict() != api.Verdict_VERDICT_LOSSLESS {
		// IDs that were already ahead of every clock went on in their own millisecond.
		highestMs := max(uint64(max(nowMs, forced.GetHighestClockMs(), 0)+api.MaxClockSkew.Milliseconds()), m.header.floorMs, m.header.last.Ms)
		m.header.floorMs = max(highestMs, highestMs+1) // The sum can wrap.
		m.changed = true
	}
}

// Flush stores the header and fills in mark. It is called between log entries.
func (m *Machine) Flush(state store.State, _ uint64, mark *api.Mark) {
	if m.changed {
		state.Set([]byte(headerKey), encode(&m.header))
		m.changed = false
	}
	if w := m.work; w != nil {
		m.EndEntry(state)
		*w = work{entries: w.emptied(), groups: w.groups}
		workPool.Put(w)
		m.work = nil
	}
	h := &m.header
	mark.FirstMs, mark.LastMs, mark.LastSequence = h.getFirstAddedMs(), h.last.Ms, h.last.Sequence
	mark.Length, mark.Bytes, mark.WrittenMs = uint64(h.length), uint64(h.bytes), h.writtenMs
}

// failUnreadable stops the replica. Skipping a committed command would make it diverge,
// unnoticed, from the replicas that can decode the command.
func (w *work) failUnreadable(command []byte) {
	const prefixSize = 3 // The version, operation and flags. The rest may be a user's data.
	w.state.Fail(fmt.Errorf("cannot decode a committed command of %d bytes that starts with %#x: the log is corrupt, or was written by a newer release",
		len(command), command[:min(len(command), prefixSize)]))
}

func (w *work) run(command []byte, nested bool) {
	c := &w.command
	w.answerStart = len(w.out.Bytes)
	if !c.parse(command) || nested && c.Op == OpTransaction {
		w.failUnreadable(command)
		return
	}
	w.out.RESP3 = c.Flags.Has(RESP3)
	switch {
	case c.Op == OpTransaction:
		w.transaction(c.Body)
	case c.Op == OpRetain:
		w.setRetention()
	case c.Op == OpCountDrops:
		w.countDrops()
	case c.Op.Imports():
		w.importStep()
	case w.header.imported.Open && c.Op != OpExists && c.Op != OpType:
		w.out.Error(beingImported)
	case w.full() && c.Op.Bulky():
		w.out.Error(TooLarge)
	case c.Op.ReadOnly():
		w.dispatch()
	default:
		w.wrote, w.header.imported = true, Import{}
		w.forgetExpired()
		w.dispatch()
	}
}

func (w *work) transaction(parts []byte) {
	for len(parts) > 0 {
		part, rest, found := CutPart(parts)
		if !found {
			w.failUnreadable(parts)
			return
		}
		parts = rest
		start := len(w.out.Bytes)
		w.out.Bytes = AppendPart(w.out.Bytes, nil)
		w.run(part, true)
		binary.BigEndian.PutUint32(w.out.Bytes[start:], uint32(len(w.out.Bytes)-start-partHeaderSize))
	}
}

var queueOperations = [...]func(*work){
	OpAdd:            (*work).add,
	OpLength:         func(w *work) { w.out.Int(w.header.length) },
	OpRange:          (*work).readRange,
	OpRead:           (*work).read,
	OpDelete:         (*work).delete,
	OpDeleteEach:     (*work).deleteEach,
	OpTrim:           func(w *work) { w.out.Int(w.trim()) },
	OpSetID:          (*work).setID,
	OpCreateGroup:    (*work).createGroup,
	OpStreamInfo:     (*work).streamInfo,
	OpFullStreamInfo: (*work).fullStreamInfo,
	OpGroupsInfo:     (*work).groupsInfo,
	OpConfigure:      (*work).configure,
	OpExists:         func(w *work) { w.out.Int(1) },
	OpType:           func(w *work) { w.out.Status("stream") },
}

var groupOperations = map[Op]func(*work, *group){
	OpReadGroup:      (*work).readGroup,
	OpAck:            (*work).ack,
	OpAckDelete:      (*work).ackDelete,
	OpSetGroupID:     (*work).setGroupID,
	OpDestroyGroup:   (*work).destroyGroup,
	OpCreateConsumer: (*work).createConsumer,
	OpDeleteConsumer: (*work).deleteConsumer,
	OpPendingSummary: (*work).pendingSummary,
	OpPendingRange:   (*work).pendingRange,
	OpClaim:          (*work).claim,
	OpAutoClaim:      (*work).autoClaim,
	OpConsumersInfo:  (*work).consumersInfo,
	OpCheckGroup:     func(w *work, _ *group) { w.out.Status("OK") },
}

func (w *work) dispatch() {
	op := w.command.Op
	if op < Op(len(queueOperations)) && queueOperations[op] != nil {
		queueOperations[op](w)
	} else if operation := groupOperations[op]; operation == nil {
		w.failUnreadable(w.command.Append(nil))
	} else if g := w.group(w.command.Group); g == nil {
		w.out.Raw([]byte(NoGroup))
	} else {
		operation(w, g)
	}
}
