package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

func (a *App) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the cluster's health, and what to run next",
		Long: "Show the health of the nodes, the catalog and the queues, and the command to run next when\n" +
			"something is wrong. It needs neither Temporal nor a quorum, and exits 1 unless all is healthy.\n" +
			"A recovery that may have lost messages is shown until `recover resolve`, and does not change the exit status.",
		Example: "  requorum status --cluster 10.0.0.1:7401\n  requorum status --json",
		Args:    cobra.NoArgs,
		RunE:    a.withCluster(a.status),
	}
}

func (a *App) status(ctx context.Context, cluster *client.Client, _ []string) error {
	view, err := cluster.Look(ctx, client.SurveyOptions{})
	if err != nil {
		return a.statusUnknown(err)
	}
	status := view.Status()
	a.adaptAdvice(status.Advice)
	a.adaptRecoveries(status.UnresolvedRecoveries)
	if err := a.Print(status, func(page *Page) { writeStatus(page, status, view.Nodes) }); err != nil || status.Health == plan.Healthy {
		return err
	}
	return ErrReported
}

// statusUnknown keeps the shape of the JSON document for a cluster that cannot be seen.
func (a *App) statusUnknown(cause error) error {
	unknown := struct {
		plan.Status
		failureDocument
	}{
		plan.Status{
			Health: plan.Unknown, Catalog: plan.CatalogHealth{Health: plan.Unknown, Voters: []string{}},
			Nodes: []plan.NodeHealth{}, Versions: []string{}, Advice: []plan.Advice{}, UnresolvedRecoveries: []plan.UnresolvedRecovery{},
		},
		failureDocument{cause.Error()},
	}
	if err := a.Print(unknown, func(*Page) {}); err != nil {
		return err
	}
	return cause
}

// adaptCommand turns a quoted "requorum …" into a command for this program, cluster and Temporal.
func (a *App) adaptCommand(command string) string {
	return a.Program.Name + strings.TrimPrefix(plan.AddFlags(command, display.Command(a.sharedFlags...)), "requorum")
}

func (a *App) adaptAdvice(advice []plan.Advice) {
	for i := range advice {
		advice[i].Command = a.adaptCommand(advice[i].Command)
	}
}

func writeStatus(page *Page, status plan.Status, nodes plan.Nodes) {
	page.Linef("Cluster %s is %s.\n", status.Cluster, status.FormatHealth())
	rows := [][]string{{"NODE", "STATE", "ZONE", "ADDRESS", "REPLICAS", "VERSION", "NOTES"}}
	for i, node := range status.Nodes {
		rows = append(rows, []string{
			display.Name(nodes.Label(nodes[i].Id)), string(node.State), orDash(node.Zone), node.Address,
			humanize.Comma(int64(node.Replicas)), orDash(node.Version), strings.Join(node.Notes(), "; "),
		})
	}
	page.Table(rows)
	page.Linef("\nCatalog: %s; voters %s", withCause(status.Catalog.Health, status.Catalog.Cause), display.Names(status.Catalog.Voters))
	page.Linef("Queues:  %s", describeCounts(status.Queues))
	writeScrubTimes(page, status, nodes)
	if status.MixedVersions {
		page.Linef("Versions are mixed: %s. That is expected only during an upgrade.", strings.Join(status.Versions, ", "))
	}
	for _, advice := range status.Advice {
		page.Linef("\n%s\n  %s", advice.Problem, advice.Command)
	}
	writeRecoveries(page, status.UnresolvedRecoveries)
}

// writeScrubTimes lists each node's times, and equal ones once. The JSON has each store's path.
func writeScrubTimes(page *Page, status plan.Status, nodes plan.Nodes) {
	var parts []string
	for i, node := range status.Nodes {
		var times []string
		for _, store := range node.Stores {
			times = append(times, store.FormatScrubTime())
		}
		if len(times) > 0 {
			parts = append(parts, display.Name(nodes.Label(nodes[i].Id))+" "+strings.Join(slices.Compact(times), ", "))
		}
	}
	page.Linef("Stores last checked in full: %s", strings.Join(parts, "; "))
}

func describeCounts(queues plan.QueueCounts) string {
	text := humanize.Comma(int64(queues.Total)) + " in all"
	for _, part := range []struct {
		count int
		label string
	}{
		{queues.Healthy, "healthy"}, {queues.Degraded, "degraded"}, {queues.Unavailable, "unavailable"},
		{queues.Sealed, "of them sealed"}, {queues.Unknown, "unknown"},
	} {
		if part.count > 0 {
			text += fmt.Sprintf(", %s %s", humanize.Comma(int64(part.count)), part.label)
		}
	}
	return text
}

func withCause(health plan.Health, cause string) string {
	if cause == "" {
		return string(health)
	}
	return fmt.Sprintf("%s (%s)", health, cause)
}

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}
