package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/dustin/go-humanize/english"

	"github.com/requorum/requorum/cluster/api"
)

// NodeState is how a node appeared to a survey.
type NodeState string

// The states of a node.
const (
	NodeUp NodeState = "up"
	// NodeDown did not answer, and no peer hears from it.
	NodeDown NodeState = "down"
	// NodeUnreachable did not answer, although a peer hears from it.
	NodeUnreachable NodeState = "unreachable"
	// NodeReplaced did not answer, because another node has its address now.
	NodeReplaced NodeState = "replaced"
	NodeFenced   NodeState = "fenced"
	NodeRetired  NodeState = "retired"
)

// Node is a node of the cluster, as a survey found it.
type Node struct {
	*api.Node
	State NodeState
	// Answer is nil if it gave none. Silence then says why.
	Answer  *Answer
	Silence string
	// Replicas counts its seats in queues, whether or not it answered.
	Replicas int
}

// Nodes is all the nodes of a cluster, in order of name.
type Nodes []*Node

// Nodes lists every node that the catalog, or any node that answered, knows of.
func (s *Survey) Nodes() Nodes {
	var nodes Nodes
	add := func(records ...*api.Node) {
		for _, record := range records {
			if nodes.Get(record.Id) == nil {
				nodes = append(nodes, s.describe(record))
			}
		}
	}
	add(s.Catalog.Head.GetNodes()...)
	for _, answer := range s.Answers {
		add(answer.Status.Head.GetNodes()...)
	}
	for _, answer := range s.Answers {
		add(answer.Status.Node)
	}
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Id, b.Id)) })
	return nodes
}

func (s *Survey) describe(record *api.Node) *Node {
	node := &Node{Node: record, State: NodeUp, Answer: s.Answer(record.Id)}
	if node.Answer == nil {
		node.State, node.Silence = s.explainSilence(record)
	}
	switch {
	case record.Retired:
		node.State = NodeRetired
	case record.Fenced:
		node.State = NodeFenced
	}
	return node
}

func (s *Survey) explainSilence(record *api.Node) (NodeState, string) {
	for _, answer := range s.Answers {
		if other := answer.Status.Node; other.Address == record.Address && !answer.Offline {
			return NodeReplaced, fmt.Sprintf("%s now answers as node %s", record.Address, other.Id)
		}
	}
	silence := Silence{Cause: "it gave no answer"}
	if i := slices.IndexFunc(s.Silences, func(s Silence) bool { return s.Address == record.Address }); i >= 0 {
		silence = s.Silences[i]
	}
	if up, _ := s.Opinion(record.Id); up > 0 {
		return NodeUnreachable, silence.Cause
	}
	if silence.Stranger {
		return NodeReplaced, silence.Cause
	}
	return NodeDown, silence.Cause
}

// Get returns the node with that ID, or nil.
func (ns Nodes) Get(id api.NodeID) *Node {
	if i := slices.IndexFunc(ns, func(n *Node) bool { return n.Id == id }); i >= 0 {
		return ns[i]
	}
	return nil
}

// Where returns the nodes that match.
func (ns Nodes) Where(matches func(*Node) bool) Nodes {
	return slices.DeleteFunc(slices.Clone(ns), func(n *Node) bool { return !matches(n) })
}

// IDs lists the nodes' IDs.
func (ns Nodes) IDs() []api.NodeID {
	ids := make([]api.NodeID, len(ns))
	for i, node := range ns {
		ids[i] = node.Id
	}
	return ids
}

// Silent lists the nodes that gave no answer and have not been fenced or retired.
func (ns Nodes) Silent() Nodes {
	return ns.Where(func(n *Node) bool { return n.Answer == nil && !n.Fenced && !n.Retired })
}

// named lists the nodes that a bare name may mean. A retired node gives its name up.
func (ns Nodes) named(name string) Nodes {
	all := ns.Where(func(n *Node) bool { return n.Name == name })
	if current := all.Where(func(n *Node) bool { return !n.Retired }); len(current) > 0 {
		return current
	}
	return all
}

// Resolve finds the node that an operator means by "name" or "name@id".
func (ns Nodes) Resolve(text string) (*Node, error) {
	for _, node := range ns {
		if text == node.Exact() {
			return node, nil
		}
	}
	switch found := ns.named(text); len(found) {
	case 0:
		return nil, fmt.Errorf("the cluster has no node %q; its nodes are %s", text, strings.Join(ns.Labels(ns.IDs()), ", "))
	case 1:
		return found[0], nil
	default:
		choices := make([]string, len(found))
		for i, node := range found {
			choices[i] = fmt.Sprintf("%s (%s)", node.Exact(), node.State)
		}
		return nil, fmt.Errorf("more than one node has been called %q; say which: %s", text, strings.Join(choices, " or "))
	}
}

func (n *Node) hasFailedStore() bool {
	return n.Answer != nil && slices.ContainsFunc(n.Answer.Status.Stores, func(s *api.StoreStatus) bool { return s.Failure != "" })
}

// Exact is the node as "name@id", which can never come to mean another.
func (n *Node) Exact() string { return n.Name + "@" + n.Id.String() }

// Label is the shortest text that Resolve takes for the node.
func (ns Nodes) Label(id api.NodeID) string {
	node := ns.Get(id)
	if node == nil {
		return unknownName + "@" + id.String()
	}
	if found := ns.named(node.Name); len(found) == 1 && found[0] == node {
		return node.Name
	}
	return node.Exact()
}

// Labels gives the nodes' labels, sorted.
func (ns Nodes) Labels(ids []api.NodeID) []string {
	labels := ns.LabelEach(ids)
	slices.Sort(labels)
	return labels
}

// LabelEach is Labels for a list whose own order means something.
func (ns Nodes) LabelEach(ids []api.NodeID) []string {
	labels := make([]string, len(ids))
	for i, id := range ids {
		labels[i] = ns.Label(id)
	}
	return labels
}

// series is the nodes as part of a sentence: "n1, n2 and n3".
func (ns Nodes) series(ids []api.NodeID) string { return english.WordSeries(ns.Labels(ids), "and") }

// Argument is the nodes as one comma-separated word of a shell command.
func (ns Nodes) Argument(ids ...api.NodeID) string {
	return shellescape.Quote(strings.Join(ns.Labels(ids), ","))
}

// unknownName stands for the name of a node that only a queue's members mention.
const unknownName = "unknown"
