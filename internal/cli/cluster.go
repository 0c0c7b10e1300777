package cli

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/secure"
)

// withCluster makes a command's RunE of a function that uses the cluster in --cluster.
// All its calls go to one cluster, so it cannot show one and change another.
func (a *App) withCluster(run func(ctx context.Context, cluster *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		// The command's own errors tell of any trouble with TLS.
		identity, err := a.loadIdentity(ctx, purposeOf(cmd), slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		cluster := a.newClient(identity)
		return errors.Join(run(client.BindCluster(ctx, 0), cluster, args), cluster.Close())
	}
}

// newClient speaks plaintext if identity is nil.
func (a *App) newClient(identity *secure.Identity) *client.Client {
	if identity == nil {
		return client.New(a.Cluster)
	}
	return client.New(a.Cluster, client.WithDialer(identity.DialNodes(secure.DialTCP)))
}

// commit has the catalog apply a command.
func commit(ctx context.Context, cluster *client.Client, command *api.Command) error {
	_, err := cluster.Commit(ctx, command)
	return err
}

// commandGroup makes a command that only holds others.
func commandGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	cmd.AddCommand(commands...)
	return cmd
}
