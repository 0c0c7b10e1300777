package multiraft

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// A pass hashes this much, so that a large queue delays the others little.
	checksumBytesPerPass = 1 << 20
	// A background comparison fails if a member takes this much longer than twice the leader's time.
	checksumGracePeriod = 5 * time.Second
)

// backgroundCheck is the body of a Check entry whose reads are bounded by Config.ScrubBytesPerSecond.
var backgroundCheck = []byte{1}

// checksum is the hashing of one replica's state as of one entry.
type checksum struct {
	instance   *instance
	index      uint64
	cursor     *store.Cursor
	digest     *xxhash.Digest
	background bool
	startedAt  time.Time
}

func (in *instance) startChecksum(check entry) {
	h := in.host
	in.save()
	h.batch.Publish()
	// The leader of an earlier background comparison has stopped waiting for it.
	h.checksums = slices.DeleteFunc(h.checksums, func(c *checksum) bool {
		superseded := c.instance == in && c.background
		if superseded {
			h.must(c.cursor.Close())
		}
		return superseded
	})
	h.checksums = append(h.checksums, &checksum{
		instance: in, index: in.Progress.Applied, cursor: h.config.Disk.NewCursor(in.Replica.Data), digest: xxhash.New(),
		background: len(check.body) > 0, startedAt: h.now,
	})
}

// findDueChecksum returns the index of the first checksum that may read now, or -1.
func (h *Host) findDueChecksum() int {
	return slices.IndexFunc(h.checksums, func(c *checksum) bool { return !c.background || h.scrubLimiter.TokensAt(h.now) > 0 })
}

func (h *Host) advanceChecksums() {
	for budget := checksumBytesPerPass; budget > 0; {
		index := h.findDueChecksum()
		if index < 0 {
			return
		}
		c := h.checksums[index]
		chunk, last, err := c.cursor.Next(h.scratch.entry[:0], budget)
		if errors.Is(err, store.ErrDamaged) && c.instance.raft != nil {
			h.markCorrupt(c.instance.group, err.Error())
		} else if !errors.Is(err, store.ErrDamaged) {
			h.must(err)
		}
		_, _ = c.digest.Write(chunk) // It never fails.
		h.scratch.entry, budget = chunk, budget-len(chunk)-256
		for unpaid := len(chunk); c.background && unpaid > 0; unpaid -= checksumBytesPerPass {
			h.scrubLimiter.ReserveN(h.now, min(unpaid, checksumBytesPerPass)) // One reservation is at most the burst.
		}
		h.checksums = slices.Delete(h.checksums, index, index+1)
		if !last && c.instance.raft != nil {
			c.instance.usedAt = h.now            // An eviction would drop the checksum.
			h.checksums = append(h.checksums, c) // Small queues do not wait behind a large one.
			continue
		}
		h.must(c.cursor.Close())
		if c.instance.raft != nil {
			c.instance.reportSum(c)
		}
	}
}

func (in *instance) reportSum(finished *checksum) {
	now, index, sum := in.host.now, finished.index, finished.digest.Sum64()
	if in.lead != nil {
		if c := in.lead.change; c != nil && c.checking && index >= c.proofIndex {
			c.sumIndex, c.sum = index, sum
			in.lead.checksumDeadline = now.Add(now.Sub(finished.startedAt) + checksumGracePeriod)
			in.host.wake(in.group)
		}
	} else if leader, known := in.address(in.election.leader); known {
		e := in.envelope(wire.Sum, leader)
		e.Index, e.Ticket.Sequence = index, sum
		in.host.config.Network.Send(e)
	}
}

// GetMatchTime returns when a comparison last confirmed the group's replica, or 1970 if none has since the host started.
func (e Editor) GetMatchTime(id api.GroupID) time.Time {
	return time.UnixMilli(e.host.groups[id].matchMs)
}

// compareSums has every live voter take a checksum at one entry, and says what that waits for.
func (in *instance) compareSums(c *change) (waitsFor string) {
	const waitsForSums = "the replicas' checksums"
	if !c.checking {
		check := entry{op: wire.Check}
		if c.goal.Background {
			check.body = backgroundCheck
		}
		c.checking, c.proofIndex = in.propose(check), in.Progress.LastIndex+1
	}
	if c.sumIndex == 0 {
		return waitsForSums
	}
	sums := map[api.ReplicaID]uint64{in.Replica.Id: c.sum}
	for _, p := range in.lead.peers {
		switch {
		case !p.Role.Votes() || !in.reachable(p):
		case p.sumIndex == c.sumIndex:
			sums[p.Replica] = p.sum
		case c.goal.Background && in.host.now.After(in.lead.checksumDeadline):
			in.endChange(api.ChangeResult_UNAVAILABLE, fmt.Sprintf("the replica on node %s did not report its checksum", p.Node))
			return ""
		default:
			return waitsForSums
		}
	}
	other, differs := in.Replica.Members.First(func(m api.Member) bool {
		sum, reported := sums[m.Replica]
		return reported && sum != c.sum
	})
	in.announceComparison(sums, c.sumIndex, differs)
	if differs {
		in.endChange(api.ChangeResult_REFUSED, fmt.Sprintf("the copies on nodes %s and %s differ at entry %d", in.host.config.Node, other.Node, c.sumIndex))
	} else {
		in.endChange(api.ChangeResult_DONE, "")
	}
	return ""
}

// announceComparison tells each replica that reported a checksum, the leader's included, whether it agreed with
// a quorum. If they differ and no quorum agrees, nothing says which copy is right, and all stay in service.
func (in *instance) announceComparison(sums map[api.ReplicaID]uint64, index uint64, differs bool) {
	members := in.Replica.Members
	hasSum := func(m api.Member, expected uint64) bool {
		sum, reported := sums[m.Replica]
		return reported && sum == expected
	}
	reference, decided := members.First(func(candidate api.Member) bool {
		sum, reported := sums[candidate.Replica]
		return reported && (!differs || members.Quorum(func(m api.Member) bool { return hasSum(m, sum) }))
	})
	for member := range members.All() {
		if _, reported := sums[member.Replica]; !reported || !decided {
			continue
		}
		e := in.envelope(wire.SumMismatch, member)
		if hasSum(member, sums[reference.Replica]) {
			e.Kind = wire.SumMatch
		}
		e.Index = index
		in.host.config.Network.Send(e)
	}
}
