package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/store"
)

const (
	// An edit of more groups than this would keep a store's clients waiting.
	groupsPerEdit = 2048
	spaceInterval = 250 * time.Millisecond
)

// seat is where the catalog's replica lives. It has a host of its own, so that
// busy queues cannot hold up leases.
type seat struct {
	host *multiraft.Host
	disk *disk
}

func (n *Node) catalogHost() *multiraft.Host { return n.seat.Load().host }

// openHosts makes a host for each store's queues. A store that cannot be read is left out.
func (n *Node) openHosts() error {
	hosts, seats := make([]*multiraft.Host, len(n.disks.all)), make([]*multiraft.Host, len(n.disks.all))
	var opening errgroup.Group
	for i, d := range n.disks.all {
		opening.Go(func() (err error) {
			if hosts[i], seats[i], err = n.openHost(d); err != nil {
				d.Fail(err)
			}
			return err
		})
	}
	err := opening.Wait()
	for i, d := range n.disks.all {
		if d.Failure() != nil {
			n.reportFailure(d, d.Failure())
			continue
		}
		d.host = hosts[i]
		n.seat.CompareAndSwap(nil, &seat{seats[i], d})
	}
	if n.seat.Load() == nil {
		return errors.Join(err, errNoStore)
	}
	return nil
}

func (n *Node) openHost(d *disk) (queues, catalog *multiraft.Host, err error) {
	records, findings, err := n.witness(d)
	if err != nil {
		return nil, nil, err
	}
	var own []store.Record
	if i := slices.IndexFunc(records, isCatalogs); i >= 0 {
		own = append(own, records[i])
		records = slices.Delete(records, i, i+1)
	}
	queues, catalog = multiraft.NewHost(n.hostConfig(d), records), multiraft.NewHost(n.catalogConfig(d), own)
	for _, finding := range findings {
		if isCatalogs(finding.Record) && finding.Stored {
			catalog.ScheduleFileRepair(finding)
		} else {
			queues.ScheduleFileRepair(finding)
		}
	}
	if d != n.disks.all[0] {
		catalog.Post(func(e multiraft.Editor) {
			if e.Replica(api.CatalogGroup) != nil {
				e.Quarantine(api.CatalogGroup, "superseded: the catalog's replica has moved to another store")
			}
		}, func() {})
	}
	if err = n.completeRollbackAtStart(d, findings, queues, catalog); err != nil {
		return nil, nil, err
	}
	if d != n.disks.all[0] {
		return queues, catalog, errors.Join(catalog.Pass(), queues.Pass())
	}
	n.starting.enter("reading the catalog")
	return queues, catalog, errors.Join(catalog.Tick(), catalog.Pass(), queues.Pass())
}

func (n *Node) hostConfig(d *disk) multiraft.Config {
	return multiraft.Config{
		Node: n.disks.node, Store: d.getID(), Disk: d.Store, Registry: network{n}, Network: hostNetwork{network{n}},
		Open: queue.OpenReplica, Clock: n.config.Clock, Random: n.config.Random, Log: n.config.Log, ReportRollback: d.reportRollback,
		ScrubBytesPerSecond: n.config.ScrubBytesPerSecond,
	}
}

func (n *Node) catalogConfig(d *disk) multiraft.Config {
	config := n.hostConfig(d)
	config.Catalog, config.IsAbstaining = true, n.verifier.isAbstaining
	config.Open = func(state store.State, _ *api.Replica) multiraft.Machine { return n.catalog.Open(state) }
	return config
}

// runStore starts a store's loops. They are not waited for if it fails, since they may be stuck in it.
func (n *Node) runStore(ctx context.Context, d *disk) {
	ctx, stop := context.WithCancel(ctx)
	host := d.host
	d.tasks.Go(func() { n.handleRollbackReports(ctx, d) })
	d.tasks.Go(func() { d.Fail(host.Run(ctx)) })
	d.tasks.Go(func() { n.repeat(ctx, filingInterval, nil, n.keepFiles(d)) })
	d.tasks.Go(func() { n.repeat(ctx, scrubPollInterval, nil, newScrubber(n, d).runIfDue) })
	d.tasks.Go(func() { n.repeat(ctx, spaceInterval, nil, func(context.Context) { n.checkSpace(d) }) })
	d.tasks.Go(func() { n.repeat(ctx, store.BacklogInterval, nil, func(context.Context) { d.MeasureBacklog() }) })
	d.tasks.Go(func() { n.repeat(ctx, store.ReceiptInterval, nil, func(context.Context) { d.SyncReceipts() }) })
	d.tasks.Go(func() {
		n.repeat(ctx, sweepInterval, nil, func(ctx context.Context) {
			if err := d.Reclaim(ctx, d.full.Load()); err != nil && ctx.Err() == nil {
				n.config.Log.Warn("cannot reclaim space", "cause", err)
			}
		})
	})
	n.tasks.Go(func() {
		defer stop()
		select {
		case <-ctx.Done():
		case <-d.Failed():
			host.Abandon(d.Failure())
			n.reportFailure(d, d.Failure())
			n.bells.register.Ring()
		}
	})
}

// runCatalog runs the catalog's host, and moves to another store if its own fails.
// The catalog's leader then invites a new replica there.
func (n *Node) runCatalog(ctx context.Context) {
	for {
		s := n.seat.Load()
		running, stop := context.WithCancel(ctx)
		s.disk.tasks.Go(func() { s.disk.Fail(s.host.Run(running)) })
		select {
		case <-ctx.Done():
		case <-s.disk.Failed():
			s.host.Abandon(s.disk.Failure())
		}
		stop()
		others := n.working()
		if ctx.Err() != nil || len(others) == 0 {
			return
		}
		n.seat.Store(&seat{multiraft.NewHost(n.catalogConfig(others[0]), nil), others[0]})
		n.bells.register.Ring()
	}
}

func (n *Node) reportFailure(d *disk, cause error) {
	n.config.Log.Error("a store has failed, and its replicas are out of service; replace or empty the disk, then restart the node",
		"store", d.Dir(), "cause", cause)
}

func (n *Node) checkSpace(d *disk) {
	full := d.Full(d.full.Load())
	if d.full.Swap(full) == full {
		return
	}
	if full {
		n.config.Log.Warn("a disk is full: its queues refuse publishes until space is freed", "store", d.Dir())
	} else {
		n.config.Log.Info("a disk has room again", "store", d.Dir())
	}
	n.bells.register.Ring()
}

// working lists the stores that have not failed.
func (n *Node) working() []*disk {
	return slices.DeleteFunc(slices.Clone(n.disks.all), func(d *disk) bool { return d.Failure() != nil })
}

func (n *Node) queueHosts() (hosts []*multiraft.Host) {
	for _, d := range n.working() {
		hosts = append(hosts, d.host)
	}
	return hosts
}

// getQueueHost returns the host of the queues on that store, or nil if this node has no such store.
func (n *Node) getQueueHost(store api.StoreID) *multiraft.Host {
	for _, d := range n.disks.all {
		if d.getID() == store {
			return d.host
		}
	}
	return nil
}

// listHostsOn returns the store's queue host, and the catalog's host if it is on that store.
func (n *Node) listHostsOn(d *disk) []*multiraft.Host {
	if seat := n.seat.Load(); seat.disk == d {
		return []*multiraft.Host{seat.host, d.host}
	}
	return []*multiraft.Host{d.host}
}

// eachStore runs work for all working stores at once.
func (n *Node) eachStore(work func(*disk, *multiraft.Host) error) error {
	var group errgroup.Group
	for _, d := range n.working() {
		group.Go(func() error { return work(d, d.host) })
	}
	return group.Wait()
}

// look gets a value from inside a host's loop.
func look[Value any](ctx context.Context, host *multiraft.Host, get func(multiraft.Editor) Value) (Value, error) {
	var value, none Value
	if err := host.Edit(ctx, func(e multiraft.Editor) { value = get(e) }); err != nil {
		return none, err
	}
	return value, nil
}
