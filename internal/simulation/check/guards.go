package check

import (
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
)

// FindLostEntry returns an entry that a client was told of, that the queue's last
// full read lacks, and that no trim, limit or acknowledgement can have removed.
func (h *History) FindLostEntry(queue string) (Entry, bool) {
	q := h.indexQueue(queue)
	for _, read := range slices.Backward(q.selectOperations(ReadAll)) {
		if read.Outcome != Done {
			continue
		}
		for _, seen := range q.observations {
			if seen.confirmedAt < read.called && q.removableAt[seen.Entry] > read.ended && !slices.Contains(read.Got, seen.Entry) {
				return seen.Entry, true
			}
		}
		break
	}
	return Entry{}, false
}

// VerifyLossIsVisible checks that a cluster in which one of the queues has lost an entry reports an unresolved recovery.
func (h *History) VerifyLossIsVisible(queues []string, unresolvedCount int) error {
	for _, queue := range queues {
		if entry, isLost := h.FindLostEntry(queue); isLost && unresolvedCount == 0 {
			return fmt.Errorf("hidden loss: %s has lost %v, and the status lists no unresolved recovery", queue, entry)
		}
	}
	return nil
}

// VerifyInitialVoters checks the voter count of q, which was created between two reads of the catalog's head.
func VerifyInitialVoters(q *api.Queue, targetSize int, before, after *api.Head) error {
	if q.Epoch != api.FirstEpoch || q.ConfigIndex != api.FirstIndex {
		return nil // Its members have changed since.
	}
	isMember := func(node *api.Node) bool { return node != nil && !node.Fenced && !node.Retired }
	nodeCount := 0
	for _, node := range before.Nodes {
		if isMember(node) && isMember(after.Node(node.Id)) {
			nodeCount++
		}
	}
	if voterCount := len(q.Members.Voters()); voterCount < min(targetSize/2+1, nodeCount) {
		return fmt.Errorf("initial voters: %s was created with %d, for a target of %d on %d nodes", q.Name, voterCount, targetSize, nodeCount)
	}
	return nil
}

// VerifyShrink checks that a change of a queue with voterCount voters does not take it below the target size of the approved plan.
func VerifyShrink(change *api.Change, voterCount, approvedTarget int) error {
	if remaining := int(change.Voters); remaining != 0 && remaining < min(voterCount, approvedTarget) {
		return fmt.Errorf("approval: a change takes group %s from %d voters to %d, and the approved plan left %d", change.Group, voterCount, remaining, approvedTarget)
	}
	return nil
}
