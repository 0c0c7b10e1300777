package multiraft

import (
	"encoding/binary"
	"fmt"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

const entryVersion = 1

// entry is the data of a normal log entry.
type entry struct {
	op     wire.Op
	origin api.NodeID // 0 for an entry of the leader's own.
	ticket wire.Ticket
	nowMs  int64
	// retention is the command with the policy's limits, or nil. It runs before the commands in body.
	retention []byte
	body      []byte
}

func (e entry) append(b []byte) []byte {
	if e.retention != nil {
		e.op = wire.RetainedWrite
	}
	b = binary.LittleEndian.AppendUint64(append(b, entryVersion, byte(e.op)), uint64(e.origin))
	b = wire.AppendNumbers(b, e.ticket.Boot, e.ticket.Sequence, uint64(e.nowMs))
	if e.retention != nil {
		b = wire.AppendItem(b, e.retention)
	}
	return append(b, e.body...)
}

func parseEntry(data []byte) (entry, error) {
	r := wire.NewReader(data)
	if version := r.Byte(); version != entryVersion {
		return entry{}, fmt.Errorf("a log entry has version %d, and this release reads %d", version, entryVersion)
	}
	e := entry{
		op: wire.Op(r.Byte()), origin: api.NodeID(r.ID()), ticket: wire.Ticket{Boot: r.Number(), Sequence: r.Number()},
		nowMs: int64(r.Number()),
	}
	if e.op == wire.RetainedWrite {
		e.op, e.retention = wire.Write, r.Item()
	}
	e.body = r.Rest()
	return e, r.Err()
}

const sessionSize = 24 // Node, boot, sequence.

// admit compares a ticket with its node's latest, and makes it the latest if it
// is higher. A node has one request to a group in flight, so nothing more is
// needed to refuse both doubles and latecomers.
func admit(progress *api.Progress, node api.NodeID, ticket wire.Ticket) (order int) {
	session := progress.Sessions
	for len(session) >= sessionSize && api.NodeID(binary.BigEndian.Uint64(session)) != node {
		session = session[sessionSize:]
	}
	if len(session) < sessionSize {
		progress.Sessions = append(progress.Sessions, make([]byte, sessionSize)...)
		session = progress.Sessions[len(progress.Sessions)-sessionSize:]
		binary.BigEndian.PutUint64(session, uint64(node))
	}
	order = ticket.Compare(wire.Ticket{Boot: binary.BigEndian.Uint64(session[8:]), Sequence: binary.BigEndian.Uint64(session[16:])})
	if order > 0 {
		binary.BigEndian.PutUint64(session[8:], ticket.Boot)
		binary.BigEndian.PutUint64(session[16:], ticket.Sequence)
	}
	return order
}
