package store

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// Record is all that a replica needs in memory while it sleeps.
type Record struct {
	Replica  *api.Replica
	Progress *api.Progress
}

// Records returns the record of every replica, in order of group.
func (s *Store) Records() ([]Record, error) {
	var records []Record
	err := s.scanGroups(replicaKey, func(_ api.GroupID, value []byte) error {
		records = append(records, Record{Replica: &api.Replica{}})
		return proto.Unmarshal(value, records[len(records)-1].Replica)
	})
	if err != nil {
		return nil, err
	}
	next := 0
	err = s.scanGroups(progressKey, func(group api.GroupID, value []byte) error {
		if next == len(records) || records[next].Replica.Group != group {
			return fmt.Errorf("the records of group %s are incomplete", group)
		}
		records[next].Progress = &api.Progress{}
		next++
		return proto.Unmarshal(value, records[next-1].Progress)
	})
	if err == nil && next < len(records) {
		err = s.describe(fmt.Errorf("the records of group %s are incomplete", records[next].Replica.Group))
	}
	return records, err
}

func (s *Store) scanGroups(kind byte, visit func(api.GroupID, []byte) error) error {
	return s.scan([]byte{kind}, []byte{kind + 1}, func(key, value []byte) (bool, error) {
		return true, visit(api.GroupID(binary.BigEndian.Uint64(key[1:])), value)
	})
}

// Replica returns the store's replica of a group, which is empty if it has none.
func (s *Store) Replica(group api.GroupID) (*api.Replica, error) {
	replica := &api.Replica{}
	_, err := s.read(makeKey(replicaKey, group), replica)
	return replica, err
}

// Buried reports whether the replica has a tombstone.
func (s *Store) Buried(replica api.ReplicaID) (bool, error) {
	return s.read(makeKey(tombstoneKey, replica), &api.Tombstone{})
}

// DeletedQueues lists the queues whose replicas here went with the whole queue.
func (s *Store) DeletedQueues() ([]api.GroupID, error) {
	var groups []api.GroupID
	err := s.scan([]byte{tombstoneKey}, []byte{tombstoneKey + 1}, func(_, value []byte) (bool, error) {
		var tombstone api.Tombstone
		err := proto.Unmarshal(value, &tombstone)
		if tombstone.QueueDeleted {
			groups = append(groups, tombstone.Group)
		}
		return true, err
	})
	return groups, err
}

// Quarantined lists the copies in quarantine.
func (s *Store) Quarantined() ([]*api.Quarantined, error) {
	var copies []*api.Quarantined
	err := s.scan([]byte{quarantineKey}, []byte{quarantineKey + 1}, func(_, value []byte) (bool, error) {
		copies = append(copies, &api.Quarantined{})
		return true, proto.Unmarshal(value, copies[len(copies)-1])
	})
	return copies, err
}

// PutReplica writes the seldom-changing part of a record.
func (b *Batch) PutReplica(replica *api.Replica) {
	b.key = appendKey(b.key[:0], replicaKey, replica.Group)
	b.put(b.key, replica)
}

// PutProgress writes the rest.
func (b *Batch) PutProgress(group api.GroupID, progress *api.Progress) {
	b.key = appendKey(b.key[:0], progressKey, group)
	b.put(b.key, progress)
}

// Bury writes the tombstone of a replica ID.
func (b *Batch) Bury(replica *api.Replica, queueDeleted bool) {
	b.put(makeKey(tombstoneKey, replica.Id), &api.Tombstone{Group: replica.Group, Replica: replica.Id, QueueDeleted: queueDeleted})
}

// Delete replaces a replica with its tombstone.
func (b *Batch) Delete(record Record, queueDeleted bool) {
	b.unlist(record.Replica, queueDeleted)
	b.DeleteData(record)
}

// Quarantine replaces a replica with its tombstone, but keeps its log and state.
func (b *Batch) Quarantine(kept *api.Quarantined) {
	b.unlist(kept.Replica, false)
	b.put(makeKey(quarantineKey, kept.Replica.Id), kept)
}

// Purge deletes a quarantined copy, and reports whether there was one.
func (b *Batch) Purge(replica api.ReplicaID) bool {
	key, kept := makeKey(quarantineKey, replica), &api.Quarantined{}
	found, err := b.store.read(key, kept)
	b.Fail(err)
	if !found || err != nil {
		return false
	}
	b.delete(key)
	b.DeleteData(Record{Replica: kept.Replica, Progress: kept.Progress})
	return true
}

// Release takes a copy out of quarantine, and keeps its data for a new record.
func (b *Batch) Release(replica api.ReplicaID) { b.delete(makeKey(quarantineKey, replica)) }

func (b *Batch) unlist(replica *api.Replica, queueDeleted bool) {
	b.delete(makeKey(replicaKey, replica.Group))
	b.delete(makeKey(progressKey, replica.Group))
	b.Bury(replica, queueDeleted)
}

// DeleteData deletes the log and the state that a record refers to. Nothing
// may have been written to that state since the last Commit.
func (b *Batch) DeleteData(record Record) {
	if record.Progress.LastIndex > 0 {
		b.DeleteEntries(record.Replica.Data, record.Progress.TruncatedIndex+1, record.Progress.LastIndex+1)
		b.deleteState(record.Replica.Data)
		b.store.Freed(record.Replica.Data, record.Progress.LogBytes+record.Progress.Mark.GetBytes())
	}
}

func (b *Batch) deleteState(data api.DataID) {
	b.Fail(deleteRange(b.store.db, b.writes, makeKey(stateKey, data), makeKey(stateKey, data+1)))
}
