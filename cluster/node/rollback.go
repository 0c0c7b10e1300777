package node

import (
	"context"
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/recoveryfile"
	"github.com/requorum/requorum/cluster/transport"
)

// handleRollback takes all replicas of a store out of service and gives it a new ID, unless it no longer has
// that ID. It returns once that is durable. The replicas then count as gone, and reconciliation replaces them.
//
// The new ID is stored first, with Rollback.Pending, so that a crash cannot undo the finding. It is published
// last, so that every replica that Pending applies to is from before the rollback.
func (n *Node) handleRollback(ctx context.Context, d *disk, store api.StoreID, cause string) error {
	d.rollbackMu.Lock()
	defer d.rollbackMu.Unlock()
	if d.getID() != store {
		return nil
	}
	ctx = context.WithoutCancel(ctx) // The evidence may not come again. A host that stops ends the wait.
	pending, err := n.beginRollback(d, cause)
	for _, host := range n.listHostsOn(d) {
		if err == nil {
			err = host.Edit(ctx, func(e multiraft.Editor) { e.MarkRolledBack(pending.Store, pending.Rollback.Cause) })
		}
	}
	if err == nil {
		err = n.disks.finishRollback(d)
	}
	if err != nil {
		return fmt.Errorf("take rolled-back store %s out of service: %w", d.Dir(), err)
	}
	n.bells.register.Ring()
	return nil
}

// completeRollbackAtStart is handleRollback for hosts that do not run yet. It acts on a recovery
// file that is ahead of the store, and on a rollback that a crash interrupted.
func (n *Node) completeRollbackAtStart(d *disk, findings []recoveryfile.Finding, hosts ...*multiraft.Host) (err error) {
	pending := d.published.Load()
	if index := slices.IndexFunc(findings, func(f recoveryfile.Finding) bool { return f.State == recoveryfile.Ahead }); index >= 0 {
		pending, err = n.beginRollback(d, fmt.Sprintf("the recovery file of replica %s shows that %s", findings[index].Replica, findings[index].Cause))
	}
	if err != nil || !pending.Rollback.GetPending() {
		return err
	}
	for _, host := range hosts {
		host.Post(func(e multiraft.Editor) { e.MarkRolledBack(pending.Store, pending.Rollback.Cause) }, func() {})
		if err := host.Pass(); err != nil {
			return err
		}
	}
	return n.disks.finishRollback(d)
}

// beginRollback returns the store's new identity. A repeat returns the first one's.
func (n *Node) beginRollback(d *disk, cause string) (*api.Identity, error) {
	rollback := &api.Rollback{
		PreviousStore: d.getID(), Cause: cause, DetectedMs: n.config.Clock.Now().UnixMilli(), Pending: true, Late: n.verifier.isVerified.Load(),
	}
	n.config.Log.Error("a store was rolled back or copied, so its replicas are out of service; reconciliation replaces them and quarantines these copies",
		"store", d.Dir(), "cause", cause, "may_have_voted", rollback.Late)
	return n.disks.beginRollback(d, api.NewID[api.StoreID](n.config.Random), rollback)
}

// rollbackReport is evidence that a host found in one of its replicas.
type rollbackReport struct {
	store api.StoreID
	cause string
}

// reportRollback never blocks, since a host's loop calls it. One waiting report is enough.
func (d *disk) reportRollback(store api.StoreID, cause string) {
	select {
	case d.rollbackReports <- rollbackReport{store, cause}:
	default:
	}
}

// handleRollbackReports extends the evidence against one replica to its whole store, until ctx ends.
func (n *Node) handleRollbackReports(ctx context.Context, d *disk) {
	for {
		select {
		case <-ctx.Done():
			return
		case report := <-d.rollbackReports:
			_ = n.handleRollback(ctx, d, report.store, report.cause) // It fails only with the store or the node, which is reported.
		}
	}
}

// handleDuplicate ends this process's part in the cluster. Peers admit one process for each
// node ID, so the one that the catalog's leader has admitted holds the lease, and goes on.
func (n *Node) handleDuplicate(rejection *transport.DuplicateError) {
	if n.standing.serving() {
		return
	}
	n.fail(fmt.Errorf("node %s@%s is already running at %s, so this process was started on a copy of its store and has stopped. "+
		"To add a node, start it with an empty --store and --join; to move this one, stop it before copying its store",
		n.config.Name, n.disks.node, rejection.Address))
}
