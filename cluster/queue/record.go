package queue

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/requorum/requorum/cluster/resp/wire"
)

// RecordType says what a Record describes. Records pass through Raft logs, so the numbers never change.
type RecordType uint64

// A queue's records come in this order: its entries by ID; each group by name, followed
// by its consumers by name and its pending entries by ID; and last the totals.
const (
	EntryRecord RecordType = iota + 1
	GroupRecord
	ConsumerRecord
	PendingRecord
	TotalsRecord
)

// Record is one piece of a queue's contents, as export and import move it.
type Record struct {
	Type RecordType
	// ID is the entry's, or the last that the group was given, or the last that the queue issued.
	ID              ID
	MaxDeleted      ID
	Group, Consumer string
	// Body is as in a Command.
	Body []byte
	// Count is the entries that the group has read (or Unset), a pending entry's deliveries, or the entries ever added.
	Count int64
	// TimeMs is when the consumer was last seen, or the pending entry delivered.
	TimeMs int64
	// ActiveMs is when the consumer was last given an entry, or Unset.
	ActiveMs int64
}

func (r *Record) code(c *codec) {
	c.uint((*uint64)(&r.Type))
	c.ids(&r.ID)
	switch r.Type {
	case EntryRecord:
		c.bytes(&r.Body)
	case GroupRecord, ConsumerRecord, PendingRecord:
		c.text(&r.Group)
		c.text(&r.Consumer)
		c.ints(&r.Count, &r.TimeMs, &r.ActiveMs)
	case TotalsRecord:
		c.ids(&r.MaxDeleted)
		c.ints(&r.Count)
	default:
		c.fail()
	}
}

// Append appends the record in the form that EachRecord reads.
func (r Record) Append(to []byte) []byte {
	out := codec{data: to}
	r.code(&out)
	return out.data
}

var errUnreadableRecord = errors.New("a record cannot be read; check that the nodes and this command are of the same version")

// EachRecord visits records until visit fails. Their bodies alias data.
func EachRecord(data []byte, visit func(Record) error) error {
	for in := (codec{data: data, reading: true}); len(in.data) > 0; {
		var r Record
		if r.code(&in); in.failed {
			return errUnreadableRecord
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

// JoinFields makes an entry's body of its fields and values.
func JoinFields[Text ~string](fields []Text) []byte {
	var out wire.Writer
	out.Array(len(fields))
	for _, field := range fields {
		out.Text(string(field))
	}
	return out.Bytes
}

// SplitFields undoes JoinFields. It returns nil for anything but a body of one or more pairs.
func SplitFields[Text ~string](body []byte) (fields []Text) {
	count, rest := cutLength(body, "*")
	for range count {
		var size int
		if size, rest = cutLength(rest, "$"); size < 0 || !bytes.HasPrefix(rest[size:], []byte("\r\n")) {
			return nil
		}
		fields, rest = append(fields, Text(rest[:size])), rest[size+2:]
	}
	if len(rest) > 0 || count%2 != 0 {
		return nil
	}
	return fields
}

// cutLength reads a line that announces a length. That is negative if it is wrong or beyond the data.
func cutLength(data []byte, kind string) (length int, rest []byte) {
	line, rest, _ := bytes.Cut(data, []byte("\r\n"))
	digits, found := bytes.CutPrefix(line, []byte(kind))
	length, err := strconv.Atoi(string(digits))
	if !found || err != nil || length > len(rest) {
		return -1, nil
	}
	return length, rest
}

func (id ID) String() string { return string(id.appendText(nil)) }

// MarshalText writes an ID as Redis does.
func (id ID) MarshalText() ([]byte, error) { return id.appendText(nil), nil }

// UnmarshalText reads a whole ID, with both its parts.
func (id *ID) UnmarshalText(text []byte) error {
	first, second, _ := strings.Cut(string(text), "-")
	ms, msErr := strconv.ParseUint(first, 10, 64)
	sequence, sequenceErr := strconv.ParseUint(second, 10, 64)
	if msErr != nil || sequenceErr != nil {
		return fmt.Errorf("%.50q is not an entry ID, such as 1700000000000-0", text)
	}
	*id = ID{ms, sequence}
	return nil
}
