// Package founding makes a cluster of empty nodes.
package founding

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/display"
)

const (
	describeTimeout = 3 * time.Second
	formTimeout     = 30 * time.Second
)

// Candidate is a node, and the address at which it answered.
type Candidate struct {
	Address string
	*api.NodeStatus
}

func (c Candidate) String() string {
	return fmt.Sprintf("%s at %s", display.Name(c.Node.GetName()), c.Address)
}

// Roll is what the nodes at a client's seed addresses said of themselves.
type Roll []Candidate

// Call takes the roll. It fails, naming each, if any address gives no answer.
func Call(ctx context.Context, cluster *client.Client) (Roll, error) {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	seeds := cluster.Seeds()
	roll, failures := make(Roll, len(seeds)), make([]error, len(seeds))
	var calls sync.WaitGroup
	for i, address := range seeds {
		calls.Go(func() {
			roll[i].Address = address
			err := cluster.At(ctx, address, func(ctx context.Context, admin api.AdminClient) (err error) {
				roll[i].NodeStatus, err = admin.Describe(ctx, &api.DescribeRequest{})
				return err
			})
			if failure := new(client.Error); errors.As(err, &failure) {
				failures[i] = fmt.Errorf("no answer from a node at %s (%s)", address, failure.Cause())
			}
		})
	}
	calls.Wait()
	return roll, errors.Join(failures...)
}

// Await takes the roll of nodes that may still be starting.
func Await(ctx context.Context, cluster *client.Client) (Roll, error) {
	ctx, cancel := context.WithTimeout(ctx, formTimeout)
	defer cancel()
	return persist(ctx, func() (Roll, error) { return Call(ctx, cluster) })
}

// Members are the nodes that belong to a cluster.
func (r Roll) Members() Roll {
	return slices.DeleteFunc(slices.Clone(r), func(c Candidate) bool { return c.Cluster == 0 })
}

// Empty are the nodes that belong to none.
func (r Roll) Empty() Roll {
	return slices.DeleteFunc(slices.Clone(r), func(c Candidate) bool { return c.Cluster != 0 })
}

// Check refuses nodes that cannot make up one cluster.
func (r Roll) Check() error {
	for i, later := range r {
		for _, earlier := range r[:i] {
			switch {
			case earlier.Node.GetName() == later.Node.GetName():
				return fmt.Errorf("%s and %s have the same name; list each node once, and give each its own --name", earlier, later)
			case earlier.Cluster != 0 && later.Cluster != 0 && earlier.Cluster != later.Cluster:
				return fmt.Errorf("%s and %s belong to different clusters; check --cluster", earlier, later)
			}
		}
	}
	return nil
}

// Form has the empty nodes of a checked roll join its members. If there is no
// member, the first node founds a cluster. Form returns the roll once all nodes
// serve, hear from one another, and have filled the catalog's seats. After a
// failure, a new roll and another Form carry on from where this one got to.
func (r Roll) Form(ctx context.Context, cluster *client.Client) (Roll, error) {
	ctx, cancel := context.WithTimeout(ctx, formTimeout)
	defer cancel()
	ordered := slices.Concat(r.Members(), r.Empty())
	sponsor := ordered[0]
	if sponsor.Cluster == 0 {
		if err := cluster.At(ctx, sponsor.Address, found); err != nil {
			return nil, fmt.Errorf("found the cluster: %w", err)
		}
	}
	var joins errgroup.Group
	for _, joiner := range ordered[1:].Empty() {
		joins.Go(func() error { return enlist(ctx, cluster, joiner, sponsor) })
	}
	if err := joins.Wait(); err != nil {
		return nil, err
	}
	return persist(ctx, func() (Roll, error) {
		roll, err := Call(ctx, cluster)
		if err != nil {
			return nil, err
		}
		return roll, roll.Settled()
	})
}

func found(ctx context.Context, admin api.AdminClient) error {
	_, err := admin.Found(ctx, &api.FoundRequest{})
	return err
}

func enlist(ctx context.Context, cluster *client.Client, joiner, sponsor Candidate) error {
	_, err := persist(ctx, func() (done *api.Empty, err error) {
		err = cluster.At(ctx, joiner.Address, func(ctx context.Context, admin api.AdminClient) error {
			done, err = admin.Enlist(ctx, &api.EnlistRequest{Address: sponsor.Node.GetAddress()})
			return err
		})
		if client.Refused(err) {
			err = backoff.Permanent(err)
		}
		return done, err
	})
	if err != nil {
		return fmt.Errorf("%s could not join through %s: %w", joiner, sponsor.Node.GetAddress(), err)
	}
	return nil
}

// persist retries until the context ends, and then reports the last obstacle rather than the deadline.
func persist[Result any](ctx context.Context, try func() (Result, error)) (Result, error) {
	var obstacle error
	result, err := backoff.Retry(ctx, try,
		backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)),
		backoff.WithNotify(func(err error, _ time.Duration) { obstacle = err }))
	if err != nil && obstacle != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("after %s, %w", formTimeout, obstacle)
	}
	return result, err
}

// Settled returns nil if the nodes are a working cluster, and otherwise what is lacking.
func (r Roll) Settled() error {
	seats := min(len(r), api.CatalogSeats)
	for _, node := range r {
		members := node.Catalog.GetMembers()
		switch voters := len(members.Voters()); {
		case !node.Serving:
			return fmt.Errorf("%s is not serving", node)
		case voters < seats || members.Joint():
			return fmt.Errorf("%s sees %d of the catalog's %d seats filled", node, voters, seats)
		}
		for _, other := range r {
			if other.Address != node.Address && !node.hears(other.Node.GetId()) {
				return fmt.Errorf("%s does not hear from %s", node, other)
			}
		}
	}
	return nil
}

func (c Candidate) hears(peer api.NodeID) bool {
	return c.Head.Node(peer) != nil && slices.ContainsFunc(c.Peers, func(p *api.PeerStatus) bool { return p.Node == peer && p.Up })
}
