package check

import (
	"fmt"
	"slices"
)

// mayHaveLostDelivery reports whether a loss may have undone a delivery of entry before the given moment.
func (q *queueIndex) mayHaveLostDelivery(entry Entry, before Moment) bool {
	return slices.ContainsFunc(q.operations, func(o *Operation) bool {
		return o.Verb == Consume && o.last() == entry && q.hasLossBetween(o.called, before)
	})
}

// checkAcks checks that a consumed entry is pending until its first XACK, and never after, unless a loss may have come between.
func (q *queueIndex) checkAcks() error {
	acks, claims := q.selectOperations(Ack), q.selectOperations(Claim, AutoClaim)
	for i, ack := range acks {
		if ack.Outcome != Done {
			continue
		}
		var isValid bool
		if len(ack.Got) > 0 {
			isValid = !slices.ContainsFunc(acks[:i], func(o *Operation) bool {
				return o.Entry == ack.Entry && len(o.Got) > 0 && !q.hasLossBetween(o.called, ack.ended)
			})
		} else {
			// A claim deletes the pending record of an entry that has been removed.
			mayBeCleared := q.removableAt[ack.Entry] < ack.ended && len(claims) > 0 && claims[0].called < ack.ended
			isValid = mayBeCleared || mayBeAcknowledged(acks, ack.Entry, ack.ended) || q.mayHaveLostDelivery(ack.Entry, ack.ended)
		}
		if !isValid {
			return fmt.Errorf("an acknowledgement or a delivery was lost: %v", ack)
		}
	}
	return nil
}

func mayBeAcknowledged(acks []*Operation, entry Entry, before Moment) bool {
	return slices.ContainsFunc(acks, func(o *Operation) bool {
		return o.Entry == entry && (o.Outcome == Unknown || len(o.Got) > 0) && o.called < before
	})
}

// checkClaims checks that a claim takes its target exactly if that is pending. Each target has been consumed before.
func (q *queueIndex) checkClaims() error {
	acks, claims := q.selectOperations(Ack), q.selectOperations(Claim, AutoClaim)
	for _, claim := range claims {
		if claim.Outcome != Done {
			continue
		}
		target := claim.Entry
		mayBeGone := q.removableAt[target] < claim.ended || mayBeAcknowledged(acks, target, claim.ended) || q.mayHaveLostDelivery(target, claim.ended)
		if claim.last() != target && !mayBeGone {
			return fmt.Errorf("a pending entry could not be claimed: %v", claim)
		}
		if len(claim.Got) == 0 {
			continue
		}
		for _, ack := range acks {
			if ack.last() == claim.last() && ack.ended < claim.called && !q.hasLossBetween(ack.called, claim.ended) {
				return fmt.Errorf("an acknowledged entry was claimed: %v, after %v", claim, ack)
			}
		}
		if err := q.checkDeliveryCount(claim, claims); err != nil {
			return err
		}
	}
	return nil
}

// checkDeliveryCount checks that claim made its consumer the owner, and that each claim raised the count by exactly one.
func (q *queueIndex) checkDeliveryCount(claim *Operation, claims []*Operation) error {
	entry := claim.last()
	minCount, maxCount := 2, 1 // The first delivery was by Consume. The loop counts claim itself.
	for _, other := range claims {
		order := other.Entry.ID.Compare(entry.ID)
		mayHaveClaimed := other.last() == entry || other.Outcome == Unknown && (order == 0 || order < 0 && other.Verb == AutoClaim)
		if mayHaveClaimed && other.called < claim.ended {
			maxCount++
		}
		if other.last() == entry && other.ended < claim.called && !q.hasLossBetween(other.called, claim.ended) {
			minCount = max(minCount, other.Delivery.Count+1)
		}
	}
	// A survivor that was behind may hold abandoned attempts, which the history does not show.
	isTooHigh := claim.Delivery.Count > maxCount && !q.hasLossBetween(0, claim.ended)
	if claim.Delivery.Owner != claim.Consumer || claim.Delivery.Count < minCount || isTooHigh {
		return fmt.Errorf("%v by %s left %+v, expected a delivery count of %d to %d", claim, claim.Consumer, claim.Delivery, minCount, maxCount)
	}
	return nil
}

// checkDeliveries checks that the consumer group gets no entry twice and skips none. The model does that for AppendOnly queues.
func (q *queueIndex) checkDeliveries() error {
	consumes := q.selectOperations(Consume)
	for _, consume := range consumes {
		if consume.Outcome != Done {
			continue
		}
		delivered, ambiguousCount := map[Entry]bool{}, 0
		for _, other := range consumes {
			if other.called > consume.ended {
				break
			}
			if other.Outcome == Unknown {
				ambiguousCount++
			}
			delivered[other.last()] = true
			isDuplicate := other.called < consume.called && len(other.Got) > 0 && other.last() == consume.last()
			if isDuplicate && !q.hasLossBetween(other.called, max(other.ended, consume.ended)) {
				return fmt.Errorf("an entry was delivered twice: %v and %v", other, consume)
			}
		}
		if q.hasLossBetween(0, consume.ended) { // Abandoned attempts may have taken entries.
			continue
		}
		skipped := map[Entry]bool{}
		for _, entry := range q.listRequired(consume.called, consume.ended) {
			if !delivered[entry] && (len(consume.Got) == 0 || entry.ID.Compare(consume.last().ID) < 0) {
				skipped[entry] = true
			}
		}
		if len(skipped) > ambiguousCount {
			return fmt.Errorf("%d entries were skipped by %v, and only %d consumes have an unknown outcome", len(skipped), consume, ambiguousCount)
		}
	}
	return nil
}
