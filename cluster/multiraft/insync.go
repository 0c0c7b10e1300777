package multiraft

import (
	"errors"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
)

const (
	// A replica that has held up an answer for this long is dropped from the set.
	maxLag = time.Second
	// A new leader waits this long for all its live voters, to need one update instead of two.
	firstUpdateGrace = 250 * time.Millisecond
)

// inSyncSet is a leader's side of the promise that every replica in the
// catalog's set holds everything that any client was told.
type inSyncSet struct {
	catalogEpoch api.Epoch
	kept         bool // False under the policy "ack: quorum".
	startedAt    time.Time
	// The commit index at the last tick. A voter that holds it is worth waiting for.
	recentCommit uint64

	// The last confirmed set, and all in any update sent since. The catalog
	// may have any of them, so answers wait for them all.
	listed   []api.ReplicaID
	sequence uint64
	inFlight bool
	unsure   bool // The last update may or may not have been committed.
	// After two failures, which may come at once, the next update waits for a tick.
	resting bool
	// Of the last confirmed update. 0 until there is one in this term.
	configIndex uint64
}

func (s *inSyncSet) start(in *instance) {
	s.startedAt = in.host.now
	s.tick(in)
}

func (s *inSyncSet) tick(in *instance) {
	s.recentCommit, s.resting = in.Progress.Commit, false
	s.kept = in.keepsSet()
}

func (in *instance) keepsSet() bool {
	return !in.host.config.Catalog && in.host.config.Registry.KeepsInSync(in.Replica.Name)
}

// heldInSync reports whether a client may be told of the entry.
func (in *instance) heldInSync(index uint64) bool {
	if in.host.config.Catalog {
		return true
	}
	l := in.lead
	return l.set.configIndex != 0 &&
		!slices.ContainsFunc(l.set.listed, func(id api.ReplicaID) bool { return !in.holds(id, index) }) &&
		!slices.ContainsFunc(l.peers, func(p *peer) bool { return p.joinsAt != 0 && p.match < index })
}

// stalls reports whether the oldest answer has waited too long for this peer.
func (in *instance) stalls(p *peer) bool {
	if len(in.lead.waiters) == 0 {
		return false
	}
	oldest := in.lead.waiters[0]
	return oldest.response != nil && p.match < oldest.index && in.host.now.Sub(oldest.since) > maxLag
}

// chooseSet appends the set as it should be now, and reports whether a live voter is left out.
//
// Under load the slowest voter may never hold the commit index of the moment.
// So answers first start to wait for it, and it is added once it holds the
// commit index of that time, which covers all that was told without it.
func (in *instance) chooseSet(set []api.ReplicaID) (chosen []api.ReplicaID, short bool) {
	s := &in.lead.set
	if s.kept {
		set = append(set, in.Replica.Id)
	}
	for _, p := range in.lead.peers {
		if !s.kept || !p.Role.Votes() || !in.reachable(p) || in.stalls(p) {
			p.joinsAt = 0
			continue
		}
		listed := slices.Contains(s.listed, p.Replica)
		if !listed && p.joinsAt == 0 && p.match >= s.recentCommit {
			p.joinsAt = in.Progress.Commit
		}
		if listed || p.joinsAt != 0 && p.match >= p.joinsAt {
			set = append(set, p.Replica)
		} else {
			short = true
		}
	}
	return set, short
}

func (s *inSyncSet) confirms(set []api.ReplicaID, configIndex uint64) bool {
	return !s.inFlight && !s.unsure && s.configIndex == configIndex && len(set) == len(s.listed) &&
		!slices.ContainsFunc(set, func(id api.ReplicaID) bool { return !slices.Contains(s.listed, id) })
}

// setIsFull reports whether the catalog has the current members, with every live voter in sync.
func (in *instance) setIsFull() bool {
	if in.host.config.Catalog {
		return true
	}
	s := &in.lead.set
	if s.configIndex == 0 {
		return false
	}
	s.kept = in.keepsSet()
	var room [8]api.ReplicaID
	set, short := in.chooseSet(room[:0])
	return !short && s.confirms(set, in.Replica.ConfigIndex)
}

// maintainSet tells the catalog when the set or the members have changed.
func (in *instance) maintainSet() {
	l, s := in.lead, &in.lead.set
	if in.host.config.Catalog || s.inFlight || s.resting {
		return
	}
	var room [8]api.ReplicaID
	set, short := in.chooseSet(room[:0])
	if s.confirms(set, in.Replica.ConfigIndex) || short && s.sequence == 0 && in.host.now.Sub(s.startedAt) < firstUpdateGrace {
		return
	}
	// Halfway through a change there is more to come, and no need to tell unless answers depend on it.
	if l.change != nil && l.change.reconfiguring && len(l.waiters) == 0 {
		return
	}
	s.sequence++
	s.inFlight = true
	for _, id := range set {
		if !slices.Contains(s.listed, id) {
			s.listed = append(s.listed, id)
		}
		if p := l.peer(id); p != nil {
			p.joinsAt = 0
		}
	}
	update := &api.SetUpdate{
		Queue: in.Replica.Group, Epoch: in.Replica.Epoch, Term: l.term, Sequence: s.sequence, CatalogEpoch: s.catalogEpoch,
		InSync: slices.Clone(set), ConfigIndex: in.Replica.ConfigIndex, Members: in.Replica.Members,
	}
	in.host.config.Registry.UpdateSet(update, func(err error) {
		in.host.inbox.post(func() {
			if in.lead == l {
				in.host.wake(in.group).setUpdated(update, err)
			}
		})
	})
}

func (in *instance) setUpdated(update *api.SetUpdate, err error) {
	s := &in.lead.set
	s.inFlight, s.unsure, s.resting = false, err != nil, err != nil && s.unsure
	switch {
	case err == nil:
		s.listed, s.configIndex = slices.Clone(update.InSync), update.ConfigIndex
	case errors.Is(err, ErrSetRefused):
		in.stepDown()
		in.election.campaigns++
		in.election.holdOff(in.host)
	}
}
