package multiraft

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// A change that takes longer than this is reported as pending, and asked for again.
	changeReportInterval = 500 * time.Millisecond
	// A leader drops a change that nobody has asked about for this long.
	changeLifetime = 10 * time.Second
)

// change is the one goal that a leader is working toward.
type change struct {
	goal    *api.Change
	request *wire.Envelope // Nil between a report and the next asking.
	askedAt time.Time
	// It has been found to fit the group, and has steps left to take.
	vetted, reconfiguring bool
	// An entry has been proposed for its sake, at or after proofIndex, which proves that the group commits.
	proposed   bool
	proofIndex uint64
	// The entry at which all members take their checksum, and this one's own.
	checking      bool
	sumIndex, sum uint64
}

func reshapes(goal *api.Change) bool { return goal.Add != "" || len(goal.Remove) > 0 }

func sameGoal(a, b *api.Change) bool {
	return a.Add == b.Add && slices.Equal(a.Remove, b.Remove) && a.Leader == b.Leader && a.Verify == b.Verify
}

// acceptChange takes on a request for a change, or refuses it. It reports false
// if the request should be held for now.
func (in *instance) acceptChange(request *wire.Envelope) bool {
	goal := &api.Change{}
	if err := proto.Unmarshal(request.Body, goal); err != nil {
		in.report(request, api.ChangeResult_REFUSED, err.Error())
		return true
	}
	switch current := in.lead.change; {
	case goal.Epoch != in.Replica.Epoch:
		in.report(request, api.ChangeResult_STALE, fmt.Sprintf("it was planned on epoch %d, and the group is in epoch %d", goal.Epoch.Count(), in.Replica.Epoch.Count()))
		return true
	case current == nil:
	case sameGoal(current.goal, goal):
		if current.request != nil && !sameRequest(current.request, request) {
			return false // Two callers want the same, and take turns to hear of it.
		}
		current.goal.BytesPerSecond, current.request, current.askedAt = goal.BytesPerSecond, request, in.host.now
		return true
	case in.onlyDropsLearners(goal):
		in.endChange(api.ChangeResult_STALE, "it was cancelled")
	case current.reconfiguring:
		in.report(request, api.ChangeResult_BUSY, "another membership change is in progress")
		return true
	case current.request != nil:
		return false // The current one changes no members, and reports soon.
	}
	in.lead.change = &change{goal: goal, request: request, askedAt: in.host.now, reconfiguring: reshapes(goal)}
	// A member that was given up may be back, and Raft sends it nothing until it has answered a heartbeat.
	if slices.ContainsFunc(in.lead.peers, func(p *peer) bool { return in.host.up(p.Member) && !in.reachable(p) }) {
		in.heartbeat()
	}
	return true
}

func (in *instance) onlyDropsLearners(goal *api.Change) bool {
	return goal.Add == "" && len(goal.Remove) > 0 && !slices.ContainsFunc(goal.Remove, func(id api.ReplicaID) bool {
		m, _ := in.Replica.Members.Find(id)
		return m.Role != api.Learner
	})
}

func (in *instance) report(request *wire.Envelope, outcome api.ChangeResult_Outcome, cause string) {
	result := &api.ChangeResult{Outcome: outcome, Cause: cause, ConfigIndex: in.Replica.ConfigIndex, Members: in.Replica.Members}
	for _, p := range in.lead.peers {
		result.CopiedBytes += p.copied
	}
	in.host.config.Network.Send(request.Respond(wire.Done, in.host.marshal(result)))
}

// endChange reports the outcome. If nobody is asking just now, they find it out again when they do.
func (in *instance) endChange(outcome api.ChangeResult_Outcome, cause string) {
	if request := in.lead.change.request; request != nil {
		in.report(request, outcome, cause)
	}
	in.lead.change = nil
}

// pursueChange takes the next step toward the goal, if one can be taken.
func (in *instance) pursueChange() {
	c := in.lead.change
	waitsFor := "a membership entry to commit"
	switch {
	case len(in.Progress.PendingChanges) > 0:
	case in.Replica.Members.Joint():
		in.finishJoint()
	case c != nil && c.reconfiguring:
		waitsFor = in.reshape(c)
	case c != nil:
		waitsFor = in.confirm(c)
	}
	switch now := in.host.now; {
	case c == nil || in.lead.change != c:
	case c.request != nil && now.Sub(c.askedAt) > changeReportInterval:
		in.report(c.request, api.ChangeResult_PENDING, "the leader waits for "+waitsFor)
		c.request = nil
	case now.Sub(c.askedAt) > changeLifetime:
		in.lead.change = nil
	}
}

// confirm sees that the group works as it now is, and says what that waits for.
func (in *instance) confirm(c *change) (waitsFor string) {
	if c.goal.Leader != 0 && c.goal.Leader != in.Replica.Id {
		if wanted, _ := in.Replica.Members.Find(c.goal.Leader); !in.handOverWithin(api.Pack(wanted)) {
			in.endChange(api.ChangeResult_REFUSED, "the replica that was to lead is not a live voter")
		}
		return "another member to take over as leader"
	}
	// After a deep sleep the first member leads, so a choice of leader lasts only if it comes first.
	if members := in.Replica.Members; c.goal.Leader != 0 && members.At(0).Replica != c.goal.Leader {
		in.reconfigure(withFirst(members, c.goal.Leader))
		return "a membership entry to commit"
	}
	if !c.proposed && !c.goal.Verify {
		c.proposed = in.propose(entry{op: wire.Read})
		c.proofIndex = in.Progress.LastIndex + 1
	}
	if !in.setIsFull() {
		return "every live voter to be in sync"
	}
	if c.goal.Verify {
		return in.compareSums(c)
	}
	if !c.proposed || in.Progress.Applied < c.proofIndex {
		return "an entry to commit"
	}
	in.endChange(api.ChangeResult_DONE, "")
	return ""
}
