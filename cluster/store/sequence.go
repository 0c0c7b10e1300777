package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// Writer names one of the two loops that write replicas to a store. The values are stored.
type Writer byte

const (
	// QueueWriter writes the replicas of queues.
	QueueWriter Writer = iota
	// CatalogWriter writes the replica of the catalog.
	CatalogWriter
	writerCount
)

// sequence counts one writer's fsyncs, over all starts. Each is stored in the write that it counts, and
// published only after that fsync. So a crash never leaves the store behind a value that it has published.
type sequence struct {
	key     []byte
	durable atomic.Uint64
}

func (s *Store) loadSequences() error {
	for writer := range writerCount {
		counter := &s.sequences[writer]
		counter.key = []byte{sequenceKey, byte(writer)}
		value, closer, err := s.db.Get(counter.key)
		if errors.Is(err, pebble.ErrNotFound) {
			continue
		} else if err != nil {
			return s.describe(err)
		}
		count, size := binary.Uvarint(value)
		counter.durable.Store(count)
		if err := closer.Close(); err != nil {
			return s.describe(err)
		}
		if size <= 0 {
			return s.describe(fmt.Errorf("%w: sync sequence %d cannot be decoded", ErrDamaged, writer))
		}
	}
	return nil
}

// NewSequencedBatch starts a batch whose fsyncs advance a writer's sequence. A writer uses one such batch at a time.
func (s *Store) NewSequencedBatch(writer Writer) *Batch {
	batch := s.NewBatch()
	batch.sequence = &s.sequences[writer]
	return batch
}

// GetSequences returns the durable sync sequence of each writer.
func (s *Store) GetSequences() (queueSequence, catalogSequence uint64) {
	return s.sequences[QueueWriter].durable.Load(), s.sequences[CatalogWriter].durable.Load()
}
