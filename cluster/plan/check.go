package plan

import (
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/internal/display"
)

// Safety is the answer to whether nodes may be stopped or destroyed.
type Safety string

// The answers. Unsure is not safe.
const (
	Safe   Safety = "safe"
	Unsafe Safety = "unsafe"
	Unsure Safety = "unknown"
)

// Check is such an answer, with its grounds.
type Check struct {
	Answer Safety   `json:"answer"`
	Nodes  []string `json:"nodes"`
	// Reasons concern the nodes or the catalog, and AtRisk single queues.
	Reasons []Advice  `json:"reasons"`
	AtRisk  []Failure `json:"at_risk"`
	// Notes do not change the answer.
	Notes []string `json:"notes,omitempty"`
}

func (v *View) newCheck(nodes ...api.NodeID) *Check {
	check := &Check{Answer: Safe, Nodes: v.Nodes.Labels(nodes), Reasons: []Advice{}, AtRisk: []Failure{}}
	if stopped := v.stopped(); stopped.health != Healthy {
		check.object(Unsure, "The records may be out of date: "+stopped.cause+".", "requorum status")
	}
	return check
}

func (c *Check) lower(answer Safety) {
	if c.Answer != Unsafe {
		c.Answer = answer
	}
}

func (c *Check) object(answer Safety, problem, command string) {
	c.lower(answer)
	c.Reasons = append(c.Reasons, Advice{problem, command})
}

func (c *Check) risk(answer Safety, g *Group, cause, nextStep string) {
	c.lower(answer)
	c.AtRisk = append(c.AtRisk, Failure{Text(g.Queue.Name), cause, nextStep})
}

// CheckStop says whether every group would keep a quorum of live, in-sync voters without those nodes.
func (v *View) CheckStop(nodes []api.NodeID) *Check {
	check := v.newCheck(nodes...)
	steady := v.Nodes.Where(v.steady).IDs()
	if answer, cause := v.withoutNodes(&v.CatalogGroup, nodes, steady); answer != Safe {
		check.object(answer, "Every queue depends on the catalog, and "+cause+".", "requorum status")
	}
	for _, g := range v.Matching("") {
		if answer, cause := v.withoutNodes(g, nodes, steady); answer != Safe {
			check.risk(answer, g, cause, "stop fewer nodes, or wait for its other voters; see: requorum queues list --unhealthy")
		}
	}
	return check
}

// steady reports whether a node serves, and every other that does hears from it.
func (v *View) steady(node *Node) bool {
	return v.Usable(node.Id) && node.Answer.Status.Serving && !slices.ContainsFunc(v.Answers, func(a *Answer) bool {
		return a.Status.Serving && slices.ContainsFunc(a.Status.Peers, func(p *api.PeerStatus) bool { return p.Node == node.Id && !p.Up })
	})
}

func (v *View) inSync(g *Group, m api.Member) bool {
	return slices.Contains(g.Queue.InSync, m.Replica) || g.Queue.Id == api.CatalogGroup || !v.Head.KeepsInSync(g.Queue.Name)
}

// dependable reports whether a member is live and in sync, on one of the steady nodes.
func (v *View) dependable(g *Group, m api.Member, steady []api.NodeID) bool {
	return v.inSync(g, m) && v.Condition(g, m) == Live && slices.Contains(steady, m.Node)
}

func (v *View) withoutNodes(g *Group, nodes, steady []api.NodeID) (Safety, string) {
	stops := func(m api.Member) bool { return slices.Contains(nodes, m.Node) }
	if _, concerned := g.Members.First(func(m api.Member) bool { return stops(m) && v.Condition(g, m) < Silent }); !concerned {
		return Safe, ""
	}
	possible := func(m api.Member) bool { return !stops(m) && v.Condition(g, m) < Silent }
	inSync := func(m api.Member) bool { return possible(m) && v.inSync(g, m) }
	certain := func(m api.Member) bool { return !stops(m) && v.dependable(g, m, steady) }
	switch {
	case v.Sealed(g):
		return Unsafe, "a recovery is at work on it"
	case !g.Members.Quorum(possible):
		return Unsafe, "it would have no quorum"
	case !g.Members.Quorum(inSync):
		return Unsafe, "it would be left with voters that are not in sync"
	case !g.Members.Quorum(certain):
		return Unsure, "it would be left with voters that are starting, or cannot be reached"
	}
	return Safe, ""
}

// CheckDestroy says whether anything depends on a node's disks.
func (v *View) CheckDestroy(node *Node) *Check {
	check, label := v.newCheck(node.Id), v.Nodes.Argument(node.Id)
	for _, g := range v.Matching("") {
		switch _, holds := g.Members.On(node.Id); {
		case holds && v.HasQuorum(g, Starting):
			check.risk(Unsafe, g, "it has a replica there", "requorum replace "+label)
		case holds:
			check.risk(Unsafe, g, "it has a replica there, and no quorum", v.quorumNextStep())
		case !v.HasQuorum(g, Starting) && !node.Retired:
			check.risk(Unsure, g, "too few of its voters answered to be sure of its members", "requorum status")
		}
	}
	if v.Seated(node.Id) {
		check.object(Unsafe, label+" has a seat in the catalog.", "requorum replace "+label)
	} else if !node.Cordoned && !node.Fenced {
		check.object(Unsafe, label+" may be given new replicas.", "requorum replace "+label)
	}
	if node.Answer == nil {
		v.checkUnresponsive(check, node)
	} else if kept := len(node.Answer.Quarantined); kept > 0 {
		problem := fmt.Sprintf("%s keeps quarantined copies (%d), which may hold entries that exist nowhere else. "+
			"With the node stopped, `requorum export --store DIR --quarantined` salvages them.", label, kept)
		check.object(Unsafe, problem, "requorum quarantine list")
	}
	if node.hasFailedStore() {
		check.object(Unsure, label+" has a store that has failed, so what is on it cannot be listed.", "requorum status")
	}
	for _, step := range v.Salvage(node) {
		check.object(Unsure, step.Problem, step.Command)
	}
	return check
}

// checkUnresponsive judges the quarantine of a node that cannot be asked, by what it last registered.
// Only retirement says that the node will not return, and quarantine more.
func (v *View) checkUnresponsive(check *Check, node *Node) {
	label := v.Nodes.Argument(node.Id)
	switch {
	case node.HasQuarantine:
		problem := label + " does not answer, and kept quarantined copies when it last did. They may hold entries that exist nowhere else. " +
			"Start it and purge them, or list them from its disks."
		check.object(Unsure, problem, "requorum inspect --store DIR")
	case node.Retired:
		check.Notes = append(check.Notes, label+" does not answer. It is retired, and has reported no quarantined copy.")
	case check.Answer != Unsafe: // Otherwise the node has to be replaced first, which retires it.
		problem := label + " does not answer, so what is on its disks cannot be listed. Start it or, if it is gone for good, retire it."
		check.object(Unsure, problem, "requorum nodes retire "+label)
	}
}

// Salvage says what to do if a node's disks may have the only copy of entries that an unresolved
// recovery left out. It is nil if they cannot. It goes by the audit and not by each queue's last
// decision, which a later recovery replaces.
func (v *View) Salvage(node *Node) []Advice {
	unresolved := v.Head.GetUnresolvedRecoveries()
	if len(unresolved) == 0 || !node.Fenced && node.Answer != nil {
		return nil
	}
	problem := fmt.Sprintf("%s may hold entries that are missing after %s. To salvage them, stop that node and read each of its stores.",
		v.Nodes.Argument(node.Id), display.Count(len(unresolved), "unresolved recovery"))
	steps := []Advice{{problem, salvageCommand}}
	for _, summary := range unresolved {
		steps = append(steps, Advice{describeLoss(summary) + " Resolve it once you have saved them, or have no use for them.", formatResolveCommand(summary.RunId)})
	}
	return steps
}

// Seated reports whether a node has a vote in the catalog.
func (v *View) Seated(node api.NodeID) bool {
	seat, holds := v.CatalogGroup.Members.On(node)
	return holds && seat.Role.Votes()
}
