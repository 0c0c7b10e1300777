package queue

import "encoding/binary"

// A block is cut at either bound. They trade the cost of a key for each block
// against that of reading, or rewriting, a whole block for one entry.
const (
	maxBlockBytes = 32 << 10
	maxBlockItems = 128
)

const (
	entryHeaderSize = idSize + 4
	// addedTimeFlag, in an entry's length, says that the last addedTimeSize of those bytes are addedMs.
	addedTimeFlag = 1 << 31
	addedTimeSize = 8
)

type entry struct {
	id   ID
	body []byte
	// addedMs is when the entry was added, or 0 if the ID says that: see addedTimes.getAddedMs.
	addedMs int64
}

// block is entries in order, each an ID, a 32-bit length, a body and, unless it is 0, addedMs.
type block []byte

func (b block) with(e entry) block {
	b = e.id.appendBinary(b)
	if e.addedMs == 0 {
		return append(binary.BigEndian.AppendUint32(b, uint32(len(e.body))), e.body...)
	}
	b = binary.BigEndian.AppendUint32(b, uint32(len(e.body)+addedTimeSize)|addedTimeFlag)
	return binary.BigEndian.AppendUint64(append(b, e.body...), uint64(e.addedMs))
}

// cut returns the first entry of a valid block that is not empty, and the rest.
func (b block) cut() (entry, block) {
	length := binary.BigEndian.Uint32(b[idSize:])
	end := entryHeaderSize + int(length&^addedTimeFlag)
	if length&addedTimeFlag == 0 {
		return entry{id: binaryID(b), body: b[entryHeaderSize:end]}, b[end:]
	}
	bodyEnd := end - addedTimeSize
	return entry{binaryID(b), b[entryHeaderSize:bodyEnd], int64(binary.BigEndian.Uint64(b[bodyEnd:]))}, b[end:]
}

// startsWithEntry reports whether cut may be called.
func (b block) startsWithEntry() bool {
	if len(b) < entryHeaderSize {
		return false
	}
	length := binary.BigEndian.Uint32(b[idSize:])
	size := int(length &^ addedTimeFlag)
	return size <= len(b)-entryHeaderSize && (length&addedTimeFlag == 0 || size >= addedTimeSize)
}

// from returns the entries at or above id.
func (b block) from(id ID) block {
	for len(b) > 0 && binaryID(b).Less(id) {
		_, b = b.cut()
	}
	return b
}

// endsAt reports whether the block is whole, and has that last entry.
func (b block) endsAt(last ID) bool {
	for b.startsWithEntry() {
		var e entry
		if e, b = b.cut(); len(b) == 0 {
			return e.id == last
		}
	}
	return false
}

func (b block) appendEntries(to []entry) []entry {
	for len(b) > 0 {
		var e entry
		e, b = b.cut()
		to = append(to, e)
	}
	return to
}
