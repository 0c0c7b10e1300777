package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/founding"
)

type initDocument struct {
	Cluster string   `json:"cluster"`
	Nodes   []string `json:"nodes"`
}

func (a *App) initCommand() *cobra.Command {
	var finish bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Found a cluster of the empty nodes in --cluster",
		Long: "Found a cluster of the nodes in --cluster. It refuses until all of them answer,\n" +
			"and changes nothing if any already belongs to a cluster.",
		Example: "  requorum init --cluster 10.0.0.1:7401,10.0.0.2:7401,10.0.0.3:7401",
		Args:    cobra.NoArgs,
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
			return a.found(ctx, cluster, finish)
		}),
	}
	cmd.Flags().BoolVar(&finish, "finish", false, "finish an interrupted init: the empty nodes join the cluster of the others")
	return cmd
}

func (a *App) found(ctx context.Context, cluster *client.Client, finish bool) error {
	roll, err := founding.Call(ctx, cluster)
	if err != nil {
		return fmt.Errorf("%w\nNothing was changed. Start every node in --cluster, and run this again", err)
	}
	if err := a.checkRoll(roll, finish); err != nil {
		return err
	}
	if roll, err = roll.Form(ctx, cluster); err != nil {
		return fmt.Errorf("init did not finish: %w\nCheck that the nodes run and can reach one another, then finish it:\n  %s",
			err, a.Command("init", "--finish"))
	}
	founded := initDocument{Cluster: roll[0].Cluster.String()}
	for _, node := range roll {
		founded.Nodes = append(founded.Nodes, node.Node.GetName())
	}
	return a.Print(founded, func(page *Page) {
		page.Linef("Cluster %s is serving on %s.", founded.Cluster, display.Names(founded.Nodes))
	})
}

func (a *App) checkRoll(roll founding.Roll, finish bool) error {
	if err := roll.Check(); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	members, empty := roll.Members(), roll.Empty()
	switch {
	case finish && len(members) == 0:
		return fmt.Errorf("nothing was changed: none of these nodes belongs to a cluster. To found one:\n  %s", a.Command("init"))
	case finish || len(members) == 0:
		return nil
	case len(empty) == 0:
		return fmt.Errorf("nothing was changed: these nodes already belong to cluster %s. To see how it is:\n  %s",
			members[0].Cluster, a.Command("status"))
	default:
		return fmt.Errorf("nothing was changed: %s already belongs to cluster %s, and %s is empty.\n"+
			"If an init was interrupted, this has the empty nodes join that cluster:\n  %s",
			members[0], members[0].Cluster, empty[0], a.Command("init", "--finish"))
	}
}
