package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/planfile"
)

type verifiedDocument struct {
	// Done counts the forced queues whose replicas were found equal.
	Done        int            `json:"done"`
	Failed      []plan.Failure `json:"failed"`
	FailedCount int            `json:"failed_count"`
	// Problems are those of the cluster as a whole.
	Problems []string `json:"problems"`
	// UnresolvedRecoveries fail no check: a recovery can be complete, and have lost messages.
	UnresolvedRecoveries []plan.UnresolvedRecovery `json:"unresolved_recoveries"`
}

func (a *App) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [PLAN]",
		Short: "Check that a recovery is complete",
		Long: "Check that every queue has a quorum and no member that is gone, and that each forced queue is at its\n" +
			"target size, takes a commit, is in sync and has equal replicas. With a plan, also check that its dead\n" +
			"are fenced, and that no verdict turned out worse. It needs no Temporal, and exits 1 if a check fails.",
		Example: "  requorum recover verify plan.json",
		Args:    cobra.MaximumNArgs(1),
	}
	var options client.SurveyOptions
	addConcurrencyFlag(cmd, &options.MaxConcurrency)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) (err error) {
		file := new(planfile.Plan)
		if len(args) > 0 {
			if file, err = readPlan(ctx, cluster, args[0]); err != nil {
				return err
			}
		}
		return a.verify(ctx, cluster, options, file)
	})
	return cmd
}

func (a *App) verify(ctx context.Context, cluster *client.Client, options client.SurveyOptions, file *planfile.Plan) error {
	survey, err := cluster.Survey(ctx, options)
	if err != nil {
		return err
	}
	dead, err := survey.Dead(file.Disaster())
	if err != nil {
		return err
	}
	view := survey.View(dead...)
	verified := verifiedDocument{Failed: []plan.Failure{}, Problems: clusterProblems(view), UnresolvedRecoveries: plan.ListUnresolvedRecoveries(view.Head)}
	forced := verified.survey(view, file)
	verified.FailedCount = len(verified.Failed)
	if !view.CatalogMayLag() && !view.Sealed(&view.CatalogGroup) {
		outcome, err := activities.VerifyContents(ctx, cluster, view, forced, cmp.Or(options.MaxConcurrency, client.DefaultConcurrency()))
		if err != nil {
			return err
		}
		verified.Done, verified.FailedCount = outcome.Verified, verified.FailedCount+outcome.Failed.Count
		verified.Failed = append(verified.Failed, outcome.Failed.List()...)
	}
	a.adaptFailures(verified.Failed)
	a.adaptRecoveries(verified.UnresolvedRecoveries)
	if err := a.Print(verified, verified.write); err != nil || verified.FailedCount+len(verified.Problems) == 0 {
		return err
	}
	return ErrReported
}

// survey notes the queues that a survey shows to be wrong, and returns the forced ones among the rest.
func (d *verifiedDocument) survey(view *plan.View, file *planfile.Plan) (forced []*plan.Group) {
	planned := map[string]planfile.Queue{}
	for _, queue := range file.Queues {
		planned[queue.ID] = queue
	}
	for _, g := range view.Matching(file.Pattern) {
		if failure, unfinished := view.Unfinished(g); unfinished {
			failure.Queue = plan.Text(failure.Queue)
			d.Failed = append(d.Failed, failure)
		} else if queue, listed := planned[g.Queue.Id.String()]; listed && turnedOutWorse(g, queue) {
			cause := fmt.Sprintf("it was planned as %s, and recovered as %s", queue.Verdict, plan.VerdictName(g.Queue.Decision.Verdict))
			d.Failed = append(d.Failed, plan.Failure{Queue: queue.Name, Cause: cause, NextStep: "see what may be missing: requorum audit"})
		} else if g.Queue.Decision != nil {
			forced = append(forced, g)
		}
	}
	return forced
}

func turnedOutWorse(g *plan.Group, planned planfile.Queue) bool {
	for verdict := plan.Lossless; verdict < g.Queue.Decision.GetVerdict(); verdict++ {
		if plan.VerdictName(verdict) == planned.Verdict {
			return true
		}
	}
	return false
}

func clusterProblems(view *plan.View) []string {
	problems := []string{}
	switch {
	case view.CatalogMayLag() || view.Sealed(&view.CatalogGroup):
		problems = append(problems, "The catalog has no quorum, or its recovery is not finished.")
	case !view.CatalogSeated():
		problems = append(problems, "The catalog has yet to replace its dead members.")
	}
	for _, node := range view.Nodes {
		if view.IsDead(node.Id) && !node.Fenced && !node.Retired {
			problems = append(problems, display.Name(view.Label(node.Id))+" is dead in the plan, and is not fenced.")
		}
	}
	return problems
}

func (d verifiedDocument) write(page *Page) {
	page.Linef("Verified: %s.", display.Count(d.Done, "forced queue"))
	writeFailures(page, d.Failed, d.FailedCount)
	if len(d.Problems) > 0 {
		page.Linef("\n%s\nSee `requorum status`.", strings.Join(d.Problems, "\n"))
	}
	writeRecoveries(page, d.UnresolvedRecoveries)
}
