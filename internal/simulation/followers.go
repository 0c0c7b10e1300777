package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/requorum/requorum/internal/simulation/check"
)

// wakeUpTimeout covers a notification that was lost before healing: nodes renew their watches every 5 s.
const wakeUpTimeout = 7 * time.Second

// follower is a client that reads one queue with XREAD BLOCK, through the faults and the healing.
type follower struct {
	*user
	queue  string
	cursor check.ID
	// blockedSince is when the outstanding read was sent, or zero.
	blockedSince time.Time
	isStopped    bool
}

func (s *simulator) startFollowers() {
	const followerCount = 2
	for i := range followerCount {
		f := &follower{user: s.newClient(check.MaxClients + i), queue: pick(s.random, s.lasting...)} // It sends no pipelines.
		s.followers = append(s.followers, f)
		go f.followQueue()
	}
}

func (f *follower) followQueue() {
	const noReadTimeout = -1
	for hasFailed := true; !f.isStopped; {
		if hasFailed || oneIn(f.random, 10) {
			f.reconnect(pick(f.random, f.simulator.machines...), noReadTimeout)
		}
		hasFailed = f.readNextEntries() != nil
		time.Sleep(between(f.random, 0, 300*time.Millisecond))
	}
}

func (f *follower) readNextEntries() error {
	history := f.simulator.history
	read := history.Begin(f.queue, check.BlockedRead, check.Entry{ID: f.cursor})
	f.blockedSince = time.Now()
	reply := f.redis.Do(context.Background(), "XREAD", "BLOCK", pick(f.random, 0, 0, 0, 500), "STREAMS", f.queue, f.cursor.String())
	f.blockedSince = time.Time{}
	outcome, err := recordReply(read, reply)
	history.End(read, outcome)
	f.logOperation(f.queue, read, err)
	if len(read.Got) > 0 {
		f.cursor = read.Got[len(read.Got)-1].ID
	}
	return err
}

// stopFollowers checks that a healed cluster leaves no read blocked below the end of its queue, on a node that serves.
func (s *simulator) stopFollowers(serving []*machine) (err error) {
	for _, f := range s.followers {
		f.isStopped = true
	}
	deadline := time.Now().Add(wakeUpTimeout)
	for _, f := range s.followers {
		if slices.Contains(serving, f.via) && s.history.HasEntryAbove(f.queue, f.cursor) {
			for !f.blockedSince.IsZero() && time.Now().Before(deadline) {
				time.Sleep(100 * time.Millisecond)
			}
			if !f.blockedSince.IsZero() {
				err = errors.Join(err, fmt.Errorf("blocked read of %s through %s: not woken in %s, although there are entries above %s",
					f.queue, f.via.name, time.Since(f.blockedSince), f.cursor))
			}
		}
		_ = f.redis.Close() // It only ends the read.
	}
	s.followers = nil
	return err
}
