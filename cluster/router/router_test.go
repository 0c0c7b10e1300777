package router_test

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/router"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	group          api.GroupID = 77
	requestTimeout             = 10 * time.Second
	quorumTimeout              = 2 * time.Second
)

// harness is a router on a fake clock, whose requests collect in sent. The group has a voter on each of nodes 1 to 3.
type harness struct {
	*router.Router
	clock    *clockwork.FakeClock
	epoch    api.Epoch
	members  api.Members
	isDown   map[api.NodeID]bool
	hasLease bool
	sent     []*wire.Envelope
	outcomes []router.Outcome
}

func newVoter(node int) api.Member {
	return api.Member{Replica: api.ReplicaID(10 + node), Node: api.NodeID(node), Store: api.StoreID(node), Role: api.Voter}
}

func newHarness() *harness {
	h := &harness{
		clock: clockwork.NewFakeClock(), epoch: api.FirstEpoch, members: api.Pack(newVoter(1), newVoter(2), newVoter(3)),
		isDown: map[api.NodeID]bool{}, hasLease: true,
	}
	h.Router = router.New(9, 1, h, h.clock)
	return h
}

func (h *harness) Locate(api.GroupID) (api.Epoch, api.Members) { return h.epoch, h.members }
func (h *harness) Serving() bool                               { return h.hasLease }
func (h *harness) Up(node api.NodeID) bool                     { return !h.isDown[node] }
func (h *harness) Send(e *wire.Envelope)                       { h.sent = append(h.sent, e) }
func (h *harness) Flush()                                      {}

func (h *harness) startRequest(op wire.Op, leaving ...api.ReplicaID) {
	h.Start(router.Request{
		Group: group, Op: op, Leaving: leaving, Timeout: requestTimeout, QuorumTimeout: quorumTimeout,
		Done: func(outcome router.Outcome) { h.outcomes = append(h.outcomes, outcome) },
	})
}

func (h *harness) getLastSent() *wire.Envelope { return h.sent[len(h.sent)-1] }

func (h *harness) respond(status wire.Status, body []byte) {
	h.Deliver(h.getLastSent().Respond(status, body))
}

func (h *harness) advanceClock(duration time.Duration) {
	for range duration / router.TickInterval {
		h.clock.Advance(router.TickInterval)
		h.Tick()
	}
}

func TestRouter_Redirect_FollowsAndCachesLeader(t *testing.T) {
	h := newHarness()
	h.startRequest(wire.Write)
	require.Equal(t, newVoter(1), h.getLastSent().To)
	h.respond(wire.Redirect, []byte(api.Pack(newVoter(3))))
	require.Equal(t, newVoter(3), h.getLastSent().To)
	require.Equal(t, h.sent[0].Ticket, h.sent[1].Ticket)
	h.respond(wire.Done, []byte("reply"))
	require.Equal(t, []router.Outcome{{Body: []byte("reply")}}, h.outcomes)

	h.startRequest(wire.Write)
	require.Equal(t, newVoter(3), h.getLastSent().To)
	require.Positive(t, h.getLastSent().Ticket.Compare(h.sent[0].Ticket))
}

func TestRouter_TargetGoesDown_RetriesOnNextTick(t *testing.T) {
	h := newHarness()
	h.startRequest(wire.Write)
	h.isDown[1] = true
	h.advanceClock(router.TickInterval)
	require.Len(t, h.sent, 2)
	require.Equal(t, newVoter(2), h.getLastSent().To)
}

func TestRouter_LeavingReplica_IsNotAskedFirst(t *testing.T) {
	h := newHarness()
	h.startRequest(wire.Change, newVoter(1).Replica)
	require.Equal(t, newVoter(2), h.getLastSent().To)
}

func TestRouter_NoResponse_BacksOffAndOnlyWriteIsAmbiguous(t *testing.T) {
	for _, op := range []wire.Op{wire.Write, wire.Read} {
		h := newHarness()
		h.startRequest(op)
		h.advanceClock(requestTimeout - router.TickInterval)
		require.Empty(t, h.outcomes)
		require.Len(t, h.sent, 4, "attempts at 0, 1, 3 and 7 s")
		h.advanceClock(router.TickInterval)
		require.Equal(t, []router.Outcome{{Err: router.ErrNoLeader, Unsure: op == wire.Write}}, h.outcomes)
	}
}

func TestRouter_NoLeaseOrNoVoter_SendsNothingAndFailsAtQuorumTimeout(t *testing.T) {
	for expected, breakCluster := range map[error]func(*harness){
		router.ErrNoLease:  func(h *harness) { h.hasLease = false },
		router.ErrNoQuorum: func(h *harness) { h.isDown = map[api.NodeID]bool{1: true, 2: true, 3: true} },
	} {
		h := newHarness()
		breakCluster(h)
		h.startRequest(wire.Write)
		h.advanceClock(quorumTimeout - router.TickInterval)
		require.Empty(t, h.outcomes)
		h.advanceClock(router.TickInterval)
		require.Equal(t, []router.Outcome{{Err: expected}}, h.outcomes)
		require.Empty(t, h.sent)
	}
}

func TestRouter_ResponseFromOtherEpochOrBoot_IsIgnored(t *testing.T) {
	h := newHarness()
	h.startRequest(wire.Write)
	earlierBoot := h.getLastSent().Respond(wire.Done, nil)
	earlierBoot.Ticket.Boot--
	h.Deliver(earlierBoot)
	h.epoch++
	h.respond(wire.Done, nil)
	require.Empty(t, h.outcomes)
	require.Equal(t, h.epoch, h.getLastSent().Epoch)
}

func TestRouter_QueueDeleted_IsAmbiguousUnlessRejected(t *testing.T) {
	for _, isRejected := range []bool{true, false} {
		h := newHarness()
		h.startRequest(wire.Write)
		h.members = ""
		h.advanceClock(router.TickInterval)
		expected := router.Outcome{Err: router.ErrDeleted, Unsure: true}
		if isRejected {
			h.respond(wire.Closed, nil)
			expected = router.Outcome{Err: router.ErrClosed}
		}
		h.advanceClock(time.Second)
		require.Equal(t, []router.Outcome{expected}, h.outcomes)
	}
}

func TestRouter_Stop_EndsRequestsAndRejectsNewOnes(t *testing.T) {
	h := newHarness()
	h.startRequest(wire.Write)
	h.Stop()
	h.startRequest(wire.Write)
	require.Equal(t, []router.Outcome{{Err: router.ErrStopping, Unsure: true}, {Err: router.ErrStopping}}, h.outcomes)
	require.Len(t, h.sent, 1)
}

// Attempts get any response, in any order, or none. A write may be reported as without effect only if every attempt was rejected.
func TestRouter_RandomResponses_EndsOnceAndReportsAmbiguity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := newHarness()
		h.startRequest(wire.Write)
		hasResponse, rejectedCount, isDone := map[*wire.Envelope]bool{}, 0, false
		for step := 0; step < 60 && len(h.outcomes) == 0; step++ {
			switch request := rapid.SampledFrom(h.sent).Draw(t, "request"); rapid.IntRange(0, 9).Draw(t, "event") {
			case 0:
				h.isDown[request.To.Node] = !h.isDown[request.To.Node]
			case 1:
				h.hasLease = !h.hasLease
			case 2, 3:
				h.advanceClock(time.Duration(rapid.IntRange(1, 40).Draw(t, "ticks")) * router.TickInterval)
			default:
				if hasResponse[request] {
					continue
				}
				hasResponse[request] = true
				status := rapid.SampledFrom([]wire.Status{wire.NoQuorum, wire.Elsewhere, wire.Redirect, wire.Closed, wire.Interrupted, wire.Forgotten, wire.Done}).Draw(t, "status")
				if status != wire.Interrupted && status != wire.Forgotten && status != wire.Done {
					rejectedCount++
				}
				isDone = status == wire.Done
				h.Deliver(request.Respond(status, []byte(api.Pack(newVoter(2)))))
			}
		}
		h.advanceClock(requestTimeout)
		require.Len(t, h.outcomes, 1)
		require.Equal(t, isDone, h.outcomes[0].Err == nil)
		require.Equal(t, !isDone && rejectedCount < len(h.sent), h.outcomes[0].Unsure)
		for _, request := range h.sent {
			require.Equal(t, h.sent[0].Ticket, request.Ticket)
		}
	})
}
