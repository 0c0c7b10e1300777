package queue

import (
	"encoding/binary"
	"fmt"

	"github.com/requorum/requorum/cluster/store"
)

// layoutVersion starts the header, and covers every key and value below.
//
//	a epoch                       a forced recovery: its time, then api.Forced
//	e last-ID                     a block of entries
//	g name                        a group
//	h                             the header
//	i k producer token            an idempotent addition
//	i o number                    the same, in order of age
//	i p producer                  a producer
//	m group c name                a consumer
//	m group o length name bound   that consumer owns something in that pending block
//	m group p bound               a block of pending entries, none above the bound
//
// Numbers in keys are big-endian. A group goes by a number that is never
// reused, and producers and tokens by their digests.
const layoutVersion = 1

const (
	auditPrefix    = "a"
	entriesPrefix  = "e"
	groupsPrefix   = "g"
	headerKey      = "h"
	dedupePrefix   = "i"
	tokensPrefix   = dedupePrefix + "k"
	agesPrefix     = dedupePrefix + "o"
	producerPrefix = dedupePrefix + "p"
	membersPrefix  = "m"

	consumersSection = "c"
	ownersSection    = "o"
	pendingSection   = "p"
)

func numberKey(prefix string, n uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte(prefix), n)
}

func idKey(prefix string, id ID) []byte {
	return id.appendBinary(append(make([]byte, 0, len(prefix)+idSize+1), prefix...))
}

// idKeyAfter is the exclusive bound of a walk that includes id.
func idKeyAfter(prefix string, id ID) []byte { return append(idKey(prefix, id), 0) }

// keyID returns the ID that ends a key made by idKey.
func keyID(state store.State, key []byte) ID {
	if len(key) < idSize {
		corrupt(state, "key", key)
		return MaxID
	}
	return binaryID(key[len(key)-idSize:])
}

// prefixEnd is the exclusive bound of the keys under a prefix that ends in a letter.
func prefixEnd(prefix string) []byte {
	end := []byte(prefix)
	end[len(end)-1]++
	return end
}

func corrupt(state store.State, what string, key []byte) {
	state.Fail(fmt.Errorf("the queue's %s at %q is damaged, or was written by a newer version", what, key))
}

// load reads the record at key, and reports whether there is one.
func load(state store.State, key []byte, r record) bool {
	value := state.Get(key)
	return value != nil && parseStored(state, key, value, r)
}

func parseStored(state store.State, key, value []byte, r record) bool {
	ok := decode(value, r)
	if !ok {
		corrupt(state, "record", key)
	}
	return ok
}

// header is all that an open machine keeps in memory.
type header struct {
	// first is the lowest entry, or zero. Whatever a block holds below it has been removed.
	first ID
	// last is the highest ID issued, whether or not its entry remains.
	last       ID
	maxDeleted ID
	length     int64
	bytes      int64
	added      int64
	writtenMs  int64
	// floorMs is the lowest time that a generated ID may have.
	floorMs     uint64
	groups      int64
	groupNumber uint64
	dedupe      dedupeHeader
	imported    Import
	times       addedTimes
}

func (h *header) code(c *codec) {
	version := uint64(layoutVersion)
	c.uint(&version)
	if version != layoutVersion {
		c.fail()
	}
	c.ids(&h.first, &h.last, &h.maxDeleted)
	c.ints(&h.length, &h.bytes, &h.added, &h.writtenMs, &h.groups)
	c.uint(&h.floorMs)
	c.uint(&h.groupNumber)
	h.dedupe.code(c)
	// Most headers end without these two.
	hasTimes := h.times != addedTimes{}
	if c.reading && len(c.data) > 0 || h.imported != (Import{}) || hasTimes {
		h.imported.code(c)
	}
	if c.reading && len(c.data) > 0 || hasTimes {
		h.times.code(c)
	}
}
