package plan

import (
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// fingerprintBucketCount trades the size of a Fingerprint against the number of queues that share a checksum.
const fingerprintBucketCount = 32

// Fingerprint is what a workflow's history keeps of a plan. Its size is constant, and it outlives the run store.
type Fingerprint struct {
	Digest string `json:"digest,omitempty"`
	// NewestQueueMs is the creation time of the newest queue that the plan saw.
	NewestQueueMs int64 `json:"newest_queue_ms,omitempty"`
	// VoterChecksums has, for each bucket of those queues, a checksum of the voter count that the plan leaves
	// each with. Executing part of the plan does not change it. Only a plan that empties a node has any.
	VoterChecksums []uint64 `json:"voter_checksums,omitempty"`
}

// ApprovedPlan is the plan that an operator approved for a run.
type ApprovedPlan struct {
	Fingerprint
	// Changes has its change to each queue. It is nil if the run store has lost them.
	Changes map[api.GroupID]*api.Change
}

// ComputeFingerprint summarizes the plan for later calls of RestrictTo.
func (r *Reshaping) ComputeFingerprint() Fingerprint {
	fingerprint := Fingerprint{Digest: r.Digest()}
	if r.Empties() {
		for i := range r.View.Groups {
			fingerprint.NewestQueueMs = max(fingerprint.NewestQueueMs, r.View.Groups[i].Queue.CreatedMs)
		}
		fingerprint.VoterChecksums = r.computeVoterChecksums(fingerprint.NewestQueueMs)
	}
	return fingerprint
}

func (r *Reshaping) computeVoterChecksums(newestQueueMs int64) []uint64 {
	plannedCounts := make(map[api.GroupID]int, len(r.Moves))
	for i := range r.Moves {
		plannedCounts[r.Moves[i].Change.Group] = int(r.Moves[i].Change.Voters)
	}
	checksums := make([]uint64, fingerprintBucketCount)
	for i := range r.View.Groups {
		g := &r.View.Groups[i]
		if g.Queue.CreatedMs > newestQueueMs {
			continue
		}
		voterCount, isPlanned := plannedCounts[g.Queue.Id]
		if !isPlanned {
			voterCount = countVoters(g.Members)
		}
		// Queue IDs are random, so differences in several queues do not cancel out.
		checksums[getBucket(g.Queue.Id)] += uint64(g.Queue.Id) * uint64(voterCount)
	}
	return checksums
}

// getBucket skips the low bits of an ID, which are not all random.
func getBucket(id api.GroupID) int { return int(id >> 2 % fingerprintBucketCount) }

// countVoters counts the voters that remain once a joint configuration, if there is one, has ended.
func countVoters(members api.Members) (voterCount int) {
	for member := range members.All() {
		if member.Role == api.Voter || member.Role == api.Incoming {
			voterCount++
		}
	}
	return voterCount
}

// RestrictTo reduces a run's later plan to what its approved plan covers. A move is covered unless it
//   - removes a live voter that the approved plan did not name, or
//   - lowers a queue's voter count, to below the approved one or in a queue that the approved plan did not change.
//
// A plan that empties a node names every replica on it. The other moves go to Refused, or are counted in Deferred.
func (r *Reshaping) RestrictTo(approved *ApprovedPlan) {
	if r.Digest() == approved.Digest {
		return
	}
	if approved.Changes != nil {
		r.replanWithin(approved)
	}
	var checksums []uint64
	if approved.Changes == nil && len(approved.VoterChecksums) == fingerprintBucketCount {
		checksums = r.computeVoterChecksums(approved.NewestQueueMs)
	}
	r.Moves = slices.DeleteFunc(r.Moves, func(move Move) bool {
		if r.isRemovalApproved(approved, &move) && isVoterCountApproved(approved, &move, checksums) {
			return false
		}
		r.rejectMove(approved, &move)
		return true
	})
}

// replanWithin plans again for the orders that choose which voters go, since their choice may now differ from the approved one.
func (r *Reshaping) replanWithin(approved *ApprovedPlan) {
	again := &Reshaping{View: r.View, Verb: r.Verb, Order: r.Order, placer: r.View.Placer(), random: r.random, approved: approved}
	switch {
	case r.Order.ToTarget:
		again.trim()
	case r.Verb == Rebalance:
		again.balance()
		if len(again.Moves) == 0 {
			again.Deferred = len(r.Moves)
		}
	default:
		return
	}
	*r = *again
}

// namesReplica reports whether the plan removes that replica. A nil plan restricts nothing, so it names all.
func (a *ApprovedPlan) namesReplica(queue api.GroupID, replica api.ReplicaID) bool {
	return a == nil || slices.Contains(a.Changes[queue].GetRemove(), replica)
}

// getVoterCount returns how many voters the plan leaves a queue with, or 0 if it is nil or does not change that queue.
func (a *ApprovedPlan) getVoterCount(queue api.GroupID) int {
	if a == nil {
		return 0
	}
	return int(a.Changes[queue].GetVoters())
}

func (r *Reshaping) isRemovalApproved(approved *ApprovedPlan, move *Move) bool {
	return !slices.ContainsFunc(move.removedLiveVoters, func(voter api.Member) bool {
		return !approved.namesReplica(move.Change.Group, voter.Replica) && (!r.Empties() || voter.Node != r.Node.Id)
	})
}

// isVoterCountApproved takes the later plan's voter checksums if the approved changes are lost, and otherwise nil.
func isVoterCountApproved(approved *ApprovedPlan, move *Move, checksums []uint64) bool {
	queue, voterCount := move.Change.Group, int(move.Change.Voters)
	if voterCount >= move.VotersBefore {
		return true
	}
	if checksums != nil {
		return move.createdMs <= approved.NewestQueueMs && checksums[getBucket(queue)] == approved.VoterChecksums[getBucket(queue)]
	}
	approvedCount := approved.getVoterCount(queue)
	return approvedCount > 0 && voterCount >= approvedCount
}

// rejectMove fails a queue only if the run falls short of what it was asked to do. A rebalance
// that has made its approved moves has not, and the next automatic pass completes a Reconcile.
func (r *Reshaping) rejectMove(approved *ApprovedPlan, move *Move) {
	if r.Verb == Reconcile || r.Verb == Rebalance && approved.Changes != nil {
		r.Deferred++
		return
	}
	cause := "the approved plan does not cover the removal that it now needs, because its members or its target have changed, or it is new"
	if approved.Changes == nil {
		cause = "the approved plan does not cover the removal that it now needs, as far as can be told: the run store has lost that plan"
	}
	r.Refused = append(r.Refused, Failure{Queue: move.Name, Cause: cause, NextStep: "read and approve a new plan: " + r.FormatCommand()})
}

// FormatCommand returns the command that plans this order again. Grow removes no voter, so it never needs one.
func (r *Reshaping) FormatCommand() string {
	switch {
	case r.Order.ToTarget:
		return "requorum shrink --to-target"
	case r.Verb == Shrink:
		return "requorum shrink " + r.View.Nodes.Argument(r.Node.Id)
	case r.Verb == Replace && r.With != nil:
		return "requorum replace " + r.View.Nodes.Argument(r.Node.Id) + " --with " + r.View.Nodes.Argument(r.With.Id)
	case r.Verb == Replace:
		return "requorum replace " + r.View.Nodes.Argument(r.Node.Id)
	case r.Verb == Rebalance:
		return "requorum rebalance"
	default:
		return "requorum reconcile run"
	}
}
