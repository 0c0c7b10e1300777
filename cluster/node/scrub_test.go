package node_test

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/cluster/store"
)

// largeTexts fill several blocks of a table each, so that damage in the middle one spares the store's records.
var largeTexts = numbered(strings.Repeat("needle", 20_000), 5)

// flipBitInBacklog damages the third of largeTexts in the node's tables, and leaves the node stopped.
func (n *testNode) flipBitInBacklog(q *api.Queue) {
	t := n.cluster.t
	n.awaitLength(q, len(largeTexts))
	directory := n.getDirectoryOf(q.Id) + "/db/"
	n.stop()
	n.start() // A start turns the log into a table.
	n.stop()
	files, err := n.disk.List(directory)
	require.NoError(t, err)
	flipCount := 0
	for _, file := range files {
		contents := n.readFile(directory + file)
		if offset := bytes.Index(contents, []byte(largeTexts[2])); strings.HasSuffix(file, ".sst") && offset >= 0 {
			contents[offset] ^= 1
			n.writeFile(directory+file, contents)
			flipCount++
		}
	}
	require.Positive(t, flipCount)
}

func (n *testNode) getDirectoryOf(group api.GroupID) string {
	stores, id := n.status().Stores, n.report(group).Store
	return stores[slices.IndexFunc(stores, func(s *api.StoreStatus) bool { return s.Id == id })].Path
}

func (n *testNode) waitUntilScrubbedAfter(start time.Time) {
	n.cluster.waitUntil("every store has been scrubbed", func() bool {
		return !slices.ContainsFunc(n.status().Stores, func(s *api.StoreStatus) bool { return s.ScrubbedMs < start.UnixMilli() })
	})
}

// replaceReplica does what reconciliation does for a damaged replica.
func (n *testNode) replaceReplica(q *api.Queue) {
	damaged := n.report(q.Id)
	result := n.change(&api.Change{
		Group: q.Id, Epoch: q.Epoch, ConfigIndex: q.ConfigIndex, Add: api.Pack(n.newMemberOn(damaged.Store)), Remove: []api.ReplicaID{damaged.Replica}, Verify: true,
	})
	require.Equal(n.cluster.t, api.ChangeResult_DONE, result.Outcome, result.Cause)
}

func TestScrub_FlippedBitInIdleQueue_IsFoundAndRemoved(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	q := c.nodes[0].fill("q", largeTexts...)
	victim, _ := c.splitMembers(q)
	victim.flipBitInBacklog(q)
	victim.scrubInterval = time.Second
	victim.start()
	c.waitUntil("the replica is out of service", func() bool { return victim.report(q.Id).Damage != "" })
	require.Contains(t, victim.report(q.Id).Damage, ".sst cannot be read")
	require.Equal(t, plan.Degraded, c.surveyView().Status().Health)

	c.awaitWhole()
	victim.replaceReplica(q)
	c.waitUntil("a whole scrub finds no damage", func() bool {
		findingCount := len(victim.logged("found a damaged table"))
		victim.waitUntilScrubbedAfter(time.Now())
		victim.waitUntilScrubbedAfter(time.Now())
		return len(victim.logged("found a damaged table")) == findingCount
	})
	require.Empty(t, victim.logged("a store has failed"))
	require.Len(t, victim.survey().Quarantined, 1)
	require.Equal(t, largeTexts, victim.read("q"))

	scrubbedMs := victim.status().Stores[0].ScrubbedMs
	victim.stop()
	victim.scrubInterval = time.Hour
	victim.start()
	require.GreaterOrEqual(t, victim.status().Stores[0].ScrubbedMs, scrubbedMs, "the time of the last scrub is stored")
}

// alterState changes a value of the stopped node's replica in a way that no checksum of the store shows.
func (n *testNode) alterState(directory string, group api.GroupID, old, altered string) {
	t := n.cluster.t
	stopped, err := store.Open(directory, store.Options{Disk: n.disk, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	replica, err := stopped.Replica(group)
	require.NoError(t, err)
	batch, changeCount := stopped.NewBatch(), 0
	require.NoError(t, batch.Update(replica.Data, func(state store.State) {
		state.Ascend(nil, nil, func(key, value []byte) bool {
			if bytes.Contains(value, []byte(old)) {
				state.Set(key, bytes.ReplaceAll(value, []byte(old), []byte(altered)))
				changeCount++
			}
			return true
		})
	}))
	require.NoError(t, errors.Join(batch.Commit(), stopped.Close()))
	require.Positive(t, changeCount)
}

func TestScrub_DivergentReplica_IsOutvoted(t *testing.T) {
	t.Parallel()
	for name, memberIndex := range map[string]int{"leader": 0, "follower": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 3)
			q := c.nodes[0].fill("q", "original")
			victim := c.node(q.Members.At(memberIndex).Node)
			victim.awaitLength(q, 1)
			directory := victim.dirOf(q)
			victim.stop()
			victim.alterState(directory, q.Id, "original", "ALTERED!")
			victim.scrubInterval = time.Second
			victim.start()
			c.waitUntil("the replica is out of service", func() bool { return victim.report(q.Id).Damage != "" })
			require.Contains(t, victim.report(q.Id).Damage, "differ from those of a quorum")
			for _, n := range c.nodes {
				require.Equal(t, n == victim, n.report(q.Id).Damage != "")
				require.Equal(t, []string{"original"}, n.read("q"))
			}
		})
	}
}

func TestScrub_TwoReplicasDiffer_KeepsBothAndIsIncomplete(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2)
	q, victim := c.nodes[0].fill("q", "original"), c.nodes[1]
	victim.awaitLength(q, 1)
	directory := victim.dirOf(q)
	victim.stop()
	victim.alterState(directory, q.Id, "original", "ALTERED!")
	victim.scrubInterval = time.Second
	victim.start()
	var differing *api.StoreStatus
	c.waitUntil("the difference is reported", func() bool {
		differing = victim.status().Stores[slices.Index(victim.stores, directory)]
		return differing.DifferingReplicas == 1
	})
	require.Zero(t, differing.ScrubbedMs)
	require.Empty(t, victim.report(q.Id).Damage+c.nodes[0].report(q.Id).Damage)
}

func TestRecovery_UnreadableSurvivor_IsNotForced(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	q := c.nodes[0].fill("q", largeTexts...)
	victim, others := c.splitMembers(q)
	victim.flipBitInBacklog(q)
	victim.start()
	c.awaitWhole()
	c.powerOff(others...)

	_, outcome := c.runRecovery(plan.Consents{}, others...)
	require.Equal(t, 1, outcome.Replan)
	require.Nil(t, victim.queue("q").Decision)
	view := c.surveyView(others[0].id, others[1].id)
	rescue, _ := view.Judge(&view.Groups[0])
	require.Equal(t, plan.Lost, rescue.Verdict)
}

func TestRecovery_SurvivorCorruptAfterForce_LowersTheVerdict(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 5)
	q := c.nodes[0].fill("q", largeTexts...)
	victim, others := c.splitMembers(q)
	gateway := c.outside(q)
	c.powerOff(others...)
	c.recoverQueues(plan.Consents{}, others...)
	require.Equal(t, largeTexts, gateway.read("q"))
	require.Equal(t, plan.Lossless, gateway.queue("q").Decision.Verdict)

	victim.flipBitInBacklog(q)
	victim.scrubInterval = time.Second
	victim.start()
	c.waitUntil("the verdict is lowered", func() bool { return gateway.queue("q").Decision.Verdict == plan.Unproven })
	require.Len(t, gateway.status().Head.UnresolvedRecoveries, 1)
}
