// Package cli is the command line of requorum and requorum-local.
package cli

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	redislogging "github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/codes"

	"github.com/requorum/requorum/internal/telemetry"
)

// commands are those that both programs have.
var commands = []func(*App) *cobra.Command{
	(*App).nodeCommand,
	(*App).inspectCommand,
	(*App).workerCommand,
	(*App).initCommand,
	(*App).statusCommand,
	(*App).queuesCommand,
	(*App).policyCommand,
	(*App).nodesCommand,
	(*App).checkCommand,
	(*App).shrinkCommand,
	(*App).growCommand,
	(*App).replaceCommand,
	(*App).rebalanceCommand,
	(*App).reconcileCommand,
	(*App).recoverCommand,
	(*App).runsCommand,
	(*App).auditCommand,
	(*App).quarantineCommand,
	(*App).exportCommand,
	(*App).importCommand,
	(*App).certsCommand,
}

// ServiceAnnotation marks a command that runs until it is stopped. Its value
// is the service's name in traces. Such a command has no span of its own.
const ServiceAnnotation = "service"

// Program is an executable: its name, and the commands that it adds.
type Program struct {
	Name     string
	Commands []func(*App) *cobra.Command
}

// Streams are a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// App is one invocation of a program. Its settings are final once a command's RunE starts.
type App struct {
	Streams
	Settings
	Program Program
	// Log writes to standard error.
	Log *slog.Logger

	root     *cobra.Command
	args     []string
	bindings []binding
	// sharedFlags are the shared settings that were given as flags.
	sharedFlags []string
	// started tells a command's own errors from those of its usage.
	started bool
	// printed is set once standard output has its JSON document.
	printed bool
}

// Main runs the program on the process's arguments, and returns its exit status.
// SIGINT or SIGTERM cancels the command's context; a second one ends the process.
func (p Program) Main() int {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer restore()
	context.AfterFunc(ctx, restore)
	syscall.Umask(0o077)   // Whatever it creates, through any library, is private to its owner.
	redislogging.Disable() // It logs the errors that it also returns.

	app := p.newApp(Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}, os.Args[1:])
	service := p.Name
	if cmd, _, err := app.root.Find(app.args); err == nil && cmd.Annotations[ServiceAnnotation] != "" {
		service = cmd.Annotations[ServiceAnnotation]
	}
	defer telemetry.Start(service, Version(), app.Log)()
	return app.execute(ctx)
}

// Run runs one command within this process, and returns its exit status.
func (p Program) Run(ctx context.Context, streams Streams, args ...string) int {
	return p.newApp(streams, args).execute(ctx)
}

// Version is that of the module, as the Go toolchain stamped it.
func Version() string {
	if info, found := debug.ReadBuildInfo(); found && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (p Program) newApp(streams Streams, args []string) *App {
	app := &App{Streams: streams, Program: p, Log: slog.New(slog.NewTextHandler(streams.Err, nil)), args: args}
	app.root = &cobra.Command{
		Use:               p.Name,
		Short:             "Redis Streams that can prove what survived a disaster",
		Example:           "  requorum status --cluster 10.0.0.1:7401\n  requorum recover --dead-nodes n1,n2 --dry-run",
		Version:           Version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: app.beforeRun,

		SuggestionsMinimumDistance: 2,
	}
	app.root.SetIn(streams.In)
	app.root.SetOut(streams.Out)
	app.root.SetErr(streams.Err)
	app.root.SetArgs(append([]string{}, args...)) // Given nil, cobra reads os.Args.
	app.addSharedFlags(app.root.PersistentFlags())
	for _, command := range slices.Concat(commands, p.Commands) {
		app.root.AddCommand(command(app))
	}
	app.prepare(app.root)
	return app
}

func (a *App) beforeRun(cmd *cobra.Command, _ []string) error {
	if cmd.Name() == cobra.ShellCompRequestCmd {
		return nil // Its flags are not parsed yet. A completion that needs the settings loads them.
	}
	return a.loadSettings(cmd)
}

// prepare gives each command its span and completions, and has each mere group of commands
// refuse to run, where cobra would print its help and report success.
func (a *App) prepare(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		a.prepare(child)
	}
	run := cmd.RunE
	if run == nil {
		run, cmd.Example = needSubcommand, cmp.Or(cmd.Example, firstExamples(cmd.Commands()))
	}
	a.addCompletions(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.started = true
		if err := a.checkRole(cmd); err != nil {
			return err
		}
		if cmd.Annotations[ServiceAnnotation] != "" {
			return run(cmd, args)
		}
		ctx, span := telemetry.Tracer().Start(cmd.Context(), cmd.CommandPath())
		defer span.End()
		cmd.SetContext(ctx)
		err := run(cmd, args)
		if err != nil {
			span.SetStatus(codes.Error, err.Error())
		}
		return err
	}
}

func firstExamples(commands []*cobra.Command) string {
	lines := make([]string, len(commands))
	for i, cmd := range commands {
		lines[i], _, _ = strings.Cut(cmd.Example, "\n")
	}
	return strings.Join(lines, "\n")
}

func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return Usagef("unknown command %q for %q", args[0], cmd.CommandPath())
	}
	cmd.PrintErrln(cmd.UsageString())
	return Usagef("%q needs a command", cmd.CommandPath())
}
