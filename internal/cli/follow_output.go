package cli

import (
	"fmt"
	"io"
	"regexp"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/workflows"
)

func writeSummary(page *Page, summary activities.Summary) {
	page.Linef("\nPlan %s\n", summary.Digest)
	for _, line := range summary.Lines {
		page.Linef("%s", line)
	}
	if len(summary.Examples) > 0 {
		page.Linef("")
		page.Table(summary.Examples)
	}
	if summary.Unlisted > 0 {
		page.Linef("… and %s more.", humanize.Comma(int64(summary.Unlisted)))
	}
	for _, warning := range summary.Warnings {
		page.Linef("\n%s", warning)
	}
	page.Linef("")
}

// trailingCommand finds the command that a next step ends with.
var trailingCommand = regexp.MustCompile(`(^|: )(requorum .*)$`)

// adaptFailures has each next step name this program, cluster and Temporal.
func (a *App) adaptFailures(failures []plan.Failure) {
	for i, failure := range failures {
		failures[i].NextStep = a.adaptNextStep(failure.NextStep)
	}
}

func (a *App) adaptNextStep(step string) string {
	if at := trailingCommand.FindStringSubmatchIndex(step); at != nil {
		return step[:at[4]] + a.adaptCommand(step[at[4]:])
	}
	return step
}

// adaptResult has the commands in result name this program, cluster and Temporal.
func (a *App) adaptResult(result workflows.Result) {
	a.adaptFailures(result.Failed)
	a.adaptRecoveries(result.UnresolvedRecoveries)
}

func (a *App) printResult(result workflows.Result) error {
	a.adaptResult(result)
	result.TraceLink = a.traceLink(result.TraceID, result.TraceLink)
	if err := a.Print(result, func(page *Page) { writeResult(page, result) }); err != nil || result.Succeeded() {
		return err
	}
	if result.Error != "" {
		return fmt.Errorf("run %s stopped: %s", result.RunID, result.Error)
	}
	return ErrReported
}

func writeResult(page *Page, result workflows.Result) {
	switch {
	case result.DryRun:
		page.Linef("This was a dry run: nothing was changed.")
	case result.Error == "" || result.Done > 0:
		page.Linef("%s", result.FormatDone())
	}
	if result.Mended > 0 {
		page.Linef("Mended without forcing: %s.", display.Count(result.Mended, "queue"))
	}
	writeFailures(page, result.Failed, result.FailedCount)
	for _, warning := range result.Warnings {
		page.Linef("\n%s", warning)
	}
	writeRecoveries(page, result.UnresolvedRecoveries)
}

func writeFailures(page *Page, failures []plan.Failure, count int) {
	writeQueuesByCause(page, "Failed", failures, count)
}

// writeQueuesByCause lists a few queues for each cause.
func writeQueuesByCause(page *Page, heading string, failures []plan.Failure, count int) {
	const causesShown, namesShown = 10, 10
	if count == 0 {
		return
	}
	page.Linef("%s: %s.", heading, display.Count(count, "queue"))
	var grouped activities.Failures
	for _, failure := range failures {
		grouped.Add(failure)
	}
	for _, group := range grouped.Groups[:min(len(grouped.Groups), causesShown)] {
		shown := group.Queues[:min(len(group.Queues), namesShown)]
		count -= len(shown)
		page.Linef("\n  %s\n    Cause: %s\n    Next:  %s", display.Names(shown), group.Cause, group.NextStep)
	}
	if count > 0 {
		page.Linef("\n  … and %s more. --json names more of them.", humanize.Comma(int64(count)))
	}
}

type detachedDocument struct {
	RunID  string `json:"run_id"`
	Link   string `json:"link"`
	Digest string `json:"digest,omitempty"`
	workflows.Progress
}

func (f *follower) printDetached() error {
	document := detachedDocument{RunID: f.run.id, Link: f.run.temporal.Link(f.run.id), Progress: f.latest}
	document.TraceLink = f.traceLink(document.TraceID, document.TraceLink)
	if f.latest.Plan != nil {
		document.Digest = f.latest.Plan.Digest
	}
	return f.Print(document, func(page *Page) {
		if f.latest.AwaitingApproval {
			page.Linef("Run %s waits for approval. To approve it, or to end it:\n  %s", f.run.id, f.approveCommand(f.run.id, *f.latest.Plan))
		} else {
			page.Linef("Run %s goes on. To look at it, or to end it:\n  %s", f.run.id, f.Command("runs", "show", f.run.id))
		}
		page.Linef("  %s", f.Command("runs", "cancel", f.run.id))
	})
}

// progressBar shows a bar on a terminal, and a line for each phase elsewhere.
type progressBar struct {
	out       io.Writer
	phase     string
	container *mpb.Progress
	bar       *mpb.Bar
}

func newProgressBar(out io.Writer) *progressBar { return &progressBar{out: out} }

func (p *progressBar) show(progress workflows.Progress) {
	phase := workflows.Progress{Phase: progress.Phase, Paused: progress.Paused}.String()
	if phase != p.phase && progress.Phase != workflows.PhaseEnd {
		p.clear()
		if p.phase = phase; !isTerminal(p.out) {
			_, _ = fmt.Fprintln(p.out, progress) // There is nowhere left to report a failure.
			return
		}
		p.container = mpb.New(mpb.WithOutput(p.out), mpb.WithWidth(40))
		p.bar = p.container.AddBar(0, mpb.PrependDecorators(decor.Name(phase+" ")),
			mpb.AppendDecorators(decor.CountersNoUnit("%d of %d queues "), decor.Elapsed(decor.ET_STYLE_GO)))
	}
	if p.bar != nil {
		p.bar.SetTotal(int64(progress.Total), false)
		p.bar.SetCurrent(int64(progress.Done))
	}
}

// clear takes the bar off the terminal, to make room for text.
func (p *progressBar) clear() {
	if p.bar != nil {
		p.bar.Abort(true)
		p.container.Wait()
		p.bar, p.phase = nil, ""
	}
}
