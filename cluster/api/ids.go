// Package api is the vocabulary of a cluster: its IDs, the records that it
// stores, and the protobuf API of its nodes.
package api

//go:generate go -C ../../tools run ./protogen ../cluster/api

import (
	"fmt"
	"strconv"
)

// IDs are random and never reused. Zero means none.
type (
	// ClusterID names a cluster.
	ClusterID uint64
	// NodeID names a node for as long as it keeps one of its stores.
	NodeID uint64
	// StoreID names one disk's store.
	StoreID uint64
	// GroupID names a Raft group: a queue, or the catalog.
	GroupID uint64
	// ReplicaID names one member of a group, on one store.
	ReplicaID uint64
	// DataID names one copy of a group's log and state within a store.
	DataID uint64
)

// CatalogGroup is the one group whose ID is not random.
const CatalogGroup GroupID = 1

// NewID draws an ID from a source of random numbers. It avoids zero,
// CatalogGroup, and the highest values, which the Raft library reserves.
func NewID[ID ~uint64](random func() uint64) ID {
	return ID(random()>>1 | 2)
}

// ParseID reads an ID as its String method prints it.
func ParseID[ID ~uint64](text string) (ID, error) {
	value, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not an ID, which is 16 hexadecimal digits", text)
	}
	return ID(value), nil
}

func hex(id uint64) string { return fmt.Sprintf("%016x", id) }

func (id ClusterID) String() string { return hex(uint64(id)) }
func (id NodeID) String() string    { return hex(uint64(id)) }
func (id StoreID) String() string   { return hex(uint64(id)) }
func (id GroupID) String() string   { return hex(uint64(id)) }
func (id ReplicaID) String() string { return hex(uint64(id)) }

// Seal numbers a recovery's claim on a group. A higher one replaces a lower.
// It is a Unix time in milliseconds, followed by SealHashBits that tell runs apart.
type Seal uint64

// SealHashBits is how many of a seal's bits are not its time.
const SealHashBits = 20

// Epoch rises with each forced recovery of a group. Its low bits count those,
// and the rest say under which catalog it began. So an epoch that a rolled-back
// catalog has forgotten is never issued again, and loses to those issued since.
type Epoch uint64

const (
	// FirstEpoch is the epoch of a group that has never been forced.
	FirstEpoch Epoch = 1

	epochCountBits       = 16
	epochCount     Epoch = 1<<epochCountBits - 1
)

// Count is the epoch as operators see it: 1, plus 1 for each forced recovery.
func (e Epoch) Count() uint32 { return uint32(e & epochCount) }

// Next is the epoch that follows e when a catalog of that epoch forces a queue.
func (e Epoch) Next(catalog Epoch) Epoch {
	return max(catalog&^epochCount, (catalog&epochCount)<<32, e&^epochCount) + e&epochCount + 1
}

// NextOfCatalog is the epoch that follows e when the catalog is forced. It goes
// by the seal's time, since the dead may have been forced unknown to any survivor.
func (e Epoch) NextOfCatalog(seal Seal) Epoch {
	return max(Epoch(seal>>SealHashBits), e>>epochCountBits+1)<<epochCountBits + e&epochCount + 1
}

// MaxNameBytes bounds every name and pattern: those of queues, policies, consumer groups and consumers.
const MaxNameBytes = 1024

// FirstIndex is the log index, and the configuration index, at which a new group starts.
const FirstIndex = 1
