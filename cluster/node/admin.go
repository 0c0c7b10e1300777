package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/gateway"
)

const (
	refused = codes.FailedPrecondition
	// Bounds one call of ChangeMembers.
	maxChanges    = 20_000
	maxChangeWait = time.Minute
)

// admin serves the Admin API.
type admin struct {
	api.UnimplementedAdminServer
	n *Node
}

func newAdminServer(n *Node) *grpc.Server {
	a := admin{n: n}
	server := grpc.NewServer(
		grpc.Creds(callerCredentials{insecure.NewCredentials()}),
		grpc.StatsHandler(otelgrpc.NewServerHandler()),
		grpc.MaxRecvMsgSize(api.MaxMessageBytes),
		grpc.WaitForHandlers(true),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (response any, err error) {
			err = a.guard(ctx, info.FullMethod, func() (err error) {
				response, err = handle(ctx, request)
				return err
			})
			return response, err
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return a.guard(stream.Context(), info.FullMethod, func() error { return handle(service, stream) })
		}),
	)
	api.RegisterAdminServer(server, a)
	return server
}

// guard turns away calls that are not allowed or are meant for another node or cluster, and sorts errors into refusals and the rest.
func (a admin) guard(ctx context.Context, method string, handle func() error) error {
	if err := a.n.authorize(ctx, method); err != nil {
		return err
	}
	for _, meant := range metadata.ValueFromIncomingContext(ctx, api.NodeHeader) {
		if self := a.n.disks.node.String(); meant != self {
			return status.Errorf(codes.NotFound, "this address now answers for %s@%s, not for node %s", a.n.config.Name, self, meant)
		}
	}
	for _, expected := range metadata.ValueFromIncomingContext(ctx, api.ClusterHeader) {
		if own := a.n.disks.cluster().String(); expected != own {
			return status.Errorf(codes.NotFound, "this call is for cluster %.20s, but node %s belongs to cluster %s; "+
				"check --cluster, on every worker of the Temporal namespace too", expected, a.n.config.Name, own)
		}
	}
	var refusal gateway.Refusal
	switch err := handle(); {
	case err == nil:
		return nil
	case errors.As(err, &refusal):
		return status.Error(refused, err.Error())
	case a.n.disks.cluster() == 0 || a.n.standing.fenced():
		return status.Error(codes.Unavailable, errors.Join(err, a.n.readiness()).Error())
	default:
		return status.Error(codes.Unavailable, err.Error())
	}
}

func refuse(format string, args ...any) error { return gateway.Refusal(fmt.Sprintf(format, args...)) }

func (a admin) Found(ctx context.Context, _ *api.FoundRequest) (*api.Empty, error) {
	return &api.Empty{}, a.n.found(ctx)
}

func (a admin) Enlist(ctx context.Context, request *api.EnlistRequest) (*api.Empty, error) {
	return &api.Empty{}, a.n.joinThrough(ctx, request.Address)
}

func (a admin) Register(ctx context.Context, request *api.RegisterRequest) (*api.RegisterResponse, error) {
	cluster, node := a.n.disks.cluster(), request.Node
	switch {
	case cluster == 0:
		return nil, errors.New("there is nothing to join here")
	case request.Cluster != 0 && request.Cluster != cluster:
		return nil, refuse("node %s belongs to cluster %s, and %s to cluster %s", node.GetName(), request.Cluster, a.n.config.Name, cluster)
	case node.GetId() == 0 || node.Name == "" || node.Address == "":
		return nil, refuse("a node needs an ID, a name and an address")
	}
	if err := a.n.commitRegistration(ctx, node); err != nil {
		return nil, err
	}
	return &api.RegisterResponse{Cluster: cluster, Nodes: a.n.catalog.Head().Nodes}, nil
}

func (a admin) CreateQueues(ctx context.Context, request *api.CreateQueuesRequest) (*api.CreateQueuesResponse, error) {
	return a.n.gateway.Create(ctx, request.Names)
}

func (a admin) DeleteQueues(ctx context.Context, request *api.Delete) (*api.Empty, error) {
	_, err := a.n.gateway.DeleteGroups(ctx, request.Queues)
	return &api.Empty{}, err
}

func (a admin) Commit(ctx context.Context, command *api.Command) (*api.CommandResult, error) {
	switch command.Change.(type) {
	case *api.Command_Register, *api.Command_Create, *api.Command_Delete, *api.Command_UpdateSets, *api.Command_Fence,
		*api.Command_RecordPositions, *api.Command_LowerVerdict:
		return nil, refuse("that command has a call of its own, or is for nodes alone")
	case *api.Command_SetPolicy, *api.Command_DeletePolicy, *api.Command_ChangePolicy:
		return a.commitPolicyCommand(ctx, command)
	case nil: // Logged, it could mean something else to a replica of a later release.
		return nil, refuse("the command is empty, or this release does not know it; upgrade every node first")
	}
	if a.n.standing.fenced() || a.n.outdated() {
		return nil, errNoCatalog
	}
	if err := a.n.guardCommand(ctx, command); err != nil {
		return nil, err
	}
	if audit := command.GetDecide().GetAudit(); audit != nil {
		audit.Caller = describeCaller(ctx)
	}
	if resolution := command.GetResolve().GetResolution(); resolution != nil {
		resolution.Caller = describeCaller(ctx)
	}
	return a.n.gateway.Commit(ctx, command)
}

func (a admin) ChangeMembers(ctx context.Context, request *api.ChangeMembersRequest) (*api.ChangeMembersResponse, error) {
	if len(request.Changes) > maxChanges {
		return nil, refuse("%d changes in one call is above the limit of %d", len(request.Changes), maxChanges)
	}
	for _, change := range request.Changes {
		if change.Group == api.CatalogGroup && (change.Add != "" || len(change.Remove) > 0) {
			return nil, refuse("the catalog keeps its own seats; retire a node to move its seat")
		}
	}
	// A queue that this node has yet to hear of must not be reported as deleted.
	if err := a.n.gateway.CatchUp(ctx); err != nil {
		return nil, err
	}
	wait := min(max(time.Duration(request.WaitMs)*time.Millisecond, time.Second), maxChangeWait)
	results, err := a.n.gateway.ChangeMembers(ctx, request.Changes, wait)
	return &api.ChangeMembersResponse{Results: results}, err
}
