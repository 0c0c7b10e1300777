package backup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/requorum/requorum/cluster/queue"
)

// errGone means that a queue was deleted before its turn came.
var errGone = errors.New("the queue has been deleted")

// Output is a file that can take back the part of a queue that could not be read to its end.
type Output interface {
	io.WriterAt
	Truncate(size int64) error
}

type fileWriter struct {
	mu   sync.Mutex
	out  Output
	size int64
}

// Export writes a file. A queue that cannot be read is left out whole, and its outcome says why.
// An error means that the file is of no use. Progress counts the entries read.
func Export(ctx context.Context, out Output, queues []Queue, progress func(entries int)) ([]Outcome, error) {
	file := &fileWriter{out: out}
	if err := writeLine(file, headLine{formatName, formatVersion}); err != nil {
		return nil, err
	}
	outcomes, err := eachQueue(ctx, queues, func(ctx context.Context, outcome *Outcome) error {
		var w *queueWriter
		outcome.Err = persist(ctx, func() error {
			w = &queueWriter{file: file, progress: progress}
			return w.write(ctx, outcome.Queue)
		})
		if outcome.Counts = w.Counts; errors.Is(outcome.Err, errGone) {
			outcome.Skipped, outcome.Err = true, nil
		}
		return w.failure
	})
	if err != nil {
		return nil, err
	}
	var done doneLine
	for _, outcome := range outcomes {
		if outcome.Err != nil {
			done.Omitted++
		} else if !outcome.Skipped {
			done.Queues++
		}
	}
	return outcomes, writeLine(file, line{Done: &done})
}

func (f *fileWriter) Write(data []byte) (int, error) {
	size, err := f.out.WriteAt(data, f.size)
	f.size += int64(size)
	return size, err
}

func writeLine[Line headLine | line](out io.Writer, l Line) error {
	return json.NewEncoder(out).Encode(l)
}

// queueWriter gathers a small queue in memory. A large one has the file to itself until it ends.
type queueWriter struct {
	Counts
	file     *fileWriter
	progress func(entries int)
	lines    bytes.Buffer
	// start is where the queue begins in the file, once it holds the file's lock.
	start int64
	// failure is the file's, not the queue's.
	failure error
}

func (w *queueWriter) write(ctx context.Context, q Queue) error {
	sum := newChecksum()
	put := func(l line) error {
		if sum.add(l); l.End != nil {
			l.End.SHA256 = sum.String()
		}
		if err := writeLine(&w.lines, l); err != nil || w.lines.Len() < queue.PartBytes {
			return err
		}
		return w.flush()
	}
	err := put(line{Queue: &queueLine{text(q.Name), kindNames[q.Kind]}})
	if err == nil {
		err = q.Read(ctx, func(r queue.Record) error {
			if w.count(r); r.Type == queue.EntryRecord {
				w.progress(1)
			}
			return put(lineOf(r))
		})
	}
	if err == nil {
		err = w.flush()
	}
	if w.start > 0 {
		defer w.file.mu.Unlock()
		if err != nil {
			w.file.size, w.failure = w.start, cmp.Or(w.failure, w.file.out.Truncate(w.start))
		}
	}
	return cmp.Or(w.failure, err)
}

func (w *queueWriter) flush() error {
	if w.start == 0 {
		w.file.mu.Lock()
		w.start = w.file.size
	}
	_, w.failure = w.lines.WriteTo(w.file)
	return w.failure
}
