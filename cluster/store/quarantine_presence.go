package store

import (
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// HasQuarantinedQueue reports whether a copy of any queue is in quarantine. It stops at the first.
func (s *Store) HasQuarantinedQueue() (found bool, err error) {
	err = s.scan([]byte{quarantineKey}, []byte{quarantineKey + 1}, func(_, value []byte) (bool, error) {
		var record api.Quarantined
		err := proto.Unmarshal(value, &record)
		found = record.Replica.GetGroup() != api.CatalogGroup
		return !found, err
	})
	return found, err
}
