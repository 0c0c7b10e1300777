package check

import (
	"fmt"

	"github.com/anishathalye/porcupine"
)

// stream is one Redis stream with one consumer group. Its last entry stands for
// all of them, since a chain says what comes before each.
type stream struct {
	last Entry
	// After a loss the last entry may be any, until an operation shows it.
	lastUnknown bool

	// delivered is the last that the group is known to have been given. Consumes whose outcome is unknown may have taken so many more.
	delivered Entry
	skippable int
	// After a loss the group may be anywhere, until a Consume shows where.
	deliveredUnknown bool
}

// chain has the entry before each, where a read has shown it. Before the first is the zero Entry.
type chain map[Entry]Entry

func (c chain) step(s stream, o *Operation) (stream, bool) {
	switch o.Verb {
	case Publish:
		before, known := c[o.Entry]
		fits := s.lastUnknown || (!known || before == s.last) && o.Entry.ID.Compare(s.last.ID) > 0
		s.last, s.lastUnknown = o.Entry, false
		return s, fits
	case ReadAll, ReadLast:
		fits := s.lastUnknown || s.last == o.last()
		s.last, s.lastUnknown = o.last(), false
		return s, fits
	case Consume:
		return c.consume(s, o)
	case Lose:
		return stream{lastUnknown: true, skippable: s.skippable, deliveredUnknown: true}, true
	default:
		return stream{}, true
	}
}

func (c chain) consume(s stream, o *Operation) (stream, bool) {
	switch got := o.last(); {
	case o.Outcome == Unknown:
		s.skippable++
		return s, true
	case len(o.Got) == 0:
		return s, s.lastUnknown || s.deliveredUnknown || c.between(s.delivered, s.last) <= s.skippable
	case !s.lastUnknown && got.ID.Compare(s.last.ID) > 0 || !s.deliveredUnknown && got.ID.Compare(s.delivered.ID) <= 0:
		return s, false
	default:
		if !s.deliveredUnknown {
			s.skippable -= c.between(s.delivered, got) - 1
		}
		s.delivered, s.deliveredUnknown = got, false
		return s, s.skippable >= 0
	}
}

// between counts the entries that are known to come after one, up to and with another.
func (c chain) between(after, through Entry) (count int) {
	for at := through; at.ID.Compare(after.ID) > 0; at = c[at] {
		count++
	}
	return count
}

// progress is a stream, and how far each client's pipeline has got.
type progress struct {
	stream
	latest [MaxClients]*Operation
}

func (c chain) advance(p progress, o *Operation) (_ progress, fits bool) {
	if o.follows != nil && p.latest[o.client] != o.follows {
		return p, false
	}
	if o.pipelined {
		p.latest[o.client] = o
	}
	p.stream, fits = c.step(p.stream, o)
	return p, fits
}

// maxSteps bounds the search, which simulated time cannot. Reaching it counts as a violation.
const maxSteps = 1_000_000

func (c chain) linearize(operations []porcupine.Operation) error {
	steps := 0
	var stuck *Operation
	model := porcupine.Model{
		Init: func() any { return progress{} },
		Step: func(state, input, _ any) (bool, any) {
			o := input.(*Operation)
			next, fits := c.advance(state.(progress), o)
			if steps++; !fits && (stuck == nil || o.called > stuck.called) {
				stuck = o
			}
			return fits && steps < maxSteps, next
		},
	}
	switch {
	case porcupine.CheckOperations(model, operations):
		return nil
	case steps >= maxSteps:
		return fmt.Errorf("no order of its operations was found in %d steps; the latest that did not fit is %.300s", maxSteps, stuck)
	default:
		return fmt.Errorf("it is not linearizable; the latest operation that did not fit is %.300s", stuck)
	}
}
