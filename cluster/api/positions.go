package api

import (
	"cmp"
	"fmt"
	"slices"
)

// IncarnationID names one start of a node's process.
type IncarnationID uint64

const (
	// maxHistoryLength bounds the incarnations that a store remembers.
	maxHistoryLength = 256
	// maxObservedIncarnations bounds those that an observer keeps for one store. It is above 1 so that
	// a late report of a predecessor still counts against a successor that has already been recorded.
	maxObservedIncarnations = 4
)

// StoreHistory lists the last position of each incarnation of one store, oldest first. Each is the successor of the one before.
type StoreHistory []*StorePosition

// Advance returns a copy in which the latest incarnation has reached these sequences.
func (h StoreHistory) Advance(queueSequence, catalogSequence uint64) StoreHistory {
	if len(h) == 0 {
		return nil
	}
	last := h[len(h)-1]
	return append(slices.Clone(h[:len(h)-1]), &StorePosition{
		Store: last.Store, IncarnationNumber: last.IncarnationNumber, Incarnation: last.Incarnation,
		QueueSequence: queueSequence, CatalogSequence: catalogSequence,
	})
}

// Extend returns a copy with one more incarnation, which starts at these sequences.
func (h StoreHistory) Extend(store StoreID, incarnation IncarnationID, queueSequence, catalogSequence uint64) StoreHistory {
	next := &StorePosition{Store: store, IncarnationNumber: 1, Incarnation: incarnation, QueueSequence: queueSequence, CatalogSequence: catalogSequence}
	if len(h) > 0 {
		next.IncarnationNumber = h[len(h)-1].IncarnationNumber + 1
	}
	extended := append(h.Advance(queueSequence, catalogSequence), next)
	return extended[max(len(extended)-maxHistoryLength, 0):]
}

// CheckPositions returns an error if an observed position of the store is not in this history. The store has
// then lost durable writes, or is a copy of one that ran on. The history must be read after the positions were.
func (h StoreHistory) CheckPositions(observed []*StorePosition) error {
	for _, seen := range observed {
		// An incarnation that is too old to be listed is compared with the oldest, since sequences never fall.
		index := slices.IndexFunc(h, func(own *StorePosition) bool { return own.IncarnationNumber >= seen.IncarnationNumber })
		if index < 0 || h[index].IncarnationNumber == seen.IncarnationNumber && h[index].Incarnation != seen.Incarnation {
			return fmt.Errorf("the store has no record of its start number %d", seen.IncarnationNumber)
		}
		if own := h[index]; own.QueueSequence < seen.QueueSequence || own.CatalogSequence < seen.CatalogSequence {
			missingCount := max(seen.QueueSequence, own.QueueSequence) - own.QueueSequence + max(seen.CatalogSequence, own.CatalogSequence) - own.CatalogSequence
			return fmt.Errorf("the store lacks %d synced writes of its start number %d", missingCount, seen.IncarnationNumber)
		}
	}
	return nil
}

// ObservedPositions holds the highest positions seen of each store's latest incarnations, oldest first.
// Its slices and positions are never modified, so they may be shared.
type ObservedPositions map[StoreID][]*StorePosition

// Merge adds an observation. The result depends only on the observations and their order.
func (o ObservedPositions) Merge(seen *StorePosition) {
	positions := slices.Clone(o[seen.Store])
	index, found := slices.BinarySearchFunc(positions, seen, compareIncarnations)
	if found {
		known := positions[index]
		positions[index] = &StorePosition{
			Store: seen.Store, IncarnationNumber: seen.IncarnationNumber, Incarnation: seen.Incarnation,
			QueueSequence: max(known.QueueSequence, seen.QueueSequence), CatalogSequence: max(known.CatalogSequence, seen.CatalogSequence),
			ClockMs: max(known.ClockMs, seen.ClockMs),
		}
	} else {
		positions = slices.Insert(positions, index, seen)
	}
	o[seen.Store] = positions[max(len(positions)-maxObservedIncarnations, 0):]
}

func compareIncarnations(a, b *StorePosition) int {
	return cmp.Or(cmp.Compare(a.IncarnationNumber, b.IncarnationNumber), cmp.Compare(a.Incarnation, b.Incarnation))
}

// IsCoveredBy reports whether merging p into these positions of its store would add no sequence or incarnation.
func (p *StorePosition) IsCoveredBy(positions []*StorePosition) bool {
	index, found := slices.BinarySearchFunc(positions, p, compareIncarnations)
	if !found {
		return index == 0 && len(positions) == maxObservedIncarnations
	}
	return positions[index].QueueSequence >= p.QueueSequence && positions[index].CatalogSequence >= p.CatalogSequence
}
