package multiraft_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

// Each story here is a way to leave C in the in-sync set without a write that a
// client saw. The package internal/mutation shows that each fails without its guard.

func everyUpdate(*api.SetUpdate) bool { return true }

func three(t *testing.T) (r *rig, a, b, c *site) {
	r = newRig(t, 3, 3, 1)
	r.mustWrite(r.sites[0], "first")
	r.run(time.Second)
	return r, r.sites[0], r.sites[1], r.sites[2]
}

// readmit has the leader drop C and then send an update that adds it again, which is held up.
func (r *rig) readmit(leader, c *site) *heldUpdate {
	c.cutOff = true
	r.mustWrite(leader, "without c")
	require.False(r.t, r.inSync(c))
	c.cutOff, r.delay = false, everyUpdate
	r.mustWrite(leader, "wakes c")
	r.run(time.Second)
	require.Len(r.t, r.updates, 1)
	add := r.updates[0]
	require.Contains(r.t, add.InSync, c.Replica)
	r.updates, r.delay = nil, nil
	return add
}

func TestDelayedAddLosesToLaterRemove(t *testing.T) {
	r, a, _, c := three(t)
	add := r.readmit(a, c)
	c.cutOff = true
	add.done(context.DeadlineExceeded)
	r.mustWrite(a, "seen")
	_ = r.land(add)
	r.checkPromise()
}

func TestOldLeadersAddLosesToNewLeader(t *testing.T) {
	r, a, b, c := three(t)
	add := r.readmit(a, c)
	c.cutOff, r.delay = true, everyUpdate
	a.crash()
	r.write(b, "redirected")
	ticket := r.write(a, "seen")
	r.run(time.Second)
	for _, update := range r.updates {
		update.done(r.land(update))
	}
	r.delay = nil
	_ = r.land(add)
	r.settle()
	require.True(t, r.done(ticket))
	r.checkPromise()
}

func TestNewLeaderJudgesByItsOwnCommit(t *testing.T) {
	r := newRig(t, 5, 5, 1)
	a, b, c := r.sites[0], r.sites[1], r.sites[2]
	r.mustWrite(a, "first")
	r.run(time.Second)
	c.cutOff = true
	r.mustWrite(a, "seen") // B has it, and does not know that it committed.
	require.Less(t, b.report().Applied, r.told)
	a.cutOff, c.cutOff = true, false
	r.lose = func(e *wire.Envelope) bool { return to(c)(e) && len(e.Raft.GetEntries()) > 0 }
	next := r.write(b, "next")
	for range 20 {
		r.checkPromise()
		r.run(multiraft.TickInterval)
	}
	require.True(t, r.done(next))
}

func TestNewLeaderWaitsForCatalogAfterRemoval(t *testing.T) {
	r, a, _, c := three(t)
	r.delay, c.cutOff = everyUpdate, true
	r.change(a, &api.Change{Remove: []api.ReplicaID{c.Replica}})
	require.False(t, a.report().Members.Has(c.Replica))
	r.write(a, "under the same leader")
	r.checkPromise()
	a.crash()
	r.write(a, "under a new one")
	r.run(2 * time.Second)
	require.True(t, a.report().Leader && r.inSync(c))
	r.checkPromise()
}

func TestLeaderElectedBeforeAPromotionWaitsForCatalog(t *testing.T) {
	r := newRig(t, 3, 2, 1)
	a, b, c := r.sites[0], r.sites[1], r.sites[2]
	r.mustWrite(a, "first")
	r.lose = func(e *wire.Envelope) bool { // B never hears that the promotion has committed.
		return to(b)(e) && e.Raft.GetCommit() >= 5
	}
	r.change(a, &api.Change{Add: api.Pack(c.Member)})
	r.run(time.Second)
	require.True(t, r.inSync(c))
	require.Len(t, b.report().Members.Voters(), 2)
	r.lose, r.delay, c.cutOff = nil, everyUpdate, true
	a.crash()
	b.crash()
	r.write(b, "seen")
	r.run(2 * time.Second)
	require.True(t, b.report().Leader)
	r.checkPromise()
}

func TestReadWaitsForInSyncReplicas(t *testing.T) {
	r, a, _, c := three(t)
	r.lose = to(c)
	r.ask(r.envelope(a, wire.Write, wire.AppendItem(nil, []byte("committed"))))
	read := r.read(a)
	r.checkPromise()
	r.run(2 * time.Second)
	require.False(t, r.inSync(c), "a replica that lags for a second is dropped")
	require.Equal(t, []string{"first", "committed"}, r.list(read))
}

func TestWaitForANewcomerStartsWhenItsAddIsSent(t *testing.T) {
	r, a, _, c := three(t)
	add := r.readmit(a, c)
	require.NoError(t, r.land(add)) // Committed, but the leader has yet to hear so.
	r.lose = to(c)
	r.write(a, "seen")
	r.checkPromise()
}

func (r *rig) forceCatalog() {
	r.editCatalog(func(state store.State) {
		r.catalogLog.Forced(state, 0, &api.Forced{Audit: &api.Audit{Seal: 1}, Epoch: r.catalog.Head().Epoch + 1})
	})
	r.commit(&api.Command{Change: &api.Command_Adopt{Adopt: &api.Adopt{Last: true}}})
}

// writeWithLostUpdate confirms an update that a forced catalog will turn out not to have.
func (r *rig) writeWithLostUpdate(leader *site) {
	r.delay = everyUpdate
	ticket := r.write(leader, "seen")
	r.updates[0].done(nil)
	r.settle()
	require.True(r.t, r.done(ticket))
}

func TestForcedCatalogEmptiesEverySet(t *testing.T) {
	r, a, _, c := three(t)
	c.cutOff = true
	r.writeWithLostUpdate(a)
	r.forceCatalog()
	r.checkPromise()
}

func TestAddFromBeforeAForcedCatalogIsRefused(t *testing.T) {
	r, a, _, c := three(t)
	add := r.readmit(a, c)
	c.cutOff, r.delay = true, everyUpdate
	add.done(context.DeadlineExceeded)
	r.writeWithLostUpdate(a)
	r.forceCatalog()
	_ = r.land(add)
	r.checkPromise()

	r.delay = nil
	term := r.queue().SetTerm
	r.mustWrite(a, "next")
	require.Greater(t, r.queue().SetTerm, term, "a leader steps down when it sees a new epoch of the catalog")
}

func (r *rig) freeze(seal api.Seal) *api.Queue {
	return r.commit(&api.Command{Change: &api.Command_Freeze{Freeze: &api.Freeze{Seal: seal, Queues: []api.GroupID{group}}}}).Queues[0].Queue
}

func (r *rig) decide(seal api.Seal, survivor *site, verdict api.Verdict) *api.QueueResult {
	return r.commit(&api.Command{Change: &api.Command_Decide{Decide: &api.Decide{Audit: &api.Audit{Seal: seal}, Decisions: []*api.Decision{{
		Queue: group, Verdict: verdict, Survivor: survivor.Replica, SurvivorEpoch: api.FirstEpoch,
		Node: survivor.Node, Store: survivor.Store, Successor: survivor.Replica + 100,
	}}}}}).Queues[0]
}

func TestWriteBetweenSurveyAndFreezeSpoilsTheVerdict(t *testing.T) {
	r, a, _, c := three(t)
	require.True(t, r.inSync(c))
	c.cutOff = true
	r.mustWrite(a, "seen")
	r.freeze(5)
	require.Contains(t, r.decide(5, c, api.Verdict_VERDICT_LOSSLESS).Refusal, "not in the in-sync set")
}

func TestFrozenSetLetsNoWriteBeAcknowledged(t *testing.T) {
	r, a, _, c := three(t)
	c.cutOff = true
	c.edit(func(e multiraft.Editor) { e.Seal(group, 5) })
	require.True(t, slices.Contains(r.freeze(5).InSync, c.Replica))
	ticket := r.write(a, "must not be seen")
	r.run(3 * time.Second)
	require.False(t, r.done(ticket))
}

func TestQuorumPolicyKeepsNoSet(t *testing.T) {
	r, a, _, c := three(t)
	r.commit(&api.Command{Change: &api.Command_SetPolicy{SetPolicy: &api.Policy{Name: "p", Pattern: "q", Ack: api.Ack_ACK_QUORUM}}})
	r.mustWrite(a, "wakes the group")
	r.run(time.Second)
	require.Empty(t, r.queue().InSync)
	r.lose = to(c)
	require.True(t, r.done(r.write(a, "waits for a quorum only")))
}
