package store

import (
	"errors"

	"github.com/requorum/requorum/cluster/api"
)

// Moment is a replica's state as it was at one time. What is written to it is discarded.
type Moment struct{ state }

// NewMoment keeps the state as of the last Commit, until Close.
func (s *Store) NewMoment(data api.DataID) *Moment {
	return &Moment{state{data: data, reads: s.db.NewSnapshot(), writes: s.db.NewIndexedBatch()}}
}

// Close releases the moment.
func (m *Moment) Close() error { return errors.Join(m.reads.Close(), m.writes.Close()) }
