package localcli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/soak"
)

// The limits of a drill. Its ledger is in memory, and its streams are on one disk, three times over.
const (
	fewestDrillQueues, mostDrillQueues = 10, 10_000
	lowestDrillRate, highestDrillRate  = 10, 10_000
	mostDrillMessages                  = 5_000_000
	// longestDrillLap is how many seconds the load may take to visit every queue.
	longestDrillLap = 60
	// flatDuration is the default with --flat, and the least: stores take minutes to reach their steady size.
	flatDuration = 20 * time.Minute
)

func drillCommand(app *cli.App) *cobra.Command {
	var options soak.Options
	var keep bool
	cmd := &cobra.Command{
		Use:   "drill",
		Short: "Rehearse crashes, partitions and disasters under load, and check every message",
		Long: "Start five nodes, two workers, Temporal and a run store on free ports. While publishers and consumers run,\n" +
			"kill, freeze and cut off nodes, kill the rest in the middle of runs, and recover from disasters with the\n" +
			"commands that an operator would use. Then check every message against a ledger kept outside the cluster.\n" +
			"It touches no other cluster. It exits 1 if any check fails, and then keeps its logs.",
		Example: "  requorum-local drill\n  requorum-local drill --seed 7 --duration 5m --keep\n  requorum-local drill --flat",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("seed") {
				options.Seed = rand.Uint32()
			}
			if options.Flat && !cmd.Flags().Changed("duration") {
				options.Duration = flatDuration
			}
			if err := checkDrill(options); err != nil {
				return err
			}
			return drill(cmd.Context(), app, options, keep)
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&options.Duration, "duration", 45*time.Second, "go on for at least this long; every kind of fault comes once, however long that takes")
	flags.Uint32Var(&options.Seed, "seed", 0, "chooses the faults, their order and their victims (default: a random one)")
	flags.IntVar(&options.Queues, "queues", 100, "how many queues to use")
	flags.IntVar(&options.Rate, "rate", 300, "how many messages to publish a second")
	flags.BoolVar(&options.Flat, "flat", false, "run for 20 minutes, and fail unless memory, goroutines, file descriptors and disk use stay flat")
	addKeepFlag(cmd, &keep)
	return cmd
}

func checkDrill(options soak.Options) error {
	switch outOfRange := cmp.Or(
		cli.CheckRange("--queues", options.Queues, fewestDrillQueues, mostDrillQueues),
		cli.CheckRange("--rate", options.Rate, lowestDrillRate, highestDrillRate),
	); {
	case outOfRange != nil:
		return outOfRange
	case options.Queues > options.Rate*longestDrillLap:
		return cli.Usagef("each queue needs a message every %d s; raise --rate or lower --queues", longestDrillLap)
	case options.Flat && runtime.GOOS != "linux":
		return cli.Usagef("--flat needs Linux")
	case options.Duration < 0:
		return cli.Usagef("--duration cannot be negative")
	case options.Flat && options.Duration < flatDuration:
		return cli.Usagef("--flat needs a --duration of at least %s, since stores take minutes to reach their steady size", flatDuration)
	case options.Duration.Seconds()*float64(options.Rate) > mostDrillMessages:
		return cli.Usagef("the ledger holds up to %s messages; lower --duration or --rate", number(mostDrillMessages))
	}
	return nil
}

func drill(ctx context.Context, app *cli.App, options soak.Options, keep bool) (err error) {
	if options.Dir, err = os.MkdirTemp("", "requorum-drill-"); err != nil {
		return err
	}
	run := soak.New(options, narrator{app, time.Now()})
	result := drillResult{Result: run.Run(ctx)}
	if ctx.Err() != nil {
		return errors.Join(errors.New("the drill was interrupted"), run.Close(), os.RemoveAll(options.Dir))
	}
	if keep && len(run.Nodes) > 0 {
		result.Stack = describeStack(run.Stack(app.Program))
	}
	if err = app.Print(result, result.write); err == nil && result.Stack != nil {
		<-ctx.Done()
	}
	if err = errors.Join(err, run.Close()); !result.Passed {
		return errors.Join(err, fmt.Errorf("the drill of seed %d failed; its logs and data are kept in %s", options.Seed, options.Dir))
	}
	return errors.Join(err, os.RemoveAll(options.Dir))
}
