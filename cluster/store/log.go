package store

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
)

const entryHeaderSize = 9 // Term and type.

// PutEntry writes one log entry, over any that has its index.
func (b *Batch) PutEntry(data api.DataID, entry *raftpb.Entry) {
	b.key = appendEntryKey(b.key[:0], data, entry.GetIndex())
	write := b.writes.SetDeferred(len(b.key), entryHeaderSize+len(entry.Data))
	copy(write.Key, b.key)
	binary.BigEndian.PutUint64(write.Value, entry.GetTerm())
	write.Value[8] = byte(entry.GetType())
	copy(write.Value[entryHeaderSize:], entry.Data)
	b.Fail(write.Finish())
}

// DeleteEntries deletes the log entries in [from, to).
func (b *Batch) DeleteEntries(data api.DataID, from, to uint64) {
	if to > from+maxPointDeletes {
		b.Fail(b.writes.DeleteRange(appendEntryKey(nil, data, from), appendEntryKey(nil, data, to), nil))
		return
	}
	for index := from; index < to; index++ {
		b.key = appendEntryKey(b.key[:0], data, index)
		b.delete(b.key)
	}
}

// Entries reads the log entries in [from, to): at least one, and no more after
// maxBytes. A gap is an error.
func (s *Store) Entries(data api.DataID, from, to, maxBytes uint64) ([]*raftpb.Entry, error) {
	var entries []*raftpb.Entry
	var size uint64
	next := from
	err := s.scan(appendEntryKey(nil, data, from), appendEntryKey(nil, data, to), func(key, value []byte) (bool, error) {
		if binary.BigEndian.Uint64(key[prefixSize:]) != next || len(value) < entryHeaderSize {
			return false, nil
		}
		if size += uint64(len(value)); size > maxBytes && next > from {
			to = next
			return false, nil
		}
		entries = append(entries, &raftpb.Entry{
			Index: new(next),
			Term:  new(binary.BigEndian.Uint64(value)),
			Type:  raftpb.EntryType(value[8]).Enum(),
			Data:  bytes.Clone(value[entryHeaderSize:]),
		})
		next++
		return true, nil
	})
	if err == nil && next < to {
		err = s.describe(fmt.Errorf("%w: log entry %d is missing", ErrDamaged, next))
	}
	return entries, err
}
