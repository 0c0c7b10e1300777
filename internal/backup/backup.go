// Package backup moves whole queues between a cluster, a stopped node's disk, a
// Redis server and the export file, whose format it defines.
package backup

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"time"

	retry "github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/queue"
)

// queuesAtOnce hides the round trips of small queues. Each holds about 2 MiB at most, or one large entry.
const queuesAtOnce = 16

// Visitor takes one record, which is valid during the call only.
type Visitor func(queue.Record) error

// Queue is a queue that can be read, more than once.
type Queue struct {
	Name string
	Kind api.Kind
	Read func(context.Context, Visitor) error

	// A source for import also says where the queue comes from, whether it may change there, and how long it is.
	Origin  uint64
	Live    bool
	Entries int
}

// Counts say how much a queue holds, or several.
type Counts struct {
	Entries int `json:"entries"`
	Groups  int `json:"groups"`
	Pending int `json:"pending"`
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Entries, c.Groups, c.Pending = c.Entries+other.Entries, c.Groups+other.Groups, c.Pending+other.Pending
}

func (c *Counts) count(r queue.Record) {
	switch r.Type {
	case queue.EntryRecord:
		c.Entries++
	case queue.GroupRecord:
		c.Groups++
	case queue.PendingRecord:
		c.Pending++
	default:
	}
}

// Outcome is what became of one queue. Unless Err is set, Counts are what it holds.
type Outcome struct {
	Counts
	Queue Queue
	// Skipped means that there was nothing to do.
	Skipped bool
	Err     error
}

// eachQueue works on several queues at once, and stops at the first error.
func eachQueue(ctx context.Context, queues []Queue, work func(context.Context, *Outcome) error) ([]Outcome, error) {
	outcomes := make([]Outcome, len(queues))
	tasks, running := errgroup.WithContext(ctx)
	tasks.SetLimit(queuesAtOnce)
	for i := 0; i < len(queues) && running.Err() == nil; i++ {
		outcomes[i].Queue = queues[i]
		tasks.Go(func() error {
			err := work(running, &outcomes[i])
			if clusterLost(outcomes[i].Err) {
				return outcomes[i].Err
			}
			return err
		})
	}
	return outcomes, errors.Join(tasks.Wait(), ctx.Err())
}

// clusterLost reports a failure that every other queue would wait for too.
func clusterLost(err error) bool {
	return errors.Is(err, client.ErrNotServing) || errors.Is(err, client.ErrNoAnswer)
}

// persist repeats an attempt for as long as a change of leader may take, while it fails for want of a node.
func persist(ctx context.Context, attempt func() error) error {
	_, err := retry.Retry(ctx, func() (done struct{}, err error) {
		if err = attempt(); err != nil && !client.Unreachable(err) {
			err = retry.Permanent(err)
		}
		return done, err
	}, retry.WithBackOff(client.Eagerly()), retry.WithMaxElapsedTime(12*time.Second))
	return err
}

// summary is enough of a queue's records to tell whether two queues are the same. It leaves
// out the times of consumers and deliveries, which Redis gives only as ages.
type summary struct {
	Counts
	lastEntry     queue.ID
	totals        queue.Record
	entries, rest hash.Hash
	scratch       []byte
}

func newSummary() *summary { return &summary{entries: sha256.New(), rest: sha256.New()} }

func (s *summary) add(r queue.Record) error {
	s.count(r)
	r.TimeMs, r.ActiveMs = 0, 0
	s.scratch = r.Append(s.scratch[:0])
	sum := s.rest
	switch r.Type {
	case queue.EntryRecord:
		s.lastEntry, sum = r.ID, s.entries
	case queue.TotalsRecord:
		s.totals = r
	default:
	}
	_, err := sum.Write(s.scratch)
	return err
}

func (s *summary) sameEntries(other *summary) bool {
	return string(s.entries.Sum(nil)) == string(other.entries.Sum(nil))
}

func (s *summary) same(other *summary) bool {
	return s.sameEntries(other) && string(s.rest.Sum(nil)) == string(other.rest.Sum(nil))
}

func (s *summary) unused() bool {
	return s.Groups == 0 && s.totals.ID == queue.ID{} && s.totals.Count == 0
}

// originOf is never zero, which is no origin.
func originOf(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:]) | 1
}
