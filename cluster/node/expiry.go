package node

import (
	"context"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/queue"
)

const (
	expiryInterval = time.Second
	// A node wakes this many queues at a time for expiry.
	expiryBatch = 256
	// It pauses this long for each replica that it looks at: 5 s for 100,000.
	expiryPause = 50 * time.Microsecond
)

// GetRetentionCommand implements multiraft.Registry.
func (w network) GetRetentionCommand(name string) []byte {
	retention := queue.RetentionOf(w.n.catalog.Head().Policy(name))
	if !retention.Limited() {
		return nil
	}
	return retention.Command()
}

// expire wakes the queues that hold more than their policies keep, and no
// others: a sleeping replica's record has its length, size and oldest time.
func (n *Node) expire(ctx context.Context) {
	limited := func(policy *api.Policy) bool { return queue.RetentionOf(policy).Limited() }
	if !n.standing.serving() || !slices.ContainsFunc(n.catalog.Head().GetPolicies(), limited) {
		return
	}
	// An error here is the end of the node or of a store, and either is reported elsewhere.
	_ = n.eachStore(func(_ *disk, host *multiraft.Host) error {
		groups, err := look(ctx, host, multiraft.Editor.Groups)
		for batch := range slices.Chunk(groups, expiryBatch) {
			if err != nil {
				break
			}
			var names []string
			if names, err = look(ctx, host, func(e multiraft.Editor) []string { return n.overdue(e, batch) }); len(names) > 0 {
				err = n.gateway.Expire(ctx, names)
			}
			select {
			case <-ctx.Done():
			case <-n.config.Clock.After(time.Duration(len(batch)) * expiryPause):
			}
		}
		return err
	})
}

// overdue names the queues that have something to drop, and for which this node is first in line.
func (n *Node) overdue(e multiraft.Editor, groups []api.GroupID) (names []string) {
	head, nowMs := n.catalog.Head(), n.config.Clock.Now().UnixMilli()
	for _, id := range groups {
		q := n.catalog.Queue(id)
		if q == nil || head.Frozen(q) || !queue.RetentionOf(head.Policy(q.Name)).Exceeded(e.Mark(id), nowMs) {
			continue
		}
		if n.firstInLine(q) && q.Members.Quorum(n.present) {
			names = append(names, q.Name)
		}
	}
	return names
}
