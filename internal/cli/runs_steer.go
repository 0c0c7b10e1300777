package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/workflows"
)

func (a *App) runsApproveCommand() *cobra.Command {
	flags := &runFlags{confirm: new(confirmYes)}
	var digest string
	cmd := a.runCommand("approve ID --digest D", "Approve the plan that a run waits with, and follow the run",
		func(ctx context.Context, run runHandle, described runDocument) error {
			if err := flags.consents.Validate(); err != nil {
				return Usagef("%w", err)
			}
			if !described.running() {
				return a.alreadyEnded(described)
			}
			return a.approve(ctx, run, digest, flags)
		})
	cmd.Flags().StringVar(&digest, "digest", "", "the `digest` of the plan that you have read")
	_ = cmd.MarkFlagRequired("digest") // Fails only if there is no such flag.
	cmd.Flags().BoolVar(&flags.detach, "detach", false, "leave the run to itself once it is approved")
	addConsentFlags(cmd, &flags.consents)
	return cmd
}

func (a *App) approve(ctx context.Context, run runHandle, digest string, flags *runFlags) error {
	progress, err := run.progress(ctx)
	if err != nil {
		return err
	}
	if err := run.update(ctx, workflows.UpdateApprove, workflows.Approval{Digest: digest, Who: operator(), Consents: flags.consents}); err != nil {
		if progress.AwaitingApproval && progress.Plan.Digest == digest && flags.consents.Cover(progress.Plan.Risks) != nil {
			return fmt.Errorf("not approved: %w. To go ahead:\n  %s", flags.consents.Cover(progress.Plan.Risks), a.Again(flags.consents.Missing(progress.Plan.Risks)...))
		}
		return fmt.Errorf("not approved: %w. See:\n  %s", err, a.Command("runs", "show", run.id))
	}
	progress.AwaitingApproval, progress.Phase = false, "approved"
	f := &follower{App: a, run: run, flags: flags, digest: digest, latest: progress, shown: max(progress.Plans, 1)}
	if flags.detach {
		return f.printDetached()
	}
	return f.follow(ctx)
}

func (a *App) alreadyEnded(run runDocument) error {
	return fmt.Errorf("run %s has already ended (%s). See:\n  %s", display.Name(run.RunID), run.Status, a.Command("runs", "show", run.RunID))
}

func (a *App) runsSteerCommand(update, short string) *cobra.Command {
	return a.runCommand(update+" ID", short, func(ctx context.Context, run runHandle, described runDocument) error {
		return a.steer(ctx, run, described, update)
	})
}

// steer sends an Update, and prints the run's state after it.
func (a *App) steer(ctx context.Context, run runHandle, described runDocument, update string, arguments ...any) error {
	if !described.running() {
		return a.alreadyEnded(described)
	}
	if err := run.update(ctx, update, arguments...); err != nil {
		return err
	}
	if err := a.fillRun(ctx, run, &described); err != nil {
		return err
	}
	return a.Print(described, func(page *Page) {
		page.Linef("Run %s is at %s, with %s.", display.Name(run.id), described.Progress, describeLimits(described.Progress.Limits))
	})
}

func (a *App) runsLimitCommand() *cobra.Command {
	var limits workflows.Limits
	var cmd *cobra.Command
	cmd = a.runCommand("limit ID", "Change the limits of a run while it goes on", func(ctx context.Context, run runHandle, described runDocument) error {
		var change workflows.LimitChange
		if cmd.Flags().Changed("max-concurrency") {
			change.MaxConcurrency = &limits.MaxConcurrency
		}
		if cmd.Flags().Changed("max-rate") {
			change.MaxRate = &limits.MaxRate
		}
		return a.steer(ctx, run, described, workflows.UpdateLimit, change)
	})
	cmd.Example += " --max-rate 50MiB"
	addLimitFlags(cmd, &limits)
	cmd.MarkFlagsOneRequired("max-concurrency", "max-rate")
	return cmd
}

func (a *App) runsCancelCommand() *cobra.Command {
	return a.runCommand("cancel ID", "End a run, once it has lifted its seals and freed its partial copies", a.cancelRun)
}

func (a *App) cancelRun(ctx context.Context, run runHandle, described runDocument) error {
	const patience = 30 * time.Second
	if !described.running() && described.Status != "canceled" {
		return a.alreadyEnded(described)
	}
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	if described.running() {
		if err := run.temporal.CancelWorkflow(ctx, run.id, ""); err != nil {
			return fmt.Errorf("cancel the run through Temporal at %s: %w", run.temporal.Address, err)
		}
	}
	result, err := run.result(ctx)
	if err != nil {
		return errors.New("the run has been told to end, and has yet to clean up; check that `requorum worker` is running, then see `" +
			a.Command("runs", "show", run.id) + "`")
	}
	return a.Print(result, func(page *Page) {
		page.Linef("Run %s has ended.", display.Name(run.id))
		writeResult(page, result)
	})
}
