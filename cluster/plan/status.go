package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/requorum/requorum/internal/display"
)

// Status is the health of a whole cluster. Its size does not depend on the number of queues.
type Status struct {
	Health  Health        `json:"health"`
	Cluster string        `json:"cluster"`
	Catalog CatalogHealth `json:"catalog"`
	Nodes   []NodeHealth  `json:"nodes"`
	Queues  QueueCounts   `json:"queues"`
	// Versions lists the different releases of the nodes that answered. More than one means that they are mixed.
	Versions      []string `json:"versions"`
	MixedVersions bool     `json:"mixed_versions"`
	// Advice is what is wrong and what to run next, the most urgent first.
	Advice []Advice `json:"advice"`
	// UnresolvedRecoveries affect neither Health nor Advice. Those describe replication as it is now,
	// and a script that waits for the one or runs the other must not hang, or resolve a loss unread.
	UnresolvedRecoveries []UnresolvedRecovery `json:"unresolved_recoveries"`
}

// FormatHealth is Health as a person reads it after "is". It is never plain "healthy" while a recovery is unresolved.
func (s Status) FormatHealth() string {
	if len(s.UnresolvedRecoveries) == 0 {
		return string(s.Health)
	}
	state := string(s.Health) + ", and"
	if s.Health == Healthy {
		state = "serving, but"
	}
	return fmt.Sprintf("%s messages may be missing: %s", state, display.Count(len(s.UnresolvedRecoveries), "unresolved recovery"))
}

// CatalogHealth describes the catalog's group.
type CatalogHealth struct {
	Health Health   `json:"health"`
	Cause  string   `json:"cause,omitempty"`
	Epoch  uint32   `json:"epoch"`
	Voters []string `json:"voters"`
	Leader string   `json:"leader,omitempty"`
	Sealed bool     `json:"sealed,omitempty"`
}

// NodeHealth describes one node.
type NodeHealth struct {
	Name     string    `json:"name"`
	ID       string    `json:"id"`
	State    NodeState `json:"state"`
	Replicas int       `json:"replicas"`
	Address  string    `json:"address"`
	Zone     string    `json:"zone,omitempty"`
	Cordoned bool      `json:"cordoned,omitempty"`
	Serving  bool      `json:"serving"`
	// Version is unknown for a node that gave no answer, and so is its certificate.
	Version            string    `json:"version,omitempty"`
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`
	// Cause says why it gave no answer, or what is wrong with its stores.
	Cause       string `json:"cause,omitempty"`
	Quarantined int    `json:"quarantined,omitempty"`
	// Stores is empty for a node that gave no answer.
	Stores []StoreHealth `json:"stores,omitempty"`
}

// Notes lists what an operator should know of the node, beyond its state.
func (n NodeHealth) Notes() (notes []string) {
	if n.Cause != "" {
		notes = append(notes, n.Cause)
	}
	if n.State == NodeUp && !n.Serving {
		notes = append(notes, "not serving")
	}
	if n.Cordoned {
		notes = append(notes, "cordoned")
	}
	for _, store := range n.Stores {
		if store.RolledBackReplicas > 0 {
			notes = append(notes, fmt.Sprintf("store %s was rolled back", store.Path))
		}
	}
	if n.Quarantined > 0 {
		notes = append(notes, fmt.Sprintf("%d quarantined", n.Quarantined))
	}
	return notes
}

// QueueCounts counts queues by health. Sealed ones are also unavailable.
type QueueCounts struct {
	Total       int `json:"total"`
	Healthy     int `json:"healthy"`
	Degraded    int `json:"degraded"`
	Unavailable int `json:"unavailable"`
	Unknown     int `json:"unknown"`
	Sealed      int `json:"sealed"`
}

// Advice is one problem, and the command that deals with it.
type Advice struct {
	Problem string `json:"problem"`
	Command string `json:"command"`
}

// needs counts the queues that call for each kind of repair.
type needs struct{ recovery, refill, growth, trimming int }

// Status judges the cluster.
func (v *View) Status() Status {
	status := Status{Cluster: v.Cluster.String(), Catalog: v.catalogHealth(), UnresolvedRecoveries: ListUnresolvedRecoveries(v.Head)}
	stopped := v.stopped()
	status.Health = status.Catalog.Health.Worse(stopped.health)
	var need needs
	for i := range v.Groups {
		g := &v.Groups[i]
		health := v.gradeQueue(g, stopped).health
		status.Health = status.Health.Worse(health)
		status.Queues.count(health, v.Sealed(g))
		if health != Healthy {
			v.countNeeds(g, &need)
		}
	}
	for _, node := range v.Nodes {
		described := node.health()
		status.Nodes = append(status.Nodes, described)
		if !node.Retired && !node.Fenced && (described.Cause != "" || !described.Serving) {
			status.Health = status.Health.Worse(Degraded)
		}
	}
	status.Advice = append(v.adviseRecovery(status, need), v.adviseRepair(status, need)...)
	status.Advice = append(status.Advice, v.adviseOnStores()...)
	if len(status.Advice) == 0 && status.Health != Healthy {
		status.Advice = []Advice{{"The cluster may still be settling. If this lasts, see what is unhealthy and why.", "requorum queues list --unhealthy"}}
	}
	status.Advice = append(status.Advice, AdviseSuspendedRetention(v.Head)...)
	status.Advice = append(status.Advice, v.adviseRenewal()...)
	status.Versions = versionsOf(status.Nodes)
	status.MixedVersions = len(status.Versions) > 1
	return status
}

func versionsOf(nodes []NodeHealth) []string {
	versions := []string{}
	for _, node := range nodes {
		if node.Version != "" && !slices.Contains(versions, node.Version) {
			versions = append(versions, node.Version)
		}
	}
	slices.Sort(versions)
	return versions
}

func (v *View) adviseRenewal() []Advice {
	due := v.Nodes.Where(func(n *Node) bool { return n.Answer != nil && n.Answer.Status.CertificateExpiring }).IDs()
	if len(due) == 0 {
		return nil
	}
	problem := fmt.Sprintf("Certificates near their end: %s. A node whose certificate has expired can make no new connection. Renew them.",
		strings.Join(v.Nodes.Labels(due), ", "))
	return []Advice{{problem, "requorum certs renew --help"}}
}

func (c *QueueCounts) count(health Health, sealed bool) {
	c.Total++
	switch health {
	case Healthy:
		c.Healthy++
	case Degraded:
		c.Degraded++
	case Unavailable:
		c.Unavailable++
	case Unknown:
		c.Unknown++
	}
	if sealed {
		c.Sealed++
	}
}

func (v *View) countNeeds(g *Group, need *needs) {
	switch voters, target := len(g.Members.Voters()), v.Head.Target(g.Queue); {
	case !v.HasQuorum(g, Unreachable):
		need.recovery++
	case v.hasGone(g) && voters <= target: // Reconciliation takes no queue down to its target.
		need.refill++
	case voters < target:
		need.growth++
	case voters > target && !g.Members.Joint():
		need.trimming++
	}
}

func (v *View) catalogHealth() CatalogHealth {
	g := &v.CatalogGroup
	found := v.gradeVoters(g)
	catalog := CatalogHealth{Health: found.health, Cause: found.cause, Epoch: g.Epoch.Count(), Sealed: v.Sealed(g), Voters: []string{}}
	for member := range g.Members.All() {
		if member.Role.Votes() {
			catalog.Voters = append(catalog.Voters, v.Label(member.Node))
		}
		if g.Copy(member.Replica).GetLeader() {
			catalog.Leader = v.Label(member.Node)
		}
	}
	slices.Sort(catalog.Voters)
	return catalog
}

func (n *Node) health() NodeHealth {
	described := NodeHealth{
		Name: n.Name, ID: n.Id.String(), State: n.State, Replicas: n.Replicas,
		Address: n.Address, Zone: n.Zone, Cordoned: n.Cordoned, Cause: n.Silence,
	}
	if n.Answer == nil {
		return described
	}
	described.Version = n.Answer.Status.Version
	if expires := n.Answer.Status.CertificateExpiresMs; expires != 0 {
		described.CertificateExpires = time.UnixMilli(expires).UTC()
	}
	var failures []string
	for _, store := range n.Answer.Status.Stores {
		described.Stores = append(described.Stores, describeStore(store))
		if fault := describeStoreFault(store); fault != "" {
			failures = append(failures, fault)
		}
	}
	described.Cause = strings.Join(failures, "; ")
	described.Serving, described.Quarantined = n.Answer.Status.Serving, len(n.Answer.Quarantined)
	return described
}

func (v *View) adviseRecovery(status Status, need needs) []Advice {
	advice := []Advice{}
	if status.Queues.Sealed > 0 || status.Catalog.Sealed {
		advice = append(advice, Advice{
			"A recovery holds seals. If `requorum runs list` shows none running, recover again, or lift them.",
			"requorum recover unseal",
		})
	}
	down := v.Nodes.Silent().Where(func(n *Node) bool { return n.State != NodeUnreachable })
	command, remedy := v.Command(down.IDs()), v.restartFirst(down)
	switch {
	case !v.HasQuorum(&v.CatalogGroup, Unreachable):
		advice = append(advice, Advice{"The catalog has no quorum, so every queue is stopped." + remedy, command})
	case v.Head.GetAdopting():
		advice = append(advice, Advice{"A recovery of the catalog is not finished, so every queue is stopped.", command})
	case need.recovery > 0:
		advice = append(advice, Advice{fmt.Sprintf("Queues without a quorum: %d.%s", need.recovery, remedy), command})
	default:
		for _, node := range down {
			advice = append(advice, v.adviseOnDown(node))
		}
	}
	return advice
}

// restartFirst is what to try before a recovery.
func (v *View) restartFirst(down Nodes) string {
	if len(down) == 0 {
		return ""
	}
	remedy := " Start " + v.Nodes.series(down.IDs()) + " again if you can, which loses nothing. Otherwise, recover."
	if slices.ContainsFunc(down, func(n *Node) bool { return n.State == NodeReplaced }) {
		remedy += " A node whose disks were wiped brings nothing back: started with --join, it becomes a new node."
	}
	return remedy
}

func (v *View) adviseOnDown(node *Node) Advice {
	label, replace := v.Label(node.Id), "requorum replace "+v.Nodes.Argument(node.Id)
	if node.State != NodeReplaced {
		return Advice{label + " is down. Start it again, with --join if its disks were wiped. If it is gone for good, replace it.", replace}
	}
	problem := fmt.Sprintf("%s is not at its address: %s. If its stores survive, start it with those.", label, node.Silence)
	if slices.ContainsFunc(v.Answers, func(a *Answer) bool { return a.Status.Node.Address == node.Address }) {
		return Advice{problem + " Otherwise, replace it.", replace}
	}
	// Once the empty node has joined, the name alone would mean either.
	return Advice{
		problem + " If they were wiped, start it with --join, which makes it a new node, and then replace the old one.",
		"requorum replace " + shellescape.Quote(node.Exact()),
	}
}

func (v *View) adviseRepair(status Status, need needs) []Advice {
	var advice []Advice
	for _, node := range v.Nodes {
		switch label := v.Label(node.Id); {
		case node.State == NodeUnreachable:
			problem := fmt.Sprintf("%s does not answer at %s, although its peers hear from it. Check the network from here, and look again.", label, node.Address)
			advice = append(advice, Advice{problem, "requorum status"})
		case v.FollowsLostCatalog(node):
			problem := fmt.Sprintf("%s has heard of a later forced catalog that no live node has, so it cannot rejoin. Stop it, export what you need "+
				"from its stores, move them aside, start it with --join, and look again.", label)
			advice = append(advice, Advice{problem, "requorum status"})
		case node.State == NodeFenced && node.Answer != nil:
			problem := fmt.Sprintf("%s is running but fenced: it serves nothing and keeps its data. It can be readmitted.", label)
			advice = append(advice, Advice{problem, "requorum recover unfence " + v.Nodes.Argument(node.Id)})
		case node.hasFailedStore():
			problem := fmt.Sprintf("A store of %s has failed. Restart the node. If it fails again, stop the node, "+
				"move the store's folder aside or replace the disk, start it with --join, and look again.", label)
			advice = append(advice, Advice{problem, "requorum status"})
		case node.Answer != nil && len(node.Answer.Status.Node.GetFullStores()) > 0:
			problem := fmt.Sprintf("A disk of %s is full, so its queues refuse publishes. Add space, or trim or delete the longest queues.", label)
			advice = append(advice, Advice{problem, "requorum queues list"})
		}
	}
	if status.Queues.Unavailable > 0 {
		return advice
	}
	if need.refill > 0 {
		advice = append(advice, Advice{fmt.Sprintf("Queues with a member that is gone for good: %d.", need.refill), "requorum reconcile run"})
	}
	if need.growth > 0 {
		advice = append(advice, Advice{fmt.Sprintf("Queues below their target size: %d. Add nodes if there are too few, then grow.", need.growth), "requorum grow"})
	}
	if need.trimming > 0 {
		advice = append(advice, Advice{fmt.Sprintf("Queues above their target size: %d.", need.trimming), "requorum shrink --to-target"})
	}
	return advice
}
