package multiraft_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/wire"
)

var seeds = flag.Uint64("seeds", 25, "how many seeds TestSeededFaults runs")

// storm is a client and an operator at work while everything goes wrong.
type storm struct {
	*rig
	write        *wire.Envelope
	sent         int
	acknowledged []string
	change       *wire.Envelope
}

func TestSeededFaults(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			s := &storm{rig: newRig(t, 5, 3, seed)}
			s.delay = everyUpdate
			for range 2500 {
				s.step()
			}
			s.heal()
		})
	}
}

func (s *storm) anySite() *site { return s.sites[s.random.IntN(len(s.sites))] }

// likelyLeader is where a router would mostly send.
func (s *storm) likelyLeader() *site {
	for _, candidate := range s.sites {
		if s.random.IntN(8) > 0 && candidate.report().GetLeader() {
			return candidate
		}
	}
	return s.anySite()
}

func (s *storm) step() {
	switch roll := s.random.IntN(1000); {
	case roll < 600:
		s.moveMail()
	case roll < 740:
		s.publish()
	case roll < 850:
		s.tick()
	case roll < 940:
		s.moveUpdate()
	case roll < 965:
		s.reshape()
	case roll < 970:
		s.anySite().cutOff = true
	case roll < 990:
		s.anySite().cutOff = false
	case roll < 994:
		s.anySite().crash()
	default:
		s.checkPromise()
	}
	for _, site := range s.sites {
		if site.host.Busy() && s.random.IntN(4) > 0 {
			require.NoError(s.t, site.host.Pass())
		}
	}
}

// moveMail delivers most of the mail, and loses, doubles or delays the rest.
func (s *storm) moveMail() {
	s.mail = slices.DeleteFunc(s.mail, func(e *wire.Envelope) bool {
		roll := s.random.IntN(100)
		if roll < 80 {
			s.deliver(e)
		}
		return roll >= 3 && roll < 83
	})
}

func (s *storm) moveUpdate() {
	if len(s.updates) == 0 {
		return
	}
	i := s.random.IntN(len(s.updates))
	update := s.updates[i]
	if s.random.IntN(5) == 0 { // Its leader gives up on it, and it lands later all the same.
		update.done(context.DeadlineExceeded)
		update.done = func(error) {}
		return
	}
	update.done(s.land(update))
	s.updates = slices.Delete(s.updates, i, i+1)
	s.collect()
}

// collect deletes the replicas whose removal the catalog has on record, as a node would.
func (s *storm) collect() {
	q := s.queue()
	for _, site := range s.sites {
		if report := site.report(); report != nil && report.ConfigIndex < q.ConfigIndex && !q.Members.Has(report.Replica) {
			site.edit(func(e multiraft.Editor) { e.Delete(group, false) })
		}
		if m, ok := q.Members.On(site.Node); ok {
			site.Replica = m.Replica
		}
	}
}

func (s *storm) resend(request *wire.Envelope) {
	retry, target := *request, s.likelyLeader()
	retry.To, retry.Index = target.Member, uint64(s.random.IntN(2))
	if report := target.report(); report != nil {
		retry.To.Replica = report.Replica
	}
	s.mail = append(s.mail, &retry)
}

func (s *storm) publish() {
	if s.write != nil && s.done(s.write.Ticket) {
		s.acknowledged = append(s.acknowledged, fmt.Sprintf("%06d", s.sent))
	}
	if s.write == nil || s.done(s.write.Ticket) || s.random.IntN(20) == 0 {
		s.sent++
		s.write = s.envelope(s.anySite(), wire.Write, wire.AppendItem(nil, fmt.Appendf(nil, "%06d", s.sent)))
	}
	s.resend(s.write)
}

func (s *storm) reshape() {
	if s.change == nil || s.outcome(s.change.Ticket) > api.ChangeResult_PENDING || s.outcome(s.change.Ticket) == api.ChangeResult_DONE || s.random.IntN(6) == 0 {
		q, target := s.queue(), s.anySite()
		goal := &api.Change{ConfigIndex: q.ConfigIndex}
		if _, has := q.Members.On(target.Node); !has {
			goal.Add = api.Pack(api.Member{Replica: api.NewID[api.ReplicaID](s.random.Uint64), Node: target.Node, Store: target.Store, Role: api.Voter})
		}
		if q.Members.Len() > 3 || s.random.IntN(2) == 0 {
			goal.Remove = []api.ReplicaID{q.Members.At(s.random.IntN(q.Members.Len())).Replica}
		}
		s.change = s.changeRequest(target, goal)
	}
	s.resend(s.change)
}

// persist repeats a request until it is done, as a router would.
func (s *storm) persist(request *wire.Envelope, finished func() bool) {
	for tries := 0; !finished(); tries++ {
		require.Less(s.t, tries, 200, "no progress after healing; last response: %+v", s.responses[request.Ticket])
		s.resend(request)
		s.run(time.Second)
		s.collect()
	}
}

func (s *storm) heal() {
	s.checkPromise()
	for _, site := range s.sites {
		site.cutOff = false
	}
	for _, update := range s.updates {
		update.done(s.land(update))
	}
	s.delay = nil
	read := s.envelope(s.anySite(), wire.Read, wire.AppendItem(nil, nil))
	s.persist(read, func() bool { return s.done(read.Ticket) })
	kept := s.list(read.Ticket)
	require.True(s.t, slices.IsSorted(kept), "reordered")
	require.Len(s.t, slices.Compact(slices.Clone(kept)), len(kept), "doubled")
	require.Subset(s.t, kept, s.acknowledged, "lost")

	verify := s.changeRequest(s.anySite(), &api.Change{Verify: true})
	s.persist(verify, func() bool {
		require.NotEqual(s.t, api.ChangeResult_REFUSED, s.outcome(verify.Ticket), "the copies differ")
		return s.outcome(verify.Ticket) == api.ChangeResult_DONE
	})
	require.ElementsMatch(s.t, s.queue().Members.Voters(), s.queue().InSync)
	s.checkPromise()
	s.t.Logf("%d writes acknowledged, term %d, configuration %d", len(s.acknowledged), s.queue().SetTerm, s.queue().ConfigIndex)
}
