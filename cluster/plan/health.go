package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/requorum/requorum/cluster/api"
)

// Health is the state of a queue, the catalog or the cluster.
type Health string

// The grades of health. Unknown is not healthy.
const (
	Healthy     Health = "healthy"
	Degraded    Health = "degraded"
	Unknown     Health = "unknown"
	Unavailable Health = "unavailable"
)

// Worse returns the worse of two grades of health.
func (h Health) Worse(other Health) Health {
	order := []Health{Healthy, Degraded, Unknown, Unavailable}
	return order[max(slices.Index(order, h), slices.Index(order, other))]
}

// QueueHealth describes one queue to an operator. Nodes appear by label.
type QueueHealth struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`
	Health Health `json:"health"`
	// Cause says why it is not healthy.
	Cause    string   `json:"cause,omitempty"`
	Epoch    uint32   `json:"epoch"`
	Target   int      `json:"target"`
	Voters   []string `json:"voters"`
	Learners []string `json:"learners"`
	InSync   []string `json:"in_sync"`
	Leader   string   `json:"leader,omitempty"`
	Sealed   bool     `json:"sealed,omitempty"`
	// These three are as of the replica that has applied the most.
	Length uint64 `json:"length"`
	Bytes  uint64 `json:"bytes"`
	LastID string `json:"last_id"`

	Group *Group `json:"-"`
}

// QueueHealth describes the queues that match a pattern, or all if it is empty, in order of name.
func (v *View) QueueHealth(pattern string) []QueueHealth {
	queues := []QueueHealth{}
	stopped := v.stopped()
	for _, g := range v.Matching(pattern) {
		queues = append(queues, v.describeQueue(g, stopped))
	}
	return queues
}

// Matching lists the queues that match a pattern, or all if it is empty, in order of name.
func (v *View) Matching(pattern string) []*Group {
	var groups []*Group
	for i := range v.Groups {
		if g := &v.Groups[i]; g.Matches(pattern) {
			groups = append(groups, g)
		}
	}
	return byName(groups)
}

func byName(groups []*Group) []*Group {
	slices.SortFunc(groups, func(a, b *Group) int { return cmp.Compare(a.Queue.Name, b.Queue.Name) })
	return groups
}

// Matches reports whether the queue's name fits a pattern. All fit the empty one.
func (g *Group) Matches(pattern string) bool {
	return pattern == "" || api.Matches(pattern, g.Queue.Name)
}

// Mark says how far the contents go on the replica that has applied the most.
func (g *Group) Mark() *api.Mark {
	if len(g.Copies) == 0 {
		return nil
	}
	return slices.MaxFunc(g.Copies, func(a, b Copy) int {
		return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Applied, b.Applied))
	}).Mark
}

func (v *View) describeQueue(g *Group, stopped grade) QueueHealth {
	found, mark := v.gradeQueue(g, stopped), g.Mark()
	queue := QueueHealth{
		Name: g.Queue.Name, Kind: "stream", Health: found.health, Cause: found.cause,
		Epoch: g.Epoch.Count(), Target: v.Head.Target(g.Queue), Sealed: v.Sealed(g),
		Voters: []string{}, Learners: []string{}, InSync: []string{},
		Length: mark.GetLength(), Bytes: mark.GetBytes(), LastID: mark.LastID(), Group: g,
	}
	if g.Queue.Kind == api.Kind_KIND_QUEUE {
		queue.Kind = "queue"
	}
	for member := range g.Members.All() {
		label := v.Label(member.Node)
		if member.Role.Votes() {
			queue.Voters = append(queue.Voters, label)
		} else {
			queue.Learners = append(queue.Learners, label)
		}
		if slices.Contains(g.Queue.InSync, member.Replica) {
			queue.InSync = append(queue.InSync, label)
		}
		if g.Copy(member.Replica).GetLeader() {
			queue.Leader = label
		}
	}
	return queue
}

type grade struct {
	health Health
	cause  string
}

// stopped is the best that any queue can be, given the state of the catalog.
func (v *View) stopped() grade {
	switch catalog := v.gradeQuorum(&v.CatalogGroup); {
	case catalog.health == Unavailable:
		return grade{Unavailable, "the catalog is unavailable: " + catalog.cause}
	case v.Head.GetAdopting():
		return grade{Unavailable, "a recovery of the catalog is not finished"}
	case slices.ContainsFunc(v.Answers, func(a *Answer) bool { return a.Status.Serving }):
		return grade{health: Healthy}
	case catalog.health == Unknown:
		return grade{Unknown, "the catalog's quorum cannot be seen from here"}
	}
	return grade{Unavailable, "no node holds a lease from the catalog"}
}

func (v *View) gradeQuorum(g *Group) grade {
	switch {
	case v.Sealed(g):
		return grade{Unavailable, "it is sealed by a recovery"}
	case v.HasQuorum(g, Live):
		return grade{health: Healthy}
	case v.HasQuorum(g, Starting):
		return grade{Unknown, "its replicas are still being created"}
	case v.HasQuorum(g, Unreachable):
		return grade{Unknown, "too few of its voters can be reached from here"}
	}
	return grade{Unavailable, "it has no quorum"}
}

func (v *View) gradeVoters(g *Group) grade {
	if found := v.gradeQuorum(g); found.health != Healthy {
		return found
	}
	var nodes [Gone + 1][]api.NodeID
	for member := range g.Members.All() {
		if condition := v.Condition(g, member); member.Role.Votes() && condition != Live {
			nodes[condition] = append(nodes[condition], member.Node)
		}
	}
	var causes []string
	for condition, state := range [...]string{Starting: "starting", Unreachable: "unreachable from here", Silent: "down", Gone: "gone"} {
		if len(nodes[condition]) > 0 {
			causes = append(causes, v.votersAre(nodes[condition], state))
		}
	}
	if len(causes) > 0 {
		return grade{Degraded, strings.Join(causes, ", and ")}
	}
	return grade{health: Healthy}
}

func (v *View) votersAre(nodes []api.NodeID, state string) string {
	if len(nodes) == 1 {
		return "its voter on " + v.Label(nodes[0]) + " is " + state
	}
	return "its voters on " + v.Nodes.series(nodes) + " are " + state
}

func (v *View) gradeQueue(g *Group, stopped grade) grade {
	found := v.gradeVoters(g)
	if found.health.Worse(stopped.health) != found.health {
		return stopped
	}
	if found.health != Healthy {
		return found
	}
	voters, needsSet := 0, v.Head.KeepsInSync(g.Queue.Name)
	var behind []api.NodeID
	for member := range g.Members.All() {
		if !member.Role.Votes() {
			continue
		}
		if voters++; needsSet && !slices.Contains(g.Queue.InSync, member.Replica) {
			behind = append(behind, member.Node)
		}
	}
	switch target := v.Head.Target(g.Queue); {
	case g.Members.Joint():
		return grade{Degraded, "it is halfway through a change of members"}
	case voters != target:
		return grade{Degraded, fmt.Sprintf("it has %d of %d voters", voters, target)}
	case len(behind) > 0:
		return grade{Degraded, v.votersAre(behind, "not in sync")}
	}
	return found
}
