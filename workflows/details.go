package workflows

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/mitchellh/go-wordwrap"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

const (
	// maxDetailsBytes bounds Current Details once escaped. The UI sends them in a URL, and proxies refuse those over 8 KiB.
	maxDetailsBytes = 7000
	// detailsWidth is where prose is wrapped, since the UI wraps no block, and gives them half of its page.
	detailsWidth = 60
)

// section is a part of Current Details. Its title is Markdown of ours. Its
// lines may quote users' text, so they go in an indented block, where nothing is markup.
type section struct {
	title string
	lines []string
}

// publish shows the run's state in Temporal's UI.
func (r *run) publish(ctx workflow.Context) {
	workflow.SetCurrentDetails(ctx, details(r.Progress, r.Result))
}

func details(progress Progress, result Result) string {
	head := fmt.Sprintf("**Phase: %s**", progress) + traceNote(progress.TraceID, progress.TraceLink)
	var sections []section
	if progress.Phase == PhaseEnd {
		sections = append(sections, resultSection(result), unresolvedSection(result.UnresolvedRecoveries))
	}
	if summary := progress.Plan; summary != nil {
		title, warnings := "**Plan**, as it was made", []string(nil)
		if progress.AwaitingApproval || result.DryRun || summary.Idle { // Otherwise it is too late to weigh them.
			title, warnings = "**Plan**", summary.Warnings
		}
		sections = append(sections, section{title, wrap(summary.Lines...)}, queuesSection(*summary), section{"**Warnings**", paragraphs(warnings)})
	}
	var foot string
	if progress.AwaitingApproval {
		foot = approvalNote(*progress.Plan)
	}
	return fit(head, sections, foot)
}

func traceNote(id, link string) string {
	var note string
	if id != "" {
		note = "\nTrace `" + id + "`"
	}
	if link != "" {
		note += " · [Open in Jaeger](" + link + ")"
	}
	return note
}

func resultSection(result Result) section {
	lines := []string{fmt.Sprintf("%s Failed: %s.", result.FormatDone(), display.Count(result.FailedCount, "queue"))}
	if result.DryRun {
		lines[0] = "This was a dry run: nothing was changed."
	}
	if result.Mended > 0 {
		lines = append(lines, fmt.Sprintf("Mended without forcing: %s.", display.Count(result.Mended, "queue")))
	}
	if result.Error != "" {
		lines = append(lines, "It stopped early: "+result.Error)
	}
	const failuresShown = 3
	for _, failure := range result.Failed[:min(len(result.Failed), failuresShown)] {
		lines = append(lines, fmt.Sprintf("%s: %s\n  Next: %s", display.Name(failure.Queue), failure.Cause, failure.NextStep))
	}
	return section{"**Result**", paragraphs(append(lines, result.Warnings...))}
}

// unresolvedSection has the newest recovery first, since a long section is cut at its end.
func unresolvedSection(recoveries []plan.UnresolvedRecovery) section {
	var texts []string
	for _, recovery := range slices.Backward(recoveries) {
		texts = append(texts, recovery.Problem)
		for _, step := range recovery.NextSteps {
			texts = append(texts, step.Problem+"\n  "+step.Command)
		}
	}
	return section{"**Messages may be missing**", paragraphs(texts)}
}

// queuesSection is a table if that fits, and otherwise has a few lines for each queue.
func queuesSection(summary activities.Summary) section {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range summary.Examples {
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t")) // Writing to memory cannot fail.
	}
	_ = table.Flush()
	lines := strings.FieldsFunc(display.Text(text.String()), func(r rune) bool { return r == '\n' })
	if slices.ContainsFunc(lines, func(line string) bool { return len(line) > detailsWidth }) {
		lines = records(summary.Examples[0], summary.Examples[1:])
	}
	if summary.Unlisted > 0 {
		lines = append(lines, "… and "+humanize.Comma(int64(summary.Unlisted))+" more")
	}
	return section{"**Queues, the worst first**", lines}
}

// records shows each row's first cell, and under it the others that say something.
func records(headings []string, rows [][]string) (lines []string) {
	const worthSkipping = 30
	for at, row := range rows {
		var facts []string
		for i, cell := range row[1:] {
			if at > 0 && len(cell) > worthSkipping && cell == rows[at-1][i+1] {
				cell = "as above"
			}
			switch fact, last := strings.ToLower(headings[i+1])+": "+cell, len(facts)-1; {
			case cell == "" || cell == "-":
			case last >= 0 && len(facts[last]+"; "+fact) <= detailsWidth:
				facts[last] += "; " + fact
			default:
				facts = append(facts, "  "+fact)
			}
		}
		lines = slices.Concat(lines, strings.Split(display.Text(row[0]), "\n"), wrap(facts...))
	}
	return lines
}

// approvalNote ends with the JSON that approves the whole plan.
func approvalNote(summary activities.Summary) string {
	note := "**To approve**, choose More Actions, Send an Update, `" + UpdateApprove + "`. Paste the JSON below, with your name in `who`."
	if summary.Risks.Unproven > 0 {
		note += "\n`accept_loss` accepts that acknowledged entries may be missing from " + display.Count(summary.Risks.Unproven, "unproven queue") +
			". Put `only_lossless` in its place to leave those as they are."
	}
	if summary.Risks.UndoesRecovery {
		note += "\nWith `accept_loss`, any queue may lose what it has accepted since the earlier recovery."
	}
	if summary.Risks.ForcesCatalog {
		note += "\n`confirm_powered_off` states that the dead machines are off."
	}
	if summary.Counts[plan.VerdictName(plan.Lost)] > 0 {
		note += "\nAdd `\"recreate_lost\": true` to start the lost queues again, empty."
	}
	fields := append([]string{fmt.Sprintf(`"digest": %q`, summary.Digest), `"who": ""`}, plan.Consents{}.Missing(summary.Risks)...)
	return note + "\n\n    {\n      " + flagsAsFields(strings.Join(fields, ",\n      ")) + "\n    }"
}

// wrap breaks prose into lines, indented if it was. A command stays whole, to be copied.
func wrap(texts ...string) (lines []string) {
	for _, text := range texts {
		for line := range strings.SplitSeq(display.Text(text), "\n") {
			words, indent := strings.TrimLeft(line, " "), ""
			if words != line {
				indent = "  "
			}
			if !strings.HasPrefix(words, "requorum ") {
				words = wordwrap.WrapString(words, uint(detailsWidth-len(indent)))
			}
			for part := range strings.SplitSeq(words, "\n") {
				lines = append(lines, indent+part)
			}
		}
	}
	return lines
}

// paragraphs wraps texts, with a blank line between them.
func paragraphs(texts []string) []string {
	if len(texts) == 0 {
		return nil
	}
	return wrap(strings.Join(texts, "\n\n"))
}

// fit keeps the head and the foot whole, and drops the last lines of the longest section until all fits.
func fit(head string, sections []section, foot string) string {
	const mostLines = 60
	shown, blocks := make([]int, len(sections)), make([]string, len(sections))
	for i, s := range sections {
		shown[i] = min(len(s.lines), mostLines)
		blocks[i] = s.markdown(shown[i])
	}
	for {
		page, longest := head+"\n\n"+strings.Join(blocks, "")+foot, -1
		for i := range blocks {
			if shown[i] > 0 && (longest < 0 || len(blocks[i]) > len(blocks[longest])) {
				longest = i
			}
		}
		if longest < 0 || escapedSize(page) <= maxDetailsBytes {
			return page
		}
		shown[longest]--
		blocks[longest] = sections[longest].markdown(shown[longest])
	}
}

// markdown shows that many of the section's lines.
func (s section) markdown(shown int) string {
	lines := slices.Clone(s.lines[:shown])
	if shown < len(s.lines) {
		lines = append(lines, "… cut short: see the result, or the query "+QueryProgress)
	}
	if len(lines) == 0 {
		return ""
	}
	return s.title + "\n\n    " + strings.Join(lines, "\n    ") + "\n\n"
}

// escapedSize is a text's length in a URL, however its spaces are escaped.
func escapedSize(text string) int { return len(url.QueryEscape(text)) + 2*strings.Count(text, " ") }
