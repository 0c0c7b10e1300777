package client

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// scriptedNode is a gRPC server that misbehaves on demand. Until it serves, it
// accepts connections and says nothing, as a frozen process does.
type scriptedNode struct {
	api.UnimplementedAdminServer
	listener net.Listener
	status   *api.NodeStatus
	delay    time.Duration
	// breaks is how many surveys are still to break halfway.
	breaks atomic.Int32
	// calls is shared by the cluster's nodes.
	calls *gauge
}

type gauge struct {
	mu        sync.Mutex
	now, most int
}

// hold counts a call for as long as that.
func (g *gauge) hold(delay time.Duration) {
	add := func(calls int) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.now += calls
		g.most = max(g.most, g.now)
	}
	add(1)
	<-time.After(delay)
	add(-1)
}

func (n *scriptedNode) Describe(context.Context, *api.DescribeRequest) (*api.NodeStatus, error) {
	n.calls.hold(n.delay)
	return n.status, nil
}

func (n *scriptedNode) ReadCatalog(_ *api.ReadCatalogRequest, stream grpc.ServerStreamingServer[api.CatalogPart]) error {
	return stream.Send(&api.CatalogPart{Head: n.status.Head, Applied: 1})
}

func (n *scriptedNode) Survey(_ *api.SurveyRequest, stream grpc.ServerStreamingServer[api.SurveyPart]) error {
	n.calls.hold(20 * time.Millisecond) // Long enough for streams to overlap.
	if err := stream.Send(&api.SurveyPart{Replicas: []*api.Report{{Group: 5}}}); err != nil || n.breaks.Add(-1) < 0 {
		return err
	}
	return status.Error(codes.Unavailable, "broken")
}

func (n *scriptedNode) serve(t *testing.T) {
	server := grpc.NewServer()
	api.RegisterAdminServer(server, n)
	go func() { _ = server.Serve(n.listener) }()
	t.Cleanup(server.Stop)
}

func (n *scriptedNode) address() string { return n.listener.Addr().String() }

func scriptCluster(t *testing.T, id api.ClusterID, size int) []*scriptedNode {
	t.Helper()
	head, calls := &api.Head{Epoch: 1}, &gauge{}
	nodes := make([]*scriptedNode, size)
	for i := range nodes {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		record := &api.Node{Id: api.NodeID(i + 1), Name: fmt.Sprint("n", i+1), Address: listener.Addr().String()}
		head.Nodes = append(head.Nodes, record)
		nodes[i] = &scriptedNode{listener: listener, calls: calls, status: &api.NodeStatus{Cluster: id, Node: record, Head: head}}
	}
	return nodes
}

func connect(t *testing.T, seeds ...string) *Client {
	c := New(seeds)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func timedSurvey(t *testing.T, c *Client, options SurveyOptions) (*plan.Survey, time.Duration) {
	began := time.Now()
	survey, err := c.Survey(t.Context(), options)
	require.NoError(t, err)
	return survey, time.Since(began)
}

func TestAFrozenNodeCostsOneShortTimeoutAndIsSeenWhenItThaws(t *testing.T) {
	nodes := scriptCluster(t, 7, 2)
	nodes[0].status.Peers = []*api.PeerStatus{{Node: 2}}
	nodes[0].serve(t)
	c := connect(t, nodes[0].address())

	survey, took := timedSurvey(t, c, SurveyOptions{})
	require.Equal(t, plan.NodeDown, survey.Nodes().Get(2).State)
	require.Less(t, took, patientTimeout/2)
	_, err := c.connect(nodes[1].address())
	require.ErrorIs(t, err, errSilent, "a second call must fail without waiting")

	nodes[1].serve(t)
	require.Eventually(t, func() bool {
		survey, err := c.Probe(t.Context())
		return err == nil && len(survey.Answers) == 2
	}, patientTimeout, 10*time.Millisecond)
}

func TestABusyNodeIsWaitedFor(t *testing.T) {
	nodes := scriptCluster(t, 7, 2)
	nodes[0].status.Peers = []*api.PeerStatus{{Node: 2, Up: true}}
	nodes[1].delay = 3 * shortTimeout
	nodes[0].serve(t)
	nodes[1].serve(t)
	survey, err := connect(t, nodes[0].address()).Probe(t.Context())
	require.NoError(t, err)
	require.Len(t, survey.Answers, 2)
}

func TestABoundedProbeHearsEveryNodeBeforeItGivesUpOnOne(t *testing.T) {
	nodes := scriptCluster(t, 7, 3)
	nodes[0].status.Peers = []*api.PeerStatus{{Node: 2}, {Node: 3, Up: true}}
	nodes[1].delay = 3 * shortTimeout
	nodes[2].status.Peers = []*api.PeerStatus{{Node: 2, Up: true}}
	for _, node := range nodes {
		node.serve(t)
	}
	survey, _ := timedSurvey(t, connect(t, nodes[0].address()), SurveyOptions{MaxConcurrency: 1})
	require.Len(t, survey.Answers, 3)
}

func TestABrokenStreamStartsAgainOrCountsForNothing(t *testing.T) {
	nodes := scriptCluster(t, 7, 2)
	nodes[0].breaks.Store(1)
	nodes[1].breaks.Store(streamAttempts)
	nodes[0].serve(t)
	nodes[1].serve(t)
	survey, _ := timedSurvey(t, connect(t, nodes[0].address()), SurveyOptions{})
	require.Len(t, survey.Answer(1).Replicas, 1)
	require.Nil(t, survey.Answer(2))
	require.Equal(t, "broken", survey.Nodes().Get(2).Silence)
}

func TestASurveysCallsStayWithinTheBound(t *testing.T) {
	// A machine so busy that a node looks silent lifts the probe's bound, so that try does not count.
	for deadline := time.Now().Add(time.Minute); ; {
		nodes := scriptCluster(t, 7, 8)
		for _, node := range nodes {
			node.delay = 5 * time.Millisecond
			node.serve(t)
		}
		survey, took := timedSurvey(t, connect(t, nodes[0].address()), SurveyOptions{MaxConcurrency: 2})
		require.Len(t, survey.Answers, 8)
		nodes[0].calls.mu.Lock()
		most := nodes[0].calls.most
		nodes[0].calls.mu.Unlock()
		if most <= 2 {
			return
		}
		require.True(t, took > overdue && time.Now().Before(deadline), "%d calls were in flight", most)
	}
}

func TestFrozenNodesDoNotTakeTurnsToTimeOut(t *testing.T) {
	const frozen = 20
	nodes := scriptCluster(t, 7, 1+frozen)
	for _, node := range nodes[1:] {
		nodes[0].status.Peers = append(nodes[0].status.Peers, &api.PeerStatus{Node: node.status.Node.Id})
	}
	nodes[0].serve(t)
	survey, took := timedSurvey(t, connect(t, nodes[0].address()), SurveyOptions{MaxConcurrency: 1})
	require.Len(t, survey.Silences, frozen)
	require.Less(t, took, frozen*overdue)
}

func TestAnErrorNamesTheAddressAndKeepsItsCode(t *testing.T) {
	node := scriptCluster(t, 7, 1)[0]
	node.serve(t)
	err := connect(t, node.address()).UnsealCatalog(t.Context(), 1, 1)
	require.ErrorContains(t, err, node.address())
	require.True(t, Refused(fmt.Errorf("wrapped: %w", err)))
}

func TestSeedsThatMakeNoCluster(t *testing.T) {
	one, other, empty, closed := scriptCluster(t, 7, 1)[0], scriptCluster(t, 8, 1)[0], scriptCluster(t, 0, 1)[0], scriptCluster(t, 9, 1)[0]
	one.serve(t)
	other.serve(t)
	empty.serve(t)
	require.NoError(t, closed.listener.Close())

	_, err := connect(t, one.address(), other.address()).Probe(t.Context())
	require.ErrorIs(t, err, ErrMixed)
	_, err = connect(t, empty.address()).Probe(t.Context())
	require.ErrorContains(t, err, "requorum init")
	_, err = connect(t, closed.address()).Probe(t.Context())
	require.ErrorIs(t, err, ErrNoAnswer)
	require.ErrorContains(t, err, closed.address()+": connection refused")
}
