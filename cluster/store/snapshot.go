package store

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/requorum/requorum/cluster/api"
)

// Cursor reads a replica's state as it was at one moment, a chunk at a time.
// Between chunks it pins no memory, so it may stay open for long.
type Cursor struct {
	snapshot *pebble.Snapshot
	next     []byte
	end      []byte
}

// NewCursor starts reading the state as of the last Commit.
func (s *Store) NewCursor(data api.DataID) *Cursor {
	return &Cursor{snapshot: s.db.NewSnapshot(), next: makeKey(stateKey, data), end: makeKey(stateKey, data+1)}
}

// Next appends keys and values to chunk until it has size bytes or more. Equal
// states give equal chunks.
func (c *Cursor) Next(chunk []byte, size int) (filled []byte, last bool, err error) {
	iterator, err := c.snapshot.NewIter(&pebble.IterOptions{LowerBound: c.next, UpperBound: c.end})
	if err != nil {
		return nil, false, err
	}
	more := iterator.First()
	for ; more && len(chunk) < size; more = iterator.Next() {
		chunk = protowire.AppendBytes(protowire.AppendBytes(chunk, iterator.Key()[prefixSize:]), iterator.Value())
	}
	if more {
		c.next = append([]byte(nil), iterator.Key()...)
	}
	return chunk, !more, markDamage(iterator.Close())
}

// Close releases the moment.
func (c *Cursor) Close() error { return c.snapshot.Close() }

// ErrBadChunk reports bytes that no Cursor produced.
var ErrBadChunk = errors.New("malformed snapshot chunk")

// PutChunk adds a Cursor's chunk to a state. If the chunk is malformed, part of it may have been added.
func (b *Batch) PutChunk(data api.DataID, chunk []byte) error {
	for len(chunk) > 0 {
		key, keySize := protowire.ConsumeBytes(chunk)
		if keySize < 0 {
			return ErrBadChunk
		}
		value, valueSize := protowire.ConsumeBytes(chunk[keySize:])
		if valueSize < 0 {
			return ErrBadChunk
		}
		b.key = append(appendKey(b.key[:0], stateKey, data), key...)
		b.Fail(b.writes.Set(b.key, value, nil))
		chunk = chunk[keySize+valueSize:]
	}
	return nil
}

// Stage marks a state as incomplete, so that it is reclaimed after a crash.
func (b *Batch) Stage(data api.DataID) { b.Fail(b.writes.Set(makeKey(stagingKey, data), nil, nil)) }

// Unstage takes that mark away.
func (b *Batch) Unstage(data api.DataID) { b.delete(makeKey(stagingKey, data)) }

// Abandon deletes an incomplete state.
func (b *Batch) Abandon(data api.DataID) {
	b.Unstage(data)
	b.Fail(b.writes.DeleteRange(makeKey(stateKey, data), makeKey(stateKey, data+1), nil))
}

// ReclaimStaged deletes the incomplete states that a crash left. Call it before any snapshot arrives.
func (s *Store) ReclaimStaged() error {
	batch := s.NewBatch()
	err := s.scan([]byte{stagingKey}, []byte{stagingKey + 1}, func(key, _ []byte) (bool, error) {
		batch.Abandon(api.DataID(binary.BigEndian.Uint64(key[1:])))
		return true, nil
	})
	return cmp.Or(err, batch.Commit())
}
