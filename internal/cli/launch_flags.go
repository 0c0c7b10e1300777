package cli

import (
	"errors"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/workflows"
)

// runFlags are those of every command that starts a workflow.
type runFlags struct {
	limits         workflows.Limits
	dryRun, detach bool
	confirm        *confirmation
	consents       plan.Consents
}

func addRunFlags(cmd *cobra.Command) *runFlags {
	flags := &runFlags{confirm: addConfirmFlag(cmd)}
	addLimitFlags(cmd, &flags.limits)
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "show the plan, and change nothing")
	cmd.Flags().BoolVar(&flags.detach, "detach", false, "leave the run to itself once it is approved, or waits for approval")
	return flags
}

func addLimitFlags(cmd *cobra.Command, limits *workflows.Limits) {
	addConcurrencyFlag(cmd, &limits.MaxConcurrency)
	cmd.Flags().Var((*byteRate)(&limits.MaxRate), "max-rate", "bound catch-up to so many bytes a second, such as 50MiB (default: no bound)")
}

func addConcurrencyFlag(cmd *cobra.Command, value *int) {
	cmd.Flags().IntVar(value, "max-concurrency", 0, "bound the calls in flight (default: 2 × the CPUs of the process that makes them)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("max-concurrency") {
			return CheckRange("--max-concurrency", *value, 1, workflows.ConcurrencyLimit)
		}
		return nil
	}
}

// byteRate is the value of --max-rate.
type byteRate uint64

func (r *byteRate) Type() string { return "bytes" }

func (r *byteRate) String() string { return showBytes(uint64(*r)) }

func (r *byteRate) Set(text string) error {
	bytes, err := humanize.ParseBytes(strings.TrimSuffix(text, "/s"))
	if err != nil || bytes == 0 && strings.ContainsAny(text, "123456789") {
		return errors.New("it must be a number of bytes, such as 1000000 or 50MiB")
	}
	*r = byteRate(bytes)
	return nil
}
