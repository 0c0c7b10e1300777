// Package report turns samples into tables and a chart. It never shows a figure for what is only known to lie in a range.
package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/requorum/requorum/bench/results"
)

// bounds is what is known of a value. It is exact if they are equal.
type bounds struct{ low, high float64 }

var unknown = bounds{0, math.Inf(1)}

func (b bounds) exact() bool { return b.low == b.high }

// over bounds the quotient.
func (b bounds) over(divisor bounds) bounds {
	quotient := bounds{b.low / divisor.high, b.high / divisor.low}
	if math.IsNaN(quotient.low) || math.IsNaN(quotient.high) || math.IsInf(quotient.low, 1) {
		return unknown
	}
	return quotient
}

// cell is the runs of one row on one system.
type cell []results.Sample

func (c cell) with(outcome results.Outcome) cell {
	return slices.DeleteFunc(slices.Clone(c), func(s results.Sample) bool { return s.Outcome != outcome })
}

func (c cell) applies() bool { return len(c.with(results.NotApplicable)) < len(c) }

// median counts a run that was cut short as at least that long, and one that failed as anything.
func (c cell) median() bounds {
	if !c.applies() || len(c.with(results.LostMessages)) > 0 {
		return unknown
	}
	var lows, highs []float64
	for _, sample := range c {
		known := unknown
		switch sample.Outcome {
		case results.Measured:
			known = bounds{sample.Value, sample.Value}
		case results.HitLimit:
			known.low = sample.Value
		}
		lows, highs = append(lows, known.low), append(highs, known.high)
	}
	return bounds{results.Median(lows), results.Median(highs)}
}

// table is a suite at one size.
type table struct {
	suite   results.Suite
	queues  int
	systems []string
	lines   []line
}

// line is a row of a table, with a cell for each system that ran it.
type line struct {
	row   results.Row
	cells map[string]cell
}

// tabulate pools the samples of all the files.
func tabulate(files []results.File) (tables []*table) {
	var samples []results.Sample
	for _, file := range files {
		samples = append(samples, file.Samples...)
	}
	for _, suite := range results.Suites {
		bySize := map[int]*table{}
		first := len(tables)
		for _, row := range results.RowsOf(suite) {
			for _, sample := range samples {
				if sample.Row != row.ID {
					continue
				}
				if bySize[sample.Queues] == nil {
					bySize[sample.Queues] = &table{suite: suite, queues: sample.Queues}
					tables = append(tables, bySize[sample.Queues])
				}
				bySize[sample.Queues].add(row, sample)
			}
		}
		slices.SortFunc(tables[first:], func(a, b *table) int { return cmp.Compare(a.queues, b.queues) })
	}
	return tables
}

// add takes samples in order of row.
func (t *table) add(row results.Row, sample results.Sample) {
	if len(t.lines) == 0 || t.lines[len(t.lines)-1].row != row {
		t.lines = append(t.lines, line{row, map[string]cell{}})
	}
	cells := t.lines[len(t.lines)-1].cells
	cells[sample.System] = append(cells[sample.System], sample)
	switch {
	case slices.Contains(t.systems, sample.System):
	case sample.System == results.Subject:
		t.systems = slices.Insert(t.systems, 0, sample.System)
	default:
		t.systems = append(t.systems, sample.System)
	}
}

// ratio is how many times better the subject is than the best of the others, if it has any.
func (l line) ratio() (ratio bounds, compared bool) {
	subject := l.cells[results.Subject]
	ratio = bounds{math.Inf(1), math.Inf(1)}
	for name, peer := range l.cells {
		if name == results.Subject || !peer.applies() || !subject.applies() {
			continue
		}
		toPeer := peer.median().over(subject.median())
		if l.row.Unit.MoreIsBetter() {
			toPeer = subject.median().over(peer.median())
		}
		ratio, compared = bounds{min(ratio.low, toPeer.low), min(ratio.high, toPeer.high)}, true
	}
	return ratio, compared
}

// targetRatio is 0 for a line that has none.
func (t *table) targetRatio(l line) float64 {
	if t.suite == results.Repairs && t.queues != results.TargetQueues && l.row.Target > 0 {
		return results.GeneralTarget
	}
	return l.row.Target
}

// The targets that are not ratios.
const (
	frozenAllowance = 1 // In seconds.
	idleQueues      = 100_000
	idleMiB         = 400
	idlePercent     = 2
)

// judge returns the line's target and whether it holds, or nothing if it has none.
func (t *table) judge(l line) (target, verdict string) {
	own := l.cells[results.Subject]
	ratio, compared := l.ratio()
	// The target holds if margin is at least 1.
	var margin bounds
	switch goal := t.targetRatio(l); {
	case !own.applies():
		return "", ""
	case goal > 0 && compared:
		target, margin = fmt.Sprintf("%g×", goal), ratio.over(bounds{goal, goal})
	case l.row == results.ShrinkFrozen:
		killed := t.subject(results.Shrink).median()
		target = fmt.Sprintf("killed + %d s", frozenAllowance)
		margin = bounds{killed.low + frozenAllowance, killed.high + frozenAllowance}.over(own.median())
	case l.row == results.IdleMemory && t.queues == idleQueues:
		target, margin = show(idleMiB, l.row.Unit), bounds{idleMiB, idleMiB}.over(own.median())
	case l.row == results.IdleCPU && t.queues == idleQueues:
		target, margin = show(idlePercent, l.row.Unit), bounds{idlePercent, idlePercent}.over(own.median())
	default:
		return "", ""
	}
	switch {
	case margin.high < 1 || len(own.with(results.LostMessages)) > 0:
		return target, missed
	case margin.low >= 1:
		return target, met
	}
	return target, undecided
}

const (
	met       = "met"
	missed    = "missed"
	undecided = "undecided"
)

func (t *table) subject(row results.Row) cell {
	if i := slices.IndexFunc(t.lines, func(l line) bool { return l.row == row }); i >= 0 {
		return t.lines[i].cells[results.Subject]
	}
	return nil
}
