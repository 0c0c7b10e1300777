package plan

import (
	"cmp"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/requorum/requorum/cluster/api"
)

// Step is a change to one queue's members, with what is needed to order and report it.
type Step struct {
	Name   string
	Change *api.Change
	// Via is the node to ask: that of the first live voter, which is likely to lead.
	Via api.NodeID
	// Margin is how many more voters the queue can lose and keep its quorum.
	Margin int
	// Bytes is about how much its newcomers have to copy.
	Bytes uint64
}

// Failure says why one queue was not dealt with.
type Failure struct {
	Queue    string `json:"queue"`
	Cause    string `json:"cause"`
	NextStep string `json:"next_step"`
}

// NewStep makes a step that only wakes the queue. The caller adds to its Change.
func (v *View) NewStep(g *Group) Step {
	step := Step{Name: g.Queue.Name, Change: &api.Change{Group: g.Queue.Id, Epoch: g.Epoch, ConfigIndex: g.ConfigIndex}}
	voters, live := 0, 0
	for member := range g.Members.All() {
		if !member.Role.Votes() {
			continue
		}
		if voters++; v.Condition(g, member) <= Starting {
			live++
			step.Via = cmp.Or(step.Via, member.Node)
		}
	}
	step.Margin = live - (voters/2 + 1)
	return step
}

// Batches cuts steps into batches that one node can take, the most exposed queues first.
func Batches(steps []Step, size int) [][]Step {
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Or(cmp.Compare(a.Margin, b.Margin), cmp.Compare(a.Via, b.Via)) })
	type turn struct {
		number int
		steps  []Step
	}
	var turns []turn
	for len(steps) > 0 {
		end := slices.IndexFunc(steps, func(s Step) bool { return s.Margin != steps[0].Margin || s.Via != steps[0].Via })
		if end < 0 {
			end = len(steps)
		}
		for number, batch := range slices.Collect(slices.Chunk(steps[:end], size)) {
			turns = append(turns, turn{number, batch})
		}
		steps = steps[end:]
	}
	// Nodes take turns, so that batches in flight together go to different ones.
	slices.SortStableFunc(turns, func(a, b turn) int {
		return cmp.Or(cmp.Compare(a.steps[0].Margin, b.steps[0].Margin), cmp.Compare(a.number, b.number))
	})
	batches := make([][]Step, len(turns))
	for i := range turns {
		batches[i] = turns[i].steps
	}
	return batches
}

// Placer places replicas on the usable nodes, given the seats that each store has now.
func (v *View) Placer() *Placer {
	load := map[api.StoreID]int{}
	for i := range v.Groups {
		for member := range v.Groups[i].Members.All() {
			load[member.Store]++
		}
	}
	// A node whose last store has failed may be unable to tell the catalog.
	return NewPlacer(v.Head, func(id api.NodeID) bool { return v.Usable(id) && len(v.byID[id].working) > 0 }, load)
}

// SetIsFull reports whether every live voter is in the in-sync set, if the queue keeps one.
func (v *View) SetIsFull(g *Group) bool {
	_, missing := g.Members.First(func(m api.Member) bool {
		return m.Role.Votes() && !slices.Contains(g.Queue.InSync, m.Replica) && v.Condition(g, m) <= Starting
	})
	return !missing || !v.Head.KeepsInSync(g.Queue.Name)
}

// Text makes a queue's name fit for JSON, which cannot carry invalid UTF-8: such a name is quoted, with escapes.
func Text(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return strconv.Quote(name)
}
