package cli

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/requorum/requorum/internal/backup"
	"github.com/requorum/requorum/internal/display"
)

// transferDocument is the result of an export or an import. Its counts are of the queues that were copied.
type transferDocument struct {
	Queues int `json:"queues"`
	backup.Counts
	// Skipped counts the queues that an import found in place, or an export found deleted.
	Skipped int               `json:"skipped"`
	Failed  []transferFailure `json:"failed"`
}

type transferFailure struct {
	Queue    string `json:"queue"`
	Cause    string `json:"cause"`
	NextStep string `json:"next_step,omitempty"`
}

func tallyTransfer(outcomes []backup.Outcome, advise func(backup.Outcome) string) transferDocument {
	result := transferDocument{Failed: []transferFailure{}}
	for _, outcome := range outcomes {
		switch {
		case outcome.Err != nil:
			result.Failed = append(result.Failed, transferFailure{outcome.Queue.Name, outcome.Err.Error(), advise(outcome)})
		case outcome.Skipped:
			result.Skipped++
		default:
			result.Queues++
			result.Add(outcome.Counts)
		}
	}
	return result
}

func countEntries(count int) string {
	return humanize.Comma(int64(count)) + " " + english.PluralWord(count, "entry", "entries")
}

func (d transferDocument) contents() string {
	return fmt.Sprintf("%s (%s, %s, %s pending)",
		display.Count(d.Queues, "queue"), countEntries(d.Entries), display.Count(d.Groups, "group"), humanize.Comma(int64(d.Pending)))
}

func (d transferDocument) writeFailures(page *Page, heading string) {
	const shown = 10
	if len(d.Failed) > 0 {
		page.Linef("%s %s.", heading, display.Count(len(d.Failed), "queue"))
	}
	for _, failure := range d.Failed[:min(len(d.Failed), shown)] {
		if page.Linef("  %s: %s", display.Name(failure.Queue), failure.Cause); failure.NextStep != "" {
			page.Linef("    Next: %s", failure.NextStep)
		}
	}
	if len(d.Failed) > shown {
		page.Linef("  … and more, which --json lists.")
	}
}

func (d transferDocument) verdict() error {
	if len(d.Failed) > 0 {
		return ErrReported
	}
	return nil
}

// showEntries counts entries in a bar on a terminal, and elsewhere writes one line. A total of 0 is unknown.
func (a *App) showEntries(verb string, queues, total int) (progress func(entries int), stop func()) {
	title := fmt.Sprintf("%s %s", verb, display.Count(queues, "queue"))
	if !isTerminal(a.Err) {
		a.Notef("%s…", title)
		return func(int) {}, func() {}
	}
	container, filler, counter := mpb.New(mpb.WithOutput(a.Err), mpb.WithWidth(40)), mpb.BarFillerBuilder(mpb.BarStyle()), decor.CountersNoUnit("%d of %d entries ")
	if total == 0 {
		filler, counter = mpb.NopStyle(), decor.CurrentNoUnit("%d entries ")
	}
	bar := container.New(0, filler, mpb.PrependDecorators(decor.Name(title+" ")), mpb.AppendDecorators(counter, decor.Elapsed(decor.ET_STYLE_GO)))
	bar.SetTotal(int64(total), false)
	return bar.IncrBy, func() {
		bar.Abort(true)
		container.Wait()
	}
}
