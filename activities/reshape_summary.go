package activities

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// movesShown is how many queues a summary lists, and causesShown how many reasons for refusing or holding back.
const movesShown, causesShown = 20, 10

// SummarizeReshaping puts a plan of changes to members into words.
func SummarizeReshaping(r *plan.Reshaping) Summary {
	s := Summary{Digest: r.Digest(), Idle: r.Idle(), Counts: map[string]int{"change": len(r.Moves), "refused": len(r.Refused), "below_target": r.Short}}
	s.describeOrder(r)
	s.describeMoves(r)
	refused := collectFailures(r.Refused)
	if refused.Count > 0 {
		s.linef("%s cannot be changed:", display.Count(refused.Count, "queue"))
	}
	for _, group := range refused.Groups[:min(len(refused.Groups), causesShown)] {
		s.linef("  %s: %s", someNames(group.Queues), group.Cause)
	}
	if s.Idle {
		s.linef("There is nothing that this run can change.")
	}
	s.weigh(r)
	s.Warnings = append(s.Warnings, leftOut(r)...)
	s.Warnings = append(s.Warnings, describeHolds(r)...)
	return s
}

func (s *Summary) describeOrder(r *plan.Reshaping) {
	switch {
	case r.Order.ToTarget:
		s.linef("Queues above their target lose voters in this order: dead, out of sync, in the most crowded zone, cordoned, on the fullest node, last by name.")
	case r.Empties() && !r.Idle():
		node := display.Name(r.View.Label(r.Node.Id))
		if r.Node.Fenced {
			s.linef("%s is %s. It will be cordoned, and removed from any queue that still has it.", node, r.Node.State)
		} else {
			s.linef("%s is %s. It will be cordoned, and its copies deleted once they have been removed from their queues.", node, r.Node.State)
		}
		if r.Verb == plan.Replace {
			s.linef("Any replica that is placed on it before the cordon will be moved too.")
		}
		if r.Retires() && r.Node.Fenced && r.View.Salvage(r.Node) != nil {
			s.linef("It will not be retired, since its disks may hold entries that a recovery lost.")
		} else if r.Retires() {
			s.linef("It will then be retired, which moves its seat in the catalog.")
		}
	}
}

func (s *Summary) describeMoves(r *plan.Reshaping) {
	if len(r.Moves) == 0 {
		return
	}
	var bytes uint64
	gains, losses := map[api.NodeID]int{}, map[api.NodeID]int{}
	for i := range r.Moves {
		bytes += r.Moves[i].Bytes
		for _, node := range r.Moves[i].Gains {
			gains[node]++
			s.Counts["add"]++
		}
		for _, node := range r.Moves[i].Loses {
			losses[node]++
			s.Counts["remove"]++
		}
	}
	s.linef("Queues to change: %s of %s, with about %s to copy.", humanize.Comma(int64(len(r.Moves))), humanize.Comma(int64(len(r.View.Groups))), humanize.IBytes(bytes))
	for _, node := range r.View.Nodes {
		if gained, lost := gains[node.Id], losses[node.Id]; gained+lost > 0 {
			s.linef("  %s gains %s and loses %s", display.Name(r.View.Label(node.Id)), display.Count(gained, "replica"), humanize.Comma(int64(lost)))
		}
	}
	s.describeVoterCounts(r.Moves)
	shown := min(len(r.Moves), movesShown)
	if s.Examples, s.Unlisted = MoveTable(r.View, r.Moves[:shown], shortName), len(r.Moves)-shown; s.Unlisted > 0 {
		s.linef("The same command with --list shows every queue.")
	}
}

// describeVoterCounts counts the queues that end with fewer voters, by how many they keep.
func (s *Summary) describeVoterCounts(moves []plan.Move) {
	queueCounts := map[int]int{}
	for i := range moves {
		if voterCount := int(moves[i].Change.Voters); voterCount < moves[i].VotersBefore {
			queueCounts[voterCount]++
		}
	}
	for _, voterCount := range slices.Sorted(maps.Keys(queueCounts)) {
		s.linef("Reduced to %s: %s.", display.Count(voterCount, "voter"), display.Count(queueCounts[voterCount], "queue"))
	}
}

// MoveTable shows moves, headings first.
func MoveTable(view *plan.View, moves []plan.Move, name func(string) string) [][]string {
	cell := func(nodes ...api.NodeID) string {
		if len(nodes) == 0 || nodes[0] == 0 {
			return "-"
		}
		return display.Names(view.Nodes.Labels(nodes))
	}
	rows := [][]string{{"QUEUE", "GAINS", "LOSES", "LEADER", "VOTERS"}}
	for i := range moves {
		move := &moves[i]
		rows = append(rows, []string{name(move.Name), cell(move.Gains...), cell(move.Loses...), cell(move.Leader), fmt.Sprint(move.Change.Voters)})
	}
	return rows
}

func (s *Summary) weigh(r *plan.Reshaping) {
	switch short := display.Count(r.Short, "queue"); {
	case r.Short == 0 || r.Verb == plan.Reconcile:
	case r.Verb == plan.Shrink:
		s.warnf("This leaves %s below target, and less able to survive another failure. "+
			"With a spare node, `requorum replace %s` keeps them whole.", short, r.View.Nodes.Argument(r.Node.Id))
	default:
		s.warnf("This leaves %s below target.", short)
	}
	if r.Over > 0 && r.Verb == plan.Grow {
		s.warnf("This leaves %s above target, which `requorum status` counts as degraded. `requorum policy set` changes the target.", display.Count(r.Over, "queue"))
	}
	if r.Crowded > 0 {
		s.warnf("This leaves %s in fewer zones than before, until another zone has room.", display.Count(r.Crowded, "queue"))
	}
	others := r.View.Nodes.Where(func(n *plan.Node) bool { return n != r.Node && !n.Retired && !n.Fenced })
	if r.Retires() && r.View.Seated(r.Node.Id) && len(others) < min(len(r.View.CatalogGroup.Members.Voters()), api.CatalogSeats) {
		s.warnf("No node is spare to take its seat, so the catalog will have %s.", display.Count(len(others), "voter"))
	}
}

// leftOut names the nodes that a rebalance cannot fill. It goes ahead without them only if they are empty.
func leftOut(r *plan.Reshaping) (warnings []string) {
	if r.Verb != plan.Rebalance {
		return nil
	}
	for _, node := range r.View.Nodes.Silent() {
		warnings = append(warnings, fmt.Sprintf("%s is %s, so it gets no replicas. Once it is up, run `requorum rebalance` again.", display.Name(r.View.Label(node.Id)), node.State))
	}
	return warnings
}

// remainingWarnings say what a run leaves behind if this plan is its last.
func remainingWarnings(r *plan.Reshaping) []string {
	warnings := leftOut(r)
	if r.Deferred > 0 {
		warnings = append(warnings, fmt.Sprintf("Further changes to %s were left out, because the approved plan does not cover them. For a new plan, run `%s`.",
			display.Count(r.Deferred, "queue"), r.FormatCommand()))
	}
	if r.Verb == plan.Reconcile {
		return append(warnings, describeHolds(r)...)
	}
	if short := r.View.BelowTarget(); short > 0 && len(r.Moves) == 0 {
		warnings = append(warnings, fmt.Sprintf("Below target: %s. Add nodes if there are too few, then run `requorum grow`.", display.Count(short, "queue")))
	}
	if r.Empties() && r.Node.Fenced {
		warnings = append(warnings, fmt.Sprintf("%s deletes nothing while it is fenced, so its copies stay on its disks.", display.Name(r.View.Label(r.Node.Id))))
	} else if r.Empties() && r.Node.Answer == nil {
		warnings = append(warnings, fmt.Sprintf("%s does not answer, so its copies are still on its disks, if those survive. It deletes them if it returns.", display.Name(r.View.Label(r.Node.Id))))
	}
	return warnings
}

func describeHolds(r *plan.Reshaping) []string {
	var lines []string
	for _, hold := range r.Held[:min(len(r.Held), causesShown)] {
		lines = append(lines, DescribeHold(hold))
	}
	return lines
}

// DescribeHold says for which queues Reconcile holds back, why, and until when.
func DescribeHold(hold plan.Hold) string {
	text := "Held back"
	if !hold.Until.IsZero() {
		text += " until " + hold.Until.UTC().Format(time.RFC3339)
	}
	if text += ": " + hold.Cause + "."; len(hold.Queues) > 0 {
		text += fmt.Sprintf("\n  %s: %s", display.Count(len(hold.Queues), "queue"), someNames(hold.Queues))
	}
	return text + "\n  Next: " + hold.NextStep
}

// someNames shows the first few of a list of queues.
func someNames(names []string) string {
	const few = 5
	var shown []string
	for _, name := range names[:min(len(names), few)] {
		shown = append(shown, shortName(name))
	}
	if len(names) > few {
		shown = append(shown, "…")
	}
	return strings.Join(shown, ", ")
}
