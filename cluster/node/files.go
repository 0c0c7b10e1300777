package node

import (
	"context"
	"errors"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/recoveryfile"
	"github.com/requorum/requorum/cluster/store"
)

const (
	// The files of groups that have gone to sleep are written this often, so a stop has little left to do.
	filingInterval = time.Second
	// Those of groups that never sleep, once in this many times.
	busyFilingTurns = 30
	// Beyond this many, the files that a start rebuilds are counted, not listed.
	maxRebuildsLogged = 1000
)

// witness holds a store against its recovery files, before any replica can vote.
// It returns the store's records, and the findings that call for something.
func (n *Node) witness(d *disk) (records []store.Record, findings []recoveryfile.Finding, err error) {
	n.starting.enter("reading the records of " + d.Dir())
	if records, err = d.Records(); err != nil {
		return nil, nil, err
	}
	n.starting.enter("checking the recovery files of " + d.Dir())
	files, rebuilds := recoveryfile.In(n.config.Disk, d.Dir()), 0
	err = files.Compare(d.getID(), records, d.Buried, func(finding recoveryfile.Finding) {
		if finding.State == recoveryfile.Valid {
			return
		}
		findings = append(findings, finding)
		about := []any{"file", files.Path(finding.Replica), "queue", finding.Record.Replica.GetName(), "cause", finding.Cause}
		if finding.State == recoveryfile.Ahead {
			n.config.Log.Error("a recovery file shows that the store has lost synced data", about...)
		} else if finding.Stored {
			if rebuilds++; rebuilds <= maxRebuildsLogged {
				n.config.Log.Info("rebuilding a recovery file", about...)
			}
		}
	})
	n.config.Log.Info("store opened", "store", d.Dir(), "replicas", len(records), "rebuilt", rebuilds)
	return records, findings, err
}

func isCatalogs(record store.Record) bool { return record.Replica.GetGroup() == api.CatalogGroup }

// keepFiles is the one writer of a store's recovery files until the node stops.
func (n *Node) keepFiles(d *disk) func(context.Context) {
	turn := 0
	return func(ctx context.Context) {
		turn++
		if err := n.writeFiles(ctx, d, turn%busyFilingTurns == 0); err != nil && ctx.Err() == nil {
			n.config.Log.Warn("cannot write recovery files; the next start rebuilds them", "store", d.Dir(), "cause", err)
		}
	}
}

func (n *Node) writeFiles(ctx context.Context, d *disk, all bool) (err error) {
	d.filing.Lock()
	defer d.filing.Unlock()
	for _, host := range n.listHostsOn(d) {
		for more := host.Failure() == nil; more; {
			updates, lookErr := look(ctx, host, func(e multiraft.Editor) []recoveryfile.Update { return e.Unfiled(all, 2*groupsPerEdit) })
			err = errors.Join(err, lookErr, recoveryfile.In(n.config.Disk, d.Dir()).Write(updates))
			more = len(updates) == 2*groupsPerEdit
		}
	}
	return err
}
