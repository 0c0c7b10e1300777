package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/planfile"
)

// auditDocument is one forced recovery.
type auditDocument struct {
	Time  time.Time `json:"time"`
	RunID string    `json:"run_id"`
	// Who is what the approver claimed to be called. Caller is from the certificate of the call that forced, and empty without TLS.
	Who           string         `json:"who"`
	Caller        string         `json:"caller"`
	Reason        string         `json:"reason"`
	DeadNodes     []string       `json:"dead_nodes"`
	CatalogForced bool           `json:"catalog_forced"`
	Verdicts      map[string]int `json:"verdicts"`
	resolutionStatus
	// Queues are in order, the worst verdict first.
	Queues []auditedQueue `json:"queues"`
}

type auditedQueue struct {
	planfile.Queue
	Epoch uint32 `json:"epoch"`
	// Suspect is absent if nothing can be missing.
	Suspect *suspectRange     `json:"suspect,omitempty"`
	Lowered *loweringDocument `json:"lowered,omitempty"`
}

// suspectRange holds every entry that may be missing: those after an ID, written until a time.
type suspectRange struct {
	AfterID string    `json:"after_id"`
	Until   time.Time `json:"until"`
}

func (a *App) auditCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "audit",
		Short: "List every forced recovery and policy change",
		Long: "List every forced recovery (when, who, why, and the verdicts) and policy change. The record is on the nodes,\n" +
			"so this needs neither Temporal nor a quorum. With --json, or in `runs report`, every queue is listed.",
		Example: "  requorum audit --json",
		Args:    cobra.NoArgs,
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
			audits, err := readAudits(ctx, cluster, "")
			if err != nil {
				return err
			}
			changes, err := readPolicyChanges(ctx, cluster)
			if err != nil {
				return err
			}
			result := struct {
				reportDocument
				PolicyChanges []policyChangeDocument `json:"policy_changes"`
			}{reportDocument{Recoveries: audits}, changes}
			return a.Print(result, func(page *Page) {
				if len(audits) == 0 {
					page.Linef("No recovery has been forced.")
				}
				for _, audit := range audits {
					const queuesShown = 5
					if audit.write(page, queuesShown); len(audit.Queues) > queuesShown {
						page.Linef("… and more:\n  %s\n", a.Command("runs", "report", audit.RunID))
					}
				}
				writePolicyChanges(page, changes)
			})
		}),
	}
}

func readAudits(ctx context.Context, cluster *client.Client, runID string) ([]auditDocument, error) {
	survey, err := cluster.Probe(ctx)
	if err != nil {
		return nil, err
	}
	parts, err := cluster.ReadAudit(ctx, survey, runID)
	audits, view := []auditDocument{}, survey.View()
	for _, part := range parts {
		audits = append(audits, newAuditDocument(view, part))
	}
	return audits, err
}

func newAuditDocument(view *plan.View, part *api.AuditPart) auditDocument {
	audit := part.Audit
	document := auditDocument{
		Time: time.UnixMilli(audit.TimeMs).UTC(), RunID: audit.RunId, Who: audit.Who, Caller: audit.Caller, Reason: audit.Reason,
		DeadNodes: view.Nodes.Labels(audit.DeadNodes), CatalogForced: audit.CatalogForced, Verdicts: map[string]int{}, Queues: []auditedQueue{},
		resolutionStatus: newResolutionStatus(view.Head, audit),
	}
	slices.SortFunc(part.Decisions, func(a, b *api.Decision) int {
		return cmp.Or(cmp.Compare(b.Verdict, a.Verdict), cmp.Compare(a.Name, b.Name))
	})
	for _, decision := range part.Decisions {
		queue := auditedQueue{Queue: planfile.NewQueue(view, plan.Recorded(decision)), Epoch: decision.Epoch.Count(), Lowered: newLoweringDocument(decision.Lowering)}
		if queue.Cause = ""; decision.Verdict != plan.Lossless {
			untilMs := max(decision.DecidedMs, decision.Lowering.GetTimeMs())
			queue.Suspect = &suspectRange{AfterID: decision.Kept.LastID(), Until: time.UnixMilli(untilMs).UTC()}
		}
		document.Verdicts[queue.Verdict]++
		document.Queues = append(document.Queues, queue)
	}
	return document
}

func (d auditDocument) write(page *Page, most int) {
	var verdicts []string
	for verdict := plan.Lossless; verdict <= plan.Lost; verdict++ {
		if name := plan.VerdictName(verdict); d.Verdicts[name] > 0 {
			verdicts = append(verdicts, fmt.Sprintf("%d %s", d.Verdicts[name], name))
		}
	}
	if d.CatalogForced {
		verdicts = append(verdicts, "the catalog")
	}
	caller := "unknown, since the node had no TLS"
	if d.Caller != "" {
		caller = d.Caller + ", by its certificate"
	}
	page.Table([][]string{
		{"Run:", display.Name(d.RunID)}, {"When:", d.Time.Format(time.RFC3339)},
		{"Who:", orDash(d.Who) + " (as claimed)"}, {"Caller:", caller}, {"Why:", orDash(d.Reason)},
		{"Dead:", orDash(display.Names(d.DeadNodes))}, {"Forced:", orDash(strings.Join(verdicts, ", "))},
	})
	d.writeResolutions(page)
	rows := [][]string{{"QUEUE", "VERDICT", "SURVIVOR", "LAST ID KEPT", "MAY BE MISSING"}}
	for _, queue := range d.Queues[:min(len(d.Queues), most)] {
		missing := "nothing"
		if queue.Suspect != nil {
			missing = fmt.Sprintf("entries after %s, written until %s", queue.Suspect.AfterID, activities.Moment(queue.Suspect.Until.UnixMilli()))
		}
		if queue.Lowered != nil {
			missing += fmt.Sprintf(" (decided as %s, but the survivor was corrupt: %s)", queue.Lowered.OriginalVerdict, queue.Lowered.Cause)
		}
		rows = append(rows, []string{display.Name(queue.Name), queue.Verdict, orDash(queue.Survivor), orDash(queue.LastID), missing})
	}
	if page.Linef(""); len(rows) > 1 {
		page.Table(rows)
		page.Linef("")
	}
}

// reportDocument is the audit, and for one run what Temporal still has of it.
type reportDocument struct {
	Run        *runDocument    `json:"run,omitempty"`
	Recoveries []auditDocument `json:"recoveries"`
}

func (a *App) runsReportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "report ID",
		Short: "Report what a run did: who, when, why, and each queue's verdict",
		Long: "Report what a run did: its result, and for each queue that it forced, the verdict and what may be\n" +
			"missing. The verdicts come from the nodes, so they outlast Temporal and the run store.",
		Example: "  requorum runs report ID",
		Args:    cobra.ExactArgs(1),
		RunE:    a.withCluster(a.report),
	}
}

func (a *App) report(ctx context.Context, cluster *client.Client, args []string) (err error) {
	if args[0] == "" {
		return Usagef("the ID is empty")
	}
	var report reportDocument
	if report.Recoveries, err = readAudits(ctx, cluster, args[0]); err != nil {
		return err
	}
	err = a.withRun(ctx, args[0], func(ctx context.Context, run runHandle, described runDocument) error {
		report.Run = &described
		return a.fillRun(ctx, run, report.Run)
	})
	if err != nil && len(report.Recoveries) == 0 {
		return fmt.Errorf("the nodes have no record that run %q forced anything, and %w", args[0], err)
	} else if err != nil {
		a.Notef("This is the nodes' record alone: %s", strings.SplitN(err.Error(), "\n", 2)[0])
	}
	return a.Print(report, func(page *Page) {
		if report.Run != nil {
			a.writeRun(page, *report.Run)
			page.Linef("")
		}
		for _, audit := range report.Recoveries {
			audit.write(page, len(audit.Queues))
		}
	})
}
