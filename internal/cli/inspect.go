package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/node"
	"github.com/requorum/requorum/cluster/recoveryfile"
	"github.com/requorum/requorum/internal/display"
)

type inspection struct {
	Store       string             `json:"store"`
	Node        string             `json:"node,omitempty"`
	Failure     string             `json:"failure,omitempty"`
	Replicas    []inspectedReplica `json:"replicas"`
	Quarantined int                `json:"quarantined"`
}

type inspectedReplica struct {
	Queue     string             `json:"queue"`
	Catalog   bool               `json:"catalog,omitempty"`
	Replica   string             `json:"replica"`
	Epoch     uint32             `json:"epoch"`
	Applied   uint64             `json:"applied"`
	LastIndex uint64             `json:"last_index"`
	LastID    string             `json:"last_id"`
	Length    uint64             `json:"length"`
	File      recoveryfile.State `json:"file"`
	Cause     string             `json:"cause,omitempty"`
	Damage    string             `json:"damage,omitempty"`
}

func (a *App) inspectCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "inspect --store DIR",
		Short: "List a stopped or damaged disk",
		Long: "List the queues on a store, their positions, and whether each recovery file is valid. It needs no\n" +
			"cluster and changes nothing. It exits 1 if the store is damaged or has lost data.",
		Example: "  requorum inspect --store /var/lib/requorum",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if dir == "" {
				return Usagef("inspect needs --store")
			}
			listing, err := node.List(vfs.Default, dir)
			if err != nil {
				return err
			}
			found := inspect(dir, listing)
			return cmp.Or(a.Print(found, found.write), found.verdict())
		},
	}
	cmd.Flags().StringVar(&dir, "store", "", "`folder` of a store whose node is stopped")
	return cmd
}

func inspect(dir string, listing *node.Listing) inspection {
	found := inspection{Store: dir, Quarantined: len(listing.Quarantined), Replicas: []inspectedReplica{}}
	if listing.Failure != nil {
		found.Failure = listing.Failure.Error()
	} else {
		found.Node = fmt.Sprintf("%s@%s", listing.Identity.NodeName, listing.Identity.Node)
	}
	for _, finding := range listing.Findings {
		replica, progress := finding.Record.Replica, finding.Record.Progress
		row := inspectedReplica{
			Queue: replica.GetName(), Catalog: replica.GetGroup() == api.CatalogGroup, Replica: finding.Replica.String(),
			Epoch: replica.GetEpoch().Count(), Applied: progress.GetApplied(), LastIndex: progress.GetLastIndex(),
			LastID: progress.GetMark().LastID(), Length: progress.GetMark().GetLength(), File: finding.State, Damage: replica.GetDamage(),
		}
		if finding.Cause != nil {
			row.Cause = finding.Cause.Error()
		}
		found.Replicas = append(found.Replicas, row)
	}
	slices.SortFunc(found.Replicas, func(a, b inspectedReplica) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Replica, b.Replica))
	})
	return found
}

func (found inspection) write(p *Page) {
	if found.Failure != "" {
		p.Linef("The database cannot be read: %s", display.Text(found.Failure))
		p.Linef("This list is from the recovery files alone, and may be behind.")
	} else {
		p.Linef("Store of node %s, with %d in quarantine.", display.Text(found.Node), found.Quarantined)
	}
	rows := [][]string{{"QUEUE", "REPLICA", "EPOCH", "APPLIED", "LOG END", "LAST ID", "LENGTH", "FILE", "NOTE"}}
	for _, r := range found.Replicas {
		name := display.Name(r.Queue)
		if r.Catalog {
			name = "(catalog)"
		} else if r.Epoch == 0 {
			name = "(unknown)"
		}
		rows = append(rows, []string{
			name, r.Replica, fmt.Sprint(r.Epoch), fmt.Sprint(r.Applied), fmt.Sprint(r.LastIndex), r.LastID, fmt.Sprint(r.Length),
			string(r.File), display.Text(cmp.Or(r.Damage, r.Cause)),
		})
	}
	p.Table(rows)
}

func (found inspection) verdict() error {
	if found.Failure != "" {
		return errors.New("the store is damaged; move it aside, start the node with --join, and do what `requorum status` says to refill it")
	}
	if slices.ContainsFunc(found.Replicas, func(r inspectedReplica) bool { return r.Damage != "" || r.File == recoveryfile.Ahead }) {
		return errors.New("some replicas have lost data; start the node, and reconciliation replaces them")
	}
	return nil
}
