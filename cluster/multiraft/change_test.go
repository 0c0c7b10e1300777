package multiraft_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/wire"
)

func fourWithSpare(t *testing.T) (r *rig, a, b, c, spare *site) {
	r = newRig(t, 4, 3, 1)
	r.mustWrite(r.sites[0], "first")
	r.run(time.Second)
	return r, r.sites[0], r.sites[1], r.sites[2], r.sites[3]
}

func acks(e *wire.Envelope) bool { return e.Raft.GetType() == raftpb.MsgAppResp }

func TestPendingChangeIsKnownOnFollowersAndAfterALoad(t *testing.T) {
	r, a, b, _, spare := fourWithSpare(t)
	r.lose = acks
	r.change(a, &api.Change{Add: api.Pack(spare.Member)})
	require.True(t, a.report().ChangePending)
	require.True(t, b.report().ChangePending)
	b.crash()
	require.Equal(t, []uint64{a.report().LastIndex}, b.stored().Progress.PendingChanges)
	require.True(t, b.report().ChangePending)
	r.lose = nil
	r.run(time.Second)
	require.False(t, a.report().ChangePending || b.report().ChangePending)
}

func TestTruncatedChangeLeavesNothingInProgress(t *testing.T) {
	r, a, b, c, spare := fourWithSpare(t)
	r.lose = to(b, c)
	r.change(a, &api.Change{Add: api.Pack(spare.Member)})
	require.True(t, a.report().ChangePending)
	r.lose, a.cutOff = nil, true
	r.mustWrite(b, "overwrites the change")
	r.lose = func(e *wire.Envelope) bool {
		return to(a)(e) && e.Raft.GetCommit() > a.stored().Progress.Commit && e.Raft.GetType() == raftpb.MsgHeartbeat
	}
	a.cutOff = false
	r.mustWrite(b, "reaches a")
	r.lose = nil
	r.run(time.Second)
	require.False(t, a.report().ChangePending)
	require.False(t, a.report().Members.Has(spare.Replica))

	r.change(b, &api.Change{Leader: a.Replica})
	r.run(time.Second)
	require.True(t, a.report().Leader)
	require.Equal(t, api.ChangeResult_DONE, r.outcome(r.change(a, &api.Change{Remove: []api.ReplicaID{c.Replica}})))
}

func TestSecondChangeIsRefusedWhereverItIsSent(t *testing.T) {
	r, a, b, c, spare := fourWithSpare(t)
	r.lose = acks
	r.change(a, &api.Change{Add: api.Pack(spare.Member)})
	logged := a.report().LastIndex
	second := r.changeRequest(b, &api.Change{Remove: []api.ReplicaID{c.Replica}})
	r.ask(second)
	require.Equal(t, wire.Redirect, r.responses[second.Ticket].Status)
	second.To = api.Members(r.responses[second.Ticket].Body).At(0)
	require.Equal(t, api.ChangeResult_BUSY, r.outcome(r.ask(second)))
	require.Equal(t, logged, a.report().LastIndex)
}

func TestNewLeaderHoldsRequestsUntilItHasCaughtUp(t *testing.T) {
	r, a, b, c, spare := fourWithSpare(t)
	r.lose = acks
	for range 50 {
		r.write(a, "in doubt")
	}
	a.cutOff = true
	write := r.envelope(b, wire.Write, wire.AppendItem(nil, []byte("retried")))
	change := r.changeRequest(b, &api.Change{Add: api.Pack(spare.Member)})
	r.ask(write)
	require.True(t, b.report().Leader)
	logged := b.report().LastIndex
	for range 200 {
		r.ask(write)
		r.ask(change)
	}
	require.Equal(t, logged, b.report().LastIndex)
	require.Equal(t, c.report().Applied+50+1, logged, "only the entries in doubt and the new term's first")
	r.lose = nil
	r.run(time.Second)
	require.True(t, r.done(write.Ticket) && b.report().Leader)
	require.EqualValues(t, 52, b.report().Mark.Length)
}

func TestWinningAnElectionReadsNoLog(t *testing.T) {
	r, a, b, _, _ := fourWithSpare(t)
	r.lose = acks
	for range 20 {
		r.write(a, "in doubt")
	}
	b.crash()
	// Were any entry but the last read now, the host would fail.
	record, batch := b.stored(), b.store.NewBatch()
	batch.DeleteEntries(record.Replica.Data, 1, record.Progress.LastIndex)
	require.NoError(t, batch.Commit())
	a.cutOff = true
	require.Equal(t, record.Progress.Commit, record.Progress.Applied)
	r.write(b, "asks for a leader")
	require.True(t, b.report().Leader)
}

func TestNewcomerVotesOnlyOnceCaughtUpAndSwapIsJoint(t *testing.T) {
	r, a, _, c, spare := fourWithSpare(t)
	r.lose = func(e *wire.Envelope) bool { return e.Kind == wire.Chunk }
	swap := r.changeRequest(a, &api.Change{Add: api.Pack(spare.Member), Remove: []api.ReplicaID{c.Replica}})
	r.ask(swap)
	r.run(time.Second)
	require.Equal(t, api.ChangeResult_PENDING, r.outcome(swap.Ticket))
	require.Equal(t, r.queue().Members.Voters(), a.report().Members.Voters())
	require.Zero(t, spare.report().LastIndex)

	joint := false
	r.lose = func(*wire.Envelope) bool {
		members := a.stored().Replica.Members
		joint = joint || members.Joint()
		require.GreaterOrEqual(t, len(members.Voters()), 3)
		return false
	}
	for i := 0; i < 30 && r.outcome(swap.Ticket) != api.ChangeResult_DONE; i++ {
		r.ask(swap)
		r.run(time.Second)
	}
	require.True(t, joint && r.inSync(spare))
	require.False(t, r.queue().Members.Has(c.Replica))
}

func TestCancelFreesAPartialCopyWhichNeverLeads(t *testing.T) {
	r, a, _, _, spare := fourWithSpare(t)
	for range 3 {
		r.mustWrite(a, strings.Repeat("x", 1<<20))
	}
	r.lose = func(e *wire.Envelope) bool { return e.Kind == wire.Chunk && e.Ticket.Sequence > 0 }
	r.change(a, &api.Change{Add: api.Pack(spare.Member)})
	r.run(time.Second)
	require.Equal(t, wire.Redirect, r.responses[r.write(spare, "to half a copy")].Status)
	require.Zero(t, spare.report().LastIndex)
	require.Equal(t, api.ChangeResult_DONE, r.outcome(r.change(a, &api.Change{Remove: []api.ReplicaID{spare.Replica}})))
	require.Equal(t, 3, r.queue().Members.Len())
}

func TestChangePlannedOnAnotherConfigurationIsStale(t *testing.T) {
	r, a, b, c, _ := fourWithSpare(t)
	late := r.changeRequest(a, &api.Change{Remove: []api.ReplicaID{b.Replica}})
	require.Equal(t, api.ChangeResult_DONE, r.outcome(r.change(a, &api.Change{Remove: []api.ReplicaID{c.Replica}})))
	require.Equal(t, api.ChangeResult_STALE, r.outcome(r.ask(late)))
	stored := a.stored()
	require.GreaterOrEqual(t, stored.Progress.Commit, stored.Replica.ConfigIndex)
	require.Equal(t, 2, stored.Replica.Members.Len())
}

func TestChecksumFindsACopyThatDiffers(t *testing.T) {
	r, a, b, _, _ := fourWithSpare(t)
	require.Equal(t, api.ChangeResult_DONE, r.outcome(r.change(a, &api.Change{Verify: true})))
	b.machine.length++
	r.mustWrite(a, "stored under another key on b")
	require.Equal(t, api.ChangeResult_REFUSED, r.outcome(r.change(a, &api.Change{Verify: true})))
}

func TestForceKeepsTheWholeLogButNotItsMembershipEntries(t *testing.T) {
	r, a, b, c, spare := fourWithSpare(t)
	r.lose = acks
	r.write(a, "in doubt")
	r.change(a, &api.Change{Add: api.Pack(spare.Member)})
	r.lose, a.cutOff, b.cutOff = nil, true, true
	r.freeze(5)
	q := r.decide(5, c, api.Verdict_VERDICT_LOSSLESS).Queue
	c.edit(func(e multiraft.Editor) { e.Force(group, q.Decision.Successor, &api.Forced{Epoch: q.Epoch}) })
	c.Replica = q.Decision.Successor
	for _, text := range []string{"after one restart", "after two"} {
		c.crash()
		r.mustWrite(c, text)
		require.Equal(t, api.Pack(c.Member), c.report().Members)
	}
	require.Equal(t, []string{"first", "in doubt", "after one restart", "after two"}, r.list(r.read(c)))

	a.cutOff = false
	r.write(a, "to the old epoch")
	r.ask(&wire.Envelope{Kind: wire.Request, Op: wire.Read, Group: group, Epoch: api.FirstEpoch, From: api.Member{Node: client}, To: a.Member})
	r.run(2 * time.Second)
	require.Nil(t, a.report())
	kept, err := a.store.Quarantined()
	require.NoError(t, err)
	require.Len(t, kept, 1)
	require.Greater(t, kept[0].Progress.LastIndex, kept[0].Progress.Applied)
	require.EqualValues(t, 2, kept[0].Progress.Mark.Length, "what it had only logged counts too")
}

func TestSealsAreDurableNumberedAndLiftedForGood(t *testing.T) {
	r, a, _, _, _ := fourWithSpare(t)
	seal := func(number api.Seal) api.Seal {
		a.edit(func(e multiraft.Editor) { e.Seal(group, number) })
		a.crash()
		return a.report().Seal
	}
	require.EqualValues(t, 5, seal(5))
	require.EqualValues(t, 5, seal(4))
	require.EqualValues(t, 7, seal(7))
	require.Equal(t, wire.Elsewhere, r.responses[r.write(a, "refused")].Status)
	a.edit(func(e multiraft.Editor) { e.Unseal(group, 5) })
	require.EqualValues(t, 7, a.report().Seal)
	a.edit(func(e multiraft.Editor) { e.Unseal(group, 7) })
	require.Zero(t, seal(7))
	r.mustWrite(a, "accepted")
}

func TestDeletedReplicaIsNeverCreatedAgain(t *testing.T) {
	r, a, _, _, _ := fourWithSpare(t)
	a.edit(func(e multiraft.Editor) { e.Delete(group, false) })
	a.crash()
	a.edit(func(e multiraft.Editor) {
		require.False(t, e.Found(&api.Replica{Group: group, Id: a.Replica, Members: r.queue().Members}))
	})
}

func TestRetryGetsTheFirstAnswerFromTheNextLeader(t *testing.T) {
	r, a, b, _, _ := fourWithSpare(t)
	write := r.envelope(a, wire.Write, wire.AppendItem(nil, []byte("once")))
	first := r.responses[r.ask(write)].Body
	a.cutOff, write.To = true, b.Member
	r.ask(write)
	r.run(time.Second)
	require.Equal(t, first, r.responses[write.Ticket].Body)
	r.mustWrite(b, "later")
	r.ask(write)
	require.Equal(t, []string{"first", "once", "later"}, r.list(r.read(b)))
}

func TestLogIsTruncatedOnceEveryMemberHasIt(t *testing.T) {
	r, a, b, _, _ := fourWithSpare(t)
	for range 100 {
		r.mustWrite(a, "m")
	}
	r.run(time.Second)
	for _, s := range []*site{a, b} {
		s.edit(func(e multiraft.Editor) { e.Unseal(group, 1) }) // Any order syncs.
		record := s.stored()
		require.GreaterOrEqual(t, record.Progress.TruncatedIndex+1, record.Progress.LastIndex)
		_, err := s.store.Entries(record.Replica.Data, 50, 51, 0)
		require.ErrorContains(t, err, "missing")
	}
}

func TestReadingAnOldLogPublishesNoHalfRound(t *testing.T) {
	r := newRig(t, 3, 3, 1)
	a, c := r.sites[0], r.sites[2]
	c.cutOff = true // The log will span two terms, so truncating it takes a read.
	for range 600 {
		r.mustWrite(a, "m")
	}
	r.run(time.Second)
	var held []*wire.Envelope
	c.cutOff, r.inspect = false, true
	r.lose = func(e *wire.Envelope) bool {
		if acks(e) && !e.Raft.GetReject() {
			held = append(held, e)
		}
		return acks(e) && !e.Raft.GetReject()
	}
	once := r.write(a, "once")
	r.run(500 * time.Millisecond)
	r.lose, r.mail = nil, held
	r.run(time.Second)
	require.True(t, r.done(once))
}

func TestSecondSwapOntoTheSameLearnerIsStale(t *testing.T) {
	r, a, b, c, spare := fourWithSpare(t)
	swap := func(leaving *site) *wire.Envelope {
		return r.changeRequest(a, &api.Change{Add: api.Pack(spare.Member), Remove: []api.ReplicaID{leaving.Replica}, Voters: 3})
	}
	first, second := swap(b), swap(c)
	require.Equal(t, api.ChangeResult_DONE, r.outcome(r.ask(first)))
	require.Equal(t, api.ChangeResult_STALE, r.outcome(r.ask(second)))
}

func TestChange_PresumedDownVoterIsUp_IsStale(t *testing.T) {
	r, a, _, c, _ := fourWithSpare(t)
	removal := &api.Change{Remove: []api.ReplicaID{c.Replica}, PresumedDown: []api.ReplicaID{c.Replica}, Voters: 2}
	require.Equal(t, api.ChangeResult_STALE, r.outcome(r.change(a, removal)))
	require.Len(t, a.report().Members.Voters(), 3)
	c.cutOff = true
	r.run(time.Second)
	require.Equal(t, api.ChangeResult_DONE, r.outcome(r.change(a, removal)))
	require.False(t, a.report().Members.Has(c.Replica))
}
