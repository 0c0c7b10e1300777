package resp

import (
	"bytes"
	"io"
	"math"
)

const (
	readBufferBytes = 16 << 10
	// A buffer that a pipeline keeps filling grows to this size, for larger batches.
	busyBufferBytes = 256 << 10
	maxInlineBytes  = 64 << 10
	// maxHeaderBytes fits a type, any number and a line end.
	maxHeaderBytes = 24
	// maxSkipBytes is the longest string that is read past, rather than ending the connection.
	maxSkipBytes = 512 << 20
)

// protocolError is input after which the next command cannot be found.
type protocolError string

func (e protocolError) Error() string { return "ERR Protocol error: " + string(e) }

type span struct{ start, end int }

// reader splits a client's bytes into commands. It resumes at the argument where
// it stopped, and allocates only for bytes that have arrived.
type reader struct {
	limits Limits
	memory *memory
	// stranger is set while the client has yet to authenticate.
	stranger bool

	buffer []byte
	// The current command starts at start, and is parsed up to position.
	start, position int
	// wanted counts the command's arguments that are yet to be parsed.
	wanted int
	spans  []span
	args   [][]byte
	// A refused command is read to its end and not kept. skip is what remains of its current argument.
	refused bool
	skip    int
	busy    bool
	// continued is whether the last fill began in the middle of a command.
	continued bool
}

// next returns a command, valid until the next call to next or fill, or nil if it needs more bytes.
// After a refusal it carries on with the following command; after a protocolError it must not be called.
func (r *reader) next() ([][]byte, error) {
	for {
		if !r.skipRefused() {
			return nil, nil
		}
		var complete bool
		var err error
		switch {
		case r.wanted > 0:
			complete, err = r.readArgument()
		case r.position == len(r.buffer):
		case r.buffer[r.position] == '*':
			complete, err = r.readCount()
		default:
			complete, err = r.readInline()
		}
		if !complete || err != nil {
			return nil, err
		}
		if r.wanted == 0 && len(r.spans) > 0 {
			return r.take(), nil
		}
	}
}

// skipRefused drops what needs no keeping, and reports whether parsing can go on.
func (r *reader) skipRefused() bool {
	skipped := min(r.skip, len(r.buffer)-r.position)
	r.position += skipped
	r.skip -= skipped
	if r.refused || r.wanted == 0 {
		r.start = r.position
	}
	r.refused = r.refused && r.wanted > 0
	return r.skip == 0
}

func (r *reader) take() [][]byte {
	r.args = r.args[:0]
	for _, s := range r.spans {
		r.args = append(r.args, r.buffer[r.start+s.start:r.start+s.end:r.start+s.end])
	}
	r.spans, r.start = r.spans[:0], r.position
	return r.args
}

func (r *reader) refuse(why refusal) error {
	r.refused, r.spans = true, r.spans[:0]
	return why
}

// header parses the number after a type byte. size is the line's length, or 0 if it has not all arrived.
func (r *reader) header() (n int64, size int, valid bool) {
	line := r.buffer[r.position:min(r.position+maxHeaderBytes, len(r.buffer))]
	end := bytes.IndexByte(line, '\n')
	if end < 0 {
		return 0, 0, len(line) < maxHeaderBytes
	}
	if end < 2 || line[end-1] != '\r' {
		return 0, 0, false
	}
	n, valid = parseInteger(line[1 : end-1])
	return n, end + 1, valid
}

func (r *reader) readCount() (bool, error) {
	n, size, valid := r.header()
	if !valid || n > math.MaxInt32 {
		return false, protocolError("invalid multibulk length")
	}
	if r.stranger && n > strangerArguments {
		return false, protocolError("unauthenticated multibulk length")
	}
	r.position += size
	if r.wanted = int(max(n, 0)); r.wanted > r.limits.Arguments {
		return false, r.refuse(r.tooManyArguments())
	}
	return size > 0, nil
}

func (r *reader) tooManyArguments() refusal {
	return refuse("ERR the command has more than %d arguments, which is this node's limit", r.limits.Arguments)
}

func tooLarge(what string, limit int) refusal {
	return refuse("ERR the %s is larger than %d bytes, which is this node's limit", what, limit)
}

func (r *reader) readArgument() (bool, error) {
	if r.position == len(r.buffer) {
		return false, nil
	}
	if r.buffer[r.position] != '$' {
		return false, protocolError("expected '$', got '" + string(r.buffer[r.position:r.position+1]) + "'")
	}
	n, size, valid := r.header()
	if !valid || n < 0 || n > maxSkipBytes {
		return false, protocolError("invalid bulk length")
	}
	start := r.position + size
	end := start + int(n) + len("\r\n")
	switch {
	case size == 0:
		return false, nil
	case r.stranger && n > strangerArgumentBytes:
		return false, protocolError("unauthenticated bulk length")
	case r.refused:
		r.skip = end - r.position
	case end-r.start > r.limits.CommandBytes:
		return false, r.refuse(tooLarge("command", r.limits.CommandBytes))
	case end-r.start > smallBytes && r.memory.short():
		return false, r.refuse(errMemory)
	case end > len(r.buffer):
		return false, nil
	case r.buffer[end-2] != '\r' || r.buffer[end-1] != '\n':
		return false, protocolError("a string is longer than its stated length")
	default:
		r.spans = append(r.spans, span{start - r.start, end - 2 - r.start})
		r.position = end
	}
	r.wanted--
	return true, nil
}

// readInline reads a command as a person types it: words on a line.
func (r *reader) readInline() (bool, error) {
	rest := r.buffer[r.position:min(r.position+maxInlineBytes, len(r.buffer))]
	line, _, complete := bytes.Cut(rest, []byte("\n"))
	if !complete {
		if len(rest) == maxInlineBytes {
			return false, protocolError("too big inline request")
		}
		return false, nil
	}
	r.position += len(line) + 1
	for word := range bytes.FieldsFuncSeq(line, func(c rune) bool { return c == ' ' || c == '\t' || c == '\r' }) {
		start := bytes.Index(line[r.lastEnd():], word) + r.lastEnd()
		r.spans = append(r.spans, span{start, start + len(word)})
	}
	switch {
	case bytes.ContainsAny(line, `"'`):
		return false, r.refuse("ERR quotes are not supported in inline commands; use redis-cli")
	case len(line) > r.limits.CommandBytes:
		return false, r.refuse(tooLarge("command", r.limits.CommandBytes))
	case len(r.spans) > r.limits.Arguments:
		return false, r.refuse(r.tooManyArguments())
	}
	return true, nil
}

func (r *reader) lastEnd() int {
	if len(r.spans) == 0 {
		return 0
	}
	return r.spans[len(r.spans)-1].end
}

// unread counts the bytes that have arrived and are not yet part of a returned command.
func (r *reader) unread() int { return len(r.buffer) - r.start }

// isMidCommand reports, after next has asked for more bytes, whether part of a command has arrived.
func (r *reader) isMidCommand() bool { return r.unread() > 0 || r.wanted > 0 || r.skip > 0 }

// fill reads once from the client.
func (r *reader) fill(source io.Reader) error {
	r.continued = r.isMidCommand()
	size := cap(r.buffer)
	switch {
	case r.unread() == size, r.busy && size < busyBufferBytes && r.memory.plentiful():
		size = max(2*size, readBufferBytes)
	case r.unread() == 0 && size > busyBufferBytes:
		size, r.spans, r.args = readBufferBytes, nil, nil
	}
	r.rebase(size)
	n, err := source.Read(r.buffer[len(r.buffer):size])
	r.buffer = r.buffer[:len(r.buffer)+n]
	r.busy = len(r.buffer) == size
	if n > 0 {
		return nil // The error will come again.
	}
	return err
}

// rebase moves the unread bytes to the start of a buffer of that size.
func (r *reader) rebase(size int) {
	unread := r.buffer[r.start:]
	if size != cap(r.buffer) {
		r.memory.add(size - cap(r.buffer))
		r.buffer = append(make([]byte, 0, size), unread...)
	} else if r.start > 0 {
		r.buffer = append(r.buffer[:0], unread...)
	}
	r.position -= r.start
	r.start = 0
}

func (r *reader) release() { r.memory.add(-cap(r.buffer)) }
