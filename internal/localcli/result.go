package localcli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/ledger"
)

// demoResult is what the demo observed.
type demoResult struct {
	Queues int `json:"queues"`
	// Stuck counts the queues that were unavailable after the kill, and Recovered those that were forced.
	Stuck       int  `json:"stuck"`
	Recovered   int  `json:"recovered"`
	Lossless    int  `json:"lossless"`
	Unproven    int  `json:"unproven"`
	CatalogLost bool `json:"catalog_lost"`

	ledger.Report
	// Acked counts the messages that consumers acked.
	Acked int `json:"acked"`

	Seconds struct {
		Create float64 `json:"create"`
		// Writable and Recover both run from the start of the recover command.
		Writable float64 `json:"writable"`
		Recover  float64 `json:"recover"`
		Total    float64 `json:"total"`
	} `json:"seconds"`

	// Stack is set with --keep.
	Stack *stackDocument `json:"stack,omitempty"`
}

func (r *demoResult) countVerdict(decision *api.Decision) {
	if decision != nil {
		r.Recovered++
	}
	if decision.GetVerdict() == api.Verdict_VERDICT_LOSSLESS {
		r.Lossless++
	}
	if decision.GetVerdict() == api.Verdict_VERDICT_UNPROVEN {
		r.Unproven++
	}
}

// judge returns an error for each of the demo's checks that fails.
func (r *demoResult) judge() error {
	failures := []error{r.Err()}
	if r.Stuck == 0 {
		failures = append(failures, errors.New("no queue lost its quorum, so nothing was shown"))
	}
	// With the catalog, queues stop that have a quorum of their own and are never forced.
	if r.Recovered > r.Stuck || r.Recovered < r.Stuck && (!r.CatalogLost || r.Recovered == 0) {
		failures = append(failures, fmt.Errorf("%d queues were stuck, but %d were forced", r.Stuck, r.Recovered))
	}
	if r.CatalogLost && r.Unproven != r.Recovered {
		failures = append(failures, fmt.Errorf("without the catalog nothing can be proved, but only %d of %d verdicts are unproven", r.Unproven, r.Recovered))
	}
	if !r.CatalogLost && r.Lossless != r.Recovered {
		failures = append(failures, fmt.Errorf("only %d of %d verdicts are lossless", r.Lossless, r.Recovered))
	}
	return errors.Join(failures...)
}

func (r *demoResult) write(page *cli.Page) {
	page.Linef("")
	page.Table(slices.Concat([][]string{
		{"Queues", fmt.Sprintf("%s, created in %s", number(r.Queues), seconds(r.Seconds.Create))},
		{"Stuck after the kill", number(r.Stuck)},
		{"Recovered", fmt.Sprintf("%s: %s lossless, %s unproven", number(r.Recovered), number(r.Lossless), number(r.Unproven))},
		{"Every queue took a write", seconds(r.Seconds.Writable) + " after the recover command"},
		{"Regrown and verified", seconds(r.Seconds.Recover) + " after it"},
	}, ledgerRows(r.Report, r.Acked), [][]string{{"In all", seconds(r.Seconds.Total)}}))
	page.Linef("\n%s", r.conclusion())
	if r.Stack != nil {
		page.Linef("")
		r.Stack.write(page)
	}
}

func (r *demoResult) conclusion() string {
	switch {
	case r.judge() != nil:
		return "The demo FAILED."
	case r.CatalogLost:
		return "The result is unproven. The two nodes took the catalog's quorum with them, and with it the record of\n" +
			"which replicas held every acknowledged message. The count of missing messages above comes from\n" +
			"the demo's own ledger; the cluster could not have told you. With five nodes it can."
	default:
		return "Every recovery was proved lossless, and the ledger agrees."
	}
}

func ledgerRows(r ledger.Report, acked int) [][]string {
	return [][]string{
		{"Messages acknowledged", fmt.Sprintf("%s (and %s refused, %s with no answer)", number(r.Acknowledged), number(r.Refused), number(r.Unknown))},
		{"  of them missing", number(r.Missing)},
		{"Acked by consumers", number(acked)},
		{"  of them delivered again", number(r.Redelivered)},
	}
}

func number(count int) string { return humanize.Comma(int64(count)) }

func seconds(value float64) string { return fmt.Sprintf("%.2f s", value) }
