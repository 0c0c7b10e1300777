package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"unicode/utf8"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

var errNotAnExport = errors.New("its first line is not that of an export file; if it is compressed or UTF-16, convert it first")

// File is an export file that has been checked from end to end. Its queues read it again.
type File struct {
	Queues []Queue
	// Omitted counts the queues that the export could not read.
	Omitted int
}

// ReadFile checks a whole file, a line at a time.
func ReadFile(ctx context.Context, in io.ReaderAt) (*File, error) {
	lines := newLineReader(in, position{})
	file, err := lines.readFile(ctx)
	return file, lines.locate(err)
}

// position is the end of a line.
type position struct {
	offset int64
	line   int
}

type lineReader struct {
	position
	in      io.ReaderAt
	scanner *bufio.Scanner
}

func newLineReader(in io.ReaderAt, from position) *lineReader {
	r := &lineReader{position: from, in: in, scanner: bufio.NewScanner(io.NewSectionReader(in, from.offset, math.MaxInt64-from.offset))}
	r.scanner.Buffer(make([]byte, 16<<10), maxLineBytes)
	r.scanner.Split(func(data []byte, atEnd bool) (int, []byte, error) {
		size, token, err := bufio.ScanLines(data, atEnd)
		r.offset += int64(size)
		return size, token, err
	})
	return r
}

func (r *lineReader) locate(err error) error {
	if err == nil || errors.Is(err, errNotAnExport) || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("line %d: %w", r.line, err)
}

var errCutShort = errors.New(`the file ends before its "done" line, so it has been cut short`)

// nextText returns the next line that is not blank.
func (r *lineReader) nextText() ([]byte, error) {
	for r.scanner.Scan() {
		r.line++
		if text := bytes.TrimSpace(bytes.TrimPrefix(r.scanner.Bytes(), []byte("\ufeff"))); len(text) > 0 {
			return text, nil
		}
	}
	if errors.Is(r.scanner.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("the next line is longer than %d MiB", maxLineBytes>>20)
	}
	return nil, cmp.Or(r.scanner.Err(), errCutShort)
}

func (r *lineReader) next() (l line, err error) {
	text, err := r.nextText()
	if err != nil {
		return l, err
	}
	if !utf8.Valid(text) {
		return l, errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&l); err != nil {
		return l, fmt.Errorf("it is not a valid line: %w", err)
	}
	if l.members() != 1 || decoder.InputOffset() != int64(len(text)) {
		return l, errors.New("a line must hold one object with one member")
	}
	return l, nil
}

func (r *lineReader) readHead() error {
	var head headLine
	switch text, err := r.nextText(); {
	case err != nil && r.scanner.Err() != nil:
		return err
	case !bytes.Contains(text, []byte(formatName)):
		return errNotAnExport
	case json.Unmarshal(text, &head) != nil || head.Format != formatName:
		return fmt.Errorf(`it must be {"format":%q,"version":%d} alone, and end with LF or CRLF`, formatName, formatVersion)
	case head.Version != formatVersion:
		return fmt.Errorf("the file has version %d, and this release reads version %d", head.Version, formatVersion)
	}
	return nil
}

func (r *lineReader) readFile(ctx context.Context) (*File, error) {
	if err := r.readHead(); err != nil {
		return nil, err
	}
	file, names := &File{}, map[text]bool{}
	for {
		l, err := r.next()
		switch {
		case err != nil:
			return nil, err
		case l.Done != nil:
			file.Omitted = l.Done.Omitted
			return file, r.readEnd(l.Done, len(file.Queues))
		case l.Queue == nil:
			return nil, errors.New(`a "queue" line or the "done" line must come here`)
		case names[l.Queue.Name]:
			return nil, fmt.Errorf("queue %q is in the file twice", l.Queue.Name)
		}
		q, err := r.checkQueue(ctx, l.Queue)
		if err != nil {
			return nil, err
		}
		names[l.Queue.Name], file.Queues = true, append(file.Queues, q)
	}
}

func (r *lineReader) readEnd(done *doneLine, queues int) error {
	if done.Queues != queues {
		return fmt.Errorf("the file should have %d queues, and has %d", done.Queues, queues)
	}
	if _, err := r.nextText(); !errors.Is(err, errCutShort) {
		return cmp.Or(err, errors.New(`there is more after the "done" line; import joined files one by one`))
	}
	return nil
}

func (r *lineReader) checkQueue(ctx context.Context, first *queueLine) (Queue, error) {
	q, in, start := Queue{Name: string(first.Name)}, r.in, r.position
	for kind, name := range kindNames {
		if name == first.Kind {
			q.Kind = kind
		}
	}
	if q.Kind == api.Kind_KIND_UNSET || len(q.Name) > api.MaxNameBytes {
		return q, fmt.Errorf("a queue needs the kind stream or queue, and a name of at most %d bytes", api.MaxNameBytes)
	}
	q.Read = func(ctx context.Context, visit Visitor) error {
		_, err := newLineReader(in, start).readQueue(ctx, first, visit)
		return err
	}
	sum, err := r.readQueue(ctx, first, func(record queue.Record) error {
		if record.Type == queue.EntryRecord {
			q.Entries++
		}
		return nil
	})
	q.Origin = originOf(sum)
	return q, err
}

// readQueue reads on from a queue's first line, and returns its checksum.
func (r *lineReader) readQueue(ctx context.Context, first *queueLine, visit Visitor) (string, error) {
	sum, order := newChecksum(), order{}
	for sum.add(line{Queue: first}); ctx.Err() == nil; {
		l, err := r.next()
		if err != nil {
			return "", err
		}
		sum.add(l)
		record := l.record(order.previous.Group)
		if l.End != nil && l.End.SHA256 != "" && l.End.SHA256 != sum.String() {
			return "", fmt.Errorf("queue %q does not match its checksum, so it was damaged or edited", first.Name)
		}
		if err = order.check(record); err == nil {
			err = visit(record)
		}
		if err != nil || l.End != nil {
			return sum.String(), err
		}
	}
	return "", ctx.Err()
}

// order checks that each record of a queue makes sense after those before it.
type order struct {
	previous  queue.Record
	lastEntry queue.ID
	entries   int64
	consumers map[string]bool
}

func (o *order) check(r queue.Record) error {
	switch {
	case r.Type == 0:
		return errors.New(`the queue before it has no "end" line`)
	case len(r.Body) > MaxEntryBytes || max(len(r.Group), len(r.Consumer)) > api.MaxNameBytes:
		return fmt.Errorf("an entry may have %d MiB, and a name %d bytes", MaxEntryBytes>>20, api.MaxNameBytes)
	case r.Type == queue.EntryRecord && queue.SplitFields[string](r.Body) == nil:
		return errors.New("an entry needs one field or more, each with a value")
	case !o.follows(r):
		return errors.New("it is repeated or out of order: entries come by ID, then each group by name, with its consumers by name and its pending entries by ID")
	case r.Type == queue.PendingRecord && !o.consumers[r.Consumer]:
		return fmt.Errorf("consumer %q is not listed in its group", r.Consumer)
	case r.Type == queue.TotalsRecord && (r.ID.Less(o.lastEntry) || r.Count < o.entries):
		return errors.New("last_id or entries_added is below what the queue holds")
	case r.Count < queue.Unset:
		return errors.New("a count cannot be negative")
	}
	switch o.previous = r; r.Type {
	case queue.EntryRecord:
		o.lastEntry, o.entries = r.ID, o.entries+1
	case queue.GroupRecord:
		o.consumers = map[string]bool{}
	case queue.ConsumerRecord:
		o.consumers[r.Consumer] = true
	default:
	}
	return nil
}

func (o *order) follows(r queue.Record) bool {
	previous, inGroup := o.previous, o.consumers != nil
	switch r.Type {
	case queue.EntryRecord:
		return !inGroup && o.lastEntry.Less(r.ID)
	case queue.GroupRecord:
		return !inGroup || previous.Group < r.Group
	case queue.ConsumerRecord:
		return previous.Type == queue.GroupRecord || previous.Type == r.Type && previous.Consumer < r.Consumer
	case queue.PendingRecord:
		return inGroup && (previous.Type != r.Type || previous.ID.Less(r.ID))
	default:
		return true
	}
}
