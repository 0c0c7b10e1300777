package localcli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/flatness"
	"github.com/requorum/requorum/internal/soak"
)

type drillResult struct {
	soak.Result
	// Stack is set with --keep.
	Stack *stackDocument `json:"stack,omitempty"`
}

func (r drillResult) write(page *cli.Page) {
	writeTrends(page, r.Trends)
	rows := [][]string{{"Seed", fmt.Sprint(r.Seed)}, {"Run store", r.RunStore}}
	for _, fault := range slices.Sorted(maps.Keys(r.Faults)) {
		rows = append(rows, []string{"Fault: " + string(fault), number(r.Faults[fault])})
	}
	rows = append(rows,
		[]string{"Commands", fmt.Sprintf("%s, of which %d had to be repeated; the slowest took %s", number(r.Commands), len(r.Repeated), seconds(r.SlowestCommand))},
		[]string{"Queues forced", fmt.Sprintf("%s lossless, %s unproven", number(r.Lossless), number(r.Unproven))},
		[]string{"In all", seconds(r.Seconds)},
	)
	if r.Report != nil {
		rows = append(rows, ledgerRows(*r.Report, r.Acked)...)
	}
	page.Linef("")
	page.Table(rows)
	if r.Passed {
		page.Linef("\nThe drill passed. The ledger agrees with every verdict: a lossless queue lost nothing, and an unproven\n" +
			"one only what came after its last ID kept. The drill causes such a loss on purpose.")
	} else {
		page.Linef("\nThe drill FAILED:\n%s", strings.Join(r.Failures, "\n"))
	}
	if r.Stack != nil {
		page.Linef("")
		r.Stack.write(page)
	}
}

func writeTrends(page *cli.Page, trends []flatness.Trend) {
	if len(trends) == 0 {
		return
	}
	rows := [][]string{{"PROCESS", "MEASURE", "EARLIER", "LATER", "LIMIT"}}
	for _, t := range trends {
		rows = append(rows, []string{t.Process, string(t.Measure), t.Measure.Show(t.Earlier), t.Measure.Show(t.Later), t.Measure.Show(t.Limit)})
	}
	page.Linef("")
	page.Table(rows)
}
