package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

// HoldReason is the kind of thing that Reconcile waits for.
type HoldReason string

// The reasons for holding back.
const (
	HeldForSpare       HoldReason = "no_spare"
	HeldForGrace       HoldReason = "grace_period"
	HeldForSurvey      HoldReason = "incomplete_survey"
	HeldForOutage      HoldReason = "too_many_down"
	HeldForRecovery    HoldReason = "recovery"
	HeldForRun         HoldReason = "run_in_progress"
	HeldForMaintenance HoldReason = "maintenance"
	HeldForOperator    HoldReason = "operator"
)

// Hold is one reason why Reconcile leaves some queues as they are.
type Hold struct {
	Reason   HoldReason `json:"reason"`
	Cause    string     `json:"cause"`
	NextStep string     `json:"next_step"`
	// Until is zero unless time alone ends the hold.
	Until time.Time `json:"until,omitzero"`
	// Queues may be empty for a hold on the whole cluster.
	Queues []string `json:"queues"`
}

func (r *Reshaping) hold(g *Group, hold Hold) {
	i := slices.IndexFunc(r.Held, func(h Hold) bool { return h.Cause == hold.Cause })
	if i < 0 {
		i, r.Held = len(r.Held), append(r.Held, hold)
	}
	if queues, name := r.Held[i].Queues, Text(g.Queue.Name); len(queues) == 0 || queues[len(queues)-1] != name {
		r.Held[i].Queues = append(queues, name)
	}
}

// holdEverything says why no queue may be changed, if that is so.
func (v *View) holdEverything(circumstances Circumstances) *Hold {
	recovery := slices.IndexFunc(circumstances.Runs, func(run Run) bool { return run.Recovery })
	switch stopped, until := v.stopped(), time.UnixMilli(v.Head.GetHoldUntilMs()); {
	case recovery >= 0:
		cause := fmt.Sprintf("recovery %q is in progress", circumstances.Runs[recovery].ID)
		return &Hold{Reason: HeldForRecovery, Cause: cause, NextStep: "wait for it to end; see: requorum runs list"}
	case stopped.health == Unavailable:
		return &Hold{Reason: HeldForRecovery, Cause: stopped.cause, NextStep: v.quorumNextStep()}
	case stopped.health != Healthy || len(v.unheard()) > 0 || v.lacksQueues():
		return new(v.incomplete())
	case circumstances.Now.Before(until):
		return &Hold{Reason: HeldForMaintenance, Cause: "an operator has set a maintenance hold", Until: until, NextStep: "requorum reconcile release"}
	}
	return nil
}

// unheard lists the nodes that gave no answer, although they are not known to be down.
func (v *View) unheard() Nodes {
	return v.Nodes.Silent().Where(func(n *Node) bool {
		up, down := v.Opinion(n.Id)
		return up > 0 || down == 0
	})
}

// lacksQueues reports whether the catalog came back empty although nodes hold replicas.
func (v *View) lacksQueues() bool {
	return len(v.Groups) == 0 && slices.ContainsFunc(v.witnesses(), func(a *Answer) bool { return len(a.Replicas) > 0 })
}

// Counted is how many replicas the node's stores said that they have.
func (a *Answer) Counted() (replicas int) {
	for _, store := range a.Status.Stores {
		replicas += int(store.Replicas)
	}
	return replicas
}

// doubtful reports whether a member may be missing from the survey rather than from the cluster.
func (v *View) doubtful(g *Group) bool {
	_, found := g.Members.First(func(m api.Member) bool {
		node, condition := v.byID[m.Node], v.Condition(g, m)
		cutShort := v.Usable(m.Node) && g.Copy(m.Replica) == nil && len(node.Answer.Replicas) < node.Answer.Counted()
		return cutShort || condition == Unreachable || condition == Starting && m.Role.Votes()
	})
	return found
}

func (v *View) incomplete() Hold {
	hold := Hold{Reason: HeldForSurvey, Cause: "the survey is incomplete: some replicas or records were not reported", NextStep: "if this lasts, see: requorum status"}
	if unheard := v.unheard(); len(unheard) > 0 {
		hold.Cause = "the survey is incomplete: no answer from " + strings.Join(v.Nodes.Labels(unheard.IDs()), ", ") + ", which may be up"
		hold.NextStep = "check the network, and see: requorum status"
	}
	return hold
}

// tooManyDown holds swaps back when several nodes, and over a third of all, are
// down. That is more likely an outage that will end than so many dead machines.
func (v *View) tooManyDown() *Hold {
	counted := v.Nodes.Where(func(n *Node) bool { return !n.Retired && !n.Fenced && (n.Replicas > 0 || !n.Cordoned) })
	down := counted.Silent()
	if len(down) < 2 || 3*len(down) <= len(counted) {
		return nil
	}
	return &Hold{
		Reason: HeldForOutage, Cause: fmt.Sprintf("too many nodes are down at once: %d of %d", len(down), len(counted)),
		NextStep: "start them or, for each that is dead: requorum replace " + v.Nodes.Argument(down[0].Id),
	}
}

// DownFor says, of each node that nobody hears from, for how long at least half
// of the others have not. So one that has just started does not reset the count.
func (v *View) DownFor() map[api.NodeID]time.Duration {
	silences := map[api.NodeID][]int64{}
	for _, answer := range v.witnesses() {
		for _, peer := range answer.Status.Peers {
			silences[peer.Node] = append(silences[peer.Node], peer.DownMs)
		}
	}
	downFor := map[api.NodeID]time.Duration{}
	for _, node := range v.Nodes.Silent() {
		if heard := slices.Sorted(slices.Values(silences[node.Id])); len(heard) > 0 && node.State != NodeUnreachable {
			downFor[node.Id] = Milliseconds(heard[len(heard)/2])
		}
	}
	return downFor
}

// Leftovers counts the replicas that have been removed from their queues, and that nodes have yet to delete.
func (v *View) Leftovers() (count int) {
	for i := range v.Groups {
		g := &v.Groups[i]
		for _, c := range g.Copies {
			if c.Epoch == g.Epoch && c.ConfigIndex < g.ConfigIndex && !g.Members.Has(c.Replica) {
				count++
			}
		}
	}
	return count
}
