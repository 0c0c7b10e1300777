package plan_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// look is the world's view, with the silent nodes down for that long.
func (w *world) look(down time.Duration) *plan.View { return w.surveyAfter(down).View() }

func (w *world) surveyAfter(down time.Duration) *plan.Survey {
	survey := w.survey()
	for _, answer := range survey.Answers {
		answer.Status.Stores[0].Replicas = uint64(len(answer.Replicas))
		for _, node := range w.head.Nodes {
			peer := &api.PeerStatus{Node: node.Id, Up: !slices.Contains(w.silent, node.Id)}
			if !peer.Up {
				peer.DownMs = down.Milliseconds()
			}
			answer.Status.Peers = append(answer.Status.Peers, peer)
		}
	}
	return survey
}

func reshape(v *plan.View, verb plan.Verb, order plan.Order, runs ...plan.Run) (*plan.Reshaping, error) {
	return v.Reshape(verb, order, plan.Circumstances{Now: noon, Runs: runs, Random: rand.Uint64})
}

func mustReshape(t require.TestingT, v *plan.View, verb plan.Verb, order plan.Order, runs ...plan.Run) *plan.Reshaping {
	r, err := reshape(v, verb, order, runs...)
	require.NoError(t, err)
	return r
}

func (w *world) zones(zones ...string) {
	for i, zone := range zones {
		w.head.Nodes[i].Zone = zone
	}
}

func (w *world) isLive(m api.Member) bool {
	node := w.head.Node(m.Node)
	return !slices.Contains(w.silent, m.Node) && !node.Retired && !node.Fenced
}

func (w *world) liveVoters(members api.Members) (count int) {
	for m := range members.All() {
		if m.Role.Votes() && w.isLive(m) {
			count++
		}
	}
	return count
}

func (w *world) zoneCount(members api.Members) int {
	zones := map[string]bool{}
	for m := range members.All() {
		if zone := w.head.Node(m.Node).Zone; m.Role.Votes() && zone == "" {
			zones[m.Node.String()] = true
		} else if m.Role.Votes() {
			zones[zone] = true
		}
	}
	return len(zones)
}

// carryOut does what the leaders would, and requires that none would refuse. It shows each change to watch.
func (w *world) carryOut(t require.TestingT, r *plan.Reshaping, watch func(before, after api.Members)) {
	for _, step := range r.Steps() {
		at := slices.IndexFunc(w.queues, func(q *api.Queue) bool { return q.Id == step.Change.Group })
		old := w.queues[at]
		members := w.changed(t, old.Members, step.Change)
		require.True(t, old.Members.Quorum(w.isLive), "%s has no quorum to make a change with", old.Name)
		require.True(t, api.Pack(members...).Quorum(w.isLive), "%s would have no live quorum", old.Name)
		watch(old.Members, api.Pack(members...))
		for node, reports := range w.reports {
			w.reports[node] = slices.DeleteFunc(reports, func(r *api.Report) bool { return r.Group == old.Id })
		}
		w.queues = slices.Delete(w.queues, at, at+1)
		changed := w.queueOf(old.Name, members...)
		for _, member := range members {
			w.report(changed, member.Node).Group = old.Id
		}
		changed.Id, changed.Kind, changed.CreatedMs = old.Id, old.Kind, old.CreatedMs
	}
}

func (w *world) changed(t require.TestingT, before api.Members, change *api.Change) (members []api.Member) {
	for m := range before.All() {
		if m.Role == api.Incoming {
			m.Role = api.Voter
		}
		if m.Role != api.Outgoing && !slices.Contains(change.Remove, m.Replica) && !change.Add.Has(m.Replica) {
			members = append(members, m)
		}
	}
	for m := range change.Add.All() {
		_, doubled := api.Pack(members...).On(m.Node)
		require.False(t, doubled, "a node would hold two replicas")
		require.True(t, w.isLive(m) && !w.head.Node(m.Node).Cordoned, "the node may not take a replica")
		members = append(members, m)
	}
	if change.Leader != 0 {
		at := slices.IndexFunc(members, func(m api.Member) bool { return m.Replica == change.Leader })
		require.GreaterOrEqual(t, at, 0, "the leader is no member")
		members[0], members[at] = members[at], members[0]
	}
	return members
}

// drawCluster makes queues of both kinds in any state, on nodes in any state. The catalog keeps its quorum.
func drawCluster(t *rapid.T) *world {
	size := rapid.IntRange(3, 9).Draw(t, "nodes")
	w := newWorld(size)
	w.zones(rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "b", "c"}), size, size).Draw(t, "zones")...)
	for _, settings := range []*api.ReconcileSettings{w.head.Streams, w.head.Queues} {
		settings.TargetGroupSize, settings.AutoRemove = rapid.Uint32Range(1, 5).Draw(t, "target"), rapid.Bool().Draw(t, "auto_remove")
	}
	for i := range rapid.IntRange(1, 12).Draw(t, "queues") {
		var members []api.Member
		for j, node := range rapid.SliceOfNDistinct(rapid.IntRange(1, size), 1, min(size, 6), rapid.ID).Draw(t, "members") {
			role := api.Voter
			if j > 0 {
				role = rapid.SampledFrom([]api.Role{api.Voter, api.Voter, api.Voter, api.Voter, api.Voter, api.Learner, api.Incoming, api.Outgoing}).Draw(t, "role")
			}
			members = append(members, w.member(api.NodeID(node), role))
		}
		q := w.queueOf(fmt.Sprint("q", i), members...)
		if q.Kind = rapid.SampledFrom([]api.Kind{api.Kind_KIND_STREAM, api.Kind_KIND_QUEUE}).Draw(t, "kind"); rapid.Bool().Draw(t, "lags") {
			w.dropFromSet(q, members[0].Node)
		}
	}
	for _, node := range w.head.Nodes[min(size, api.CatalogSeats)/2+1:] {
		switch rapid.IntRange(0, 6).Draw(t, "fate") {
		case 1:
			w.kill(node.Id)
		case 2:
			node.Cordoned = true
		case 3:
			w.kill(node.Id)
			node.Cordoned, node.Retired = true, true
		case 4:
			node.Fenced = true
		}
	}
	return w
}

// placed makes a cluster whose queues were placed as nodes place them, on the first few of its nodes.
func placed(zones []string, used, queues int) *world {
	w := newWorld(len(zones))
	w.zones(zones...)
	random := rand.New(rand.NewPCG(uint64(used), uint64(queues)))
	placer := plan.NewPlacer(w.head, func(id api.NodeID) bool { return int(id) <= used }, nil)
	for i := range queues {
		w.queueOf(fmt.Sprint("q", i), slices.Collect(placer.Found(3, random.Uint64).All())...)
	}
	return w
}
