package plan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func TestStatus(t *testing.T) {
	for _, c := range []struct {
		name    string
		arrange func(w *world, q *api.Queue)
		health  plan.Health
		command string
	}{
		{"all is well", func(*world, *api.Queue) {}, plan.Healthy, ""},
		{"a voter is out of sync", func(w *world, q *api.Queue) { w.dropFromSet(q, 1) }, plan.Degraded, "requorum queues list --unhealthy"},
		{"no set is kept", func(w *world, q *api.Queue) {
			q.InSync, w.head.Policies = nil, []*api.Policy{{Pattern: "*", Ack: api.Ack_ACK_QUORUM}}
		}, plan.Healthy, ""},
		{"below target", func(w *world, _ *api.Queue) { w.queue("short", 1, 2) }, plan.Degraded, "requorum grow"},
		{"a node is down", func(w *world, _ *api.Queue) { w.kill(6) }, plan.Degraded, "requorum replace n6"},
		{"a queue has no quorum", func(w *world, _ *api.Queue) { w.kill(6, 7) }, plan.Unavailable, "requorum recover --dead-nodes n6,n7"},
		{"the catalog has no quorum", func(w *world, _ *api.Queue) { w.kill(2, 3, 4) }, plan.Unavailable, "requorum recover --dead-nodes n2,n3,n4"},
		{"above target, with a voter that is gone", func(w *world, _ *api.Queue) {
			w.queue("long", 1, 2, 3, 8)
			w.kill(8)
			w.head.Node(8).Fenced = true
		}, plan.Degraded, "requorum shrink --to-target"},
		{"a seal was left", func(_ *world, q *api.Queue) { q.Seal = 9 }, plan.Unavailable, "requorum recover unseal"},
		{"a node that holds nothing is retired", func(w *world, _ *api.Queue) {
			w.kill(8)
			w.head.Node(8).Retired = true
		}, plan.Healthy, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(8)
			c.arrange(w, w.queue("q", 1, 6, 7))
			status := w.survey().View().Status()
			require.Equal(t, c.health, status.Health)
			if c.command == "" {
				require.Empty(t, status.Advice)
			} else {
				require.Equal(t, c.command, status.Advice[0].Command)
			}
		})
	}
}

func TestNodesThatOnlyTheirPeersHearAreUnknown(t *testing.T) {
	w := newWorld(8)
	w.queue("q", 1, 6, 7)
	w.kill(6, 7)
	survey := w.survey()
	survey.Answer(1).Status.Peers = []*api.PeerStatus{{Node: 6, Up: true}, {Node: 7, Up: true}}
	status := survey.View().Status()
	require.Equal(t, plan.Unknown, status.Health)
	require.Equal(t, plan.QueueCounts{Total: 1, Unknown: 1}, status.Queues)
}

func TestANameWithTwoDisksNeedsItsID(t *testing.T) {
	w := newWorld(3)
	w.head.Node(3).Name, w.head.Node(3).Address = "n2", w.head.Node(2).Address
	w.kill(2)
	nodes := w.survey().Nodes()
	_, err := nodes.Resolve("n2")
	require.ErrorContains(t, err, "n2@0000000000000002 (replaced) or n2@0000000000000003 (up)")
	for _, node := range nodes {
		found, err := nodes.Resolve(nodes.Label(node.Id))
		require.NoError(t, err)
		require.Same(t, node, found)
	}
	_, err = nodes.Resolve("n9")
	require.ErrorContains(t, err, "its nodes are n1, ")
}

func TestAFullDiskIsNotHealthy(t *testing.T) {
	w := newWorld(3)
	w.queue("q", 1, 2, 3)
	survey := w.survey()
	full := survey.Answers[0].Status
	full.Stores[0].Full, full.Node.FullStores = true, full.Node.Stores
	status := survey.View().Status()
	require.Equal(t, plan.Degraded, status.Health)
	require.Contains(t, status.Advice[0].Problem, "is full")
}

func TestStatusTellsOfMixedVersionsAndExpiringCertificates(t *testing.T) {
	survey := newWorld(3).survey()
	for _, answer := range survey.Answers {
		answer.Status.Version = "v1.0.0"
	}
	require.False(t, survey.View().Status().MixedVersions)

	survey.Answers[1].Status.Version, survey.Answers[1].Status.CertificateExpiring = "v1.1.0", true
	status := survey.View().Status()
	require.Equal(t, plan.Healthy, status.Health)
	require.True(t, status.MixedVersions)
	require.Equal(t, []string{"v1.0.0", "v1.1.0"}, status.Versions)
	require.Equal(t, "v1.1.0", status.Nodes[1].Version)
	require.Contains(t, status.Advice[0].Problem, "Certificates near their end: n2.")
}

func TestAFailedStoreGetsAdviceAndNoReplica(t *testing.T) {
	survey := newWorld(1).survey()
	survey.Answers[0].Status.Stores[0].Failure = "input/output error"
	require.Contains(t, fmt.Sprint(survey.View().Status().Advice), "has failed. Restart the node")
	_, _, placed := survey.View().Placer().Pick("")
	require.False(t, placed)
}

func TestAWipedNodeIsToldToJoin(t *testing.T) {
	w := newWorld(3)
	w.kill(3)
	survey := w.survey()
	survey.Silences = []plan.Silence{{Address: w.head.Node(3).Address, Cause: "an empty node answers there", Stranger: true}}
	advice := survey.View().Status().Advice[0]
	require.Contains(t, advice.Problem, "start it with --join")
	require.Equal(t, "requorum replace n3@0000000000000003", advice.Command, "the command must still work after the join")
}

func TestEveryVoterThatIsDownIsNamedInOrder(t *testing.T) {
	w := newWorld(5)
	w.head.Node(1).Name = "z"
	w.kill(1, 4)
	view := w.survey().View()
	catalog := view.Status().Catalog
	require.Equal(t, "its voters on n4 and z are down", catalog.Cause)
	require.Equal(t, []string{"n2", "n3", "n4", "n5", "z"}, catalog.Voters)
	require.Equal(t, "requorum recover --dead-nodes n4,z", view.Command([]api.NodeID{1, 4}))
}
