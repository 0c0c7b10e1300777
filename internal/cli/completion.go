package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/client"
)

// completionTimeout is how long a Tab may wait for the cluster.
const completionTimeout = time.Second

// addCompletions has the shell offer the cluster's nodes wherever a command takes one.
func (a *App) addCompletions(cmd *cobra.Command) {
	if _, takes, _ := strings.Cut(cmd.Use, " "); strings.HasPrefix(strings.TrimPrefix(takes, "["), "NODE") {
		cmd.ValidArgsFunction = a.completeNodes
	}
	for _, flag := range []string{"dead-nodes", "with", "node"} {
		_ = cmd.RegisterFlagCompletionFunc(flag, a.completeNodes) // Fails only if there is no such flag.
	}
}

// completeNodes completes the last of a list of nodes. It offers nothing if the cluster cannot be seen.
func (a *App) completeNodes(cmd *cobra.Command, _ []string, typed string) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	cmd.SetContext(ctx)
	earlier := typed[:strings.LastIndex(typed, ",")+1]
	offer := a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
		survey, err := cluster.Probe(ctx)
		if err != nil {
			return err
		}
		nodes := survey.Nodes()
		for _, node := range nodes {
			if label := nodes.Label(node.Id); strings.HasPrefix(earlier+label, typed) && !slices.Contains(strings.Split(earlier, ","), label) {
				offers = append(offers, cobra.CompletionWithDesc(earlier+label, string(node.State)))
			}
		}
		return nil
	})
	if a.loadSettings(cmd) != nil || offer(cmd, nil) != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}
