package api

import (
	"encoding/binary"
	"iter"
)

// Role is a member's part in its group.
type Role byte

// Incoming and Outgoing exist only in a joint configuration, where they vote
// in the new half and in the old half. A Voter votes in both.
const (
	Voter Role = iota + 1
	Learner
	Incoming
	Outgoing
)

// Votes reports whether the role has a vote in either half.
func (r Role) Votes() bool { return r != Learner }

// Member is a replica and its place.
type Member struct {
	Replica ReplicaID
	Node    NodeID
	Store   StoreID
	Role    Role
}

// Members is a group's configuration, packed because a node holds 100,000 of
// them and a survey sends each. Of the live voters, the first is asked to lead.
type Members string

const memberSize = 25

// Pack makes a configuration of the members, in that order.
func Pack(members ...Member) Members {
	packed := make([]byte, 0, len(members)*memberSize)
	for _, m := range members {
		packed = binary.BigEndian.AppendUint64(packed, uint64(m.Replica))
		packed = binary.BigEndian.AppendUint64(packed, uint64(m.Node))
		packed = binary.BigEndian.AppendUint64(packed, uint64(m.Store))
		packed = append(packed, byte(m.Role))
	}
	return Members(packed)
}

// Len counts the members, learners included.
func (ms Members) Len() int { return len(ms) / memberSize }

// At returns member i.
func (ms Members) At(i int) Member {
	b := []byte(ms[i*memberSize : (i+1)*memberSize])
	return Member{
		Replica: ReplicaID(binary.BigEndian.Uint64(b)),
		Node:    NodeID(binary.BigEndian.Uint64(b[8:])),
		Store:   StoreID(binary.BigEndian.Uint64(b[16:])),
		Role:    Role(b[24]),
	}
}

// All yields the members in order.
func (ms Members) All() iter.Seq[Member] {
	return func(yield func(Member) bool) {
		for i := range ms.Len() {
			if !yield(ms.At(i)) {
				return
			}
		}
	}
}

// First returns the first member that matches.
func (ms Members) First(matches func(Member) bool) (Member, bool) {
	for m := range ms.All() {
		if matches(m) {
			return m, true
		}
	}
	return Member{}, false
}

// Find returns the member with that ID.
func (ms Members) Find(id ReplicaID) (Member, bool) {
	return ms.First(func(m Member) bool { return m.Replica == id })
}

// Has reports whether the replica is a member.
func (ms Members) Has(id ReplicaID) bool {
	_, found := ms.Find(id)
	return found
}

// On returns the first member on that node.
func (ms Members) On(node NodeID) (Member, bool) {
	return ms.First(func(m Member) bool { return m.Node == node })
}

// Joint reports whether the group is halfway through a swap.
func (ms Members) Joint() bool {
	_, found := ms.First(func(m Member) bool { return m.Role == Incoming || m.Role == Outgoing })
	return found
}

// Voters lists the members that vote in either half.
func (ms Members) Voters() []ReplicaID {
	voters := make([]ReplicaID, 0, ms.Len())
	for m := range ms.All() {
		if m.Role.Votes() {
			voters = append(voters, m.Replica)
		}
	}
	return voters
}

// Quorum reports whether the members that count are a majority of both halves.
func (ms Members) Quorum(counts func(Member) bool) bool {
	var before, after int // Those that count, less those that do not.
	for m := range ms.All() {
		if !m.Role.Votes() {
			continue
		}
		vote := -1
		if counts(m) {
			vote = 1
		}
		if m.Role != Incoming {
			before += vote
		}
		if m.Role != Outgoing {
			after += vote
		}
	}
	return before > 0 && after > 0
}
