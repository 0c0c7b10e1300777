package node

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/store"
)

// Inspection is what a stopped node would answer to Describe, a full Survey and ReadCatalog.
type Inspection struct {
	Status  *api.NodeStatus
	Survey  []*api.SurveyPart
	Catalog []*api.CatalogPart
}

// Inspect reads the stores of one stopped node, and changes nothing in them.
func Inspect(dirs []string) (found *Inspection, err error) {
	ds, err := readDisks(dirs, store.Options{Disk: vfs.Default, Log: slog.Default(), ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, ds.close()) }()
	if len(ds.unopened) > 0 {
		return nil, errors.New(ds.unopened[0].Failure)
	}
	if ds.cluster() == 0 {
		return nil, fmt.Errorf("store %s has never been part of a cluster", dirs[0])
	}
	self := &api.Node{Id: ds.node, Name: ds.name}
	found = &Inspection{Status: &api.NodeStatus{Cluster: ds.cluster(), Node: self, Fenced: ds.saved.GetFenced()}}
	for _, d := range ds.all {
		self.Stores = append(self.Stores, d.getID())
		if err := found.add(d); err != nil {
			return nil, err
		}
	}
	known := found.Status.Head.Node(ds.node)
	self.Address, self.Zone = known.GetAddress(), known.GetZone()
	return found, nil
}

func (found *Inspection) add(d *disk) error {
	records, err := d.Records()
	if err != nil {
		return err
	}
	part := &api.SurveyPart{}
	for _, record := range records {
		if record.Replica.Group != api.CatalogGroup {
			part.Replicas = append(part.Replicas, multiraft.Describe(record, d.getID(), true))
		} else if err := found.addCatalog(d, record); err != nil {
			return err
		}
	}
	found.Status.Stores = append(found.Status.Stores, &api.StoreStatus{Id: d.getID(), Path: d.Dir(), Replicas: uint64(len(part.Replicas)), History: d.getHistory()})
	found.Survey = append(found.Survey, part)
	return surveyRemains(d, &api.SurveyRequest{Full: true}, func(part *api.SurveyPart) error {
		found.Survey = append(found.Survey, part)
		return nil
	})
}

func (found *Inspection) addCatalog(d *disk, record store.Record) error {
	found.Status.Catalog = multiraft.Describe(record, d.getID(), false)
	if record.Progress.LastIndex == 0 {
		return nil
	}
	stored, batch := catalog.New(), d.NewBatch()
	err := batch.Update(record.Replica.Data, func(state store.State) { stored.Open(state).Flush(state, record.Progress.Applied, nil) })
	found.Status.Head = stored.Head()
	found.Catalog = append(found.Catalog, stored.Read(&api.ReadCatalogRequest{Deleted: true}))
	return err
}
