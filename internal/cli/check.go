package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// checkInterval is how often --wait looks again.
const checkInterval = 250 * time.Millisecond

// checker judges a view. Its error is the operator's, such as a name that no node has.
type checker func(view *plan.View) (*plan.Check, error)

func (a *App) checkCommand() *cobra.Command {
	return commandGroup("check", "Ask whether nodes may be stopped or destroyed", a.checkStopCommand(), a.checkDestroyCommand())
}

func (a *App) checkStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop NODE… | --zone Z",
		Short: "May these nodes be stopped now?",
		Long: "Exit 0 if the catalog and every queue would keep a quorum of live, in-sync voters without these nodes.\n" +
			"Otherwise name the queues at risk and exit 1, as also when it cannot tell. It reserves nothing:\n" +
			"check and stop one set of nodes at a time. This needs no Temporal.",
		Example: "  requorum check stop n2 --wait && systemctl restart requorum",
	}
	zone := cmd.Flags().String("zone", "", "check all nodes of this `zone`")
	wait := cmd.Flags().Bool("wait", false, "look again until the answer is yes")
	timeout := cmd.Flags().Duration("timeout", 10*time.Minute, "with --wait, give up after this long")
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
		if len(args) == 0 && *zone == "" || *zone == "" && cmd.Flags().Changed("zone") {
			return Usagef("name the nodes to stop, or their --zone")
		}
		if !*wait {
			*timeout = 0
		}
		return a.check(ctx, cluster, "stop", *timeout, func(view *plan.View) (*plan.Check, error) {
			nodes, err := view.Dead(plan.Disaster{DeadNodes: args, DeadZone: *zone})
			return view.CheckStop(nodes), err
		})
	})
	return cmd
}

func (a *App) checkDestroyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "destroy NODE",
		Short: "Does anything still depend on this machine?",
		Long: "Exit 0 if NODE is in no queue, has no seat in the catalog, can be given no replica, keeps no quarantined\n" +
			"copy, and can hold nothing that an unresolved recovery lost. A node that does not answer must also be retired.\n" +
			"Otherwise say what depends on it and exit 1, as also when it cannot tell. This needs no Temporal.",
		Example: "  requorum check destroy n3",
		Args:    cobra.ExactArgs(1),
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
			return a.check(ctx, cluster, "destroy", 0, func(view *plan.View) (*plan.Check, error) {
				node, err := view.Nodes.Resolve(args[0])
				if err != nil {
					return nil, err
				}
				return view.CheckDestroy(node), nil
			})
		}),
	}
}

func (a *App) check(ctx context.Context, cluster *client.Client, verb string, patience time.Duration, judge checker) error {
	deadline := time.Now().Add(patience)
	for first := true; ; first = false {
		check, err := checkOnce(ctx, cluster, judge)
		if err != nil {
			return err
		}
		if check.Answer == plan.Safe || !time.Now().Before(deadline) || ctx.Err() != nil {
			return a.printCheck(verb, check)
		}
		if first {
			a.Notef("The answer is %s so far. Waiting for up to %s.", check.Answer, patience)
		}
		select {
		case <-ctx.Done():
			return a.printCheck(verb, check)
		case <-time.After(checkInterval):
		}
	}
}

func checkOnce(ctx context.Context, cluster *client.Client, judge checker) (*plan.Check, error) {
	view, err := cluster.Look(ctx, client.SurveyOptions{})
	if err == nil {
		return judge(view)
	}
	unseen := plan.Advice{Problem: fmt.Sprintf("The cluster cannot be seen: %s.", err), Command: "requorum status"}
	return &plan.Check{Answer: plan.Unsure, Nodes: []string{}, Reasons: []plan.Advice{unseen}, AtRisk: []plan.Failure{}}, nil
}

func (a *App) printCheck(verb string, check *plan.Check) error {
	a.adaptFailures(check.AtRisk)
	a.adaptAdvice(check.Reasons)
	err := a.Print(check, func(page *Page) {
		question := "Safe to " + verb
		if len(check.Nodes) > 0 {
			question += " " + display.Names(check.Nodes)
		}
		page.Linef("%s: %s.", question, map[plan.Safety]string{plan.Safe: "yes", plan.Unsafe: "no", plan.Unsure: "unknown"}[check.Answer])
		for _, reason := range check.Reasons {
			page.Linef("\n%s\n  %s", reason.Problem, reason.Command)
		}
		writeQueuesByCause(page, "\nAt risk", check.AtRisk, len(check.AtRisk))
		for _, note := range check.Notes {
			page.Linef("\n%s", note)
		}
	})
	if err == nil && check.Answer != plan.Safe {
		return ErrReported
	}
	return err
}
