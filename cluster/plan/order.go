package plan

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/requorum/requorum/cluster/api"
)

// Verb is a way of changing members. It is also the name of its workflow.
type Verb string

// The verbs.
const (
	Shrink    Verb = "Shrink"
	Grow      Verb = "Grow"
	Replace   Verb = "Replace"
	Rebalance Verb = "Rebalance"
	Reconcile Verb = "Reconcile"
)

// Order is what a verb acts on. Nodes are given as name or name@id.
type Order struct {
	// Node is the one to shrink, replace or grow onto.
	Node string `json:"node,omitempty"`
	// ToTarget has Shrink lower the queues that are above their target.
	ToTarget bool `json:"to_target,omitempty"`
	// With is the only node that Replace may move replicas to.
	With string `json:"with,omitempty"`
	// Pattern and ToSize say which queues Grow grows, and how far.
	Pattern string `json:"pattern,omitempty"`
	ToSize  int    `json:"to_size,omitempty"`
}

const maxOrderBytes = 1024

// Validate refuses an order that makes no sense for the verb.
func (o Order) Validate(verb Verb) error {
	allowed := map[Verb]Order{
		Shrink:  {Node: o.Node, ToTarget: o.ToTarget},
		Grow:    {Node: o.Node, Pattern: o.Pattern, ToSize: o.ToSize},
		Replace: {Node: o.Node, With: o.With},
	}
	switch {
	case max(len(o.Node), len(o.With), len(o.Pattern)) > maxOrderBytes:
		return fmt.Errorf("a node or a pattern may have at most %d bytes", maxOrderBytes)
	case o != allowed[verb]:
		return fmt.Errorf("%s does not take all of those fields: Shrink takes node or to_target; Grow node, pattern and to_size; Replace node and with", verb)
	case !utf8.ValidString(o.Pattern):
		return errors.New("the pattern must be valid UTF-8; use * in place of other bytes")
	case verb == Shrink && o.ToTarget == (o.Node != ""):
		return errors.New("shrink takes either a node or --to-target")
	case verb == Replace && o.Node == "":
		return errors.New("replace takes the node to replace")
	case o.ToSize < 0 || o.ToSize > api.MaxGroupSize:
		return fmt.Errorf("the size must be from 1 to %d, not %d", api.MaxGroupSize, o.ToSize)
	}
	return nil
}
