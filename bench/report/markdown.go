package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/internal/display"
)

// maxNote is how many characters of an error are shown. The results file has all of it.
const maxNote = 300

// mishaps are the outcomes that give no figure.
var mishaps = []results.Outcome{results.LostMessages, results.HitLimit, results.Failed, results.NotReached}

// Markdown has a table for each suite and size. A cell is the median of the runs, and their range.
func Markdown(files ...results.File) string {
	var out strings.Builder
	for _, file := range files {
		fmt.Fprintf(&out, "- %s, %s; %s: %s\n", file.Began.Format("2006-01-02"), file.Machine, strings.Join(file.Systems, ", "), code(file.Command))
	}
	for _, t := range tabulate(files) {
		fmt.Fprintf(&out, "\n### %s\n\n", t.title())
		t.write(&out)
		t.writeMishaps(&out)
	}
	return out.String()
}

func (t *table) title() string {
	title := strings.ToUpper(string(t.suite[:1])) + string(t.suite[1:])
	if t.queues > 0 {
		title += ", " + display.Count(t.queues, "queue")
	}
	return title
}

func (t *table) write(out *strings.Builder) {
	rows := [][]string{slices.Concat([]string{"Work"}, t.systems, []string{"Ratio", "Target", "Verdict"})}
	for _, l := range t.lines {
		row := []string{l.row.Title}
		for _, name := range t.systems {
			row = append(row, l.cells[name].show(l.row.Unit))
		}
		target, verdict := t.judge(l)
		rows = append(rows, append(row, l.showRatio(), target, verdict))
	}
	for column := len(rows[0]) - 1; column > len(t.systems); column-- {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(out, "| %s |\n", strings.Join(row, " | "))
	}
}

// writeMishaps gives each cause once.
func (t *table) writeMishaps(out *strings.Builder) {
	var notes []string
	for _, l := range t.lines {
		for _, name := range t.systems {
			for _, sample := range l.cells[name] {
				note := fmt.Sprintf("- %s, %s, %s: %s", name, l.row.ID, sample.Outcome, code(fmt.Sprintf("%.*s", maxNote, sample.Note)))
				if slices.Contains(mishaps, sample.Outcome) && !slices.Contains(notes, note) {
					notes = append(notes, note)
				}
			}
		}
	}
	if len(notes) > 0 {
		fmt.Fprintf(out, "\n%s\n", strings.Join(notes, "\n"))
	}
}

// code keeps any text on one line, and from being read as Markdown.
func code(text string) string {
	return "`" + display.Text(strings.ReplaceAll(strings.Join(strings.Fields(text), " "), "`", "'")) + "`"
}

func (c cell) show(unit results.Unit) string {
	if len(c) > 0 && !c.applies() {
		return string(results.NotApplicable)
	}
	var parts []string
	if median := c.median(); median != unknown {
		parts = append(parts, median.show(func(value float64) string { return show(value, unit) }))
	}
	var values []float64
	for _, sample := range c.with(results.Measured) {
		values = append(values, sample.Value)
	}
	if len(values) == len(c) && len(c) > 1 {
		return fmt.Sprintf("%s (%s–%s)", parts[0], show(slices.Min(values), unit), show(slices.Max(values), unit))
	}
	for _, outcome := range mishaps {
		if count := len(c.with(outcome)); count > 0 {
			parts = append(parts, fmt.Sprintf("%s in %d of %d", outcome, count, len(c)))
		}
	}
	return strings.Join(parts, "; ")
}

func (l line) showRatio() string {
	ratio, compared := l.ratio()
	if !compared {
		return ""
	}
	return ratio.show(func(value float64) string { return rounded(value) + "×" })
}

func (b bounds) show(format func(float64) string) string {
	switch {
	case b.exact():
		return format(b.low)
	case b == unknown:
		return "unknown"
	case math.IsInf(b.high, 1):
		return "≥ " + format(b.low)
	case b.low == 0:
		return "≤ " + format(b.high)
	}
	return format(b.low) + " to " + format(b.high)
}

func show(value float64, unit results.Unit) string {
	switch {
	case unit != results.Seconds:
		return rounded(value) + string(unit)
	case value < 1:
		return rounded(value*1000) + " ms"
	}
	return rounded(value) + " s"
}

// rounded keeps three significant digits.
func rounded(value float64) string {
	short, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64) // It was just formatted.
	return humanize.Commaf(short)
}

// Progress is one line about a sample.
func Progress(sample results.Sample) string {
	text := fmt.Sprintf("%-20s %-17s", sample.System, sample.Row)
	if sample.Queues > 0 {
		text += " " + display.Count(sample.Queues, "queue") + ":"
	}
	if i := slices.IndexFunc(results.Rows, func(row results.Row) bool { return row.ID == sample.Row }); i >= 0 {
		text += " " + cell{sample}.show(results.Rows[i].Unit)
	}
	if sample.Checked > 0 {
		text += ", " + display.Count(sample.Checked, "message") + " checked"
	}
	if sample.Note != "" {
		text += " (" + display.Text(sample.Note) + ")"
	}
	return text
}
