package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/node"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/planfile"
)

type collectedDocument struct {
	File     string   `json:"file"`
	Nodes    []string `json:"nodes"`
	Silent   []string `json:"silent_nodes"`
	Replicas int      `json:"replicas"`
}

func (a *App) collectInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "collect-info [--store DIR…] -o FILE",
		Short: "Write what the nodes know of their replicas to a file",
		Long: "Write what the nodes know of their replicas to a file, for make-plan. It holds no messages.\n" +
			"With --store it reads the stores of one stopped node instead. It needs neither Temporal nor a quorum.",
		Example: "  requorum recover collect-info -o info.json\n  requorum recover collect-info --store /var/lib/requorum -o n3.json",
		Args:    cobra.NoArgs,
	}
	options := client.SurveyOptions{Full: true}
	addConcurrencyFlag(cmd, &options.MaxConcurrency)
	stores := cmd.Flags().StringArray("store", nil, "a store's `folder`; give each store of the node")
	output := addOutputFlag(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) (err error) {
		info := planfile.Info{Created: time.Now()}
		if len(*stores) > 0 {
			info.Survey, err = surveyStores(*stores)
		} else {
			info.Survey, err = cluster.Survey(ctx, options)
		}
		if err != nil {
			return err
		}
		if err := writeFile(*output, info.Encode); err != nil {
			return err
		}
		return a.printCollected(*output, info.Survey, len(*stores) > 0)
	})
	return cmd
}

// surveyStores reads the stores of one stopped node as if it had answered a survey.
func surveyStores(dirs []string) (*plan.Survey, error) {
	found, err := node.Inspect(dirs)
	if err != nil {
		return nil, err
	}
	answer := &plan.Answer{Status: found.Status, Offline: true}
	for _, part := range found.Survey {
		answer.Add(part)
	}
	survey := &plan.Survey{Cluster: found.Status.Cluster, Answers: []*plan.Answer{answer}}
	for _, part := range found.Catalog {
		survey.Catalog.Add(part)
	}
	return survey, nil
}

func (a *App) printCollected(file string, survey *plan.Survey, offline bool) error {
	nodes := survey.Nodes()
	collected := collectedDocument{File: file, Silent: []string{}}
	for _, answer := range survey.Answers {
		collected.Nodes, collected.Replicas = append(collected.Nodes, nodes.Label(answer.ID())), collected.Replicas+len(answer.Replicas)
	}
	if slices.Sort(collected.Nodes); !offline {
		collected.Silent = nodes.Labels(nodes.Silent().IDs())
	}
	return a.Print(collected, func(page *Page) {
		page.Linef("Wrote %s: %s on %s.", display.Name(file), display.Count(collected.Replicas, "replica"), display.Names(collected.Nodes))
		if len(collected.Silent) > 0 {
			page.Linef("Silent: %s.", display.Names(collected.Silent))
		}
		page.Linef("Next, with the files of any other live nodes:\n  %s", a.Command("recover", "make-plan", file, "-o", "plan.json"))
	})
}
