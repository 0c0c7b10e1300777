package wire

import (
	"encoding/binary"
	"errors"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
)

// ErrMalformed reports bytes that this package did not write.
var ErrMalformed = errors.New("malformed message")

// Append encodes the envelope. Its nodes are left out, since the connection
// knows them. This is the hot path, where protobuf's pointer for each Raft
// field would cost more than the rest of a Raft round.
func (e *Envelope) Append(b []byte) []byte {
	b = append(b, byte(e.Kind), byte(e.Op), byte(e.Status))
	for _, id := range [...]uint64{uint64(e.Group), uint64(e.From.Store), uint64(e.From.Replica), uint64(e.To.Store), uint64(e.To.Replica)} {
		b = binary.LittleEndian.AppendUint64(b, id)
	}
	b = AppendItem(AppendNumbers(b, uint64(e.Epoch), e.Index, e.Ticket.Boot, e.Ticket.Sequence), e.Body)
	if e.Kind != Raft {
		return b
	}
	m := e.Raft
	var reject uint64
	if m.GetReject() {
		reject = 1
	}
	b = AppendNumbers(b, uint64(m.GetType()), m.GetTerm(), m.GetLogTerm(), m.GetIndex(), m.GetCommit(), m.GetRejectHint(), reject)
	b = AppendNumbers(AppendItem(b, m.Context), uint64(len(m.Entries)))
	for _, entry := range m.Entries {
		b = AppendItem(AppendNumbers(b, uint64(entry.GetType()), entry.GetTerm(), entry.GetIndex()), entry.Data)
	}
	return b
}

// Decode reads the envelopes of a frame. They refer to its bytes.
func Decode(frame []byte, from, to api.NodeID) ([]*Envelope, error) {
	var envelopes []*Envelope
	r := NewReader(frame)
	for r.More() {
		e := &Envelope{Kind: Kind(r.Byte()), Op: Op(r.Byte()), Status: Status(r.Byte()), Group: api.GroupID(r.ID())}
		e.From = api.Member{Node: from, Store: api.StoreID(r.ID()), Replica: api.ReplicaID(r.ID())}
		e.To = api.Member{Node: to, Store: api.StoreID(r.ID()), Replica: api.ReplicaID(r.ID())}
		e.Epoch, e.Index = api.Epoch(r.Number()), r.Number()
		e.Ticket, e.Body = Ticket{Boot: r.Number(), Sequence: r.Number()}, r.Item()
		if e.Kind == Raft {
			e.Raft = decodeRaft(&r, e)
		}
		envelopes = append(envelopes, e)
	}
	return envelopes, r.Err()
}

func decodeRaft(r *Reader, e *Envelope) *raftpb.Message {
	m := &struct { // One allocation holds the message and all that it points to.
		raftpb.Message
		kind                                         raftpb.MessageType
		from, to, term, logTerm, index, commit, hint uint64
		reject                                       bool
	}{
		from: uint64(e.From.Replica), to: uint64(e.To.Replica), kind: raftpb.MessageType(r.Number()),
		term: r.Number(), logTerm: r.Number(), index: r.Number(), commit: r.Number(), hint: r.Number(), reject: r.Number() == 1,
	}
	m.Type, m.From, m.To, m.Term, m.LogTerm = &m.kind, &m.from, &m.to, &m.term, &m.logTerm
	m.Index, m.Commit, m.RejectHint, m.Reject = &m.index, &m.commit, &m.hint, &m.reject
	m.Context = r.Item()
	for count := r.Number(); count > 0 && r.Err() == nil; count-- {
		entry := &struct {
			raftpb.Entry
			kind        raftpb.EntryType
			term, index uint64
		}{kind: raftpb.EntryType(r.Number()), term: r.Number(), index: r.Number()}
		entry.Type, entry.Term, entry.Index, entry.Data = &entry.kind, &entry.term, &entry.index, r.Item()
		m.Entries = append(m.Entries, &entry.Entry)
	}
	return &m.Message
}

// AppendNumbers adds numbers that Reader.Number reads.
func AppendNumbers(b []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		b = binary.AppendUvarint(b, number)
	}
	return b
}

// AppendItem adds one item to a list of byte strings.
func AppendItem(list, item []byte) []byte {
	return append(binary.AppendUvarint(list, uint64(len(item))), item...)
}

// Reader takes bytes apart. After a failure it gives zeros, and Err says so.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader starts at the beginning of b.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// More reports whether anything is left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Err reports whether anything was missing.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

func (r *Reader) take(size uint64) []byte {
	if size > uint64(len(r.rest)) {
		r.rest, r.failed = nil, true
		return nil
	}
	if size == 0 {
		return nil
	}
	taken := r.rest[:size:size]
	r.rest = r.rest[size:]
	return taken
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

// ID reads eight bytes, little end first.
func (r *Reader) ID() uint64 {
	if b := r.take(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Number reads what AppendNumbers wrote.
func (r *Reader) Number() uint64 {
	number, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.failed = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return number
}

// Item reads what AppendItem wrote.
func (r *Reader) Item() []byte { return r.take(r.Number()) }

// Rest reads all that is left.
func (r *Reader) Rest() []byte { return r.take(uint64(len(r.rest))) }
