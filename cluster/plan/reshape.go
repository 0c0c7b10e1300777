package plan

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

// Reshaping is a plan of changes to members, none of which needs force.
type Reshaping struct {
	View *View
	Verb Verb
	// Order names its nodes by ID, so that planning again cannot mean others.
	Order Order
	// Node and With are nil unless the order names them.
	Node, With *Node
	// Moves are in order of name.
	Moves []Move
	// Refused lists the queues that the order cannot be carried out for.
	Refused []Failure
	// Held lists what Reconcile leaves for later.
	Held []Hold
	// Short and Over count the queues that the plan leaves below and above their
	// target, and Crowded those that it leaves in fewer zones than before.
	Short, Over, Crowded int
	// Deferred counts the queues whose moves RestrictTo has left for another run, without failing them.
	Deferred int

	// approved is nil unless this is a later plan of an approved run.
	approved *ApprovedPlan
	placer   *Placer
	random   func() uint64
}

// Move is one queue's step, and the nodes that it concerns.
type Move struct {
	Step
	Gains, Loses []api.NodeID
	// Leader is the node that is to lead, or 0.
	Leader api.NodeID
	// VotersBefore is the queue's voter count now. Change.Voters is the count that the move leaves.
	VotersBefore int

	createdMs int64
	// removedLiveVoters are those of the removed voters that are not known to be down or gone.
	removedLiveVoters []api.Member
}

// Circumstances are what a plan depends on besides the survey.
type Circumstances struct {
	Now time.Time
	// Runs are those that operators have approved, and that have not ended.
	Runs   []Run
	Random func() uint64
}

// Run is an operator's run that is changing members.
type Run struct {
	ID       string
	Recovery bool
}

// Reshape plans an order. An error means that none of it can be carried out, and says why.
func (v *View) Reshape(verb Verb, order Order, circumstances Circumstances) (*Reshaping, error) {
	r := &Reshaping{View: v, Verb: verb, Order: order, placer: v.Placer(), random: circumstances.Random}
	if err := cmp.Or(order.Validate(verb), r.pin(&r.Order.Node, &r.Node), r.pin(&r.Order.With, &r.With)); err != nil {
		return nil, err
	}
	if stopped := v.stopped(); stopped.health != Healthy && verb != Reconcile {
		return nil, fmt.Errorf("no queue's members can be changed, because %s; do what `requorum status` says first", stopped.cause)
	}
	var err error
	switch {
	case verb == Shrink && order.ToTarget:
		r.trim()
	case verb == Shrink:
		r.shrink()
	case verb == Grow:
		err = r.grow()
	case verb == Replace:
		err = r.replace()
	case verb == Rebalance:
		err = r.rebalance()
	case verb == Reconcile:
		r.reconcile(circumstances)
	default:
		err = fmt.Errorf("%q is not a way of changing members", verb)
	}
	slices.SortFunc(r.Moves, func(a, b Move) int { return cmp.Compare(a.Name, b.Name) })
	return r, err
}

func (r *Reshaping) pin(text *string, node **Node) (err error) {
	if *text == "" {
		return nil
	}
	if *node, err = r.View.Nodes.Resolve(*text); err == nil {
		*text = (*node).Exact()
	}
	return err
}

// Steps lists the moves' steps.
func (r *Reshaping) Steps() []Step {
	steps := make([]Step, len(r.Moves))
	for i := range r.Moves {
		steps[i] = r.Moves[i].Step
	}
	return steps
}

// Empties reports whether the plan takes everything off Node.
func (r *Reshaping) Empties() bool { return r.Node != nil && r.Verb != Grow }

// Retires reports whether Node has yet to be retired, and can be once the moves are done.
func (r *Reshaping) Retires() bool {
	return r.Verb == Replace && len(r.Refused) == 0 && !r.Node.Retired
}

// Idle reports whether the plan would change nothing.
func (r *Reshaping) Idle() bool {
	cordons := r.Empties() && len(r.Refused) == 0 && !r.Node.Cordoned
	return len(r.Moves) == 0 && !cordons && !r.Retires()
}

// Digest covers the cluster, the order, and for each queue the nodes that it gains and loses, the replicas that go and the voter count that is left.
func (r *Reshaping) Digest() string {
	content := fmt.Appendf(nil, "%s %s %#v", r.Verb, r.View.Cluster, r.Order)
	for i := range r.Moves {
		move := &r.Moves[i]
		content = binary.BigEndian.AppendUint64(content, uint64(move.Change.Group))
		content = binary.BigEndian.AppendUint32(content, move.Change.Voters)
		for _, node := range slices.Concat(move.Gains, []api.NodeID{0}, move.Loses, []api.NodeID{0, move.Leader}) {
			content = binary.BigEndian.AppendUint64(content, uint64(node))
		}
		for _, replica := range move.Change.Remove {
			content = binary.BigEndian.AppendUint64(content, uint64(replica))
		}
	}
	return Digest(content)
}

// accept makes a move of a draft.
func (r *Reshaping) accept(d *draft) {
	move := Move{
		Step: d.step(), Gains: nodesOf(d.added), Loses: nodesOf(d.removed), Leader: d.leader.Node,
		VotersBefore: countVoters(d.Members), createdMs: d.Queue.CreatedMs,
	}
	for _, member := range d.removed {
		if member.Role.Votes() && d.condition(member) < Silent {
			move.removedLiveVoters = append(move.removedLiveVoters, member)
		}
	}
	if r.Empties() {
		move.Change.PresumedDown = nil // The order names the node, whether it is up or down.
	}
	r.Moves = append(r.Moves, move)
	switch target := r.View.Head.Target(d.Queue); {
	case len(d.voters) < target:
		r.Short++
	case len(d.voters) > target:
		r.Over++
	}
	if len(d.added) > 0 && d.zones() < r.View.newDraft(d.Group).zones() {
		r.Crowded++
	}
}

func nodesOf(members []api.Member) []api.NodeID {
	nodes := make([]api.NodeID, len(members))
	for i, member := range members {
		nodes[i] = member.Node
	}
	return nodes
}

// zones counts the zones that the voters are in.
func (d *draft) zones() int {
	count := 0
	for i, voter := range d.voters {
		zone := d.view.zone(voter.Node)
		if zone == "" || !slices.ContainsFunc(d.voters[:i], func(m api.Member) bool { return d.view.zone(m.Node) == zone }) {
			count++
		}
	}
	return count
}

func (r *Reshaping) refuse(g *Group, cause, nextStep string) {
	r.Refused = append(r.Refused, Failure{Queue: g.Queue.Name, Cause: cause, NextStep: nextStep})
}

// open returns a draft of a queue that can take a change. It refuses any other, and returns nil.
func (r *Reshaping) open(g *Group) *draft {
	v := r.View
	switch {
	case v.Sealed(g):
		r.refuse(g, "it is sealed by a recovery", sealedNextStep)
	case v.HasQuorum(g, Starting):
		return v.newDraft(g)
	case v.HasQuorum(g, Unreachable):
		r.refuse(g, "too few of its voters can be reached to tell whether it has a quorum", "check the network, and see: requorum status")
	default:
		r.refuse(g, "it has no quorum", v.quorumNextStep())
	}
	return nil
}

const sealedNextStep = "wait for the recovery in `requorum runs list` or, if there is none: requorum recover unseal"

func (v *View) quorumNextStep() string {
	if suspects := v.Suspects(); len(suspects) > 0 {
		return "start the nodes that are down or, if they are dead: " + v.Command(suspects)
	}
	return v.Command(nil)
}

// canReceive returns an error unless new replicas may go on the node.
func (r *Reshaping) canReceive(node *Node) error {
	label := r.View.Nodes.Argument(node.Id)
	switch {
	case r.placer.offers(node.Id):
		return nil
	case node.Fenced:
		return fmt.Errorf("%s is fenced, so it takes no replicas. To readmit it: requorum recover unfence %s", label, label)
	case node.Cordoned:
		return fmt.Errorf("%s is cordoned, so it takes no replicas. To change that: requorum nodes uncordon %s", label, label)
	case node.Answer == nil:
		return fmt.Errorf("%s is %s, so it takes no replicas: %s", label, node.State, node.Silence)
	}
	return errors.New(label + " has no working store with room, so it takes no replicas")
}

// noSpare says why a queue can get no further replica.
const noSpare = "every node that is up, has room and is not cordoned already holds it"

// spareNextStep is what gives a queue room to grow.
const spareNextStep = "add a node, or start or uncordon one; see: requorum status"
