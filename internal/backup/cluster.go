package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/queue"
)

// Cluster is a running cluster, as a source or a target of queues.
type Cluster struct {
	client  *client.Client
	head    *api.Head
	serving map[api.NodeID]bool
}

// Connect finds out which nodes serve.
func Connect(ctx context.Context, admin *client.Client) (*Cluster, error) {
	catalog, err := admin.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true, Groups: []api.GroupID{api.CatalogGroup}})
	if err != nil {
		return nil, err
	}
	survey, err := admin.Probe(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{client: admin, head: catalog.Head, serving: map[api.NodeID]bool{}}
	for _, answer := range survey.Answers {
		c.serving[answer.ID()] = !answer.Status.Fenced
	}
	return c, nil
}

// Queues lists the queues whose names fit a pattern, in order.
func (c *Cluster) Queues(ctx context.Context, pattern string) (queues []Queue, err error) {
	catalog, err := c.client.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true})
	for _, q := range catalog.Queues {
		if api.Matches(pattern, q.Name) {
			r := &replicaReader{cluster: c, queue: q}
			queues = append(queues, Queue{Name: q.Name, Kind: q.Kind, Read: r.readFinished})
		}
	}
	slices.SortFunc(queues, func(a, b Queue) int { return cmp.Compare(a.Name, b.Name) })
	return queues, err
}

// find returns the one queue that a request names, or nil.
func (c *Cluster) find(ctx context.Context, request *api.ReadCatalogRequest) (*api.Queue, error) {
	request.Current = true
	catalog, err := c.client.ReadCatalog(ctx, request)
	if err != nil || len(catalog.Queues) == 0 {
		return nil, err
	}
	return catalog.Queues[0], nil
}

// replicaReader reads a queue from one of its replicas, and from the next when it is called again.
type replicaReader struct {
	cluster *Cluster
	queue   *api.Queue
	tries   int
	// imported is what the last read said of the import that wrote the queue.
	imported queue.Import
}

func (r *replicaReader) read(ctx context.Context, visit Visitor) error {
	serving := func(m api.Member) bool { return m.Role.Votes() && r.cluster.serving[m.Node] }
	voters := slices.DeleteFunc(slices.Collect(r.queue.Members.All()), func(m api.Member) bool { return !serving(m) })
	if len(voters) == 0 || !r.queue.Members.Quorum(serving) {
		return errors.New("too few of its replicas are up; `requorum status` says what to do, and `requorum export --store` reads a stopped node's disk")
	}
	err := r.cluster.client.On(ctx, voters[r.tries%len(voters)].Node, func(ctx context.Context, admin api.AdminClient) error {
		return r.receive(ctx, admin, visit)
	})
	if err == nil {
		return nil
	}
	r.tries++
	current, findErr := r.cluster.find(ctx, &api.ReadCatalogRequest{Groups: []api.GroupID{r.queue.Id}})
	if findErr == nil && current == nil {
		return errGone
	} else if clusterLost(findErr) {
		return findErr
	}
	r.queue = cmp.Or(current, r.queue)
	return err
}

func (r *replicaReader) receive(ctx context.Context, admin api.AdminClient, visit Visitor) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := admin.ExportQueue(ctx, &api.ExportRequest{Group: r.queue.Id})
	for err == nil {
		var part *api.ExportPart
		if part, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			r.imported = queue.Import{Origin: part.ImportOrigin, Open: part.Importing}
			err = queue.EachRecord(part.Records, visit)
		}
	}
	return err
}

// errImporting is the outcome of exporting a queue that holds only part of its contents.
var errImporting = errors.New("its import is not finished; run that import again")

// readFinished is read for an export, in which half a queue must not pass for a whole one.
func (r *replicaReader) readFinished(ctx context.Context, visit Visitor) error {
	err := r.read(ctx, visit)
	if err == nil && r.imported.Open {
		return errImporting
	}
	return err
}
