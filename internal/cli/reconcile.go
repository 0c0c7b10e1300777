package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/api/enums/v1"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/worker"
	"github.com/requorum/requorum/workflows"
)

func (a *App) reconcileCommand() *cobra.Command {
	run := a.reshapeCommand(plan.Reconcile, &plan.Order{}, &cobra.Command{
		Use:     "run",
		Short:   "Run a pass now",
		Long:    "Run a pass now. It does what an automatic one would, under the same settings and holds.",
		Example: "  requorum reconcile run --dry-run",
		Args:    cobra.NoArgs,
	})
	status := &cobra.Command{
		Use:     "status",
		Short:   "Show the settings, what a pass would do now, and what it waits for",
		Example: "  requorum reconcile status",
		Args:    cobra.NoArgs,
		RunE:    a.withCluster(a.reconcileStatus),
	}
	release := &cobra.Command{
		Use:     "release",
		Short:   "End a maintenance hold",
		Example: "  requorum reconcile release",
		Args:    cobra.NoArgs,
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
			return a.setHold(ctx, cluster, time.Time{})
		}),
	}
	return commandGroup("reconcile", "Run, inspect and configure automatic repair", run, status, a.reconcileSetCommand(), a.holdCommand(), release)
}

func (a *App) holdCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "hold DURATION",
		Short:   "Hold automatic repair back during maintenance",
		Long:    "Hold automatic repair back for up to a week. It starts again by itself. Operators' own commands still work.",
		Example: "  requorum reconcile hold 2h",
		Args:    cobra.ExactArgs(1),
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
			length, err := time.ParseDuration(args[0])
			if err != nil || length < time.Second || length > catalog.MaxHoldDuration {
				return Usagef("a hold lasts from 1s to %.0fh, such as 30m or 2h; not %q", catalog.MaxHoldDuration.Hours(), args[0])
			}
			return a.setHold(ctx, cluster, time.Now().Add(length).UTC())
		}),
	}
}

type holdDocument struct {
	HoldUntil time.Time `json:"hold_until,omitzero"`
}

func (a *App) setHold(ctx context.Context, cluster *client.Client, until time.Time) error {
	configure := &api.Configure{HoldUntilMs: new(max(until.UnixMilli(), 0))}
	if err := commit(ctx, cluster, &api.Command{Change: &api.Command_Configure{Configure: configure}}); err != nil {
		return err
	}
	return a.Print(holdDocument{until}, func(page *Page) {
		if until.IsZero() {
			page.Linef("Automatic repair is not on hold.")
		} else {
			page.Linef("Automatic repair is on hold until %s; a pass that has already begun goes on. To end the hold sooner:\n  %s",
				until.Format(time.RFC3339), a.Command("reconcile", "release"))
		}
	})
}

type reconcileDocument struct {
	settingsDocument
	holdDocument
	// Schedule is absent if Temporal has none, or cannot be reached. Problem says why no pass will start.
	Schedule *worker.Schedule `json:"schedule,omitempty"`
	Problem  string           `json:"problem,omitempty"`
	// ToChange counts the queues that a pass would change now.
	ToChange  int            `json:"to_change"`
	Held      []plan.Hold    `json:"held"`
	NoQuorum  []plan.Failure `json:"no_quorum"`
	Leftovers int            `json:"leftover_replicas"`
}

func (a *App) reconcileStatus(ctx context.Context, cluster *client.Client, _ []string) error {
	var document reconcileDocument
	var runs activities.RunLister = noRuns
	connection, err := a.ConnectTemporal(ctx)
	if err == nil {
		defer connection.Close()
		document.Schedule, err = a.readSchedule(ctx, connection)
		runs = worker.ActingRuns(connection)
	}
	if err != nil {
		document.Problem = err.Error()
	}
	reshaping, err := planHere(ctx, cluster, client.SurveyOptions{}, plan.Reconcile, plan.Order{}, runs)
	if err != nil {
		return fmt.Errorf("a pass would change nothing, because the cluster cannot be surveyed: %w", err)
	}
	head := reshaping.View.Head
	if until := time.UnixMilli(head.GetHoldUntilMs()); until.After(time.Now()) {
		document.HoldUntil = until.UTC()
	}
	document.settingsDocument, document.ToChange, document.Leftovers = describeSettings(head), len(reshaping.Moves), reshaping.View.Leftovers()
	document.Held, document.NoQuorum = []plan.Hold{}, a.refusals(reshaping)
	for _, hold := range reshaping.Held {
		hold.NextStep, hold.Queues = a.adaptNextStep(hold.NextStep), append([]string{}, hold.Queues...)
		document.Held = append(document.Held, hold)
	}
	return a.Print(document, document.write)
}

// readSchedule's error says why no pass will start by itself.
func (a *App) readSchedule(ctx context.Context, connection *TemporalClient) (*worker.Schedule, error) {
	ctx, cancel := context.WithTimeout(ctx, temporalCallTimeout)
	defer cancel()
	noWorker := fmt.Errorf("no worker is running. Start one:\n  %s", a.Command("worker"))
	schedule, err := worker.DescribeSchedule(ctx, connection)
	switch {
	case errors.Is(err, worker.ErrNoSchedule):
		return nil, noWorker
	case err != nil:
		return nil, err
	case schedule.Paused:
		return &schedule, fmt.Errorf("the schedule %q is paused; unpause it in Temporal's UI", worker.ScheduleID)
	}
	const longestPoll = 70 * time.Second // A worker that is alive starts a new poll each minute.
	queue, err := connection.DescribeTaskQueue(ctx, workflows.TaskQueue, enums.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return &schedule, fmt.Errorf("cannot tell whether a worker is running: %w", err)
	}
	for _, poller := range queue.Pollers {
		if time.Since(poller.LastAccessTime.AsTime()) < longestPoll {
			return &schedule, nil
		}
	}
	return &schedule, noWorker
}

func (d reconcileDocument) write(page *Page) {
	d.settingsDocument.write(page)
	page.Linef("")
	if d.Problem != "" {
		page.Linef("Do not count on automatic repair: %s", d.Problem)
	}
	if d.Schedule != nil && d.Schedule.LastRunID != "" {
		page.Linef("Last automatic pass: %s", display.Name(d.Schedule.LastRunID))
	}
	if d.Schedule != nil && !d.Schedule.NextPass.IsZero() {
		page.Linef("Next pass: %s, or sooner after an event.", d.Schedule.NextPass.UTC().Format(time.RFC3339))
	}
	page.Linef("A pass would now change %s.", display.Count(d.ToChange, "queue"))
	if d.Leftovers > 0 {
		page.Linef("Nodes have yet to delete %s.", display.Count(d.Leftovers, "removed replica"))
	}
	for _, hold := range d.Held {
		page.Linef("\n%s", activities.DescribeHold(hold))
	}
	writeQueuesByCause(page, "\nBeyond automatic repair", d.NoQuorum, len(d.NoQuorum))
}
