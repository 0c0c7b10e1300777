package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/store"
)

// An export waits this long for the local replica to catch up. The caller then tries another.
const exportPatience = 3 * time.Second

var errQueueDeleted = refuse("the queue has been deleted")

// askQueue runs one command, and makes an error of any answer but success.
func (n *Node) askQueue(ctx context.Context, call resp.Call) (resp.Position, error) {
	results, err := n.gateway.Ask(ctx, call)
	if err != nil {
		return resp.Position{}, err
	}
	result := results[0]
	if result.Missing {
		result.Err = errQueueDeleted
	} else if queue.IsError(result.Reply) {
		result.Err = refuse("%s", bytes.TrimSpace(bytes.TrimPrefix(result.Reply, []byte("-ERR"))))
	}
	return result.Position, result.Err
}

func (a admin) ImportQueue(ctx context.Context, request *api.ImportRequest) (*api.Empty, error) {
	command, err := queue.ParseImportStep(request.Command)
	if err != nil {
		return nil, refuse("import of %q: %s", request.Name, err)
	}
	// Encoding it again gives it the current version, whose guards an older caller would bypass.
	_, err = a.n.askQueue(ctx, resp.Call{
		Queue: request.Name, Command: command.Append(nil), Create: command.Op == queue.OpBeginImport, Adds: command.Op == queue.OpImport,
	})
	return &api.Empty{}, err
}

func (a admin) ExportQueue(request *api.ExportRequest, stream grpc.ServerStreamingServer[api.ExportPart]) error {
	n, ctx := a.n, stream.Context()
	if err := n.gateway.CatchUp(ctx); err != nil {
		return err
	}
	q := n.catalog.Queue(request.Group)
	if q == nil {
		return errQueueDeleted
	}
	now, err := n.askQueue(ctx, resp.Call{Queue: q.Name, Command: (&queue.Command{Op: queue.OpExists}).Append(nil), ReadOnly: true})
	if q = n.catalog.Queue(q.Id); err != nil || q == nil || now.Group != q.Id {
		return cmp.Or(err, errQueueDeleted)
	}
	moment, err := n.momentAfter(ctx, q, now.Index)
	if err != nil {
		return err
	}
	return errors.Join(queue.Export(moment, stream.Send), moment.Close())
}

// momentAfter returns the state of this node's replica once it has applied an index.
func (n *Node) momentAfter(ctx context.Context, q *api.Queue, index uint64) (*store.Moment, error) {
	member, _ := q.Members.On(n.disks.node)
	host := n.getQueueHost(member.Store)
	for deadline := n.config.Clock.Now().Add(exportPatience); host != nil && ctx.Err() == nil && n.config.Clock.Now().Before(deadline); {
		// A moment that is taken must be closed, so this wait is not given up.
		moment, err := look(context.WithoutCancel(ctx), host, func(e multiraft.Editor) *store.Moment {
			if r := e.Report(q.Id, false); r != nil && r.Epoch == q.Epoch && r.Applied >= index && r.Damage == "" {
				return e.Moment(q.Id)
			}
			return nil
		})
		if moment != nil || err != nil {
			return moment, err
		}
		n.config.Clock.Sleep(2 * time.Millisecond)
	}
	return nil, errors.New("it has no current replica of the queue")
}
