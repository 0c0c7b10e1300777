package multiraft

import (
	"time"

	"go.etcd.io/raft/v3"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// A leader that has work and says nothing for this long is presumed gone.
	leaderSilence = time.Second
	// The first wait after a campaign. It doubles, because elections by the thousand take longer.
	campaignInterval = 200 * time.Millisecond
	maxDoublings     = 3
	// With no client waiting, a replica gives up after this many campaigns and sleeps.
	maxUnaskedCampaigns = 3
	// A request waits here this long for a leader. Its sender then asks again.
	maxHoldTime = 2 * time.Second
)

// election is a replica's view of who leads, and its own efforts to.
type election struct {
	leader  api.ReplicaID
	heardAt time.Time

	// A peer with a shorter log has asked for votes, so somebody needs a leader.
	urged        bool
	doubtTicks   int
	campaigns    int
	notBefore    time.Time
	heldSince    time.Time
	catalogEpoch api.Epoch // As known when it last campaigned.
}

// holdOff leaves time for a campaign, its own or another's, to finish.
func (e *election) holdOff(h *Host) {
	wait := campaignInterval << min(e.campaigns, maxDoublings)
	e.notBefore = h.now.Add(wait + time.Duration(h.config.Random()%uint64(wait)))
}

func (e *election) noteCatalogEpoch(h *Host) {
	if !h.config.Catalog {
		e.catalogEpoch = h.config.Registry.Epoch()
	}
}

// noteLeader follows a change of role or leader in Raft.
func (in *instance) noteLeader() {
	status := in.raft.BasicStatus()
	leads := status.RaftState == raft.StateLeader
	if in.lead != nil && (!leads || in.lead.term != status.GetTerm()) {
		in.resign()
	}
	if leads && in.lead == nil {
		in.lead = newLeadership(in, status.GetTerm())
	}
	e := &in.election
	if e.leader = api.ReplicaID(status.Lead); e.leader != 0 {
		in.lagging = false
		e.campaigns, e.urged, e.notBefore = 0, false, time.Time{}
		in.host.retryBarriers()
		if len(in.held) > 0 {
			in.touch()
		}
	}
}

// otherLeader returns the leader, if it is another replica and its node is up.
func (in *instance) otherLeader() (api.Member, bool) {
	leader, known := in.address(in.election.leader)
	return leader, known && leader.Replica != in.Replica.Id && in.host.up(leader)
}

func (in *instance) leaderIsSilent() bool {
	return in.host.now.Sub(in.election.heardAt) > leaderSilence
}

func (in *instance) mayLead() bool {
	self, member := in.Replica.Members.Find(in.Replica.Id)
	return member && self.Role.Votes() && in.Progress.LastIndex > 0
}

func (in *instance) canWin() bool {
	return in.host.serving() && in.Replica.Members.Quorum(in.host.up) && !in.host.isAbstaining()
}

// isAbstaining reports whether the catalog's replica must count toward no quorum. It then sends nothing but
// requests for a read index. A response to one shows that the leader has a quorum without it, and ends that.
func (h *Host) isAbstaining() bool {
	return h.config.Catalog && !h.hasReadIndex && h.config.IsAbstaining()
}

// seekLeader finds a leader for the requests that are held, or tries to be one.
func (in *instance) seekLeader() {
	if len(in.held) == 0 {
		if in.election.urged {
			in.campaign()
		}
		return
	}
	// A sleeping leader is silent too, so it is doubted only once it has ignored a request.
	ignored := in.held[len(in.held)-1].Index > 0 && in.leaderIsSilent()
	switch leader, up := in.otherLeader(); {
	case up && (!ignored || !in.mayLead()):
		in.turnAway(wire.Redirect, []byte(api.Pack(leader)))
	case !in.mayLead():
		in.turnAway(wire.Elsewhere, nil)
	case !in.canWin():
		in.turnAway(wire.NoQuorum, nil)
	default:
		in.campaign()
	}
}

func (in *instance) campaign() {
	e := &in.election
	// Raft will not campaign over unapplied membership entries, so those go first.
	if in.host.now.Before(e.notBefore) || in.Progress.Applied < in.Progress.Commit || !in.mayLead() || !in.canWin() {
		return
	}
	e.holdOff(in.host)
	e.noteCatalogEpoch(in.host)
	e.campaigns++
	e.urged = false
	_ = in.raft.Campaign() // It never fails.
	in.touch()
}

// considerCandidate reports whether a request for a pre-vote should be answered.
// It is not while the group has a leader at work.
func (in *instance) considerCandidate(request *wire.Envelope) bool {
	if in.lead != nil {
		in.heartbeat()
		return false
	}
	if leader, up := in.otherLeader(); up && leader.Replica != request.From.Replica && !in.leaderIsSilent() {
		return false
	}
	m, progress := request.Raft, in.Progress
	behind := m.GetLogTerm() < progress.LastTerm || m.GetLogTerm() == progress.LastTerm && m.GetIndex() < progress.LastIndex
	if behind {
		in.election.urged = in.Replica.Members.Has(request.From.Replica)
	} else if in.election.campaigns == 0 {
		in.election.holdOff(in.host)
	}
	return true
}

// tickFollower reports whether the replica must stay awake.
func (in *instance) tickFollower() bool {
	e := &in.election
	receiving := in.tickIncoming()
	if len(in.held) > 0 {
		if in.host.now.Sub(e.heldSince) > maxHoldTime {
			in.turnAway(wire.Elsewhere, nil)
		}
		in.touch()
		return true
	}
	// Entries in doubt are settled now, since blocked readers and in-sync sets hang on them.
	unsettled := (e.urged || in.Progress.LastIndex > in.Progress.Applied) && e.campaigns < maxUnaskedCampaigns
	if !unsettled && !in.host.config.Catalog || !in.mayLead() {
		return receiving
	}
	if _, up := in.otherLeader(); up && !in.leaderIsSilent() {
		e.doubtTicks = 0
		return true
	}
	if e.doubtTicks++; e.doubtTicks > 2*in.rank() {
		in.campaign()
	}
	return receiving || in.canWin()
}

// rank counts the live voters that are before this one in line.
func (in *instance) rank() int {
	rank := 0
	for m := range in.Replica.Members.All() {
		if m.Replica == in.Replica.Id {
			break
		}
		if m.Role.Votes() && in.host.up(m) {
			rank++
		}
	}
	return rank
}
