package localcli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/process"
)

const (
	// fewestDemoNodes leaves one alive.
	fewestDemoNodes = 3
	mostDemoQueues  = 100_000
)

type demoOptions struct {
	queues, nodes int
	keep          bool
}

func demoCommand(app *cli.App) *cobra.Command {
	var options demoOptions
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Kill two nodes under load, recover, and check every message",
		Long: "Start Temporal, a worker and nodes on free ports, and fill queues. Kill two nodes while publishers\n" +
			"and consumers run, recover, and check every message against a ledger kept outside the cluster.\n" +
			"It exits 1 if any check fails, and leaves no process or file behind.",
		Example: "  requorum-local demo\n  requorum-local demo --nodes 3 --keep",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(cli.CheckRange("--nodes", options.nodes, fewestDemoNodes, maxNodes), cli.CheckRange("--queues", options.queues, 1, mostDemoQueues)); err != nil {
				return err
			}
			return demo(cmd.Context(), app, options)
		},
	}
	cmd.Flags().IntVar(&options.queues, "queues", 1000, "how many queues to fill")
	cmd.Flags().IntVar(&options.nodes, "nodes", 5, "how many nodes to run; with fewer than 5, the catalog loses its quorum too")
	addKeepFlag(cmd, &options.keep)
	return cmd
}

func demo(ctx context.Context, app *cli.App, options demoOptions) (err error) {
	dir, err := os.MkdirTemp("", "requorum-demo-")
	if err != nil {
		return err
	}
	var ports process.Ports
	defer ports.Release()
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	stack, err := demoStack(app, dir, options.nodes, &ports)
	if err != nil {
		return err
	}
	cluster := client.New(stack.Cluster)
	defer func() { err = errors.Join(err, cluster.Close(), stack.Stop()) }()

	s := &story{narrator: narrator{app, time.Now()}, stack: stack, cluster: cluster, queues: options.queues}
	if err := s.play(ctx); ctx.Err() != nil {
		return errors.New("the demo was interrupted")
	} else if err != nil {
		return err
	}
	if options.keep {
		s.result.Stack = describeStack(stack)
	}
	if err := app.Print(s.result, s.result.write); err != nil {
		return err
	}
	if options.keep {
		err = serve(ctx, app, stack)
	}
	return errors.Join(err, s.result.judge())
}

func demoStack(app *cli.App, dir string, nodes int, ports *process.Ports) (*localstack.Stack, error) {
	own, err := ports.Reserve(2)
	if err != nil {
		return nil, err
	}
	stack := &localstack.Stack{
		Program: app.Program, Dir: dir, Temporal: own[0], UI: own[1],
		Namespace: temporal.DefaultNamespace, RunStore: filepath.Join(dir, "runs"),
	}
	for i := range nodes {
		addresses, err := ports.Reserve(localstack.PortsPerNode)
		if err != nil {
			return nil, err
		}
		stack.Nodes = append(stack.Nodes, localstack.NewNode(dir, nodeName(i), 1, addresses))
	}
	stack.Cluster = localstack.AdminAddresses(stack.Nodes)
	return stack, nil
}
