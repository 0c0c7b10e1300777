package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

// redisPage keeps each command short for a Redis that is in use.
const redisPage = 256

// Redis is one database of a Redis server. It is only ever read.
type Redis struct{ *redis.Client }

// Queues lists the streams whose names fit a pattern, in order.
func (r Redis) Queues(ctx context.Context, pattern string) (queues []Queue, err error) {
	if info, _ := r.Info(ctx, "cluster").Result(); strings.Contains(info, "cluster_enabled:1") { // A real failure shows in the scan.
		return nil, errors.New("the source is a Redis Cluster, of which one address has only a part; import from a single Redis")
	}
	var names []string
	keys := r.ScanType(ctx, 0, "", redisPage, "stream").Iterator()
	for name := range keys.Vals(ctx) {
		if api.Matches(pattern, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	origin, lengths := originOf(fmt.Sprint(r.Options().Addr, "/", r.Options().DB)), r.Pipeline()
	var counts []*redis.IntCmd
	for _, name := range slices.Compact(names) {
		queues = append(queues, Queue{Name: name, Origin: origin, Live: true, Read: redisStream{r, name}.read})
		counts = append(counts, lengths.XLen(ctx, name))
	}
	_, err = lengths.Exec(ctx)
	for i, count := range counts {
		queues[i].Entries = int(count.Val())
	}
	if err = cmp.Or(keys.Err(), err); err != nil {
		err = fmt.Errorf("cannot list the streams of the Redis at %s: %w", r.Options().Addr, err)
	}
	return queues, err
}

type redisStream struct {
	Redis
	name string
}

// read stops at the entry that was last when it began, so it ends however fast the stream grows.
func (s redisStream) read(ctx context.Context, visit Visitor) error {
	info, err := s.XInfoStream(ctx, s.name).Result()
	if err != nil {
		return fmt.Errorf("cannot read it from Redis: %w", err)
	}
	totals := queue.Record{Type: queue.TotalsRecord, Count: max(info.EntriesAdded, info.Length)} // Redis 6 keeps no such count.
	err = errors.Join(totals.ID.UnmarshalText([]byte(info.LastGeneratedID)), totals.MaxDeleted.UnmarshalText([]byte(cmp.Or(info.MaxDeletedEntryID, "0-0"))))
	if err == nil {
		err = s.readEntries(ctx, totals.ID, visit)
	}
	if err != nil {
		return err
	}
	groups, err := s.XInfoGroups(ctx, s.name).Result()
	slices.SortFunc(groups, func(a, b redis.XInfoGroup) int { return cmp.Compare(a.Name, b.Name) })
	for i := 0; i < len(groups) && err == nil; i++ {
		err = s.readGroup(ctx, groups[i], visit)
	}
	if err != nil {
		return err
	}
	return visit(totals)
}

// readEntries takes the replies apart itself, since go-redis would lose the order of fields, and repeated ones.
func (s redisStream) readEntries(ctx context.Context, last queue.ID, visit Visitor) error {
	for record := (queue.Record{Type: queue.EntryRecord}); record.ID.Less(last); {
		page, err := s.Do(ctx, "XRANGE", s.name, record.ID.Next().String(), last.String(), "COUNT", redisPage).Slice()
		if err != nil || len(page) == 0 {
			return err
		}
		for _, item := range page {
			pair, _ := item.([]any)
			if len(pair) != 2 {
				return errors.New("the source's reply to XRANGE is not a list of entries")
			}
			fields, err := redis.NewCmdResult(pair[1], nil).StringSlice()
			if err = errors.Join(err, record.ID.UnmarshalText(fmt.Append(nil, pair[0]))); err != nil {
				return err
			}
			record.Body = queue.JoinFields(fields)
			if err := visit(record); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s redisStream) readGroup(ctx context.Context, group redis.XInfoGroup, visit Visitor) error {
	// go-redis gives 0 for a count that is unknown, and a count of 0 can be worked out again.
	record := queue.Record{Type: queue.GroupRecord, Group: group.Name, Count: cmp.Or(group.EntriesRead, queue.Unset)}
	consumers, err := s.XInfoConsumers(ctx, s.name, group.Name).Result()
	if err = errors.Join(err, record.ID.UnmarshalText([]byte(group.LastDeliveredID))); err == nil {
		err = visit(record)
	}
	slices.SortFunc(consumers, func(a, b redis.XInfoConsumer) int { return cmp.Compare(a.Name, b.Name) })
	known := map[string]bool{}
	for i := 0; i < len(consumers) && err == nil; i++ {
		c := consumers[i]
		known[c.Name] = true
		err = visit(queue.Record{Type: queue.ConsumerRecord, Group: group.Name, Consumer: c.Name, TimeMs: ago(c.Idle), ActiveMs: ago(c.Inactive)})
	}
	if err != nil {
		return err
	}
	return s.readPending(ctx, group.Name, known, visit)
}

// readPending leaves out what belongs to a consumer that has only just come. The check at the end notices that.
func (s redisStream) readPending(ctx context.Context, group string, known map[string]bool, visit Visitor) error {
	for id := (queue.ID{}); id != queue.MaxID; {
		page, err := s.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: s.name, Group: group, Start: id.Next().String(), End: "+", Count: redisPage}).Result()
		for i := 0; i < len(page) && err == nil; i++ {
			p := page[i]
			if err = id.UnmarshalText([]byte(p.ID)); err == nil && known[p.Consumer] {
				err = visit(queue.Record{Type: queue.PendingRecord, Group: group, Consumer: p.Consumer, ID: id, TimeMs: ago(p.Idle), Count: p.RetryCount})
			}
		}
		if err != nil || len(page) == 0 {
			return err
		}
	}
	return nil
}

// ago turns an age into a time. Redis gives a negative age for never.
func ago(age time.Duration) int64 {
	if age < 0 {
		return queue.Unset
	}
	return time.Now().Add(-age).UnixMilli()
}
