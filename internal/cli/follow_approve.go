package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/workflows"
)

func addConsentFlags(cmd *cobra.Command, consents *plan.Consents) {
	flags := cmd.Flags()
	flags.BoolVar(&consents.AcceptLoss, "accept-loss", false, "force unproven queues too, which may lose acknowledged entries")
	flags.BoolVar(&consents.OnlyLossless, "only-lossless", false, "force only the lossless queues, and leave the rest")
	flags.BoolVar(&consents.ConfirmPoweredOff, "confirm-powered-off", false, "state that the dead machines are off, as forcing the catalog needs")
	flags.BoolVar(&consents.RecreateLost, "recreate-lost", false, "start lost queues again, empty")
}

// decide shows a plan that waits, and approves it if the operator does. A run
// that this command started, and has not approved, does not outlive a refusal.
func (f *follower) decide(ctx context.Context, progress workflows.Progress) error {
	summary := *progress.Plan
	if progress.Plans > 1 {
		f.Notef("The cluster has changed since the last plan, so the run has made another.")
	}
	if err := f.Show(func(page *Page) { writeSummary(page, summary) }); err != nil {
		return err
	}
	if f.flags.detach && *f.flags.confirm == confirmPrompt && !isTerminal(f.In) && (f.digest == "" || f.digest == summary.Digest) {
		return errDetached
	}
	err := f.consent(ctx, summary)
	if err == nil {
		f.started = false
		err = f.run.update(ctx, workflows.UpdateApprove, workflows.Approval{Digest: summary.Digest, Who: operator(), Consents: f.flags.consents})
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && f.started:
		return errors.Join(err, f.run.temporal.CancelWorkflow(ctx, f.run.id, ""))
	case err != nil:
		return fmt.Errorf("plan %s of run %s is not approved. To approve it, or to end the run:\n  %s\n  %s\nThe cause: %w",
			summary.Digest, f.run.id, f.approveCommand(f.run.id, summary), f.Command("runs", "cancel", f.run.id), err)
	}
	if f.latest.AwaitingApproval, f.latest.Phase = false, "approved"; f.flags.detach {
		return errDetached
	}
	return nil
}

func (f *follower) consent(ctx context.Context, summary activities.Summary) error {
	switch refusal := f.flags.consents.Cover(summary.Risks); {
	case f.digest != "" && f.digest != summary.Digest && f.started:
		return f.overtaken(summary.Digest)
	case f.digest != "" && f.digest != summary.Digest:
		return errors.New("it is not the plan that this command was given")
	case refusal != nil && f.started:
		flags := f.flags.consents.Missing(summary.Risks)
		if *f.flags.confirm != confirmYes && !isTerminal(f.In) || *f.flags.confirm == confirmNo {
			flags = append(flags, "--confirm", "y")
		}
		return fmt.Errorf("nothing was changed: %w. To go ahead:\n  %s", refusal, f.Again(flags...))
	case refusal != nil:
		return refusal
	}
	return f.confirm(ctx, *f.flags.confirm, "Go ahead with plan "+summary.Digest+"?")
}

func (f *follower) overtaken(current string) error {
	return fmt.Errorf("the plan has been overtaken by events, so nothing was changed: its digest is %s, and the cluster now gives %s, shown above. "+
		"Make a new plan, and read it", f.digest, current)
}

func (a *App) approveCommand(id string, summary activities.Summary) string {
	return a.Command(slices.Concat([]string{"runs", "approve", id, "--digest", summary.Digest}, plan.Consents{}.Missing(summary.Risks))...)
}
