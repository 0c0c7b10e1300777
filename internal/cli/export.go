package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/internal/backup"
	"github.com/requorum/requorum/internal/display"
)

type exportOptions struct {
	pattern, store, replica, after string
	quarantined, afterRecovery     bool
	output                         *string

	afterID queue.ID
}

func (a *App) exportCommand() *cobra.Command {
	var options exportOptions
	cmd := &cobra.Command{
		Use:   "export [--pattern GLOB] [--store DIR] -o FILE",
		Short: "Back up queues, or salvage them from a stopped node's disk",
		Long: "Write queues to a new file, with their IDs, groups, positions and pending entries. Each queue is as it\n" +
			"was at one moment. With --store it reads a stopped node's disk, changes nothing there, and needs no cluster.",
		Example: "  requorum export -o monday.jsonl\n  requorum export --store /var/lib/requorum --after-recovery -o salvage.jsonl",
		Args:    cobra.NoArgs,
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
			if err := options.check(); err != nil {
				return err
			}
			if options.store != "" {
				return a.exportStore(ctx, cluster, &options)
			}
			return a.exportCluster(ctx, cluster, &options)
		}),
	}
	options.output = addOutputFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&options.pattern, "pattern", "*", "only the queues whose names fit this `glob`")
	flags.StringVar(&options.after, "after", "", "only the entries above this `ID`, and no groups")
	flags.StringVar(&options.store, "store", "", "read this `folder` of a stopped node, not the cluster")
	flags.BoolVar(&options.quarantined, "quarantined", false, "with --store: the newest quarantined copy of each queue, not its replica")
	flags.StringVar(&options.replica, "replica", "", "with --store: only the replica or quarantined copy with this `ID`")
	flags.BoolVar(&options.afterRecovery, "after-recovery", false, "with --store: only the entries that a forced recovery may have lost, by the audit in --cluster")
	cmd.MarkFlagsMutuallyExclusive("after", "after-recovery")
	return cmd
}

func (o *exportOptions) check() error {
	if o.store == "" && (o.quarantined || o.afterRecovery || o.replica != "") {
		return Usagef("--quarantined, --replica and --after-recovery need --store")
	}
	if err := o.afterID.UnmarshalText([]byte(cmp.Or(o.after, "0-0"))); err != nil {
		return Usagef("--after: %w", err)
	}
	if *o.output == "" || *o.output == "-" {
		return Usagef("-o needs the name of a file")
	}
	if _, err := os.Lstat(*o.output); err == nil {
		return fmt.Errorf("%s exists, and an export never replaces a file; give another name", display.Name(*o.output))
	}
	return nil
}

func (a *App) exportCluster(ctx context.Context, cluster *client.Client, options *exportOptions) error {
	source, err := backup.Connect(ctx, cluster)
	if err != nil {
		return fmt.Errorf("%w\nWithout a serving cluster, stop a node and add --store with its folder", err)
	}
	queues, err := source.Queues(ctx, options.pattern)
	if err != nil {
		return err
	}
	if len(queues) == 0 && options.pattern != "*" {
		return fmt.Errorf("no queue fits %s. To see those that there are:\n  %s", display.Name(options.pattern), a.Command("queues", "list"))
	}
	return a.writeExport(ctx, queues, options)
}

func (a *App) exportStore(ctx context.Context, cluster *client.Client, options *exportOptions) (err error) {
	copies, closeStore, err := backup.ReadStore(options.store, a.Log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeStore()) }()
	copies = slices.DeleteFunc(copies, func(c backup.Copy) bool { return !api.Matches(options.pattern, c.Replica.Name) })
	var index *plan.SalvageIndex
	if options.afterRecovery {
		if index, err = readSalvageIndex(ctx, cluster); err != nil {
			return fmt.Errorf("--after-recovery reads the cluster's audit: %w", err)
		}
		copies = a.filterSuspectCopies(copies, index)
	}
	var queues []backup.Queue
	for _, c := range a.chooseCopies(copies, options) {
		exported := c.Queue()
		if index != nil {
			kept, _ := index.FindSuspectRange(c.Replica)
			exported = exported.After(queue.ID{Ms: kept.GetLastMs(), Sequence: kept.GetLastSequence()})
		}
		queues = append(queues, exported)
		if warning := c.Warning(); warning != "" {
			a.Notef("Warning: %s", warning)
		}
	}
	if len(queues) == 0 {
		return fmt.Errorf("no copy on this store fits, so nothing was written. To see what it holds:\n  %s", a.Command("inspect", "--store", options.store))
	}
	return a.writeExport(ctx, queues, options)
}

func (a *App) chooseCopies(copies []backup.Copy, options *exportOptions) []backup.Copy {
	if options.replica != "" {
		return slices.DeleteFunc(copies, func(c backup.Copy) bool { return c.Replica.Id.String() != options.replica })
	}
	fitting := len(copies)
	if options.quarantined || !options.afterRecovery { // A readmitted node has what a recovery lost in quarantine.
		copies = slices.DeleteFunc(copies, func(c backup.Copy) bool { return c.Quarantined != options.quarantined })
	}
	if others := fitting - len(copies); others > 0 && !options.quarantined {
		a.Notef("Quarantined copies that are left out: %d. Add --quarantined to export those.", others)
	}
	fitting = len(copies)
	copies = slices.CompactFunc(copies, func(a, b backup.Copy) bool { return a.Replica.Name == b.Replica.Name })
	if older := fitting - len(copies); older > 0 {
		a.Notef("Older copies of the same names that are left out: %d. Export each with --replica.", older)
	}
	return copies
}

// filterSuspectCopies keeps the copies with entries that the cluster may lack, and names the queues that it leaves out.
func (a *App) filterSuspectCopies(copies []backup.Copy, index *plan.SalvageIndex) (suspects []backup.Copy) {
	isSuspect := map[string]bool{}
	for _, c := range copies {
		_, suspect := index.FindSuspectRange(c.Replica)
		isSuspect[c.Replica.Name] = isSuspect[c.Replica.Name] || suspect
		if suspect {
			suspects = append(suspects, c)
		}
	}
	maps.DeleteFunc(isSuspect, func(_ string, suspect bool) bool { return suspect })
	if omitted := slices.Sorted(maps.Keys(isSuspect)); len(omitted) > 0 {
		a.Notef("Left out, since no recovery may have lost their entries: %s, such as %s. If one is still without a quorum, "+
			"this may be its only copy: export it without --after-recovery.", display.Count(len(omitted), "queue"), display.Names(omitted[:min(len(omitted), 5)]))
	}
	return suspects
}

func readSalvageIndex(ctx context.Context, cluster *client.Client) (*plan.SalvageIndex, error) {
	survey, err := cluster.Survey(ctx, client.SurveyOptions{Full: true})
	if err != nil {
		return nil, err
	}
	audits, err := cluster.ReadAudit(ctx, survey, "")
	if err != nil {
		return nil, err
	}
	return plan.NewSalvageIndex(survey.Catalog, audits), nil
}

func (a *App) writeExport(ctx context.Context, queues []backup.Queue, options *exportOptions) error {
	path := *options.output
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", display.Name(path), err)
	}
	defer func() { _ = file.Cleanup() }() // It only removes what is left of a failure that is reported.
	for i := 0; i < len(queues) && options.after != ""; i++ {
		queues[i] = queues[i].After(options.afterID)
	}
	progress, stop := a.showEntries("Exporting", len(queues), 0)
	outcomes, err := backup.Export(ctx, file, queues, progress)
	if stop(); err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return fmt.Errorf("%s was not written: %w", display.Name(path), err)
	}
	result := tallyTransfer(outcomes, func(backup.Outcome) string { return "" })
	return cmp.Or(a.Print(result, func(page *Page) {
		page.Linef("Exported %s to %s.", result.contents(), display.Name(path))
		result.writeFailures(page, "The file is incomplete. It lacks")
	}), result.verdict())
}
