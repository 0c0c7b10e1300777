package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/requorum/requorum/cluster/api"
)

// State is one replica's keys, as its state machine sees them. Reads see earlier
// writes. Writes become durable together with the log position that caused them.
// A failure is remembered: reads then find nothing, and nothing is written or
// answered. Keys and values are copied, so the caller may reuse them.
type State interface {
	// Get returns a copy of the value, or nil.
	Get(key []byte) []byte
	Set(key, value []byte)
	Delete(key []byte)
	// DeleteRange deletes [from, to). It is cheap for any number of keys.
	DeleteRange(from, to []byte)
	// Ascend visits [from, to) in order until visit returns false. A nil bound
	// is open. The slices are valid during the visit only. Writes made while
	// visiting are not seen by that walk.
	Ascend(from, to []byte, visit func(key, value []byte) bool)
	// Descend is Ascend backwards.
	Descend(from, to []byte, visit func(key, value []byte) bool)
	// Fail reports stored data that makes no sense.
	Fail(err error)
	// Err returns the failure, if there has been one.
	Err() error
}

// Update lets change read and write one replica's state, and adds its writes to
// the batch. It sees the store as of the last Commit, so call it at most once
// for a replica between two commits. If it fails, the batch is as it was.
func (b *Batch) Update(data api.DataID, change func(State)) error {
	s := &b.state
	if s.writes == nil {
		s.writes = b.store.db.NewIndexedBatch()
		s.reads = s.writes
	}
	s.data, s.err = data, nil
	change(s)
	if !s.writes.Empty() {
		if s.err == nil {
			b.Fail(b.writes.Apply(s.writes, nil))
		}
		s.writes.Reset()
	}
	return b.store.describe(s.err)
}

// state keeps one replica's writes in a small indexed batch of their own, since
// indexing the whole pass would slow every write in it.
type state struct {
	err    error
	data   api.DataID
	reads  pebble.Reader
	writes *pebble.Batch
	key    []byte
}

func (s *state) Fail(err error) {
	if err != nil {
		s.note(fmt.Errorf("%w: %w", ErrDamaged, err))
	}
}

func (s *state) Err() error { return s.err }

func (s *state) note(err error) { s.err = cmp.Or(s.err, err) }

func (s *state) full(key []byte) []byte {
	s.key = append(appendKey(s.key[:0], stateKey, s.data), key...)
	return s.key
}

func (s *state) bounds(from, to []byte) (lower, upper []byte) {
	lower = append(makeKey(stateKey, s.data), from...)
	if to == nil {
		return lower, makeKey(stateKey, s.data+1)
	}
	return lower, append(makeKey(stateKey, s.data), to...)
}

func (s *state) Get(key []byte) []byte {
	value, closer, err := s.reads.Get(s.full(key))
	if err != nil {
		if !errors.Is(err, pebble.ErrNotFound) {
			s.note(err)
		}
		return nil
	}
	value = append([]byte{}, value...)
	s.note(closer.Close())
	return value
}

func (s *state) Set(key, value []byte) { s.note(s.writes.Set(s.full(key), value, nil)) }

func (s *state) Delete(key []byte) { s.note(s.writes.Delete(s.full(key), nil)) }

func (s *state) DeleteRange(from, to []byte) {
	if lower, upper := s.bounds(from, to); bytes.Compare(lower, upper) < 0 {
		s.note(deleteRange(s.writes, s.writes, lower, upper))
	}
}

func (s *state) Ascend(from, to []byte, visit func(key, value []byte) bool) {
	s.walk(from, to, (*pebble.Iterator).First, (*pebble.Iterator).Next, visit)
}

func (s *state) Descend(from, to []byte, visit func(key, value []byte) bool) {
	s.walk(from, to, (*pebble.Iterator).Last, (*pebble.Iterator).Prev, visit)
}

func (s *state) walk(from, to []byte, start, step func(*pebble.Iterator) bool, visit func(key, value []byte) bool) {
	lower, upper := s.bounds(from, to)
	if bytes.Compare(lower, upper) >= 0 {
		return
	}
	iterator, err := s.reads.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		s.note(err)
		return
	}
	for more := start(iterator); more && visit(iterator.Key()[prefixSize:], iterator.Value()); {
		more = step(iterator)
	}
	s.note(iterator.Close())
}
