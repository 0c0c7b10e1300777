package store

import (
	"encoding/binary"

	"github.com/requorum/requorum/cluster/api"
)

// The first byte of each key, and what follows it.
const (
	stateKey      = 'd' // data ID, then the state machine's own key
	identityKey   = 'i'
	logKey        = 'l' // data ID, index
	sequenceKey   = 'n' // Writer
	progressKey   = 'p' // group
	quarantineKey = 'q' // replica
	replicaKey    = 'r' // group
	stagingKey    = 's' // data ID of a snapshot that is still arriving
	tombstoneKey  = 't' // replica
)

const prefixSize = 9

func appendKey[ID ~uint64](key []byte, kind byte, id ID) []byte {
	return binary.BigEndian.AppendUint64(append(key, kind), uint64(id))
}

func makeKey[ID ~uint64](kind byte, id ID) []byte {
	return appendKey(make([]byte, 0, prefixSize+8), kind, id)
}

func appendEntryKey(key []byte, data api.DataID, index uint64) []byte {
	return binary.BigEndian.AppendUint64(appendKey(key, logKey, data), index)
}
