package statuspage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/lookout"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// content is all that the page says.
type content struct {
	Node     Node
	NotReady error
	Health   plan.Health
	Headline string
	Summary  string
	At       string
	Age      time.Duration
	Advice   []plan.Advice
	// Tone is the colour of the headline.
	Tone       plan.Health
	Recoveries []plan.UnresolvedRecovery

	// The rest is empty if the cluster could not be seen.
	Outlook *plan.Outlook
	Margins []margin
	Zones   []zone
	Picture picture
	Filter  filter
	Found   found
}

// margin says how many more failures something can bear. Tone is the colour of that news.
type margin struct {
	Title, Verdict, Detail string
	Tone                   plan.Health
}

type zone struct {
	Name, Loss string
	Nodes      []member
}

type member struct {
	plan.NodeHealth
	Label string
	Tone  plan.Health
	Notes []string
}

func describe(node Node, sight *lookout.Sight, wanted filter) content {
	c := content{
		Node: node, NotReady: node.Ready(), Health: sight.Health(), Outlook: sight.Outlook, Filter: wanted,
		At: sight.At.UTC().Format("2006-01-02 15:04:05 UTC"), Age: node.Now().Sub(sight.At).Round(time.Second),
	}
	if o := sight.Outlook; o == nil {
		c.Summary = "This node cannot see the cluster: " + sight.Failure.Error() + "."
		c.Advice = []plan.Advice{{Problem: "Nothing here says that the queues are well. Ask the nodes directly.", Command: "requorum status"}}
	} else {
		queues := sight.Queues()
		c.Summary, c.Advice, c.Margins, c.Zones = summarize(o), o.Advice, margins(o, queues), zones(o)
		c.Picture, c.Found = draw(queues), wanted.find(queues, o.Labels)
		c.Recoveries = slices.Clone(o.UnresolvedRecoveries)
	}
	if c.NotReady != nil && c.Health == plan.Healthy {
		c.Health, c.Summary = plan.Unknown, "This node has stopped serving since its last look. Then: "+c.Summary
	}
	c.Headline = "The cluster is "
	if c.Health == plan.Unknown {
		c.Headline = "The cluster's health is "
	}
	c.Headline += plan.Status{Health: c.Health, UnresolvedRecoveries: c.Recoveries}.FormatHealth()
	c.Tone = c.Health
	c.Advice = addClusterFlag(c.Advice, node.Address)
	for i := range c.Recoveries {
		c.Tone = c.Tone.Worse(plan.Degraded)
		c.Recoveries[i].NextSteps = addClusterFlag(c.Recoveries[i].NextSteps, node.Address)
	}
	return c
}

// addClusterFlag returns a copy of advice, since concurrent requests share the original.
func addClusterFlag(advice []plan.Advice, address string) []plan.Advice {
	advice = slices.Clone(advice)
	for i := range advice {
		advice[i].Command = plan.AddFlags(advice[i].Command, display.Command("--cluster", address))
	}
	return advice
}

func summarize(o *plan.Outlook) string {
	expected, up := 0, 0
	for _, node := range o.Nodes {
		if node.State != plan.NodeRetired {
			expected++
		}
		if node.State == plan.NodeUp {
			up++
		}
	}
	nodes := fmt.Sprintf("%d of %s up.", up, display.Count(expected, "node"))
	count, health := o.Queues.Healthy, "healthy"
	switch queues := o.Queues; {
	case queues.Total == 0:
		return nodes + " No queues."
	case queues.Unavailable > 0:
		count, health = queues.Unavailable, "unavailable"
	case queues.Unknown > 0:
		count, health = queues.Unknown, "in an unknown state"
	case queues.Degraded > 0:
		count, health = queues.Degraded, "degraded"
	}
	return fmt.Sprintf("%s %s of %s %s.", nodes, humanize.Comma(int64(count)), display.Count(o.Queues.Total, "queue"), health)
}

func margins(o *plan.Outlook, queues []plan.QueueGrade) []margin {
	catalog := newMargin("The catalog", o.CatalogSpare)
	catalog.Detail = "Every queue stops without it. Voters: " + display.Names(o.Catalog.Voters) + "."
	if o.Catalog.Cause != "" {
		catalog.Detail += fmt.Sprintf(" It is %s: %s.", o.Catalog.Health, o.Catalog.Cause)
	}
	if len(queues) == 0 {
		return []margin{catalog}
	}
	bySpare := map[plan.Spare]int{}
	for _, queue := range queues {
		bySpare[queue.Spare]++
	}
	weakest := newMargin("The weakest queue", o.ClusterSpare)
	for _, spare := range slices.Sorted(maps.Keys(bySpare)) {
		weakest.Detail += fmt.Sprintf("%s: %s. ", display.Count(bySpare[spare], "queue"), bears(spare))
	}
	return []margin{weakest, catalog}
}

func newMargin(title string, spare plan.Spare) margin {
	m := margin{Title: title, Verdict: bears(spare), Tone: plan.Healthy}
	switch spare {
	case plan.NoSpare:
		m.Tone = plan.Unavailable
	case 0:
		m.Tone = plan.Degraded
	}
	return m
}

func bears(spare plan.Spare) string {
	switch spare {
	case plan.NoSpare:
		return "no quorum to count on"
	case 0:
		return "no node to spare"
	}
	return display.Count(int(spare), "node") + " to spare"
}

func zones(o *plan.Outlook) []zone {
	byName := map[string][]member{}
	for _, node := range o.Nodes {
		byName[node.Zone] = append(byName[node.Zone], describeNode(o, node))
	}
	var all []zone
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		z := zone{Name: name, Nodes: byName[name]}
		switch loss := o.Zones[name]; {
		case loss == nil || o.CatalogSpare == plan.NoSpare:
		case !slices.ContainsFunc(z.Nodes, func(m member) bool { return m.State == plan.NodeUp || m.State == plan.NodeUnreachable }):
			z.Loss = "None of its nodes is in service."
		case loss.Catalog:
			z.Loss = "If this zone fails, the catalog and every queue stop."
		case loss.Queues > 0:
			z.Loss = "If this zone fails, " + display.Count(loss.Queues, "queue") + " may stop."
		default:
			z.Loss = "If this zone fails, every queue keeps a quorum."
		}
		all = append(all, z)
	}
	return all
}

func describeNode(o *plan.Outlook, node plan.NodeHealth) member {
	node.Quarantined = 0 // A glance does not count them, and a count that came and went would mislead.
	m := member{NodeHealth: node, Label: node.Name, Tone: plan.Unavailable, Notes: node.Notes()}
	for id, label := range o.Labels {
		if id.String() == node.ID {
			m.Label = label
		}
	}
	switch node.State {
	case plan.NodeUp:
		if m.Tone = plan.Healthy; node.Cause != "" || !node.Serving {
			m.Tone = plan.Degraded
		}
	case plan.NodeUnreachable:
		m.Tone = plan.Unknown
	case plan.NodeRetired, plan.NodeFenced:
		m.Tone = ""
	}
	if m.Label == o.Catalog.Leader {
		m.Notes = append(m.Notes, "leads the catalog")
	}
	return m
}

func voters(members api.Members, labels map[api.NodeID]string) string {
	var names []string
	for m := range members.All() {
		if m.Role.Votes() {
			names = append(names, display.Name(cmp.Or(labels[m.Node], m.Node.String())))
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}
