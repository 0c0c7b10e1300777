package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/bench/machine"
	"github.com/requorum/requorum/bench/nats"
	"github.com/requorum/requorum/bench/rabbitmq"
	"github.com/requorum/requorum/bench/report"
	"github.com/requorum/requorum/bench/requorum"
	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/suite"
	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/internal/display"
)

// The fan-out suite has enough nodes that asking one at a time shows.
const (
	fanOutNodes  = 9
	fanOutQueues = 3000
	fanOutDelay  = 20 * time.Millisecond
)

// benchmark is one run of the command.
type benchmark struct {
	runner           suite.Runner
	rows, names      []string
	queues           []int
	runs             int
	output, programs string

	systems []system.System
	file    results.File
}

func runCommand() *cobra.Command {
	var b benchmark
	command := &cobra.Command{
		Use:   "bench",
		Short: "Run the same work on Requorum, RabbitMQ and NATS, and compare them",
		Long:  "Run the same work on Requorum, RabbitMQ and NATS, and compare them.\n\nSuites and their rows:\n" + listRows(),
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return b.run(command.Context()) },
	}
	flags := command.Flags()
	flags.StringSliceVar(&b.rows, "rows", nil, "`names` of suites or rows (default: all)")
	flags.StringSliceVar(&b.names, "systems", []string{"requorum", "rabbitmq", "nats"}, "`names` of the systems")
	flags.IntSliceVar(&b.queues, "queues", []int{10, 1000, 10_000, 100_000}, "`sizes` for the repairs; peers stop at 10000")
	flags.IntVar(&b.runs, "runs", 3, "how often to run each row")
	flags.DurationVar(&b.runner.Limit, "limit", 5*time.Minute, "time limit of each step")
	flags.DurationVar(&b.runner.Duration, "duration", 2*time.Second, "how long a row of throughput publishes")
	flags.DurationVar(&b.runner.Reaction, "reaction", 10*time.Second, "time from a fault to the operator's command")
	flags.StringVar(&b.runner.Dir, "dir", os.TempDir(), "`folder` on the disk to use")
	flags.StringVarP(&b.output, "output", "o", "results.json", "results `file`, rewritten after each row")
	flags.StringVar(&b.programs, "programs", "", "`folder` with requorum and requorum-local (default: build them)")
	return command
}

func listRows() (list string) {
	for _, name := range results.Suites {
		list += fmt.Sprintf("  %s:", name)
		for _, row := range results.RowsOf(name) {
			list += " " + row.ID
		}
		list += "\n"
	}
	return list
}

func (b *benchmark) run(ctx context.Context) (err error) {
	if b.runs < 1 || slices.Min(b.queues) < 1 || b.runner.Limit <= 0 || b.runner.Duration <= 0 {
		return errors.New("--runs, --queues, --limit and --duration must be above 0")
	}
	if b.runner.Rows, err = pickRows(b.rows); err != nil {
		return err
	}
	if err := b.prepare(ctx); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	b.runner.Record = func(sample results.Sample) {
		fmt.Fprintf(os.Stderr, "%5.0f s  %s\n", time.Since(b.file.Began).Seconds(), report.Progress(sample))
		b.file.Samples = append(b.file.Samples, sample)
		if err := b.file.Write(b.output); err != nil {
			stop(err)
		}
	}
	b.runSuites(ctx)
	fmt.Print(report.Markdown(b.file))
	return errors.Join(context.Cause(ctx), failures(b.file.Samples))
}

func pickRows(names []string) ([]results.Row, error) {
	if len(names) == 0 {
		return results.Rows, nil
	}
	var picked []results.Row
	for _, name := range names {
		rows := slices.DeleteFunc(slices.Clone(results.Rows), func(row results.Row) bool { return row.ID != name && string(row.Suite) != name })
		if len(rows) == 0 {
			return nil, fmt.Errorf("there is no suite or row %q. These exist:\n%s", name, listRows())
		}
		picked = append(picked, rows...)
	}
	return picked, nil
}

// prepare finds every program, so that a missing one is known before anything is measured.
func (b *benchmark) prepare(ctx context.Context) (err error) {
	for _, name := range b.names {
		broker, err := b.system(ctx, strings.ToLower(name))
		if err != nil {
			return err
		}
		version, err := broker.Version(ctx)
		if err != nil {
			return err
		}
		b.systems, b.file.Systems = append(b.systems, broker), append(b.file.Systems, broker.Name()+" "+version)
	}
	if b.file.Machine, err = machine.Describe(); err != nil {
		return err
	}
	b.file.Began, b.file.Command = time.Now(), display.Command(append([]string{"go", "-C", "bench", "run", "."}, os.Args[1:]...)...)
	return b.file.Write(b.output)
}

func (b *benchmark) system(ctx context.Context, name string) (broker system.System, err error) {
	switch name {
	case "requorum":
		if b.programs == "" {
			b.programs, err = requorum.Build(ctx)
		}
		return requorum.System{Programs: b.programs}, err
	case "rabbitmq":
		return rabbitmq.System{}, nil
	case "nats":
		return nats.System{}, nil
	}
	return nil, fmt.Errorf("there is no system %q; choose from requorum, rabbitmq and nats", name)
}

// runSuites has the systems take turns within each run, so that a drift of the machine falls on all alike.
func (b *benchmark) runSuites(ctx context.Context) {
	for range b.runs {
		b.runner.Limits(ctx)
		for _, broker := range b.systems {
			b.runner.Messages(ctx, broker)
		}
	}
	for _, queues := range b.queues {
		for range b.runs {
			for _, broker := range b.systems {
				if queues <= suite.MaxPeerQueues || broker.Name() == results.Subject {
					b.runner.Repairs(ctx, broker, queues)
				}
			}
		}
	}
	if !slices.ContainsFunc(b.systems, func(broker system.System) bool { return broker.Name() == results.Subject }) {
		return
	}
	for range b.runs {
		for _, concurrency := range []int{0, 1} {
			wide := requorum.System{Programs: b.programs, Nodes: fanOutNodes, Delay: fanOutDelay, MaxConcurrency: concurrency}
			b.runner.FanOut(ctx, wide, fanOutNodes, fanOutQueues)
		}
	}
}

// failures fails the command if any system lost a message or failed a step. Hitting a limit is a result.
func failures(samples []results.Sample) (err error) {
	for _, sample := range samples {
		if sample.Outcome == results.LostMessages || sample.Outcome == results.Failed || sample.Outcome == results.NotReached {
			err = errors.Join(err, fmt.Errorf("%s, %s: %s", sample.System, sample.Row, sample.Outcome))
		}
	}
	return err
}
