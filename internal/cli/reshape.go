package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/workflows"
)

func (a *App) shrinkCommand() *cobra.Command {
	var wanted plan.Order
	cmd := a.reshapeCommand(plan.Shrink, &wanted, &cobra.Command{
		Use:   "shrink NODE | --to-target",
		Short: "Take a node out of every queue, or lower queues to their target size",
		Long: "Cordon NODE and take it out of every queue, whether it is up or not. Its queues are left with one\n" +
			"voter fewer; `replace` keeps them whole. A queue that would have no live quorum is refused.\n" +
			"With --to-target, lower every queue that is above its target size instead.",
		Example: "  requorum shrink n3 --dry-run\n  requorum shrink --to-target --list",
		Args:    cobra.MaximumNArgs(1),
	})
	cmd.Flags().BoolVar(&wanted.ToTarget, "to-target", false, "remove the voters that queues have above their target size")
	return cmd
}

func (a *App) growCommand() *cobra.Command {
	var wanted plan.Order
	cmd := a.reshapeCommand(plan.Grow, &wanted, &cobra.Command{
		Use:     "grow [NODE]",
		Short:   "Add voters to the queues that have too few",
		Long:    "Add voters to the queues that are below their target size, the most exposed first: on NODE, or\nwherever zones and load say. It removes none; `replace` deals with a dead node.",
		Example: "  requorum grow --max-rate 50MiB\n  requorum grow n4 --pattern 'orders.*' --to-size 5",
		Args:    cobra.MaximumNArgs(1),
	})
	cmd.Flags().StringVar(&wanted.Pattern, "pattern", "", "grow only the queues that match this `glob`")
	cmd.Flags().IntVar(&wanted.ToSize, "to-size", 0, "grow to this `number` of voters (default: each queue's target)")
	return cmd
}

func (a *App) replaceCommand() *cobra.Command {
	var wanted plan.Order
	cmd := a.reshapeCommand(plan.Replace, &wanted, &cobra.Command{
		Use:   "replace NODE",
		Short: "Move everything off a live or dead node, and retire it",
		Long: "Move every replica off NODE, and its seat in the catalog, then retire it. Each new replica catches up\n" +
			"before it is swapped in, so no queue has fewer copies meanwhile. If any queue has nowhere to go,\nnothing is changed.",
		Example: "  requorum replace n3\n  requorum replace n3 --with n6 --max-rate 50MiB",
		Args:    cobra.ExactArgs(1),
	})
	cmd.Flags().StringVar(&wanted.With, "with", "", "the `node` that gets all of its replicas (default: wherever zones and load say)")
	return cmd
}

func (a *App) rebalanceCommand() *cobra.Command {
	return a.reshapeCommand(plan.Rebalance, &plan.Order{}, &cobra.Command{
		Use:     "rebalance",
		Short:   "Even out replicas and leaders, as after adding nodes",
		Long:    "Spread each queue over the zones, then even out replicas and leaders among the nodes that are not\ncordoned, with as few moves as it can.",
		Example: "  requorum rebalance --dry-run\n  requorum rebalance --max-rate 50MiB",
		Args:    cobra.NoArgs,
	})
}

// reshapeCommand has a command start the verb's workflow. Its argument, if any, is the order's node.
func (a *App) reshapeCommand(verb plan.Verb, wanted *plan.Order, cmd *cobra.Command) *cobra.Command {
	flags := addRunFlags(cmd)
	list := cmd.Flags().Bool("list", false, "list the change to every queue, and make none; this needs no Temporal")
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
		if len(args) > 0 {
			wanted.Node = args[0]
		}
		if err := checkOrder(cmd, verb, *wanted, args); err != nil {
			return err
		}
		if *list {
			return a.listMoves(ctx, cluster, client.SurveyOptions{MaxConcurrency: flags.limits.MaxConcurrency}, verb, *wanted)
		}
		return launch(ctx, a, cluster, flags, order[workflows.ReshapeInput]{workflow: string(verb), input: func(options workflows.Options) workflows.ReshapeInput {
			return workflows.ReshapeInput{Order: *wanted, AwaitApproval: verb == plan.Reconcile, Options: options}
		}})
	})
	return cmd
}

// checkOrder also refuses what is given and empty, as an unset shell variable leaves it.
func checkOrder(cmd *cobra.Command, verb plan.Verb, wanted plan.Order, args []string) error {
	if slices.Contains(args, "") {
		return Usagef("NODE is empty")
	}
	for flag, empty := range map[string]bool{"with": wanted.With == "", "pattern": wanted.Pattern == "", "to-size": wanted.ToSize == 0} {
		if empty && cmd.Flags().Changed(flag) {
			return Usagef("--%s cannot be empty or 0", flag)
		}
	}
	if err := wanted.Validate(verb); err != nil {
		return Usagef("%w", err)
	}
	return nil
}

type moveDocument struct {
	Queue  string   `json:"queue"`
	Gains  []string `json:"gains"`
	Loses  []string `json:"loses"`
	Leader string   `json:"leader,omitempty"`
	// Voters is the voter count that the move leaves.
	Voters uint32 `json:"voters"`
}

type movesDocument struct {
	Digest  string         `json:"digest"`
	Moves   []moveDocument `json:"moves"`
	Refused []plan.Failure `json:"refused"`
}

// planHere makes the plan that a run would make now.
func planHere(ctx context.Context, cluster *client.Client, options client.SurveyOptions, verb plan.Verb, wanted plan.Order, runs activities.RunLister) (*plan.Reshaping, error) {
	view, err := cluster.Look(ctx, options)
	if err != nil {
		return nil, err
	}
	reshaping, err := activities.Reshape(ctx, view, verb, wanted, runs)
	if err != nil {
		return nil, errors.New(workflows.Explain(err))
	}
	return reshaping, nil
}

func noRuns(context.Context) ([]plan.Run, error) { return nil, nil }

// refusals are a plan's refused queues, fit to print.
func (a *App) refusals(reshaping *plan.Reshaping) []plan.Failure {
	refused := append([]plan.Failure{}, reshaping.Refused...)
	for i := range refused {
		refused[i].Queue = plan.Text(refused[i].Queue)
	}
	a.adaptFailures(refused)
	return refused
}

func (a *App) listMoves(ctx context.Context, cluster *client.Client, options client.SurveyOptions, verb plan.Verb, wanted plan.Order) error {
	reshaping, err := planHere(ctx, cluster, options, verb, wanted, noRuns)
	if err != nil {
		return err
	}
	nodes := reshaping.View.Nodes
	document := movesDocument{Digest: reshaping.Digest(), Moves: []moveDocument{}, Refused: a.refusals(reshaping)}
	for _, move := range reshaping.Moves {
		listed := moveDocument{Queue: plan.Text(move.Name), Gains: nodes.LabelEach(move.Gains), Loses: nodes.LabelEach(move.Loses), Voters: move.Change.Voters}
		if move.Leader != 0 {
			listed.Leader = nodes.Label(move.Leader)
		}
		document.Moves = append(document.Moves, listed)
	}
	return a.Print(document, func(page *Page) {
		page.Linef("Plan %s\n", document.Digest)
		page.Table(activities.MoveTable(reshaping.View, reshaping.Moves, display.Name))
		writeQueuesByCause(page, "Refused", document.Refused, len(document.Refused))
		page.Linef("\nNothing was changed.")
	})
}
