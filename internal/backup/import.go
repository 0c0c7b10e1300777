package backup

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

// These are the reasons, other than a failed call, for which a queue is not imported.
var (
	ErrExists = errors.New("a queue of that name holds something else, and was left as it is")
	ErrMoving = errors.New("it changed at the source while it was copied, so the copy stays closed to clients")
	// ErrSourceTrimmed is for an unfinished copy, which no client has used, of a source that has since moved on.
	ErrSourceTrimmed = errors.New("the source has trimmed or deleted entries that an earlier, unfinished import copied")
	errDiffer        = errors.New("the copy differs from what was sent, and stays closed to clients")
)

// Import copies queues into the cluster, and checks each copy before clients can use it. It
// carries on from an earlier import of the same source. Progress counts the entries dealt with.
// The cluster refuses to finish a queue from which retention would drop entries, unless it is in
// acceptedDrops, which comes from PreviewImport, and its limits are still those of that preview.
func (c *Cluster) Import(ctx context.Context, queues []Queue, acceptedDrops []*api.QueueDrops, progress func(entries int)) ([]Outcome, error) {
	acceptedLimits := map[string]queue.Retention{}
	for _, q := range acceptedDrops {
		acceptedLimits[q.Name] = queue.RetentionOf(c.head.Policy(q.Name))
	}
	return eachQueue(ctx, queues, func(ctx context.Context, outcome *Outcome) error {
		job := importJob{
			Cluster: c, source: outcome.Queue, progress: progress, acceptedLimits: acceptedLimits[outcome.Queue.Name],
			claim: queue.Import{Origin: outcome.Queue.Origin, Attempt: api.NewID[uint64](rand.Uint64)},
		}
		outcome.Err = job.run(ctx, outcome)
		return nil
	})
}

// KindOf returns the kind that a new queue of that name gets.
func (c *Cluster) KindOf(name string) api.Kind { return c.head.KindOf(name) }

type importJob struct {
	*Cluster
	source   Queue
	claim    queue.Import
	progress func(entries int)

	acceptedLimits queue.Retention
}

func (j *importJob) run(ctx context.Context, outcome *Outcome) error {
	held, imported, err := j.readTarget(ctx)
	if err != nil {
		return err
	}
	if !held.unused() || imported.Origin == j.source.Origin {
		whole, prefix, err := j.readSource(ctx, held.lastEntry)
		switch {
		case err != nil:
			return err
		case !imported.Open && whole.same(held):
			outcome.Counts, outcome.Skipped = held.Counts, true
			j.progress(held.Entries)
			return nil
		case imported.Origin != j.source.Origin:
			return ErrExists
		case !prefix.sameEntries(held):
			// A source that is behind the copy has lost data, and the copy is then the better one.
			if imported.Open && !whole.totals.ID.Less(held.totals.ID) && whole.totals.Count >= held.totals.Count {
				return ErrSourceTrimmed
			}
			return ErrExists
		}
	}
	sent, err := j.copy(ctx, held.lastEntry)
	if err == nil {
		err = j.check(ctx, sent)
	}
	if err != nil {
		return err
	}
	outcome.Counts = sent.Counts
	return j.sendCommand(ctx, j.acceptedLimits.NewFinishImport(j.claim))
}

// readTarget sums up the queue in the cluster. One that does not exist is unused.
func (j *importJob) readTarget(ctx context.Context) (held *summary, imported queue.Import, err error) {
	q, err := j.find(ctx, &api.ReadCatalogRequest{Names: []string{j.source.Name}})
	if err != nil || q == nil {
		return newSummary(), imported, err
	}
	r := &replicaReader{cluster: j.Cluster, queue: q}
	err = persist(ctx, func() error {
		held = newSummary()
		return r.read(ctx, held.add)
	})
	return held, r.imported, err
}

// readSource sums up the source, and apart from that its entries up to an ID.
func (j *importJob) readSource(ctx context.Context, through queue.ID) (whole, prefix *summary, err error) {
	whole, prefix = newSummary(), newSummary()
	return whole, prefix, j.source.Read(ctx, func(r queue.Record) error {
		if r.Type == queue.EntryRecord && !through.Less(r.ID) {
			return errors.Join(prefix.add(r), whole.add(r))
		}
		return whole.add(r)
	})
}

// copy sends all but the entries up to an ID, and sums up the whole source.
func (j *importJob) copy(ctx context.Context, after queue.ID) (*summary, error) {
	if err := j.send(ctx, queue.OpBeginImport, nil); err != nil {
		return nil, err
	}
	sent := newSummary()
	var records []byte
	return sent, j.source.Read(ctx, func(r queue.Record) error {
		if len(r.Body) > MaxEntryBytes {
			return fmt.Errorf("entry %s is larger than %d MiB, which is the limit", r.ID, MaxEntryBytes>>20)
		}
		if r.Type == queue.EntryRecord {
			j.progress(1)
		}
		if r.Type != queue.EntryRecord || after.Less(r.ID) {
			records = r.Append(records)
		}
		if err := sent.add(r); err != nil || len(records) < queue.PartBytes && r.Type != queue.TotalsRecord {
			return err
		}
		full := records
		records = records[:0]
		return j.send(ctx, queue.OpImport, full)
	})
}

func (j *importJob) check(ctx context.Context, sent *summary) error {
	if j.source.Live {
		if now, _, err := j.readSource(ctx, queue.ID{}); err != nil {
			return err
		} else if !now.same(sent) {
			return ErrMoving
		}
	}
	held, _, err := j.readTarget(ctx)
	if err == nil && !held.same(sent) {
		return errDiffer
	}
	return err
}

func (j *importJob) send(ctx context.Context, op queue.Op, records []byte) error {
	return j.sendCommand(ctx, &queue.Command{Op: op, Import: j.claim, Body: records})
}

func (j *importJob) sendCommand(ctx context.Context, command *queue.Command) error {
	request := &api.ImportRequest{Name: j.source.Name, Command: command.Append(nil)}
	return persist(ctx, func() error {
		return j.client.Any(ctx, func(ctx context.Context, admin api.AdminClient) error {
			_, err := admin.ImportQueue(ctx, request)
			return err
		})
	})
}
