package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/backup"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/redisaccess"
)

type importOptions struct {
	from, pattern, prefix string
	dryRun                bool
	answer                *confirmation
	access                redisaccess.Files
}

func (a *App) importCommand() *cobra.Command {
	var options importOptions
	cmd := &cobra.Command{
		Use:   "import FILE | --from redis://HOST:PORT",
		Short: "Restore an export, or copy the streams of a Redis",
		Long: "Copy queues in, with their IDs, groups, positions and pending entries. Each is read back and compared\n" +
			"before clients can use it. A queue that holds something else is left as it is. After an interruption,\n" +
			"run the same command again: it carries on, and doubles nothing. If a retention policy would drop\n" +
			"what is imported, it shows how many entries, and asks.",
		Example: "  requorum import monday.jsonl\n  requorum import --from redis://old.internal:6379 --pattern 'orders.*'",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
		switch {
		case len(args) == 1 && strings.Contains(args[0], "://"): // An error about a file would repeat any password in it.
			return Usagef("a URL goes after --from, or if it has a password, in REQUORUM_IMPORT_FROM")
		case len(args) == 1 && options.from == "":
			return a.importFile(ctx, cluster, args[0], options)
		case len(args) == 0 && options.from != "":
			return a.importRedis(ctx, cluster, options)
		}
		return Usagef("import takes either a FILE or --from")
	})
	options.answer = addConfirmFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&options.from, "from", "", "`URL` of a Redis, which is only read")
	flags.StringVar(&options.pattern, "pattern", "*", "only the queues whose names fit this `glob`")
	flags.StringVar(&options.prefix, "prefix", "", "`text` to put before each queue's name")
	flags.BoolVar(&options.dryRun, "dry-run", false, "check the file, or list the Redis, and stop; needs no cluster")
	a.Bind(flags.Lookup("from"), "import.from", "REQUORUM_IMPORT_FROM")
	a.addRedisFlags(flags, &options.access, "from", "import.from", "REQUORUM_IMPORT_FROM")
	return cmd
}

func (a *App) importFile(ctx context.Context, cluster *client.Client, path string, options importOptions) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, which import needs because it checks all of it first", display.Name(path))
	}
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }()
	file, err := backup.ReadFile(ctx, in)
	if err != nil {
		return fmt.Errorf("nothing was imported from %s: %w", display.Name(path), err)
	}
	if file.Omitted > 0 {
		a.Notef("Warning: the export could not read %s, which this file therefore lacks.", display.Count(file.Omitted, "queue"))
	}
	queues := slices.DeleteFunc(file.Queues, func(q backup.Queue) bool { return !api.Matches(options.pattern, q.Name) })
	return a.importQueues(ctx, cluster, queues, options)
}

func (a *App) importRedis(ctx context.Context, cluster *client.Client, options importOptions) error {
	settings, err := redisaccess.Parse(options.from)
	if err == nil {
		err = options.access.Apply(ctx, settings, a.Log)
	}
	if err != nil {
		return Usagef("--from: %w", err)
	}
	source := backup.Redis{Client: redis.NewClient(settings)}
	defer func() { _ = source.Close() }()
	queues, err := source.Queues(ctx, options.pattern)
	if err != nil {
		return err
	}
	if len(queues) == 0 {
		return fmt.Errorf("database %d of that Redis has no stream that fits %s; another database's number goes at the end of the URL", source.Options().DB, options.pattern)
	}
	return a.importQueues(ctx, cluster, queues, options)
}

func (a *App) importQueues(ctx context.Context, cluster *client.Client, queues []backup.Queue, options importOptions) error {
	if len(queues) == 0 && options.pattern != "*" {
		return fmt.Errorf("no queue in the file fits %s", display.Name(options.pattern))
	}
	planned := plannedImport{Queues: len(queues)}
	for i, q := range queues {
		queues[i].Name = options.prefix + q.Name
		planned.Entries += q.Entries
	}
	if options.dryRun {
		return a.Print(planned, func(page *Page) {
			page.Linef("The source has %s with %s. Nothing was changed.", display.Count(planned.Queues, "queue"), countEntries(planned.Entries))
		})
	}
	target, err := backup.Connect(ctx, cluster)
	if err != nil {
		return err
	}
	a.warnOfKinds(target, queues)
	drops, err := target.PreviewImport(ctx, queues)
	if err != nil {
		return fmt.Errorf("nothing was imported: %w", err)
	}
	if len(drops) > 0 {
		a.Notef("To keep all entries, first raise the limits that `%s` shows, or choose a --prefix that no limit applies to.", a.Command("policy", "list"))
		if err := a.confirmDrops(ctx, *options.answer, "The retention policies", newDropsDocument(drops)); err != nil {
			return err
		}
	}
	progress, stop := a.showEntries("Importing", len(queues), planned.Entries)
	outcomes, err := target.Import(ctx, queues, drops, progress)
	if stop(); err != nil {
		return fmt.Errorf("%w; a queue that was under way stays closed to clients until you run the same command again", err)
	}
	result := importDocument{
		tallyTransfer(outcomes, func(outcome backup.Outcome) string { return a.adviseImport(outcome, options.prefix) }),
		newDropsDocument(filterImportedDrops(drops, outcomes)),
	}
	return cmp.Or(a.Print(result, func(page *Page) {
		page.Linef("Imported and checked %s.", result.contents())
		if result.Skipped > 0 {
			page.Linef("Already there, and the same: %s.", display.Count(result.Skipped, "queue"))
		}
		if len(result.Drops.Queues) > 0 {
			page.Linef("Retention is dropping %s.", result.Drops.formatTotal())
		}
		result.writeFailures(page, "Not imported:")
	}), result.verdict())
}

type importDocument struct {
	transferDocument
	Drops dropsDocument `json:"drops"`
}

// filterImportedDrops leaves out the queues whose import failed, since those drop nothing.
func filterImportedDrops(drops []*api.QueueDrops, outcomes []backup.Outcome) []*api.QueueDrops {
	hasFailed := map[string]bool{}
	for _, outcome := range outcomes {
		hasFailed[outcome.Queue.Name] = outcome.Err != nil
	}
	return slices.DeleteFunc(slices.Clone(drops), func(q *api.QueueDrops) bool { return hasFailed[q.Name] })
}

type plannedImport struct {
	Queues  int `json:"queues"`
	Entries int `json:"entries"`
}

func (a *App) warnOfKinds(target *backup.Cluster, queues []backup.Queue) {
	changed := slices.DeleteFunc(slices.Clone(queues), func(q backup.Queue) bool {
		return q.Kind == api.Kind_KIND_UNSET || q.Kind == target.KindOf(q.Name)
	})
	if len(changed) > 0 {
		a.Notef("Warning: this cluster's policies change the kind of %s, such as %s, which was a %s. To keep it, run `policy set` before an import.",
			display.Count(len(changed), "queue"), display.Name(changed[0].Name), nameOfChoice(changed[0].Kind, policyKinds))
	}
}

// adviseImport never advises deleting a queue that clients can have used. The source may be an old
// backup or a salvaged fragment, and the queue in the cluster is then the better copy.
func (a *App) adviseImport(outcome backup.Outcome, prefix string) string {
	withPrefix := "run the same command again with " + display.Command("--prefix", "imported."+prefix)
	switch {
	case errors.Is(outcome.Err, backup.ErrExists):
		return "keep the queue that is there, and import beside it: " + withPrefix
	case errors.Is(outcome.Err, backup.ErrSourceTrimmed):
		return "to keep that copy, " + withPrefix + ". Only if the source removed those entries on purpose, delete the copy and import again: " +
			a.Command("queues", "delete", "--", outcome.Queue.Name)
	case errors.Is(outcome.Err, backup.ErrMoving):
		return "stop the stream's clients, and run the same command again to copy the rest"
	}
	return "once the cause is gone, run the same command again"
}
