package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/display"
)

type nodeStateDocument struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	State string `json:"state"`
}

func (a *App) nodesCommand() *cobra.Command {
	return commandGroup("nodes", "Cordon, uncordon and retire nodes",
		a.nodeStateCommand("cordon", "cordoned", api.SetNodeState_CORDON, "Place no new replicas on a node; it keeps those that it has"),
		a.nodeStateCommand("uncordon", "uncordoned", api.SetNodeState_UNCORDON, "Let a cordoned or retired node take new replicas again"),
		a.nodeStateCommand("retire", "retired", api.SetNodeState_RETIRE, "Cordon a node, move its catalog seat, and stop counting on it"),
	)
}

func (a *App) nodeStateCommand(verb, state string, action api.SetNodeState_Action, short string) *cobra.Command {
	group := "nodes"
	if action == api.SetNodeState_UNFENCE {
		group = "recover"
	}
	return &cobra.Command{
		Use:     verb + " NODE",
		Short:   short,
		Long:    short + ".\nNODE is a name, or name@id where a name has had two disks.",
		Example: "  requorum " + group + " " + verb + " n3",
		Args:    cobra.ExactArgs(1),
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
			view, err := cluster.Look(ctx, client.SurveyOptions{})
			if err != nil {
				return err
			}
			node, err := view.Nodes.Resolve(args[0])
			if err != nil {
				return err
			}
			change := &api.Command_SetNodeState{SetNodeState: &api.SetNodeState{Node: node.Id, Action: action}}
			if err := commit(ctx, cluster, &api.Command{Change: change}); err != nil {
				return err
			}
			return a.Print(nodeStateDocument{Name: node.Name, ID: node.Id.String(), State: state}, func(page *Page) {
				page.Linef("Node %s is %s.", display.Name(args[0]), state)
				if action == api.SetNodeState_UNFENCE {
					page.Linef("Its copies of forced queues go into quarantine. To see them, and then to give it replicas again:")
					page.Linef("  %s\n  %s", a.Command("quarantine", "list"), a.Command("rebalance"))
				}
			})
		}),
	}
}
