// Command bench runs the same work on Requorum, RabbitMQ and NATS, one after another, and compares them.
package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	redislogging "github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/bench/report"
	"github.com/requorum/requorum/bench/results"
)

func main() {
	redislogging.Disable() // It logs the errors that it also returns.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	command := runCommand()
	command.SilenceUsage, command.CompletionOptions.DisableDefaultCmd = true, true
	command.AddCommand(reportCommand())
	err := command.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func reportCommand() *cobra.Command {
	var chart string
	command := &cobra.Command{
		Use:   "report FILE…",
		Short: "Print the tables of results files, with their runs pooled",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) (err error) {
			files := make([]results.File, len(paths))
			for i, path := range paths {
				if files[i], err = results.Read(path); err != nil {
					return err
				}
			}
			fmt.Print(report.Markdown(files...))
			if chart == "" {
				return nil
			}
			var image bytes.Buffer
			if err := report.Chart(&image, files...); err != nil {
				return err
			}
			return os.WriteFile(chart, image.Bytes(), 0o644)
		},
	}
	command.Flags().StringVar(&chart, "chart", "", "also draw the ratios in this SVG `file`")
	return command
}
