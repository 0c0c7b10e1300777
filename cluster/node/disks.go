package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/store"
)

var errNoStore = errors.New("this node has no store that it can use: `requorum inspect --store DIR` lists what one held; " +
	"to refill it from the other nodes, move it aside and start again with --join")

// disks are a node's stores, and the identity that each of them records.
type disks struct {
	all      []*disk // The one with the newest replica of the catalog is first.
	unopened []*api.StoreStatus
	node     api.NodeID
	name     string
	boot     uint64
	// incarnation names this start of the node, on all its stores.
	incarnation api.IncarnationID

	clusterID atomic.Uint64
	mu        sync.Mutex // Held to save.
	saved     *api.Standing
}

type disk struct {
	*store.Store
	catalog *api.Replica // As it was found.
	// identity is as it was last saved, and disks.mu guards it. published is a copy that is never modified. It lags during a rollback.
	identity  *api.Identity
	published atomic.Pointer[api.Identity]
	// birthTimeNs is that of the store's files now.
	birthTimeNs int64
	// host runs the store's queues. It is nil if the store failed during the start.
	host *multiraft.Host

	rollbackMu      sync.Mutex // Held to handle a rollback.
	rollbackReports chan rollbackReport

	// scrubbedMs is Identity.ScrubbedMs. differingCount is StoreStatus.DifferingReplicas.
	scrubbedMs     atomic.Int64
	differingCount atomic.Uint64

	full   atomic.Bool
	filing sync.Mutex // Held to write its recovery files.
	tasks  sync.WaitGroup
}

// readDisks opens stores, all at once, and checks that they are one node's.
func readDisks(dirs []string, options store.Options) (*disks, error) {
	if len(dirs) == 0 {
		return nil, errors.New("a node needs a store; give --store DIR")
	}
	ds, failures := &disks{all: make([]*disk, len(dirs))}, make([]error, len(dirs))
	var opening sync.WaitGroup
	for i, dir := range dirs {
		opening.Go(func() { ds.all[i], failures[i] = readDisk(dir, options) })
	}
	opening.Wait()
	ds.all = slices.DeleteFunc(ds.all, func(d *disk) bool { return d == nil })
	err := errors.Join(failures...)
	if len(ds.all) > 0 && !errors.Is(err, store.ErrRefused) {
		for i, failure := range failures {
			if failure != nil {
				ds.unopened = append(ds.unopened, &api.StoreStatus{Path: dirs[i], Failure: failure.Error()})
			}
		}
		err = ds.agree()
	}
	// With its only identity on a disk that will not open, a node must not pass for a new one.
	if len(ds.all) == 0 && !errors.Is(err, store.ErrRefused) && !options.ReadOnly || len(ds.unopened) > 0 && ds.node == 0 {
		err = errors.Join(errors.Join(failures...), errNoStore)
	}
	if err != nil {
		return nil, errors.Join(err, ds.close())
	}
	slices.SortStableFunc(ds.all, func(a, b *disk) int {
		return cmp.Or(cmp.Compare(b.catalog.Epoch, a.catalog.Epoch), cmp.Compare(b.catalog.ConfigIndex, a.catalog.ConfigIndex))
	})
	return ds, nil
}

func readDisk(dir string, options store.Options) (d *disk, err error) {
	d = &disk{rollbackReports: make(chan rollbackReport, 1)}
	if d.Store, err = store.Open(dir, options); err != nil {
		return nil, err
	}
	if d.identity, err = d.Identity(); err == nil {
		d.published.Store(proto.CloneOf(d.identity))
		d.catalog, err = d.Replica(api.CatalogGroup)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// agree takes the node's identity from its stores. An empty store has none.
func (ds *disks) agree() error {
	for i, d := range ds.all {
		found := d.identity
		for _, other := range ds.all[:i] {
			switch theirs := other.identity; {
			case found.Node == 0 || theirs.Node == 0:
			case found.Cluster != 0 && theirs.Cluster != 0 && found.Cluster != theirs.Cluster:
				return fmt.Errorf("store %s belongs to cluster %s, but %s to cluster %s; leave one out", d.Dir(), found.Cluster, other.Dir(), theirs.Cluster)
			case found.Node != theirs.Node:
				return fmt.Errorf("store %s belongs to node %s@%s, but %s to %s@%s; leave one out", d.Dir(), found.NodeName, found.Node, other.Dir(), theirs.NodeName, theirs.Node)
			case found.Store == theirs.Store:
				return fmt.Errorf("stores %s and %s are copies of one store; leave one out", d.Dir(), other.Dir())
			}
		}
		ds.node, ds.name, ds.boot = cmp.Or(ds.node, found.Node), cmp.Or(ds.name, found.NodeName), max(ds.boot, found.Boots)
		ds.clusterID.CompareAndSwap(0, uint64(found.Cluster))
		if later(found.Standing, ds.saved) {
			ds.saved = found.Standing
		}
	}
	return nil
}

// openDisks readies the stores for one more start of the node.
func openDisks(config Config) (*disks, error) {
	ds, err := readDisks(config.Stores, store.Options{Disk: config.Disk, Log: config.Log})
	if err != nil {
		return nil, err
	}
	for _, failed := range ds.unopened {
		config.Log.Error("a store will not open, and its replicas are out of service; replace or empty the disk, then restart the node",
			"store", failed.Path, "cause", failed.Failure)
	}
	ds.node, ds.name = cmp.Or(ds.node, api.NewID[api.NodeID](config.Random)), config.Name
	// The count must rise even if the stores that saw the last start are gone, so the time counts too.
	ds.boot = max(ds.boot+1, uint64(config.Clock.Now().UnixMilli()))
	ds.incarnation = api.NewID[api.IncarnationID](config.Random)
	for _, d := range ds.all {
		d.identity.Store = cmp.Or(d.identity.Store, api.NewID[api.StoreID](config.Random))
		d.beginIncarnation(ds.incarnation)
		err = errors.Join(err, d.ReclaimStaged())
	}
	return ds, errors.Join(err, ds.save(nil))
}

func (ds *disks) cluster() api.ClusterID { return api.ClusterID(ds.clusterID.Load()) }

func (ds *disks) standing() *api.Standing {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return ds.saved
}

// join makes the node part of a cluster, for good.
func (ds *disks) join(cluster api.ClusterID) error {
	if !ds.clusterID.CompareAndSwap(0, uint64(cluster)) && ds.cluster() != cluster {
		return fmt.Errorf("node %s already belongs to cluster %s", ds.name, ds.cluster())
	}
	return ds.save(nil)
}

func (ds *disks) close() (err error) {
	if ds == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	for _, d := range ds.all {
		idle := make(chan struct{})
		go func() {
			d.tasks.Wait()
			close(idle)
		}()
		select {
		case <-idle:
			err = errors.Join(err, d.Close())
		case <-d.Failed():
		case <-ctx.Done():
			err = errors.Join(err, fmt.Errorf("store %s did not finish its writes; it is as after a crash, and loses nothing", d.Dir()))
		}
	}
	return err
}
