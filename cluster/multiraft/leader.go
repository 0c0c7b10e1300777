package multiraft

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// A member whose node is up, yet which has ignored this many ticks, counts as down.
	maxSilentTicks = 50
	// Appends make heartbeats needless, but for one in this many ticks.
	busyHeartbeatTicks = 3
	// A handover that takes longer than this is abandoned.
	handOverTicks = 10
)

// leadership is what a replica knows for one term as leader.
type leadership struct {
	term uint64
	// The first entry of this term, once it is applied. Nothing is accepted before.
	firstIndex uint64
	since      time.Time

	peers   []*peer
	waiters []*waiter
	set     inSyncSet
	change  *change
	// checksumDeadline ends a background comparison's wait for the other members' checksums.
	checksumDeadline time.Time
	// When each node last asked for a read index.
	readAt map[api.NodeID]time.Time

	ticks int
	// Raft gives up a handover after enough heartbeats, so they go on until this tick.
	handOverTick int
}

// peer is another member, as its leader sees it.
type peer struct {
	api.Member
	match, commit uint64
	silentTicks   int
	absent        bool
	// Answers wait for it from now on, and it joins the in-sync set once it holds this index.
	joinsAt  uint64
	transfer *transfer
	copied   uint64
	// Its latest checksum.
	sumIndex, sum uint64
}

func newLeadership(in *instance, term uint64) *leadership {
	l := &leadership{term: term, since: in.host.now}
	l.set.catalogEpoch = in.election.catalogEpoch
	l.track(in)
	return l
}

// track brings the peers in line with the configuration.
func (l *leadership) track(in *instance) {
	var peers []*peer
	for m := range in.Replica.Members.All() {
		if m.Replica == in.Replica.Id {
			continue
		}
		p := l.peer(m.Replica)
		if p == nil {
			p = &peer{Member: m}
			in.invite(p)
		}
		p.Member = m
		peers = append(peers, p)
	}
	for _, p := range l.peers {
		if p.transfer != nil && !slices.Contains(peers, p) {
			p.transfer.finish(in.host)
		}
	}
	l.peers = peers
}

// peer may be called on a replica that does not lead.
func (l *leadership) peer(id api.ReplicaID) *peer {
	if l != nil {
		for _, p := range l.peers {
			if p.Replica == id {
				return p
			}
		}
	}
	return nil
}

// routine reports whether the leader has nothing on its mind but requests.
func (l *leadership) routine(in *instance) bool {
	return l.change == nil && l.set.configIndex == in.Replica.ConfigIndex && !in.Replica.Members.Joint() && !in.host.config.Catalog
}

// invite creates a learner that has not been heard from. A voter is never
// invited: one that is missing may have voted and forgotten.
func (in *instance) invite(p *peer) {
	if p.Role != api.Learner || p.match > 0 || p.transfer != nil {
		return
	}
	r := in.Replica
	e := in.envelope(wire.Invite, p.Member)
	e.Body = in.host.marshal(&api.Replica{
		Group: r.Group, Id: p.Replica, Name: r.Name, Kind: r.Kind, CreatedMs: r.CreatedMs,
		Epoch: r.Epoch, ConfigIndex: r.ConfigIndex, Members: r.Members,
	})
	in.host.config.Network.Send(e)
}

func (h *Host) marshal(message proto.Message) []byte {
	data, err := proto.Marshal(message)
	h.must(err)
	return data
}

func (in *instance) takeOffice() {
	in.lead.firstIndex = in.Progress.Applied
	in.lead.set.start(in)
	in.host.retryBarriers()
	in.touch()
}

// resign tells those who wait on the leader that the outcome is open.
func (in *instance) resign() {
	l := in.lead
	if l == nil {
		return
	}
	in.lead = nil
	for _, w := range l.waiters {
		in.host.config.Network.Send(w.request.Respond(wire.Interrupted, nil))
	}
	if l.change != nil && l.change.request != nil {
		in.held = append(in.held, l.change.request)
		in.election.heldSince = in.host.now
		in.touch()
	}
	for _, p := range l.peers {
		if p.transfer != nil {
			p.transfer.finish(in.host)
		}
	}
}

func (in *instance) stepDown() {
	in.restart()
	in.touch()
}

func (in *instance) hearPeer(p *peer, e *wire.Envelope) {
	if p.absent = e.Kind == wire.Absent; p.absent {
		return
	}
	p.silentTicks = 0
	switch e.Kind {
	case wire.Raft:
		p.commit = max(p.commit, e.Index)
		if e.Raft.GetType() == raftpb.MsgAppResp && !e.Raft.GetReject() {
			p.match = max(p.match, e.Raft.GetIndex())
		}
	case wire.ChunkTaken:
		in.chunkTaken(p, e.Ticket)
	case wire.Sum:
		p.sumIndex, p.sum = e.Index, e.Ticket.Sequence
	default:
	}
}

func (in *instance) reachable(p *peer) bool {
	return !p.absent && p.silentTicks <= maxSilentTicks && in.host.up(p.Member)
}

// alive is reachable for any member, this one or a future one too.
func (in *instance) alive(m api.Member) bool {
	if p := in.lead.peer(m.Replica); p != nil {
		return in.reachable(p)
	}
	return in.host.up(m)
}

// holds reports whether a member has the entry on its disk.
func (in *instance) holds(id api.ReplicaID, index uint64) bool {
	p := in.lead.peer(id)
	return id == in.Replica.Id || p != nil && p.match >= index
}

// direct is the leader's turn in a pass.
func (in *instance) direct() {
	if in.lead.firstIndex == 0 {
		return
	}
	if !in.host.config.Catalog && in.lead.set.catalogEpoch != in.host.config.Registry.Epoch() {
		in.stepDown()
		return
	}
	in.proposeHeld()
	busy := in.lead.change != nil
	if in.pursueChange(); busy && in.lead.change == nil {
		in.proposeHeld() // Another change may have waited for that one.
		in.pursueChange()
	}
	in.maintainSet()
	in.releaseAnswers()
	in.raiseFloor()
}

// raiseFloor finds how much of the log no member will ask for.
func (in *instance) raiseFloor() {
	floor := in.Progress.Applied
	for _, p := range in.lead.peers {
		switch size := in.Progress.LogBytes; {
		case p.match >= floor || size > maxLogBytes:
		case p.transfer != nil && p.transfer.header != nil:
			floor = min(floor, p.transfer.header.Progress.Applied)
		case size <= maxLogBytesForAbsent || in.reachable(p):
			floor = p.match
		}
	}
	in.floor = floor
}

// tickLeader reports whether the leader must stay awake.
func (in *instance) tickLeader() bool {
	l := in.lead
	if in.settled() && !in.host.config.Catalog {
		in.lagging = slices.ContainsFunc(l.peers, func(p *peer) bool { return p.match < in.Progress.LastIndex })
		return false
	}
	if !in.host.serving() || !in.Replica.Members.Quorum(in.alive) {
		in.stepDown()
		return true
	}
	l.ticks++
	l.set.tick(in)
	if in.tickPeers() || in.host.config.Catalog || l.ticks < l.handOverTick {
		in.heartbeat()
	}
	in.touch()
	return true
}

// tickPeers reports whether a heartbeat is due. Only a member that lacks
// something needs one, and less often the longer it says nothing, so that
// thousands of groups at work cannot bury a slow node in heartbeats.
func (in *instance) tickPeers() (due bool) {
	l := in.lead
	for _, p := range l.peers {
		in.tickTransfer(p)
		if !in.host.up(p.Member) || p.transfer != nil || p.commit >= in.Progress.LastIndex {
			p.silentTicks = 0
			continue
		}
		p.silentTicks++
		due = due || p.silentTicks == 2 || p.silentTicks%4 == 0 || p.silentTicks == 1 && l.routine(in) && l.ticks%busyHeartbeatTicks == 0
	}
	return due
}

func (in *instance) heartbeat() {
	for _, p := range in.lead.peers {
		if in.host.up(p.Member) {
			in.invite(p)
		}
	}
	in.raft.Tick()
}

// settled reports whether every live member knows all that there is to know.
func (in *instance) settled() bool {
	l, progress := in.lead, in.Progress
	if len(in.held)+len(l.waiters) > 0 || l.ticks < l.handOverTick || progress.Applied < progress.LastIndex || !l.routine(in) || !in.setIsFull() {
		return false
	}
	return !slices.ContainsFunc(l.peers, func(p *peer) bool { return p.commit < progress.LastIndex && in.reachable(p) })
}
