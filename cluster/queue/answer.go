package queue

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// MaxAnswerBytes is the size at which an answer stops growing. It may pass that by one entry.
const MaxAnswerBytes = 32 << 20

// NoGroup is the answer when the group does not exist. A machine does not know
// its queue's name, so the full text of the error is the caller's to write.
const NoGroup = "-NOGROUP\r\n"

// TooLarge is the error for an answer that cannot be cut short.
const TooLarge = "ERR the reply would be larger than 32 MiB; ask for less with COUNT"

const cursorMarker = '@'

// CutCursor splits off the ID that precedes the array of entries in two cases:
// an OpRange stopped at MaxAnswerBytes, and should go on from that ID; or an
// OpRead found nothing, and should wait for entries after that ID.
func CutCursor(answer []byte) (cursor ID, entries []byte, found bool) {
	if len(answer) <= idSize || answer[0] != cursorMarker {
		return ID{}, answer, false
	}
	return binaryID(answer[1:]), answer[1+idSize:], true
}

const partHeaderSize = 4

// AppendPart adds one command to the body of a transaction.
func AppendPart(body, part []byte) []byte {
	return append(binary.BigEndian.AppendUint32(body, uint32(len(part))), part...)
}

// CutPart takes the first part from the body or the answer of a transaction.
func CutPart(parts []byte) (part, rest []byte, found bool) {
	if len(parts) < partHeaderSize {
		return nil, nil, false
	}
	size, rest := binary.BigEndian.Uint32(parts), parts[partHeaderSize:]
	if uint64(size) > uint64(len(rest)) {
		return nil, nil, false
	}
	return rest[:size], rest[size:], true
}

// IsError reports whether an answer is a refusal.
func IsError(answer []byte) bool { return bytes.HasPrefix(answer, []byte("-")) }

func (w *work) full() bool { return len(w.out.Bytes) >= w.answerLimit }

// refuseIfFull replaces an answer that may have been cut short with an error.
func (w *work) refuseIfFull() {
	if w.full() {
		w.out.Bytes = w.out.Bytes[:w.answerStart]
		w.out.Error(TooLarge)
	}
}

// prepend puts what write writes at the start of the answer.
func (w *work) prepend(write func()) {
	answer := w.out.Bytes
	w.out.Bytes = nil
	write()
	w.out.Bytes = slices.Insert(answer, w.answerStart, w.out.Bytes...)
}

func (w *work) prependCursor(id ID) {
	w.prepend(func() { w.out.Raw(id.appendBinary([]byte{cursorMarker})) })
}

func (w *work) writeID(id ID) {
	var text [41]byte
	w.out.Bulk(id.appendText(text[:0]))
}

func (w *work) writeIDField(name string, id ID) {
	w.out.Text(name)
	w.writeID(id)
}

func (w *work) writeEntry(e entry) {
	w.out.Array(2)
	w.writeID(e.id)
	w.out.Raw(e.body)
}
