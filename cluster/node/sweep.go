package node

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
)

const (
	sweepInterval = time.Second
	// With no event to prompt it, a node looks over all its replicas this often.
	fullSweepInterval = time.Minute
	// A node wakes this many groups at a time to refill their sets, so that a peer's return sets off no storm.
	refillBatch = 256
	refillWait  = 3 * time.Second
	// After a burst that had this many groups awake, memory goes back to the system at once.
	burstInstances = 2048
)

// sweep does the upkeep that needs a look at every replica.
func (n *Node) sweep(ctx context.Context) {
	j := &n.janitor
	n.returnMemory(ctx)
	n.countDamaged(ctx)
	n.scanQuarantine()
	n.fallBackOnOldCatalog(ctx)
	if !n.standing.serving() {
		return
	}
	n.lowerVerdictsOfCorruptSurvivors(ctx)
	if j.strangersDue.Swap(false) && n.quarantineStrangers(ctx) != nil {
		j.strangersDue.Store(true)
	}
	if n.config.Clock.Since(j.sweptAt) > fullSweepInterval {
		j.sweptAt = n.config.Clock.Now()
		j.refillDue.Store(true)
		_ = n.eachStore(func(d *disk, host *multiraft.Host) error { // Catches a replica that an invitation made too late.
			groups, _ := look(ctx, host, multiraft.Editor.Groups)
			return n.align(ctx, d, groups)
		})
	}
	if j.refillDue.Swap(false) {
		n.refill(ctx)
	}
}

// refill wakes the groups in which a live voter lags or is out of sync.
func (n *Node) refill(ctx context.Context) {
	var groups []api.GroupID
	for _, host := range n.queueHosts() {
		lagging, _ := look(ctx, host, multiraft.Editor.Lagging)
		groups = append(groups, slices.DeleteFunc(lagging, func(id api.GroupID) bool {
			_, stillDown := n.catalog.Queue(id).GetMembers().First(func(m api.Member) bool { return !n.present(m) })
			return stillDown
		})...)
	}
	var outOfReach []*api.Queue
	for _, q := range n.catalog.Read(nil).Queues {
		if !q.Members.Quorum(n.present) {
			outOfReach = append(outOfReach, q)
		} else if n.mustRefill(q) {
			groups = append(groups, q.Id)
		}
	}
	n.reportLaterMembers(ctx, outOfReach)
	slices.Sort(groups)
	for batch := range slices.Chunk(slices.Compact(groups), refillBatch) {
		var changes []*api.Change
		for _, id := range batch {
			if q := n.catalog.Queue(id); q != nil {
				changes = append(changes, &api.Change{Group: id, Epoch: q.Epoch})
			}
		}
		results, err := n.gateway.ChangeMembers(ctx, changes, refillWait)
		if err != nil || !n.standing.serving() {
			return
		}
		if slices.ContainsFunc(results, func(r *api.ChangeResult) bool { return r.Outcome == api.ChangeResult_UNAVAILABLE }) {
			n.janitor.refillDue.Store(true)
		}
	}
}

// reportLaterMembers has replicas stand for leader if they know later members than the
// catalog. A leader may die before it reports a change, and requests go by the catalog.
func (n *Node) reportLaterMembers(ctx context.Context, queues []*api.Queue) {
	for batch := range slices.Chunk(queues, groupsPerEdit) {
		for _, host := range n.queueHosts() {
			_ = host.Edit(ctx, func(e multiraft.Editor) { // It fails only with its store, which is reported.
				for _, q := range batch {
					if local := e.Replica(q.Id); local.GetEpoch() == q.Epoch && local.ConfigIndex > q.ConfigIndex && local.Members.Quorum(n.present) {
						e.Campaign(q.Id)
					}
				}
			})
		}
	}
}

func (n *Node) present(m api.Member) bool {
	return (network{n}).Up(m.Node) && slices.Contains(n.catalog.Head().Node(m.Node).GetStores(), m.Store)
}

// mustRefill reports whether a queue's set is not what its policy and its live
// voters call for, and this node is the first in line to see to that.
func (n *Node) mustRefill(q *api.Queue) bool {
	head := n.catalog.Head()
	wrong := len(q.InSync) > 0
	if head.KeepsInSync(q.Name) {
		_, wrong = q.Members.First(func(m api.Member) bool {
			return m.Role.Votes() && !slices.Contains(q.InSync, m.Replica) && n.present(m)
		})
	}
	return wrong && !head.Frozen(q) && n.firstInLine(q)
}

// firstInLine reports whether this node has the queue's first live voter, so that one node alone sees to a chore.
func (n *Node) firstInLine(q *api.Queue) bool {
	first, _ := q.Members.First(func(m api.Member) bool { return m.Role.Votes() && n.present(m) })
	return first.Node == n.disks.node
}

// fallBackOnOldCatalog covers the death of a forced catalog's survivor before it
// has sent this node its copy. The overruled one is then the best there is.
func (n *Node) fallBackOnOldCatalog(ctx context.Context) {
	_ = n.catalogHost().Edit(ctx, func(e multiraft.Editor) { // It fails only with its store, which is reported.
		r := e.Report(api.CatalogGroup, false)
		if r == nil || r.LastIndex > 0 || r.Seal != 0 || r.Members.Quorum(network{n}.reaches) {
			return
		}
		// That epoch has been used, and the next force must go beyond it.
		word := &api.Standing{CatalogEpoch: r.Epoch}
		if n.hear(word); n.disks.save(word) == nil {
			e.Reinstate(api.CatalogGroup)
		}
	})
}

func (n *Node) countDamaged(ctx context.Context) {
	count := 0
	for _, host := range n.queueHosts() {
		damaged, _ := look(ctx, host, multiraft.Editor.Damaged)
		count += len(damaged)
	}
	n.janitor.damaged.Store(uint64(count))
}

// returnMemory collects garbage once a burst is over. An idle Go program would keep it for minutes.
func (n *Node) returnMemory(ctx context.Context) {
	var loaded, awake uint64
	for _, host := range n.queueHosts() {
		status, _ := look(ctx, host, multiraft.Editor.Count)
		loaded, awake = loaded+status.GetLoaded(), awake+status.GetAwake()
	}
	j := &n.janitor
	if awake > 0 {
		j.loaded = max(j.loaded, loaded)
	} else if j.loaded > burstInstances {
		j.loaded = 0
		debug.FreeOSMemory()
	}
}
