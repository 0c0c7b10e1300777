package node_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/queue"
)

func newLengthPolicy(name, pattern string, maxLength int64, priority int32) *api.Policy {
	return &api.Policy{Name: name, Pattern: pattern, Priority: priority, Retention: &api.Retention{MaxLength: maxLength}}
}

func newSetPolicyCommand(policy *api.Policy) *api.Command {
	return &api.Command{Change: &api.Command_SetPolicy{SetPolicy: policy}}
}

func newDeletePolicyCommand(name string) *api.Command {
	return &api.Command{Change: &api.Command_DeletePolicy{DeletePolicy: name}}
}

func newSetChange(policy *api.Policy) *api.PolicyChange {
	return &api.PolicyChange{Operation: &api.PolicyChange_Set{Set: policy}}
}

func (n *testNode) changePolicy(change *api.PolicyChange, consent *api.PolicyPreview) *api.ChangePolicyResponse {
	response, err := n.admin.ChangePolicy(n.cluster.t.Context(), &api.ChangePolicyRequest{Change: change, Consent: consent, Who: "ada"})
	require.NoError(n.cluster.t, err)
	return response
}

func (n *testNode) readPolicyAudit() []*api.PolicyAudit {
	stream, err := n.admin.ReadPolicyAudit(n.cluster.t.Context(), &api.Empty{})
	return drain(n.cluster.t, stream, err)
}

// splitByCatalogRole returns the catalog's leader and its followers.
func (c *cluster) splitByCatalogRole() (leader *testNode, followers []*testNode) {
	c.waitUntil("the catalog has a leader", func() bool {
		index := slices.IndexFunc(c.nodes, func(n *testNode) bool { return n.status().Catalog.GetLeader() })
		if index >= 0 {
			leader, followers = c.nodes[index], slices.Delete(slices.Clone(c.nodes), index, index+1)
		}
		return index >= 0
	})
	return leader, followers
}

func TestPolicyDelete_AbsentNodeReturns_DropsNothing(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"partition", "restart"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 3)
			leader, followers := c.splitByCatalogRole()
			absent := followers[0]
			leader.commit(newSetPolicyCommand(newLengthPolicy("short", "q", 2, 0)))
			leader.fill("q", "first")
			c.waitUntil("the node has the queue", func() bool { return absent.queue("q") != nil })
			if fault == "partition" {
				c.isolate(absent)
			} else {
				absent.stop()
			}

			leader.commit(newDeletePolicyCommand("short"))
			if fault == "partition" {
				require.False(t, absent.status().Serving, "the change returned while a node held a lease on the old policy")
			}
			for _, text := range numbered("m", 100) {
				require.NoError(t, leader.publish("q", text))
			}

			// The node takes the XADD while its catalog still has the policy.
			c.isolate(absent)
			if fault == "restart" {
				absent.start()
			}
			require.Len(t, absent.status().Head.Policies, 1)
			time.AfterFunc(200*time.Millisecond, func() { c.reconnect(absent) })
			c.waitUntil("the XADD succeeds", func() bool { return absent.publish("q", "late") == nil })
			require.Equal(t, slices.Concat([]string{"first"}, numbered("m", 100), []string{"late"}), slices.Compact(leader.read("q")))
		})
	}
}

func TestPolicySet_AllNodesUp_ReturnsOnceAllHaveIt(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	fastest := time.Hour
	for i, via := range c.nodes {
		start := time.Now()
		via.commit(newSetPolicyCommand(newLengthPolicy("p", "q", int64(i+1), 0)))
		fastest = min(fastest, time.Since(start))
		for _, n := range c.nodes {
			require.EqualValues(t, i+1, n.status().Head.Policy("q").GetRetention().GetMaxLength())
		}
	}
	require.Less(t, fastest, api.LeaseDuration/2)
}

func TestPolicyChange_WouldDrop_NeedsConsentToThePreview(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	n, policy := c.nodes[0], newLengthPolicy("oops", "*.log", 2, 0)
	change := newSetChange(policy)
	n.fill("a.log", numbered("m", 5)...)
	n.fill("b.log", "m")
	n.fill("other", numbered("m", 5)...)
	n.requireCommitRejected(newSetPolicyCommand(policy), "entries to drop: 3, queues affected: 1")
	n.requireCommitRejected(&api.Command{Change: &api.Command_ChangePolicy{ChangePolicy: &api.PolicyAudit{
		Change: change, Base: &api.PolicyVersion{CatalogEpoch: api.FirstEpoch},
	}}}, "for nodes alone")

	shown := n.changePolicy(change, nil).Preview
	requireStale := func(cause string) {
		t.Helper()
		response := n.changePolicy(change, shown)
		require.False(t, response.Applied, cause)
		shown = response.Preview
	}
	require.False(t, n.changePolicy(newSetChange(newLengthPolicy("oops", "*.log", 1, 0)), shown).Applied, "consent to another change")
	n.fill("b.log", "m", "m")
	requireStale("a queue that was not shown")
	n.fill("a.log", numbered("n", 4)...)
	requireStale("over twice the count that was shown")
	n.commit(newSetPolicyCommand(&api.Policy{Name: "unrelated", Pattern: "x"}))
	requireStale("a concurrent change")
	require.Len(t, n.read("a.log"), 9)

	n.fill("a.log", "last")
	require.True(t, n.changePolicy(change, shown).Applied)
	require.True(t, n.changePolicy(change, shown).Applied, "a retry")
	c.waitUntil("the entries are dropped", func() bool { return len(n.read("a.log")) == 2 })
	require.Len(t, n.read("other"), 5)

	n.stop()
	n.start()
	c.awaitWhole()
	audits := n.readPolicyAudit()
	require.Len(t, audits, 2)
	require.Equal(t, []any{"ada", uint64(2), uint64(9), uint64(2), "a.log"},
		[]any{audits[1].Who, audits[1].Revision, audits[1].Drops.Entries, audits[1].QueueCount, audits[1].Queues[0].Name})
}

func TestPolicyChange_UndeliveredEntriesSinceThePreview_AsksAgain(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	change := newSetChange(newLengthPolicy("short", "q", 1, 0))
	n.fill("q", numbered("m", 5)...)
	require.NoError(t, n.redis.XGroupCreate(t.Context(), "q", "g", "$").Err())
	shown := n.changePolicy(change, nil).Preview
	require.Zero(t, shown.Queues[0].Drops.Undelivered)
	n.fill("q", "undelivered", "newest")
	response := n.changePolicy(change, shown)
	require.False(t, response.Applied)
	require.EqualValues(t, 1, response.Preview.Queues[0].Drops.Undelivered)
}

func TestPolicyChange_ExposesAStricterPolicy_NeedsConsent(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	n.commit(newSetPolicyCommand(newLengthPolicy("keep", "q", 0, 1)))
	n.fill("q", numbered("m", 5)...)
	n.commit(newSetPolicyCommand(newLengthPolicy("strict", "*", 1, 0)))
	for _, command := range []*api.Command{
		newDeletePolicyCommand("keep"),
		newSetPolicyCommand(newLengthPolicy("keep", "q", 0, -1)),
		newSetPolicyCommand(newLengthPolicy("keep", "elsewhere", 0, 1)),
		newSetPolicyCommand(newLengthPolicy("strict", "*", 1, 2)),
	} {
		n.requireCommitRejected(command, "entries to drop: 4")
	}
	n.fill("q", "m5")
	require.Len(t, n.read("q"), 6)
}

func TestPolicyChange_ConcurrentChangesThatDropTogether_ApplyOnlyOne(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	c.nodes[0].fill("q", numbered("m", 5)...)
	c.nodes[0].commit(newSetPolicyCommand(newLengthPolicy("keep0", "q", 0, 1)))
	c.nodes[0].commit(newSetPolicyCommand(newLengthPolicy("strict", "*", 1, 0)))
	for range 5 {
		for i := range c.nodes {
			c.nodes[0].commit(newSetPolicyCommand(newLengthPolicy(fmt.Sprint("keep", i), "q", 0, 1)))
		}
		var deletions errgroup.Group
		for i, n := range c.nodes {
			deletions.Go(func() error {
				_, err := n.admin.Commit(t.Context(), newDeletePolicyCommand(fmt.Sprint("keep", i)))
				return err
			})
		}
		require.ErrorContains(t, deletions.Wait(), "entries to drop: 4")
		require.Len(t, c.nodes[0].status().Head.Policies, 2)
	}
	require.Len(t, c.nodes[0].read("q"), 5)
}

func TestPolicyChange_QueueWithoutQuorum_NeedsConsent(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	c.nodes[0].commit(newSetPolicyCommand(&api.Policy{Name: "single", Pattern: "q", TargetGroupSize: 1}))
	q := c.nodes[0].fill("q", "m")
	via := c.outside(q)
	holder := c.leader(q)
	holder.stop()
	via.waitUntilPeerIsDown(holder)
	request := &api.ChangePolicyRequest{Change: newSetChange(newLengthPolicy("strict", "*", 10, 1))}
	var response *api.ChangePolicyResponse
	c.waitUntil("the catalog has a leader", func() bool {
		var err error
		response, err = via.admin.ChangePolicy(t.Context(), request)
		return err == nil
	})
	require.False(t, response.Applied)
	require.Equal(t, "it has no quorum", response.Preview.Queues[0].Failure)
	require.True(t, via.changePolicy(request.Change, response.Preview).Applied)
	require.EqualValues(t, 1, via.readPolicyAudit()[1].UncountedQueueCount)
}

func TestForceCatalog_LostPolicyDeletion_DropsNothingUntilConfirmed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	leader, followers := c.splitByCatalogRole()
	survivor := followers[0]
	leader.commit(newSetPolicyCommand(newLengthPolicy("short", "q", 2, 0)))
	survivor.stop()
	leader.commit(newDeletePolicyCommand("short"))
	c.powerOff(leader, followers[1])
	survivor.start()
	survivor.forceCatalog(1000, leader.id, followers[1].id)
	c.waitUntil("the survivor serves", func() bool { return survivor.status().Serving })
	require.Equal(t, []string{"short"}, survivor.status().Head.ListSuspendedPolicies())
	survivor.fill("q", numbered("m", 10)...)
	require.Len(t, survivor.read("q"), 10)

	confirm := &api.PolicyChange{Operation: &api.PolicyChange_Confirm{Confirm: true}}
	response := survivor.changePolicy(confirm, nil)
	require.False(t, response.Applied)
	require.EqualValues(t, 8, response.Preview.Queues[0].Drops.Entries)
	require.True(t, survivor.changePolicy(confirm, response.Preview).Applied)
	survivor.fill("q", "last")
	require.Equal(t, []string{"m9", "last"}, survivor.read("q"))
	audits := survivor.readPolicyAudit()
	require.True(t, audits[1].Change.GetSuspend())
	require.Equal(t, []string{"short"}, audits[2].PolicyNames)
}

func TestAdmin_UndecodableCommand_IsNeverLogged(t *testing.T) {
	t.Parallel()
	n := startCluster(t, 1).nodes[0]
	importStep := func(op queue.Op, body []byte) error {
		command := queue.Command{Op: op, Import: queue.Import{Origin: 1, Attempt: 1}, Body: body}
		_, err := n.admin.ImportQueue(t.Context(), &api.ImportRequest{Name: "q", Command: command.Append(nil)})
		return err
	}
	require.NoError(t, importStep(queue.OpBeginImport, nil))
	for _, op := range []queue.Op{0, queue.OpImport, queue.OpTransaction, queue.OpCountDrops, 999} {
		require.Equal(t, codes.FailedPrecondition, status.Code(importStep(op, []byte{99})), op)
	}
	n.requireCommitRejected(&api.Command{}, "empty")
	require.NoError(t, importStep(queue.OpFinishImport, nil))
	require.NoError(t, n.publish("q", "m"))
}
