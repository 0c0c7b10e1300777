package localcli

import (
	"errors"

	"github.com/spf13/cobra"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/soak"
)

// temporalCommand gives a drill a Temporal that it can kill.
func temporalCommand(app *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:         soak.TemporalCommand + " DIR UI-ADDRESS",
		Short:       "Run only Temporal and its UI, for a drill",
		Hidden:      true,
		Args:        cobra.ExactArgs(2),
		Annotations: map[string]string{cli.ServiceAnnotation: "requorum-local"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			address, addressErr := listenAddress(app, "--temporal", app.Temporal)
			ui, uiErr := listenAddress(app, "UI-ADDRESS", args[1])
			if err := errors.Join(addressErr, uiErr); err != nil {
				return err
			}
			server := &localstack.Temporal{Dir: args[0], Address: address}
			if err := server.Start(temporal.DefaultNamespace); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, server.Stop()) }()
			stopUI, err := server.ServeUI(cmd.Context(), ui, temporal.DefaultNamespace)
			if err != nil {
				return err
			}
			defer stopUI()
			<-cmd.Context().Done()
			return nil
		},
	}
}
