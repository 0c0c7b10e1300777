package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// quarantinedCopy is a replica that was overruled, damaged or unexplained.
type quarantinedCopy struct {
	ID     string    `json:"id"`
	Queue  string    `json:"queue"`
	Node   string    `json:"node"`
	Epoch  uint32    `json:"epoch"`
	Length uint64    `json:"length"`
	Bytes  uint64    `json:"bytes"`
	LastID string    `json:"last_id"`
	Since  time.Time `json:"since"`
	Cause  string    `json:"cause"`

	node    api.NodeID
	replica api.ReplicaID
}

type quarantineDocument struct {
	Copies []quarantinedCopy `json:"copies"`
	Bytes  uint64            `json:"bytes"`
	// Silent nodes may hold more.
	Silent []string `json:"silent_nodes"`

	// unresolved are the recoveries whose missing entries the copies may hold.
	unresolved []plan.UnresolvedRecovery
}

// quarantineFilter picks copies. Its zero value picks all.
type quarantineFilter struct {
	node, pattern string
	ids           []string
}

func (f *quarantineFilter) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.node, "node", "", "only the copies on this `node`")
	cmd.Flags().StringVar(&f.pattern, "pattern", "", "only the copies of queues that match this `glob`")
}

func (a *App) quarantineCommand() *cobra.Command {
	return commandGroup("quarantine", "List and purge the copies that were overruled or damaged", a.quarantineListCommand(), a.quarantinePurgeCommand())
}

func (a *App) quarantineListCommand() *cobra.Command {
	var filter quarantineFilter
	cmd := &cobra.Command{Use: "list", Short: "List the quarantined copies, with their sizes", Args: cobra.NoArgs}
	cmd.Example = "  requorum quarantine list --node n3"
	filter.addFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
		found, err := findQuarantined(ctx, cluster, filter)
		if err != nil {
			return err
		}
		return a.Print(found, found.write)
	})
	return cmd
}

func findQuarantined(ctx context.Context, cluster *client.Client, filter quarantineFilter) (quarantineDocument, error) {
	found := quarantineDocument{Copies: []quarantinedCopy{}, Silent: []string{}}
	view, err := cluster.Look(ctx, client.SurveyOptions{})
	if err != nil {
		return found, err
	}
	found.unresolved = plan.ListUnresolvedRecoveries(view.Head)
	nodes := view.Nodes
	if filter.node != "" {
		node, err := nodes.Resolve(filter.node)
		if err != nil {
			return found, err
		}
		nodes = plan.Nodes{node}
	}
	for _, node := range nodes {
		if node.Answer == nil {
			if !node.Retired {
				found.Silent = append(found.Silent, view.Label(node.Id))
			}
			continue
		}
		for _, record := range node.Answer.Quarantined {
			if held := newQuarantinedCopy(view, node.Id, record); filter.picks(held.ID, record.Replica.GetName()) {
				found.Copies, found.Bytes = append(found.Copies, held), found.Bytes+held.Bytes
			}
		}
	}
	slices.SortFunc(found.Copies, func(a, b quarantinedCopy) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID))
	})
	return found, nil
}

func (f *quarantineFilter) picks(id, queue string) bool {
	return (f.pattern == "" || api.Matches(f.pattern, queue)) && (len(f.ids) == 0 || slices.Contains(f.ids, id))
}

func newQuarantinedCopy(view *plan.View, node api.NodeID, record *api.Quarantined) quarantinedCopy {
	replica, mark := record.Replica, record.Progress.GetMark()
	held := quarantinedCopy{
		ID: replica.GetId().String(), Queue: plan.Text(replica.GetName()), Node: view.Label(node), Epoch: replica.GetEpoch().Count(),
		Length: mark.GetLength(), Bytes: mark.GetBytes(), LastID: mark.LastID(),
		Since: time.UnixMilli(record.TimeMs).UTC(), Cause: record.Cause, node: node, replica: replica.GetId(),
	}
	if replica.GetGroup() == api.CatalogGroup {
		held.Queue = "(catalog)"
	}
	return held
}

func (d quarantineDocument) write(page *Page) {
	rows := [][]string{{"ID", "QUEUE", "NODE", "LENGTH", "SIZE", "LAST ID", "SINCE", "CAUSE"}}
	for _, held := range d.Copies {
		rows = append(rows, []string{
			held.ID, display.Name(held.Queue), display.Name(held.Node), humanize.Comma(int64(held.Length)),
			humanize.IBytes(held.Bytes), held.LastID, held.Since.Format(time.RFC3339), held.Cause,
		})
	}
	if len(d.Copies) > 0 {
		page.Table(rows)
	}
	page.Linef("In quarantine: %s, %s.", display.Count(len(d.Copies), "copy"), humanize.IBytes(d.Bytes))
	if len(d.Silent) > 0 {
		page.Linef("Nodes that did not answer may hold more: %s.", display.Names(d.Silent))
	}
}

func (a *App) quarantinePurgeCommand() *cobra.Command {
	var filter quarantineFilter
	cmd := &cobra.Command{Use: "purge ID… | --node NODE | --pattern GLOB | --all", Short: "Delete quarantined copies for good"}
	cmd.Example = "  requorum quarantine purge --node n3 --pattern 'orders.*'"
	filter.addFlags(cmd)
	all := cmd.Flags().Bool("all", false, "every copy on every node that answers")
	answer := addConfirmFlag(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, ids []string) error {
		if filter.ids = ids; *all == (len(ids) > 0 || filter.node != "" || filter.pattern != "") {
			return Usagef("say which copies: either IDs, --node and --pattern, or --all")
		}
		found, err := findQuarantined(ctx, cluster, filter)
		if err != nil {
			return err
		}
		for _, id := range ids {
			if !slices.ContainsFunc(found.Copies, func(c quarantinedCopy) bool { return c.ID == id }) {
				return fmt.Errorf("nothing was purged: no node that answered has the copy %q; see `%s`", id, a.Command("quarantine", "list"))
			}
		}
		if err := a.Show(found.write); err != nil {
			return err
		}
		if len(found.Copies) > 0 {
			for _, recovery := range found.unresolved {
				a.Notef("%s It is unresolved: `%s` prints the commands that salvage them.", recovery.Problem, a.Command("status"))
			}
			a.Notef("These copies may hold the only trace of entries that a recovery lost. Purging cannot be undone.")
			if err := a.confirm(ctx, *answer, "Purge "+display.Count(len(found.Copies), "copy")+"?"); err != nil {
				return err
			}
		}
		return a.purge(ctx, cluster, found.Copies)
	})
	return cmd
}

func (a *App) purge(ctx context.Context, cluster *client.Client, copies []quarantinedCopy) error {
	byNode := map[api.NodeID][]api.ReplicaID{}
	for _, held := range copies {
		byNode[held.node] = append(byNode[held.node], held.replica)
	}
	var document struct {
		Purged uint64 `json:"purged"`
	}
	var failures error
	for node, replicas := range byNode {
		purged, err := cluster.Purge(ctx, node, replicas)
		document.Purged, failures = document.Purged+purged, errors.Join(failures, err)
	}
	return errors.Join(failures, a.Print(document, func(page *Page) { page.Linef("Purged %s.", display.Count(document.Purged, "copy")) }))
}
