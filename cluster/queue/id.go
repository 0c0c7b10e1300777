package queue

import (
	"cmp"
	"encoding/binary"
	"math"
	"strconv"
)

// ID names an entry and orders it within its queue.
type ID struct{ Ms, Sequence uint64 }

// MaxID is the highest ID.
var MaxID = ID{math.MaxUint64, math.MaxUint64}

const idSize = 16

// Compare orders two IDs as cmp.Compare does.
func (id ID) Compare(other ID) int {
	if id.Ms != other.Ms {
		return cmp.Compare(id.Ms, other.Ms)
	}
	return cmp.Compare(id.Sequence, other.Sequence)
}

// Less reports whether id comes before other.
func (id ID) Less(other ID) bool {
	return id.Ms < other.Ms || id.Ms == other.Ms && id.Sequence < other.Sequence
}

// Next returns the ID just above. MaxID wraps to zero.
func (id ID) Next() ID {
	if id.Sequence == math.MaxUint64 {
		return ID{Ms: id.Ms + 1}
	}
	return ID{id.Ms, id.Sequence + 1}
}

// Previous returns the ID just below. Zero wraps to MaxID.
func (id ID) Previous() ID {
	if id.Sequence == 0 {
		return ID{id.Ms - 1, math.MaxUint64}
	}
	return ID{id.Ms, id.Sequence - 1}
}

func later(a, b ID) ID {
	if a.Less(b) {
		return b
	}
	return a
}

func (id ID) appendText(to []byte) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(to, id.Ms, 10), '-'), id.Sequence, 10)
}

// appendBinary appends a form that sorts as IDs do.
func (id ID) appendBinary(to []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(to, id.Ms), id.Sequence)
}

func binaryID(data []byte) ID {
	return ID{binary.BigEndian.Uint64(data), binary.BigEndian.Uint64(data[8:])}
}
