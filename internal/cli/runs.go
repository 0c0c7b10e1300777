package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/workflows"
)

// runDocument describes a run. Progress is that of one that is running, and Result of one that has ended.
type runDocument struct {
	RunID     string              `json:"run_id"`
	Workflow  string              `json:"workflow"`
	Status    string              `json:"status"`
	Started   time.Time           `json:"started"`
	Ended     time.Time           `json:"ended,omitzero"`
	Link      string              `json:"link"`
	TraceID   string              `json:"trace_id,omitempty"`
	TraceLink string              `json:"trace_link,omitempty"`
	Digest    string              `json:"digest,omitempty"`
	Progress  *workflows.Progress `json:"progress,omitempty"`
	Result    *workflows.Result   `json:"result,omitempty"`
}

func (a *App) runsCommand() *cobra.Command {
	return commandGroup("runs", "List, inspect and steer the runs of workflows",
		a.runsListCommand(), a.runsShowCommand(), a.runsReportCommand(), a.runsApproveCommand(),
		a.runsSteerCommand(workflows.UpdatePause, "Have a run start no more work; what is in flight ends within seconds"),
		a.runsSteerCommand(workflows.UpdateResume, "Let a paused run go on"),
		a.runsLimitCommand(), a.runsCancelCommand(),
	)
}

// runCommand makes a command that takes the ID of a run.
func (a *App) runCommand(use, short string, do func(ctx context.Context, run runHandle, described runDocument) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Example: "  requorum runs " + use, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.withRun(cmd.Context(), args[0], do) },
	}
}

func (a *App) withRun(ctx context.Context, id string, do func(ctx context.Context, run runHandle, described runDocument) error) error {
	connection, err := a.ConnectTemporal(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	run := runHandle{connection, id}
	described, err := run.describe(ctx)
	if err != nil {
		return err
	}
	return do(ctx, run, newRunDocument(connection, described.WorkflowExecutionInfo))
}

func newRunDocument(connection *TemporalClient, info *workflow.WorkflowExecutionInfo) runDocument {
	id := info.Execution.WorkflowId
	document := runDocument{
		RunID: id, Workflow: info.Type.Name, Status: strings.ToLower(info.Status.String()),
		Started: info.StartTime.AsTime(), Link: connection.Link(id),
	}
	if info.Status != enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
		document.Ended = info.CloseTime.AsTime()
	}
	return document
}

func (d runDocument) running() bool { return d.Ended.IsZero() }

func (a *App) runsListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List runs: those still running, then the latest", Args: cobra.NoArgs}
	cmd.Example = "  requorum runs list --limit 10"
	limit := cmd.Flags().Int32("limit", 50, "list at most so many")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		const most = 1000
		if err := CheckRange("--limit", int(*limit), 1, most); err != nil {
			return err
		}
		return a.listRuns(cmd.Context(), *limit)
	}
	return cmd
}

func (a *App) listRuns(ctx context.Context, limit int32) error {
	connection, err := a.ConnectTemporal(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(ctx, temporalCallTimeout)
	defer cancel()
	query := fmt.Sprintf("TaskQueue = '%s' AND ExecutionStatus != 'ContinuedAsNew'", workflows.TaskQueue)
	listed, err := connection.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{PageSize: limit, Query: query})
	if err != nil {
		return fmt.Errorf("list the runs in namespace %q of Temporal at %s: %w", connection.Namespace, connection.Address, err)
	}
	document := struct {
		Runs []runDocument `json:"runs"`
	}{[]runDocument{}}
	rows := [][]string{{"RUN", "WORKFLOW", "STATUS", "STARTED"}}
	for _, info := range listed.Executions {
		run := newRunDocument(connection, info)
		document.Runs = append(document.Runs, run)
		rows = append(rows, []string{display.Name(run.RunID), run.Workflow, run.Status, run.Started.Format(time.RFC3339)})
	}
	return a.Print(document, func(page *Page) { page.Table(rows) })
}

func (a *App) runsShowCommand() *cobra.Command {
	return a.runCommand("show ID", "Show a run's plan, and its progress or result", func(ctx context.Context, run runHandle, described runDocument) error {
		unanswered := a.fillRun(ctx, run, &described)
		return errors.Join(a.Print(described, func(page *Page) { a.writeRun(page, described) }), unanswered)
	})
}

func (a *App) fillRun(ctx context.Context, run runHandle, document *runDocument) error {
	if document.Workflow == "Status" {
		return nil // It has no plan, and its result is in Temporal's UI.
	}
	if document.running() {
		progress, err := run.progress(ctx)
		if err != nil {
			return err
		}
		document.TraceLink = a.traceLink(progress.TraceID, progress.TraceLink)
		if document.Progress, document.TraceID = &progress, progress.TraceID; progress.Plan != nil {
			document.Digest = progress.Plan.Digest
		}
		return nil
	}
	result, err := run.result(ctx)
	if err != nil {
		return err
	}
	a.adaptResult(result)
	document.TraceLink = a.traceLink(result.TraceID, result.TraceLink)
	if document.Result, document.TraceID = &result, result.TraceID; result.Plan != nil {
		document.Digest = result.Plan.Digest
	}
	return nil
}

func (a *App) writeRun(page *Page, run runDocument) {
	page.Linef("Run %s (%s) is %s. It started at %s.\n  %s", display.Name(run.RunID), run.Workflow, run.Status, run.Started.Format(time.RFC3339), run.Link)
	if run.TraceID != "" {
		page.Linef("%s", describeTrace(run.TraceID, run.TraceLink))
	}
	if progress := run.Progress; progress != nil {
		if progress.Plan != nil {
			writeSummary(page, *progress.Plan)
		}
		page.Linef("Now: %s.\nLimits: %s.", progress, describeLimits(progress.Limits))
		if progress.AwaitingApproval {
			page.Linef("To go ahead:\n  %s", a.approveCommand(run.RunID, *progress.Plan))
		}
	}
	if result := run.Result; result != nil {
		if result.Plan != nil {
			writeSummary(page, *result.Plan)
		}
		if writeResult(page, *result); result.Error != "" {
			page.Linef("It stopped early: %s", result.Error)
		}
	}
}

func describeTrace(id, link string) string {
	return strings.TrimRight("  trace "+id+"  "+display.Text(link), " ")
}

func describeLimits(limits workflows.Limits) string {
	text := display.Count(limits.MaxConcurrency, "call") + " in flight"
	if rate := byteRate(limits.MaxRate); rate > 0 {
		text += ", " + rate.String() + " a second"
	}
	return text
}
