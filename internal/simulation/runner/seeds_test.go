//go:build simulation

package runner

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/internal/mutation"
	"github.com/requorum/requorum/internal/simulation"
)

var (
	seedRange = flag.String("seeds", "1-300", "the seeds to run, as FIRST-LAST")
	traceFile = flag.String("story", "", "with TestStory, the `file` that gets the story of the first seed")
)

func build(t *testing.T, changes ...mutation.Edit) Simulator {
	simulator, err := Build(t.Context(), t.TempDir(), changes...)
	require.NoError(t, err)
	return simulator
}

func span(first, last simulation.Seed) (seeds []simulation.Seed) {
	for seed := first; seed <= last; seed++ {
		seeds = append(seeds, seed)
	}
	return seeds
}

func chosenSeeds(t *testing.T) []simulation.Seed {
	var first, last simulation.Seed
	_, err := fmt.Sscanf(*seedRange, "%d-%d", &first, &last)
	require.NoError(t, err, "-seeds takes FIRST-LAST")
	require.LessOrEqual(t, first, last)
	return span(first, last)
}

// runAll runs seeds on every processor, and passes their reports to take, one at a time, until it returns false.
func runAll(t *testing.T, simulator Simulator, seeds []simulation.Seed, take func(simulation.Report) bool) {
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	var taking sync.Mutex
	more := true
	for _, seed := range seeds {
		runs.Go(func() error {
			report := simulator.Run(t.Context(), seed, nil)
			taking.Lock()
			defer taking.Unlock()
			more = take(report) && more
			return nil
		})
		taking.Lock()
		done := !more
		if taking.Unlock(); done {
			break
		}
	}
	require.NoError(t, runs.Wait())
}

// totals sums up many reports.
type totals struct {
	seeds, acknowledged, faults, forced, rolledBack, inspections int
	simulated                                                    time.Duration
	counts                                                       map[string]int
}

func (sum *totals) add(report simulation.Report) {
	sum.seeds++
	sum.acknowledged += report.Acknowledged
	sum.inspections += report.Inspections
	sum.simulated += report.Simulated
	if report.RolledBack {
		sum.rolledBack++
	}
	if len(report.Verdicts) > 0 {
		sum.forced++
	}
	for prefix, counts := range map[string]map[string]int{
		"fault: ": report.Faults, "run: ": report.Runs, "forced: ": report.Verdicts, "operation: ": report.Operations, "check: ": report.Checks,
	} {
		for name, count := range counts {
			sum.counts[prefix+name] += count
		}
	}
	for _, count := range report.Faults {
		sum.faults += count
	}
}

func (sum *totals) String() string {
	text := &strings.Builder{}
	fmt.Fprintf(text, "%d seeds, %d with a forced recovery, %d rolled back; %d acknowledged writes, %d faults, %d inspections of disks, %s simulated\n",
		sum.seeds, sum.forced, sum.rolledBack, sum.acknowledged, sum.faults, sum.inspections, sum.simulated.Round(time.Second))
	for _, name := range slices.Sorted(maps.Keys(sum.counts)) {
		fmt.Fprintf(text, "%8d  %s\n", sum.counts[name], name)
	}
	return text.String()
}

func mustHold(t *testing.T, seeds []simulation.Seed) *totals {
	sum := &totals{counts: map[string]int{}}
	runAll(t, build(t), seeds, func(report simulation.Report) bool {
		if sum.add(report); len(report.Violations) > 0 {
			t.Errorf("seed %d: %s", report.Seed, strings.Join(report.Violations, "\n"))
		}
		return true
	})
	return sum
}

func TestSeeds(t *testing.T) {
	sum := mustHold(t, chosenSeeds(t))
	t.Log(sum)
	if enoughToAverage := 300; sum.seeds >= enoughToAverage { // A simulator that has gone tame passes for the wrong reason.
		require.GreaterOrEqual(t, sum.acknowledged, 500*sum.seeds)
		require.GreaterOrEqual(t, sum.faults, 10*sum.seeds)
		require.GreaterOrEqual(t, 3*sum.forced, sum.seeds)
	}
}

func TestASeedReproducesItsRun(t *testing.T) {
	digests := map[simulation.Seed]uint64{}
	seeds := chosenSeeds(t)
	runAll(t, build(t), slices.Repeat(seeds[:min(len(seeds), 30)], 2), func(report simulation.Report) bool {
		if first, repeated := digests[report.Seed]; repeated && first != report.Digest {
			t.Errorf("two runs of seed %d differ", report.Seed)
		}
		digests[report.Seed] = report.Digest
		return true
	})
	require.Len(t, slices.Compact(slices.Sorted(maps.Values(digests))), len(digests), "different seeds gave the same run")
}

func TestStory(t *testing.T) {
	if *traceFile == "" {
		t.Skip("give -story FILE to have one seed's run written out")
	}
	file, err := os.Create(*traceFile)
	require.NoError(t, err)
	report := build(t).Run(t.Context(), chosenSeeds(t)[0], file)
	require.NoError(t, file.Close())
	require.Empty(t, report.Violations)
}
