package report

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/bench/results"
)

// runs makes a sample of each value. A negative one hit a limit there, and 0 failed.
func runs(row results.Row, name string, values ...float64) (samples []results.Sample) {
	for _, value := range values {
		sample := results.Sample{Row: row.ID, System: name, Outcome: results.Measured, Value: value}
		if row.Suite == results.Repairs {
			sample.Queues = results.TargetQueues
		}
		if value < 0 {
			sample.Outcome, sample.Value = results.HitLimit, -value
		} else if value == 0 {
			sample.Outcome, sample.Note = results.Failed, "it `broke`\n# badly"
		}
		samples = append(samples, sample)
	}
	return samples
}

func TestTables(t *testing.T) {
	const us = results.Subject
	publish, shrink, frozen := results.Publish, results.Shrink, results.ShrinkFrozen
	lost := results.Sample{Row: publish.ID, System: us, Outcome: results.LostMessages}
	absent := results.Sample{Row: publish.ID, System: "B", Outcome: results.NotApplicable}
	for _, test := range []struct {
		name    string
		samples [][]results.Sample
		want    string
	}{
		{"the best rate is the highest", [][]results.Sample{runs(publish, "A", 10), runs(publish, us, 9000, 50, 60), runs(publish, "B", 30)},
			"| 60/s (50/s–9,000/s) | 10/s | 30/s | 2× | 3× | missed |"},
		{"the best time is the lowest", [][]results.Sample{runs(shrink, us, 0.5), runs(shrink, "A", 9), runs(shrink, "B", 1)},
			"| 500 ms | 9 s | 1 s | 2× | 2× | met |"},
		{"rounding meets no target", [][]results.Sample{runs(shrink, us, 1), runs(shrink, "A", 1.9999)}, "| missed |"},
		{"a peer hit the limit", [][]results.Sample{runs(shrink, us, 1), runs(shrink, "A", -30)},
			"| ≥ 30 s; hit the limit in 1 of 1 | ≥ 30× | 2× | met |"},
		{"the subject hit the limit", [][]results.Sample{runs(shrink, us, -30), runs(shrink, "A", 3)}, "| ≤ 0.1× | 2× | missed |"},
		{"a peer that failed might have been best", [][]results.Sample{runs(shrink, us, 1), runs(shrink, "A", 0), runs(shrink, "B", 5)},
			"| failed in 1 of 1 | 5 s | ≤ 5× | 2× | undecided |"},
		{"one failure leaves a range", [][]results.Sample{runs(shrink, us, 1), runs(shrink, "A", 4, 0, 6)},
			"| 4 s to 6 s; failed in 1 of 3 | 4× to 6× | 2× | met |"},
		{"one loss voids the others", [][]results.Sample{runs(publish, us, 90, 90), {lost}, runs(publish, "A", 1)},
			"| LOST MESSAGES in 1 of 3 | 1/s | unknown | 3× | missed |"},
		{"what does not apply is left out", [][]results.Sample{runs(publish, us, 9), runs(publish, "A", 3), {absent}},
			"| does not apply | 3× | 3× | met |"},
		{"frozen is held against killed", [][]results.Sample{runs(shrink, us, 1), runs(frozen, us, 2.5)}, "| killed + 1 s | missed |"},
		{"an error stays text", [][]results.Sample{runs(shrink, us, 0)}, "failed: `it 'broke' # badly`\n"},
	} {
		t.Run(test.name, func(t *testing.T) {
			require.Contains(t, Markdown(results.File{Samples: slices.Concat(test.samples...)}), test.want)
		})
	}
}

func TestChartPoolsFilesAndShowsALoss(t *testing.T) {
	own, peer := results.File{Samples: runs(results.Shrink, results.Subject, 4)}, results.File{Samples: runs(results.Shrink, "A", 1)}
	require.Negative(t, bars(tabulate([]results.File{own, peer}))[0].length)
	var image strings.Builder
	require.NoError(t, Chart(&image, own, peer))
	require.Contains(t, image.String(), ">0.25×<")
	require.ErrorContains(t, Chart(&image, own), "nothing to chart")
}
