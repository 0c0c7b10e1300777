package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/requorum/requorum/internal/display"
)

// Page collects text for a person to read. Whatever is written to it is
// escaped with display.Text; names should go through display.Name as well.
type Page struct{ text strings.Builder }

// Linef adds a line.
func (p *Page) Linef(format string, values ...any) {
	p.text.WriteString(display.Text(fmt.Sprintf(format, values...)) + "\n")
}

// Table adds rows in aligned columns. Headings, if any, are the first row.
func (p *Page) Table(rows [][]string) {
	table := tabwriter.NewWriter(&p.text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = display.Text(strings.ReplaceAll(cell, "\n", " "))
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // Writing to memory cannot fail.
	}
	_ = table.Flush()
}

// Print writes a command's result, once: the document with --json, and otherwise the page.
func (a *App) Print(document any, page func(*Page)) error {
	a.printed = true
	if a.JSON {
		encoder := json.NewEncoder(a.Out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(document)
	}
	return a.Show(page)
}

// Show writes a page that leads up to the result, such as a plan: to standard
// output, or with --json to standard error.
func (a *App) Show(write func(*Page)) error {
	var page Page
	write(&page)
	_, err := fmt.Fprint(a.PageStream(), page.text.String())
	return err
}

// PageStream is where text for a person goes.
func (a *App) PageStream() io.Writer {
	if a.JSON {
		return a.Err
	}
	return a.Out
}

// Notef writes a line of progress or advice to standard error.
func (a *App) Notef(format string, values ...any) {
	_, _ = fmt.Fprintln(a.Err, display.Text(fmt.Sprintf(format, values...))) // There is nowhere left to report a failure.
}

// Command shows another command, ready to paste, for the same cluster and Temporal as this one.
func (a *App) Command(args ...string) string {
	return display.Command(withFlags(slices.Concat([]string{a.Program.Name}, args), a.sharedFlags)...)
}

// Again shows this command as it was given, with more flags, ready to paste.
func (a *App) Again(flags ...string) string {
	return display.Command(withFlags(slices.Concat([]string{a.Program.Name}, a.args), flags)...)
}

// withFlags adds flags as late as possible, so that they override earlier ones.
func withFlags(words, flags []string) []string {
	end := slices.Index(words, "--")
	if end < 0 {
		end = len(words)
	}
	return slices.Insert(words, end, flags...)
}
