// Package flatness tells whether what some processes use stays level over a long run.
package flatness

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// Measure is something that a process uses.
type Measure string

// The measures. Memory is resident, and Heap is the part of Go's heap that is in use.
const (
	Memory      Measure = "memory"
	Heap        Measure = "heap"
	Goroutines  Measure = "goroutines"
	Descriptors Measure = "file descriptors"
	Disk        Measure = "disk"
)

var measures = []Measure{Memory, Heap, Goroutines, Descriptors, Disk}

// A level may rise by this share of itself, plus its measure's slack. A store's
// slack is one memtable, which is the step in which its files come and go.
const tolerance = 0.1

var slack = map[Measure]float64{Memory: 8 << 20, Heap: 4 << 20, Goroutines: 5, Descriptors: 5, Disk: 32 << 20}

const (
	// A run is cut into parts. The first few are left out, while caches, memtables and recycled logs fill.
	// The rest are halved into an earlier and a later window.
	parts, warmUpParts = 10, 4
	middlePart         = (parts + warmUpParts) / 2
	// fewestSamples keeps a window in which a process hardly answered from passing.
	fewestSamples = 20
)

// Show puts an amount into words.
func (m Measure) Show(amount float64) string {
	if m == Goroutines || m == Descriptors {
		return fmt.Sprintf("%.0f", amount)
	}
	return humanize.IBytes(uint64(amount))
}

// Sample is one look at a process, that long into the run.
type Sample struct {
	At      time.Duration
	Amounts map[Measure]float64
}

// Series is all the samples of one process, through its restarts.
type Series struct {
	Process string
	// Like is set for a process that gets killed, to one that does the same work and is spared. A restart
	// empties its caches, so it may refill to that one's level. Only the spared one shows a slow leak.
	Like    *Series
	Samples []Sample
}

// Trend compares the medians of two windows. A median is not moved by the spike of a fault or a compaction.
type Trend struct {
	Process string  `json:"process"`
	Measure Measure `json:"measure"`
	Earlier float64 `json:"earlier"`
	Later   float64 `json:"later"`
	Limit   float64 `json:"limit"`
	// Course is the median of each tenth of the run.
	Course [parts]float64 `json:"course"`
}

// Judge returns every trend of a run of that length, and an error for each that rose or cannot be told.
func Judge(all []*Series, length time.Duration) (trends []Trend, err error) {
	for _, series := range all {
		for _, measure := range measures {
			trend, failure := series.trend(measure, length/parts)
			trends, err = append(trends, trend), errors.Join(err, failure)
		}
	}
	return trends, err
}

func (s *Series) trend(measure Measure, part time.Duration) (Trend, error) {
	earlier, earlierCount := s.median(measure, warmUpParts*part, middlePart*part)
	later, laterCount := s.median(measure, middlePart*part, parts*part)
	spared, _ := cmp.Or(s.Like, s).median(measure, warmUpParts*part, middlePart*part)
	trend := Trend{Process: s.Process, Measure: measure, Earlier: earlier, Later: later, Limit: max(earlier, spared)*(1+tolerance) + slack[measure]}
	for i := range parts {
		from := time.Duration(i) * part
		trend.Course[i], _ = s.median(measure, from, from+part)
	}
	if count := min(earlierCount, laterCount); count < fewestSamples {
		return trend, fmt.Errorf("%s, %s: %d samples are too few to judge", s.Process, measure, count)
	}
	if later > trend.Limit {
		return trend, fmt.Errorf("%s, %s: it rose from %s to %s, and the limit is %s",
			s.Process, measure, measure.Show(earlier), measure.Show(later), measure.Show(trend.Limit))
	}
	return trend, nil
}

func (s *Series) median(measure Measure, from, to time.Duration) (median float64, count int) {
	var amounts []float64
	for _, sample := range s.Samples {
		if amount, measured := sample.Amounts[measure]; measured && from <= sample.At && sample.At < to {
			amounts = append(amounts, amount)
		}
	}
	if len(amounts) == 0 {
		return 0, 0
	}
	slices.Sort(amounts)
	return amounts[len(amounts)/2], len(amounts)
}
