package store

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"
)

// Batch gathers writes that take effect together or not at all. The first
// failure is remembered, and every Commit from then on returns it. A batch is
// for one goroutine, and is ready for more after Commit.
type Batch struct {
	store      *Store
	writes     *pebble.Batch
	state      state
	sync       bool
	sequence   *sequence // Nil unless its fsyncs are counted.
	err        error
	key, value []byte // Scratch space.
}

// NewBatch starts a batch.
func (s *Store) NewBatch() *Batch {
	return &Batch{store: s, writes: s.db.NewBatch(pebble.WithMaxRetainedSizeBytes(4 << 20))}
}

// RequireSync has the next Commit wait for the disk. That also makes all
// earlier commits durable.
func (b *Batch) RequireSync() { b.sync = true }

// Fail keeps the batch from ever being committed.
func (b *Batch) Fail(err error) { b.err = cmp.Or(b.err, err) }

// Err returns the failure, if there was one.
func (b *Batch) Err() error {
	if b.err == nil {
		return nil
	}
	return fmt.Errorf("store %s: %w", b.store.dir, b.err)
}

// Commit writes the batch.
func (b *Batch) Commit() error {
	counted := b.sync && b.sequence != nil
	if counted {
		b.value = binary.AppendUvarint(b.value[:0], b.sequence.durable.Load()+1)
		b.Fail(b.writes.Set(b.sequence.key, b.value, nil))
	}
	if b.sync && b.writes.Empty() {
		b.Fail(b.writes.LogData(nil, nil)) // Pebble does not sync for an empty batch.
	}
	b.write(b.sync)
	if counted && b.err == nil {
		b.sequence.durable.Add(1)
	}
	b.sync = false
	return b.Err()
}

// Publish makes the writes so far visible, and leaves any fsync to Commit.
func (b *Batch) Publish() { b.write(false) }

func (b *Batch) write(sync bool) {
	if b.Fail(b.store.Failure()); b.err != nil || b.writes.Empty() {
		return
	}
	b.store.pace(b.writes.Len())
	b.Fail(b.writes.Commit(&pebble.WriteOptions{Sync: sync}))
	b.Fail(b.store.Failure()) // Pebble is not told when its log fails.
	b.writes.Reset()
}

func (b *Batch) put(key []byte, record proto.Message) {
	var err error
	b.value, err = proto.MarshalOptions{}.MarshalAppend(b.value[:0], record)
	b.Fail(err)
	b.Fail(b.writes.Set(key, b.value, nil))
}

func (b *Batch) delete(key []byte) { b.Fail(b.writes.Delete(key, nil)) }

// Each range tombstone slows every later read of its memtable, so a range with
// no more keys than this is deleted key by key.
const maxPointDeletes = 256

// deleteRange deletes from writes the keys in [from, to) that reader sees.
func deleteRange(reader pebble.Reader, writes *pebble.Batch, from, to []byte) error {
	iterator, err := reader.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return err
	}
	for count, more := 0, iterator.First(); more && err == nil; count, more = count+1, iterator.Next() {
		if count == maxPointDeletes {
			err = writes.DeleteRange(iterator.Key(), to, nil)
			break
		}
		err = writes.Delete(iterator.Key(), nil)
	}
	if closeErr := iterator.Close(); pebble.IsCorruptionError(closeErr) {
		return writes.DeleteRange(from, to, nil) // What cannot be read can still be deleted.
	} else if closeErr != nil {
		return closeErr
	}
	return err
}
