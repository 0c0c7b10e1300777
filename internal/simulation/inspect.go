package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/simulation/check"
	"github.com/requorum/requorum/internal/simulation/network"
)

// inspect checks, in the middle of the fault phase, that the in-sync replicas have on disk all that clients were told.
func (s *simulator) inspect(*rand.Rand) {
	by := s.history.Now()
	cluster, _ := s.connect("inspector")
	defer func() { _ = cluster.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if catalog, err := cluster.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true}); err == nil {
		disks, _ := s.readDisks(s.machines) // A store may be new, half made or damaged.
		s.reportViolation(errors.Join(s.checkInSync(disks, catalog.Queues, by), disks.Close()))
	}
}

// checkInSync takes sets that the catalog has had at some time since that moment.
func (s *simulator) checkInSync(disks *check.Disks, queues []*api.Queue, by check.Moment) (err error) {
	s.report.Inspections++
	err = disks.FalseRollback
	for _, q := range queues {
		if slices.Contains(s.lasting, q.Name) {
			err = errors.Join(err, disks.HoldTold(q, s.history.Told(q.Name, by)))
		}
	}
	return err
}

// readDisks reads what would be left after a power cut now.
func (s *simulator) readDisks(machines []*machine) (disks *check.Disks, err error) {
	copies := make([]vfs.FS, len(machines))
	for i, m := range machines {
		copies[i] = m.disk.Durable()
	}
	disks = &check.Disks{}
	for i, m := range machines {
		for _, dir := range m.stores {
			err = errors.Join(err, disks.Add(string(m.name), copies[i], dir, check.StoreFaults{
				IsFlipped: m.flipped, IsCopied: slices.Contains(m.copiedStores, dir), RolledBack: m.rolledBack,
			}))
		}
	}
	return disks, err
}

// awaitRest waits for the cluster to finish what it does unasked, and returns the last look at it.
func (s *simulator) awaitRest() (last *plan.View, err error) {
	var first *plan.View
	// The nodes look over all their replicas once a minute.
	for deadline, settled := time.Now().Add(70*time.Second), false; err == nil && !settled && time.Now().Before(deadline); {
		time.Sleep(time.Second)
		appends := s.appends
		err = s.withView(func(_ context.Context, _ *client.Client, view *plan.View) error {
			first = cmp.Or(first, view)
			last, settled = view, s.isAtRest(view) && s.appends == appends
			return nil
		})
	}
	const maxIdleCatalogEntries = 100
	if err == nil && !s.isAlwaysWritten(api.CatalogGroup) && last.Catalog.Applied > first.Catalog.Applied+maxIdleCatalogEntries {
		err = fmt.Errorf("no rest: the catalog of an idle cluster went from entry %d to %d", first.Catalog.Applied, last.Catalog.Applied)
	}
	return last, err
}

// groupsOf lists the catalog's queues, and the catalog itself.
func groupsOf(view *plan.View) []*api.Queue {
	catalog := &view.CatalogGroup
	return append(slices.Clone(view.Catalog.Queues), &api.Queue{
		Id: api.CatalogGroup, Name: "catalog", Epoch: catalog.Epoch, ConfigIndex: catalog.ConfigIndex, Members: catalog.Members,
	})
}

// checkAtRest stops the cluster, and compares its disks with its catalog.
func (s *simulator) checkAtRest(last *plan.View, serving []*machine) error {
	groups := groupsOf(last)
	s.logReplicas(last)
	by := s.history.Now()
	s.network.Cut(func(network.Link) bool { return true })
	for _, m := range s.machines {
		s.tasks.Go(m.stop)
	}
	s.tasks.Wait()
	disks, err := s.readDisks(serving)
	disks.IsScrubbed = s.scrubInterval != 0
	if err == nil {
		err = errors.Join(s.checkInSync(disks, groups, by), disks.Agree(groups))
	}
	return errors.Join(err, disks.Close())
}

// isAlwaysWritten reports whether a group never comes to rest: each scrub syncs its store, and the catalog records that.
func (s *simulator) isAlwaysWritten(group api.GroupID) bool {
	return group == api.CatalogGroup && s.scrubInterval != 0
}

// isAtRest only decides when to read the disks.
func (s *simulator) isAtRest(view *plan.View) bool {
	owed, applied := 0, map[api.GroupID]uint64{}
	for _, q := range groupsOf(view) {
		owed += q.Members.Len()
	}
	for _, answer := range slices.DeleteFunc(slices.Clone(view.Answers), func(a *plan.Answer) bool { return a.Status.Fenced }) {
		for _, r := range append(answer.Replicas, answer.Status.Catalog) {
			owed--
			if r == nil || r.ChangePending {
				return false
			}
			isBehind := applied[r.Group] != 0 && applied[r.Group] != r.Applied || r.Applied != r.LastIndex
			if isBehind && !s.isAlwaysWritten(r.Group) {
				return false
			}
			applied[r.Group] = r.Applied
		}
	}
	return owed == 0
}

// logReplicas writes a cluster snapshot to the trace.
func (s *simulator) logReplicas(view *plan.View) {
	describe := func(members api.Members) (described []string) {
		for m := range members.All() {
			described = append(described, fmt.Sprintf("%s/%.4s:%d", view.Label(m.Node), m.Replica, m.Role))
		}
		return described
	}
	for _, q := range view.Catalog.Queues {
		s.logf("CATALOG %s %.4s epoch %x config %d %v in sync %.4s seal %x", q.Name, q.Id, q.Epoch, q.ConfigIndex, describe(q.Members), q.InSync, q.Seal)
	}
	for _, answer := range view.Answers {
		status := answer.Status
		s.logf("NODE %s serving %t fenced %t head %x adopting %t stores %.4s", view.Label(answer.ID()), status.Serving, status.Fenced,
			status.Head.GetEpoch(), status.Head.GetAdopting(), status.Node.Stores)
		for _, r := range append(answer.Replicas, status.Catalog) {
			if r != nil {
				s.logf("  group %.4s replica %.4s on %.4s epoch %x config %d %v last %d/%d applied %d seal %x leader %t pending %t %s", r.Group, r.Replica, r.Store,
					r.Epoch, r.ConfigIndex, describe(r.Members), r.LastIndex, r.LastTerm, r.Applied, r.Seal, r.Leader, r.ChangePending, r.Damage)
			}
		}
	}
}
