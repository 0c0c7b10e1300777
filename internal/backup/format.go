package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"strconv"
	"unicode/utf8"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

const (
	formatName    = "requorum-export"
	formatVersion = 1
	// MaxEntryBytes bounds an entry that is imported. It is also the highest limit that a node can set on a command.
	MaxEntryBytes = 32 << 20
	// JSON may take six bytes for one.
	maxLineBytes = 6*MaxEntryBytes + 1<<10
)

var kindNames = map[api.Kind]string{api.Kind_KIND_STREAM: "stream", api.Kind_KIND_QUEUE: "queue"}

type headLine struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

// line is any later line of a file. It has exactly one member.
type line struct {
	Queue    *queueLine    `json:"queue,omitempty"`
	Entry    *entryLine    `json:"entry,omitempty"`
	Group    *groupLine    `json:"group,omitempty"`
	Consumer *consumerLine `json:"consumer,omitempty"`
	Pending  *pendingLine  `json:"pending,omitempty"`
	End      *endLine      `json:"end,omitempty"`
	Done     *doneLine     `json:"done,omitempty"`
}

type queueLine struct {
	Name text   `json:"name"`
	Kind string `json:"kind"`
}

type entryLine struct {
	ID     queue.ID `json:"id"`
	Fields []text   `json:"fields"`
}

type groupLine struct {
	Name            text     `json:"name"`
	LastDeliveredID queue.ID `json:"last_delivered_id"`
	EntriesRead     int64    `json:"entries_read"`
}

type consumerLine struct {
	Name     text  `json:"name"`
	SeenMs   int64 `json:"seen_ms"`
	ActiveMs int64 `json:"active_ms"`
}

type pendingLine struct {
	ID          queue.ID `json:"id"`
	Consumer    text     `json:"consumer"`
	DeliveredMs int64    `json:"delivered_ms"`
	Deliveries  int64    `json:"deliveries"`
}

type endLine struct {
	LastID       queue.ID `json:"last_id"`
	MaxDeletedID queue.ID `json:"max_deleted_id"`
	EntriesAdded int64    `json:"entries_added"`
	SHA256       string   `json:"sha256,omitempty"`
}

type doneLine struct {
	Queues  int `json:"queues"`
	Omitted int `json:"omitted"`
}

// text is any bytes: a JSON string if they are UTF-8, and otherwise an object.
type text string

type binaryText struct {
	Base64 []byte `json:"base64"`
}

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(binaryText{[]byte(t)})
}

func (t *text) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, (*string)(t))
	}
	var value binaryText
	if json.Unmarshal(data, &value) != nil || value.Base64 == nil {
		return errors.New(`a name, field or value must be a string or {"base64": "…"}`)
	}
	*t = text(value.Base64)
	return nil
}

func lineOf(r queue.Record) line {
	switch r.Type {
	case queue.EntryRecord:
		return line{Entry: &entryLine{r.ID, queue.SplitFields[text](r.Body)}}
	case queue.GroupRecord:
		return line{Group: &groupLine{text(r.Group), r.ID, r.Count}}
	case queue.ConsumerRecord:
		return line{Consumer: &consumerLine{text(r.Consumer), r.TimeMs, r.ActiveMs}}
	case queue.PendingRecord:
		return line{Pending: &pendingLine{r.ID, text(r.Consumer), r.TimeMs, r.Count}}
	default:
		return line{End: &endLine{LastID: r.ID, MaxDeletedID: r.MaxDeleted, EntriesAdded: r.Count}}
	}
}

// record undoes lineOf, for a line that follows that group's. Its type is zero for any other line.
func (l line) record(group string) queue.Record {
	switch {
	case l.Entry != nil:
		return queue.Record{Type: queue.EntryRecord, ID: l.Entry.ID, Body: queue.JoinFields(l.Entry.Fields)}
	case l.Group != nil:
		return queue.Record{Type: queue.GroupRecord, Group: string(l.Group.Name), ID: l.Group.LastDeliveredID, Count: l.Group.EntriesRead}
	case l.Consumer != nil:
		c := l.Consumer
		return queue.Record{Type: queue.ConsumerRecord, Group: group, Consumer: string(c.Name), TimeMs: c.SeenMs, ActiveMs: c.ActiveMs}
	case l.Pending != nil:
		p := l.Pending
		return queue.Record{Type: queue.PendingRecord, Group: group, Consumer: string(p.Consumer), ID: p.ID, TimeMs: p.DeliveredMs, Count: p.Deliveries}
	case l.End != nil:
		return queue.Record{Type: queue.TotalsRecord, ID: l.End.LastID, MaxDeleted: l.End.MaxDeletedID, Count: l.End.EntriesAdded}
	}
	return queue.Record{}
}

func (l line) members() (count int) {
	for _, present := range []bool{l.Queue != nil, l.Entry != nil, l.Group != nil, l.Consumer != nil, l.Pending != nil, l.End != nil, l.Done != nil} {
		if present {
			count++
		}
	}
	return count
}

// checksum covers the values of a queue's lines and not their spelling, so it outlasts any tool that rewrites JSON.
type checksum struct {
	sum     hash.Hash
	scratch []byte
}

func newChecksum() *checksum { return &checksum{sum: sha256.New()} }

func (c *checksum) add(l line) {
	id := func(id queue.ID) text { return text(id.String()) }
	number := func(n int64) text { return text(strconv.FormatInt(n, 10)) }
	var values []text
	switch {
	case l.Queue != nil:
		values = []text{"queue", l.Queue.Name, text(l.Queue.Kind)}
	case l.Entry != nil:
		values = append([]text{"entry", id(l.Entry.ID)}, l.Entry.Fields...)
	case l.Group != nil:
		values = []text{"group", l.Group.Name, id(l.Group.LastDeliveredID), number(l.Group.EntriesRead)}
	case l.Consumer != nil:
		values = []text{"consumer", l.Consumer.Name, number(l.Consumer.SeenMs), number(l.Consumer.ActiveMs)}
	case l.Pending != nil:
		values = []text{"pending", id(l.Pending.ID), l.Pending.Consumer, number(l.Pending.DeliveredMs), number(l.Pending.Deliveries)}
	case l.End != nil:
		values = []text{"end", id(l.End.LastID), id(l.End.MaxDeletedID), number(l.End.EntriesAdded)}
	}
	c.scratch = c.scratch[:0]
	for _, value := range values {
		c.scratch = append(append(strconv.AppendInt(c.scratch, int64(len(value)), 10), ':'), value...)
	}
	c.sum.Write(append(c.scratch, '\n'))
}

func (c *checksum) String() string { return hex.EncodeToString(c.sum.Sum(nil)) }
