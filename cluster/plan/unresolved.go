package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/internal/display"
)

// salvageCommand exports what the audit says may be missing. DIR is for the operator to fill in.
const salvageCommand = "requorum export --store DIR --after-recovery -o salvage.jsonl"

// UnresolvedRecovery is a run that may have lost acknowledged entries, and that no operator
// has resolved. Its size does not depend on the number of queues.
type UnresolvedRecovery struct {
	RunID string    `json:"run_id"`
	Time  time.Time `json:"time"`
	// Unproven and Lost count queues. Lowered counts the unproven ones whose survivor turned out to be corrupt.
	Unproven      int  `json:"unproven"`
	Lost          int  `json:"lost"`
	Lowered       int  `json:"lowered"`
	CatalogForced bool `json:"catalog_forced"`
	// Problem stays true once the recovery is resolved, since a run's result keeps it.
	Problem string `json:"problem"`
	// NextSteps are the report, the salvage and the resolution, in that order.
	NextSteps []Advice `json:"next_steps"`
}

// ListUnresolvedRecoveries describes the unresolved recoveries of head, oldest first. It never returns nil.
func ListUnresolvedRecoveries(head *api.Head) []UnresolvedRecovery {
	recoveries := []UnresolvedRecovery{}
	for _, summary := range head.GetUnresolvedRecoveries() {
		recoveries = append(recoveries, UnresolvedRecovery{
			RunID: summary.RunId, Time: time.UnixMilli(summary.TimeMs).UTC(),
			Unproven: int(summary.Unproven), Lost: int(summary.Lost), Lowered: int(summary.Lowered), CatalogForced: summary.CatalogForced,
			Problem: describeLoss(summary),
			NextSteps: []Advice{
				{"See what may be missing from each queue.", formatRunCommand("runs report", summary.RunId)},
				{"If a dead node's disk can be read, export those entries from each of its stores, with that node stopped.", salvageCommand},
				{"Import them into new queues, to read and publish again.", "requorum import salvage.jsonl --prefix salvaged."},
				{"Once they are salvaged, sent again or given up, resolve the recovery.", formatResolveCommand(summary.RunId)},
			},
		})
	}
	return recoveries
}

func describeLoss(summary *api.UnresolvedRecovery) string {
	problem := fmt.Sprintf("Recovery %s may have lost acknowledged messages", display.Name(summary.RunId))
	var counts []string
	if summary.Unproven > 0 {
		counts = append(counts, display.Count(summary.Unproven, "unproven queue"))
	}
	if summary.Lost > 0 {
		counts = append(counts, display.Count(summary.Lost, "lost queue")+" recreated empty")
	}
	if len(counts) > 0 {
		problem += ": " + english.WordSeries(counts, "and")
	}
	problem += "."
	if summary.Lowered > 0 {
		problem += fmt.Sprintf(" The survivor of %s turned out to be corrupt after it was forced.", display.Count(summary.Lowered, "queue"))
	}
	if summary.CatalogForced {
		problem += " It forced the catalog, which may now lack whole queues, recent settings and the records of earlier recoveries."
	}
	return problem
}

func formatResolveCommand(runID string) string {
	return formatRunCommand("recover resolve", runID, "--reason", "TEXT")
}

// formatRunCommand quotes runID, which is any text for a run that was started from Temporal's UI.
func formatRunCommand(subcommand, runID string, flags ...string) string {
	words := append([]string{"requorum"}, strings.Fields(subcommand)...)
	if strings.HasPrefix(runID, "-") {
		return display.Command(slices.Concat(words, flags, []string{"--", runID})...)
	}
	return display.Command(slices.Concat(words, []string{runID}, flags)...)
}

// AddFlags adds flags, which are quoted already, to an advised command.
func AddFlags(command, flags string) string {
	if flags == "" {
		return command
	}
	if strings.Contains(command, " -- ") { // Whatever follows that is an argument.
		program, arguments, _ := strings.Cut(command, " ")
		return program + " " + flags + " " + arguments
	}
	return command + " " + flags
}
