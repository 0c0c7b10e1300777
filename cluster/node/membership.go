package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/gateway"
	"github.com/requorum/requorum/cluster/multiraft"
)

const (
	registerInterval = 500 * time.Millisecond
	registerTimeout  = 3 * time.Second
	// A node that knows peers registers only once one has admitted it, or after this long.
	admissionTimeout = 2 * time.Second
	seatsInterval    = time.Second
	seatChangeWait   = 2 * time.Second
)

// self is this node as the catalog should have it.
func (n *Node) self() *api.Node {
	self := &api.Node{Id: n.disks.node, Name: n.config.Name, Address: n.config.Advertise, Zone: n.config.Zone, DamagedReplicas: n.janitor.damaged.Load()}
	self.HasQuarantine = n.hasQuarantine()
	for _, d := range n.working() {
		if self.Stores = append(self.Stores, d.getID()); d.full.Load() {
			self.FullStores = append(self.FullStores, d.getID())
		}
	}
	return self
}

func (n *Node) registered() bool {
	known, self := n.catalog.Head().Node(n.disks.node), n.self()
	return known != nil && known.Name == self.Name && known.Address == self.Address && known.Zone == self.Zone &&
		slices.Equal(known.Stores, self.Stores) && slices.Equal(known.FullStores, self.FullStores) && known.DamagedReplicas == self.DamagedReplicas &&
		known.HasQuarantine == self.HasQuarantine
}

// found makes this node the catalog's only voter.
func (n *Node) found(ctx context.Context) error {
	if cluster := n.disks.cluster(); cluster != 0 {
		return gateway.Refusal(fmt.Sprintf("node %s already belongs to cluster %s", n.config.Name, cluster))
	}
	self := api.Member{Replica: api.NewID[api.ReplicaID](n.config.Random), Node: n.disks.node, Store: n.seat.Load().disk.getID(), Role: api.Voter}
	err := n.catalogHost().Edit(ctx, func(e multiraft.Editor) {
		e.Found(&api.Replica{Group: api.CatalogGroup, Id: self.Replica, Epoch: api.FirstEpoch, Members: api.Pack(self)})
		e.Campaign(api.CatalogGroup)
	})
	if err == nil {
		err = n.disks.join(api.NewID[api.ClusterID](n.config.Random))
	}
	if err == nil {
		err = n.commitRegistration(ctx, n.self())
	}
	return err
}

func (n *Node) commitRegistration(ctx context.Context, node *api.Node) error {
	_, err := n.gateway.Commit(ctx, &api.Command{Change: &api.Command_Register{Register: node}})
	return err
}

// register keeps the catalog's record of this node true, and joins a cluster if it can.
func (n *Node) register(ctx context.Context) {
	// Without a lease the local catalog may be an old one, so it is believed only once a registration has gone through.
	// A catalog that was forced since may never have heard of this node.
	if n.registered() && (n.enrolled.Load() || n.standing.serving()) && !n.outdated() || n.standing.fenced() || n.Failure() != nil {
		return
	}
	peers, addresses := n.transport.Peers(), slices.Clone(n.config.Join)
	for _, peer := range peers {
		if peer.Up {
			addresses = append(addresses, peer.Address)
		}
	}
	_, catalogMembers := n.catalogHost().CatalogMembers()
	isSoleMember := catalogMembers.Len() == 1 && catalogMembers.At(0).Node == n.disks.node
	// Peers reject a process that was started on a copy of a running node's store. It must not take that node's address first.
	if len(peers) > 0 && len(addresses) == len(n.config.Join) && !isSoleMember && n.standing.getUptime() < admissionTimeout {
		return
	}
	if n.disks.cluster() != 0 && (len(peers) == 0 || isSoleMember || n.standing.serving()) && n.registerDirectly(ctx) == nil {
		n.enrolled.Store(true)
		return
	}
	for _, address := range slices.DeleteFunc(addresses, func(address string) bool { return address == n.config.Advertise }) {
		err := n.joinThrough(ctx, address)
		if err == nil {
			n.enrolled.Store(true)
			return
		}
		n.config.Log.Debug("cannot join yet", "through", address, "cause", err)
		if refusal := gateway.Refusal(""); errors.As(err, &refusal) {
			n.refusedOnce.Do(func() { n.config.Log.Error("cannot join", "through", address, "cause", err) })
		}
	}
}

// registerDirectly commits through this node's own replica of the catalog.
func (n *Node) registerDirectly(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	damage, err := look(ctx, n.catalogHost(), func(e multiraft.Editor) string { return e.Replica(api.CatalogGroup).GetDamage() })
	if err != nil || damage != "" { // A damaged replica would never apply the command.
		return errors.Join(err, errNoCatalog)
	}
	return n.commitRegistration(ctx, n.self())
}

func (n *Node) joinThrough(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	var response *api.RegisterResponse
	err := n.call(address, func(peer api.AdminClient) (err error) {
		response, err = peer.Register(ctx, &api.RegisterRequest{Cluster: n.disks.cluster(), Node: n.self()})
		return err
	})
	if status.Code(err) == refused {
		return gateway.Refusal(status.Convert(err).Message())
	} else if err != nil {
		return fmt.Errorf("join through %s: %s", address, status.Convert(err).Message())
	}
	if err := n.disks.join(response.Cluster); err != nil {
		return gateway.Refusal(err.Error())
	}
	n.learn(response.Nodes)
	return nil
}

func (n *Node) learn(nodes []*api.Node) {
	for _, node := range nodes {
		if node.Address != "" {
			n.transport.Learn(node.Id, node.Address)
		}
	}
}

// call opens a connection for the few admin calls that one node makes to another.
func (n *Node) call(address string, use func(api.AdminClient) error) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return n.config.Dial(ctx, address) }))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return use(api.NewAdminClient(conn))
}

// keepSeats has the catalog's leader look after the catalog's members.
func (n *Node) keepSeats(ctx context.Context) {
	change, err := look(ctx, n.catalogHost(), func(e multiraft.Editor) *api.Change {
		if !e.Settled(api.CatalogGroup) {
			return nil
		}
		replica := e.Replica(api.CatalogGroup)
		seating := catalog.Seating{
			Head: n.catalog.Head(), Members: replica.Members, Missing: e.Missing(api.CatalogGroup), DownFor: n.downFor(), Now: n.config.Clock.Now(),
		}
		change := seating.Next(n.config.Random)
		if change != nil {
			change.Epoch, change.ConfigIndex = replica.Epoch, replica.ConfigIndex
		}
		return change
	})
	if err != nil || change == nil || n.standing.fenced() {
		return
	}
	if results, err := n.gateway.ChangeMembers(ctx, []*api.Change{change}, seatChangeWait); err == nil && results[0].Outcome == api.ChangeResult_DONE {
		n.bells.seats.Ring()
	}
}

// downFor has every known node that is not up, with the time since it was.
func (n *Node) downFor() map[api.NodeID]time.Duration {
	down := map[api.NodeID]time.Duration{}
	for _, node := range n.catalog.Head().GetNodes() {
		if !n.transport.Up(node.Id) && node.Id != n.disks.node {
			down[node.Id] = 0
		}
	}
	for _, peer := range n.transport.Peers() {
		if !peer.Up {
			down[peer.Node] = n.config.Clock.Since(peer.Since)
		}
	}
	return down
}
