// Package wire writes values in Redis's protocol, RESP2 or RESP3.
package wire

import (
	"slices"
	"strconv"
)

// Writer appends values to Bytes.
type Writer struct {
	Bytes []byte
	RESP3 bool
}

// Raw appends bytes that are already in the protocol.
func (w *Writer) Raw(encoded []byte) { w.Bytes = append(w.Bytes, encoded...) }

// Status writes a simple string. Line breaks in it become spaces.
func (w *Writer) Status(text string) { w.line('+', text) }

// Error writes an error, whose first word is its code. Line breaks in it become spaces.
func (w *Writer) Error(text string) { w.line('-', text) }

func (w *Writer) line(kind byte, text string) {
	w.Bytes = append(w.Bytes, kind)
	for _, b := range []byte(text) {
		if b == '\r' || b == '\n' {
			b = ' '
		}
		w.Bytes = append(w.Bytes, b)
	}
	w.Bytes = append(w.Bytes, "\r\n"...)
}

func (w *Writer) number(kind byte, n int64) {
	w.Bytes = append(strconv.AppendInt(append(w.Bytes, kind), n, 10), "\r\n"...)
}

// Int writes an integer.
func (w *Writer) Int(n int64) { w.number(':', n) }

// Flag writes 1 or 0.
func (w *Writer) Flag(set bool) {
	if set {
		w.Int(1)
	} else {
		w.Int(0)
	}
}

// Bulk writes a binary-safe string.
func (w *Writer) Bulk(value []byte) {
	w.number('$', int64(len(value)))
	w.Bytes = append(append(w.Bytes, value...), "\r\n"...)
}

// Text is Bulk for a string.
func (w *Writer) Text(value string) { w.Bulk([]byte(value)) }

// Verbatim writes text that a client should show as it is.
func (w *Writer) Verbatim(text string) {
	if !w.RESP3 {
		w.Text(text)
		return
	}
	start := len(w.Bytes)
	w.Text("txt:" + text)
	w.Bytes[start] = '='
}

// Field writes a map's key and its integer value.
func (w *Writer) Field(name string, n int64) {
	w.Text(name)
	w.Int(n)
}

// Null writes the absence of a string.
func (w *Writer) Null() { w.null('$') }

// NullArray writes the absence of an array.
func (w *Writer) NullArray() { w.null('*') }

func (w *Writer) null(kind byte) {
	if w.RESP3 {
		w.line('_', "")
	} else {
		w.number(kind, -1)
	}
}

// Array starts an array of n values.
func (w *Writer) Array(n int) { w.number('*', int64(n)) }

// Set starts a set of n values, which in RESP2 is an array.
func (w *Writer) Set(n int) {
	if w.RESP3 {
		w.number('~', int64(n))
	} else {
		w.Array(n)
	}
}

// Map starts a map of n pairs, which in RESP2 is a flat array.
func (w *Writer) Map(n int) {
	if w.RESP3 {
		w.number('%', int64(n))
	} else {
		w.Array(2 * n)
	}
}

// List is an array whose length is known only once it has been written.
type List struct {
	start int
	// Len is the number of values, which the caller counts.
	Len int
}

// Begin starts a list.
func (w *Writer) Begin() List { return List{start: len(w.Bytes)} }

// End finishes a list.
func (w *Writer) End(list List) {
	end := len(w.Bytes)
	w.Array(list.Len)
	var header [24]byte
	size := copy(header[:], w.Bytes[end:])
	w.Bytes = slices.Insert(w.Bytes[:end], list.start, header[:size]...)
}
