package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/workflows"
)

func (a *App) recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover [--dead-nodes A,B | --dead-zone Z]",
		Short: "Bring back queues that have lost their quorum",
		Long: "Bring back queues that have lost their quorum. The plan says, queue by queue, whether anything\n" +
			"can have been lost, and nothing changes until it is approved. The dead are then fenced, each\n" +
			"queue's best surviving copy is forced to lead, and the queue regrows to its target size.\n" +
			"If only a store has been wiped or damaged, name no nodes.",
		Example: "  requorum recover --dead-nodes n1,n2 --dry-run\n  requorum recover --dead-nodes n1,n2 --reason 'rack 7 burned'",
		Args:    cobra.NoArgs,
	}
	var disaster plan.Disaster
	addDisasterFlags(cmd, &disaster)
	flags, reason := addRecoveryFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
		if err := tidyDisaster(cmd, &disaster); err != nil {
			return err
		}
		return launch(ctx, a, cluster, flags, order[workflows.RecoverInput]{workflow: "Recover", input: func(options workflows.Options) workflows.RecoverInput {
			return workflows.RecoverInput{Disaster: disaster, Reason: *reason, Options: options}
		}})
	})
	cmd.AddCommand(a.collectInfoCommand(), a.makePlanCommand(), a.applyPlanCommand(), a.verifyCommand(), a.unsealCommand(), a.unfenceCommand(), a.resolveCommand())
	return cmd
}

func addDisasterFlags(cmd *cobra.Command, disaster *plan.Disaster) {
	cmd.Flags().StringSliceVar(&disaster.DeadNodes, "dead-nodes", nil, "`nodes` that are gone for good, as name or name@id, separated by commas")
	cmd.Flags().StringVar(&disaster.DeadZone, "dead-zone", "", "a `zone` all of whose nodes are gone for good")
	cmd.Flags().StringVar(&disaster.Pattern, "pattern", "", "recover only the queues that match this `glob`")
}

// tidyDisaster refuses a flag that is given and empty, as an unset shell variable leaves it.
func tidyDisaster(cmd *cobra.Command, disaster *plan.Disaster) error {
	for i, node := range disaster.DeadNodes {
		disaster.DeadNodes[i] = strings.TrimSpace(node)
	}
	disaster.DeadNodes = slices.DeleteFunc(disaster.DeadNodes, func(node string) bool { return node == "" })
	for flag, empty := range map[string]bool{"dead-nodes": len(disaster.DeadNodes) == 0, "dead-zone": disaster.DeadZone == "", "pattern": disaster.Pattern == ""} {
		if empty && cmd.Flags().Changed(flag) {
			return Usagef("--%s is empty", flag)
		}
	}
	if plan.Text(disaster.Pattern) != disaster.Pattern {
		return Usagef("--pattern must be valid UTF-8; use * in place of other bytes")
	}
	return nil
}

func addRecoveryFlags(cmd *cobra.Command) (flags *runFlags, reason *string) {
	flags = addRunFlags(cmd)
	addConsentFlags(cmd, &flags.consents)
	return flags, cmd.Flags().String("reason", "", "why, for the audit")
}

type unsealedDocument struct {
	Queues  int  `json:"unsealed_queues"`
	Catalog bool `json:"unsealed_catalog"`
}

func (a *App) unsealCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "unseal",
		Short: "Lift the seals that an interrupted recovery has left",
		Long: "Lift the seals that an interrupted recovery has left. Queues that it has decided stay decided.\n" +
			"A recovery that is still running forces nothing more. This needs no Temporal.",
		Example: "  requorum recover unseal",
		Args:    cobra.NoArgs,
		RunE:    a.withCluster(a.unseal),
	}
}

func (a *App) unseal(ctx context.Context, cluster *client.Client, _ []string) error {
	view, err := cluster.Look(ctx, client.SurveyOptions{})
	if err != nil {
		return err
	}
	status := view.Status()
	unsealed := unsealedDocument{Queues: status.Queues.Sealed, Catalog: status.Catalog.Sealed}
	if unsealed == (unsealedDocument{}) {
		return a.Print(unsealed, func(page *Page) { page.Linef("Nothing is sealed.") })
	}
	err = activities.Unseal(ctx, cluster, view.HighestSeal(), client.DefaultConcurrency())
	if err != nil && (unsealed.Queues > 0 || !errors.Is(err, activities.ErrNoCatalogQuorum)) {
		return fmt.Errorf("%w; see `%s`", err, a.Command("status"))
	}
	return a.Print(unsealed, func(page *Page) {
		if unsealed.Catalog {
			page.Linef("Unsealed the catalog.")
		}
		page.Linef("Unsealed %s. See what still has no quorum:\n  %s", display.Count(unsealed.Queues, "queue"), a.Command("status"))
	})
}

func (a *App) unfenceCommand() *cobra.Command {
	cmd := a.nodeStateCommand("unfence", "unfenced", api.SetNodeState_UNFENCE, "Readmit a node that a recovery has fenced")
	cmd.Long += "\nIts copies of queues that were forced are quarantined, never merged. This needs no Temporal."
	return cmd
}
