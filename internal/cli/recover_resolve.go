package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

type resolvedDocument struct {
	RunID string `json:"run_id"`
	// Changed is false if the run had no possible loss, or was resolved before.
	Changed bool `json:"changed"`
	// UnresolvedRecoveries are those that remain.
	UnresolvedRecoveries []plan.UnresolvedRecovery `json:"unresolved_recoveries"`
}

func (a *App) resolveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resolve RUN --reason TEXT",
		Short: "End the reminder of a recovery that may have lost messages",
		Long: "Record that the messages which a recovery may have lost are salvaged, sent again or given up. Until then,\n" +
			"`status`, the status page and an alert name the recovery, and `check destroy` holds back the dead nodes' disks.\n" +
			"The audit keeps who resolved it, when and why. This deletes nothing, and needs no Temporal.",
		Example: "  requorum recover resolve RUN --reason 'salvaged from n2, and published again'",
		Args:    cobra.ExactArgs(1),
	}
	reason := cmd.Flags().String("reason", "", "what was done about the possible loss, for the audit (required)")
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
		if strings.TrimSpace(*reason) == "" {
			return Usagef("--reason is required: say what was done about the possible loss")
		}
		if !utf8.ValidString(*reason) || !utf8.ValidString(args[0]) {
			return Usagef("RUN and --reason must be valid UTF-8")
		}
		return a.resolveRecovery(ctx, cluster, args[0], *reason)
	})
	return cmd
}

func (a *App) resolveRecovery(ctx context.Context, cluster *client.Client, runID, reason string) error {
	// The filter matches no queue, so only the head is sent.
	catalog, err := cluster.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true, Groups: []api.GroupID{api.CatalogGroup}})
	if err != nil {
		return fmt.Errorf("nothing was resolved, which takes a quorum of the catalog: %w; see `%s`", err, a.Command("status"))
	}
	document := resolvedDocument{RunID: runID, UnresolvedRecoveries: plan.ListUnresolvedRecoveries(catalog.Head)}
	index := slices.IndexFunc(catalog.Head.UnresolvedRecoveries, func(r *api.UnresolvedRecovery) bool { return r.RunId == runID })
	if index < 0 {
		err = a.checkRunIsAudited(ctx, cluster, runID)
	} else {
		err = commit(ctx, cluster, &api.Command{Change: &api.Command_Resolve{Resolve: &api.Resolve{
			RunId: runID, Revision: catalog.Head.UnresolvedRecoveries[index].Revision, Resolution: &api.Resolution{Who: operator(), Reason: reason},
		}}})
		document.Changed = true
		document.UnresolvedRecoveries = slices.Delete(document.UnresolvedRecoveries, index, index+1)
	}
	if err != nil {
		return err
	}
	a.adaptRecoveries(document.UnresolvedRecoveries)
	return a.Print(document, func(page *Page) {
		if document.Changed {
			page.Linef("Recovery %s is resolved.", display.Name(runID))
		} else {
			page.Linef("Recovery %s is resolved already, or lost nothing. Nothing was changed.", display.Name(runID))
		}
		writeRecoveries(page, document.UnresolvedRecoveries)
	})
}

func (a *App) checkRunIsAudited(ctx context.Context, cluster *client.Client, runID string) error {
	survey, err := cluster.Probe(ctx)
	if err != nil {
		return err
	}
	audits, err := cluster.ReadAudit(ctx, survey, runID)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(audits, func(part *api.AuditPart) bool { return part.Audit.RunId == runID }) {
		return fmt.Errorf("the audit has no recovery with run ID %q. To list the unresolved ones:\n  %s", runID, a.Command("status"))
	}
	return nil
}

// adaptRecoveries has each next step name this program, cluster and Temporal.
func (a *App) adaptRecoveries(recoveries []plan.UnresolvedRecovery) {
	for _, recovery := range recoveries {
		a.adaptAdvice(recovery.NextSteps)
	}
}

func writeRecoveries(page *Page, recoveries []plan.UnresolvedRecovery) {
	for _, recovery := range recoveries {
		page.Linef("\n%s", recovery.Problem)
		for _, step := range recovery.NextSteps {
			page.Linef("  %s\n    %s", step.Problem, step.Command)
		}
	}
}
