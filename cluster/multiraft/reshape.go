package multiraft

import (
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// finishJoint leaves a joint configuration, whoever entered it.
func (in *instance) finishJoint() {
	next := leaveJoint(in.Replica.Members)
	if next.Has(in.Replica.Id) {
		in.reconfigure(next)
	} else {
		in.handOverWithin(next)
	}
}

// reshape takes one step with the members, and says what the change then waits for.
func (in *instance) reshape(c *change) (waitsFor string) {
	members, goal := in.Replica.Members, c.goal
	final := in.finalMembers(goal)
	if final == members {
		c.reconfiguring = false
		return in.confirm(c)
	}
	if outcome, cause := in.vet(c, final); cause != "" {
		in.endChange(outcome, cause)
		return ""
	}
	next := learnerStep(members, final)
	if next == members {
		if next, waitsFor = in.voterStep(final); waitsFor != "" {
			return waitsFor
		}
	}
	in.reconfigure(next)
	c.proposed = true
	return "a membership entry to commit"
}

// finalMembers is the configuration that the goal asks for. Only the catalog keeps learners.
func (in *instance) finalMembers(goal *api.Change) api.Members {
	all := in.Replica.Members
	for m := range goal.Add.All() {
		if !all.Has(m.Replica) {
			m.Role = api.Learner
			all += api.Pack(m)
		}
	}
	return recast(all, func(m api.Member) api.Role {
		if slices.Contains(goal.Remove, m.Replica) {
			return 0
		}
		if added, ok := goal.Add.Find(m.Replica); ok && (added.Role != api.Learner || !in.host.config.Catalog) {
			return api.Voter
		}
		return m.Role
	})
}

// vet says why the goal must be given up, if it must.
func (in *instance) vet(c *change, final api.Members) (api.ChangeResult_Outcome, string) {
	replica, goal := in.Replica, c.goal
	_, begun := goal.Add.First(func(m api.Member) bool { return replica.Members.Has(m.Replica) })
	// The catalog does not know the index of a forced configuration until its leader says.
	forced := goal.ConfigIndex == 0 && replica.ConfigIndex == replica.ForcedIndex
	miscounted := goal.Voters != 0 && int(goal.Voters) != len(final.Voters())
	if miscounted || !c.vetted && !begun && !forced && goal.ConfigIndex != replica.ConfigIndex {
		return api.ChangeResult_STALE, "the members have changed since it was planned"
	}
	if m, isUp := replica.Members.First(func(m api.Member) bool { return slices.Contains(goal.PresumedDown, m.Replica) && in.alive(m) }); isUp {
		return api.ChangeResult_STALE, fmt.Sprintf("its replica on node %s was to be removed because that node was down, but it is up again", m.Node)
	}
	c.vetted = true
	for m := range final.All() {
		if first, _ := final.On(m.Node); first != m && (goal.Add.Has(m.Replica) || goal.Add.Has(first.Replica)) {
			return api.ChangeResult_REFUSED, fmt.Sprintf("node %s would hold two of its replicas", m.Node)
		}
		if m.Replica == 0 || goal.Add.Has(m.Replica) && !in.host.up(m) {
			return api.ChangeResult_REFUSED, fmt.Sprintf("node %s, which was to get a replica, is down", m.Node)
		}
	}
	if !final.Quorum(func(m api.Member) bool { return goal.Add.Has(m.Replica) || in.alive(m) }) {
		return api.ChangeResult_REFUSED, "it would leave the group without a live quorum; add a voter first"
	}
	return api.ChangeResult_UNSET, ""
}

// learnerStep drops one unwanted learner, or else adds one newcomer as a learner.
func learnerStep(members, final api.Members) api.Members {
	if unwanted, ok := members.First(func(m api.Member) bool { return m.Role == api.Learner && !final.Has(m.Replica) }); ok {
		return recast(members, func(m api.Member) api.Role {
			if m == unwanted {
				return 0
			}
			return m.Role
		})
	}
	if newcomer, ok := final.First(func(m api.Member) bool { return !members.Has(m.Replica) }); ok {
		newcomer.Role = api.Learner
		return members + api.Pack(newcomer)
	}
	return members
}

// voterStep promotes and removes, or says what must happen first.
func (in *instance) voterStep(final api.Members) (next api.Members, waitsFor string) {
	members, changes := in.Replica.Members, 0
	caughtUp := func(m api.Member) bool { return in.alive(m) && in.holds(m.Replica, in.lead.set.recentCommit) }
	leaving := !final.Has(in.Replica.Id)
	if leaving && in.handOverWithin(recast(members, func(m api.Member) api.Role { return roleIn(final, m) })) {
		return "", "another member to take over as leader"
	}
	next = recast(members, func(m api.Member) api.Role {
		switch after, stays := final.Find(m.Replica); {
		case !stays && !leaving: // A leader that nobody can take over from promotes first.
			changes++
			return api.Outgoing
		case stays && after.Role != m.Role:
			changes++
			return api.Incoming
		default:
			return m.Role
		}
	})
	if _, late := next.First(func(m api.Member) bool { return m.Role == api.Incoming && !caughtUp(m) }); late {
		return "", "a new replica to catch up"
	}
	if changes == 1 {
		next = leaveJoint(next)
	}
	if changes == 0 || !next.Quorum(caughtUp) {
		return "", "the voters that stay to catch up"
	}
	return next, ""
}

// roleIn is a member's present role if it stays, and otherwise 0.
func roleIn(final api.Members, m api.Member) api.Role {
	if final.Has(m.Replica) {
		return m.Role
	}
	return 0
}

// handOverWithin asks the most advanced live voter among members to lead. It reports false if there is none.
func (in *instance) handOverWithin(members api.Members) bool {
	var best *peer
	for _, p := range in.lead.peers {
		if m, ok := members.Find(p.Replica); ok && m.Role.Votes() && in.reachable(p) && (best == nil || p.match > best.match) {
			best = p
		}
	}
	// A member that has yet to apply its own promotion would ignore the order.
	if best != nil && best.commit >= in.Replica.ConfigIndex {
		in.raft.TransferLeader(uint64(best.Replica))
		in.lead.handOverTick = in.lead.ticks + handOverTicks + 2
	}
	return best != nil
}
