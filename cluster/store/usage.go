package store

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// Usage is how a store and its disk are doing.
type Usage struct {
	// UsedBytes is the database's size. The other two are the whole disk's.
	UsedBytes, FreeBytes, SizeBytes uint64
	Quarantined                     int
	// Fsyncs times the fsyncs of the log, in nanoseconds. Pebble keeps it whether or not it is read.
	Fsyncs prometheus.Histogram
}

// Usage measures the store. Like any call, it may block on a disk that has stalled.
func (s *Store) Usage() (Usage, error) {
	database := s.db.Metrics()
	disk, err := s.disk.GetDiskUsage(s.dir)
	usage := Usage{UsedBytes: database.DiskSpaceUsage(), FreeBytes: disk.AvailBytes, SizeBytes: disk.TotalBytes, Fsyncs: database.LogWriter.FsyncLatency}
	return usage, errors.Join(s.describe(err), s.scan([]byte{quarantineKey}, []byte{quarantineKey + 1}, func(_, _ []byte) (bool, error) {
		usage.Quarantined++
		return true, nil
	}))
}
