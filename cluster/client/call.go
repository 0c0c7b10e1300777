package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	retry "github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
)

const (
	// shortTimeout is the wait for a node that its peers already report down.
	shortTimeout = 300 * time.Millisecond
	// patientTimeout is the wait for any other, which may only be busy.
	patientTimeout = 5 * time.Second
	// servingTimeout is the wait for a node with a lease. It outlasts an election of the catalog.
	servingTimeout = 5 * time.Second
)

// Call is some use of one node. It may take as long as the node stays responsive.
type Call func(ctx context.Context, admin api.AdminClient) error

// At calls whichever node has that address.
func (c *Client) At(ctx context.Context, address string, call Call) error {
	admin, err := c.connect(address)
	if err != nil {
		return &Error{address, err}
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	defer time.AfterFunc(time.Second, func() { c.watch(watching, address, admin) }).Stop()
	err = call(ctx, admin)
	if status.Code(err) == codes.Canceled && ctx.Err() == nil {
		err = errSilent // The connection was given up.
	}
	if err != nil {
		return &Error{address, err}
	}
	return nil
}

// watch gives up on a node that freezes in the middle of a call.
func (c *Client) watch(ctx context.Context, address string, admin api.AdminClient) {
	for {
		timer := time.AfterFunc(patientTimeout, func() { c.giveUp(address) })
		_, _ = admin.Describe(ctx, &api.DescribeRequest{}) // Any reply is a sign of life.
		timer.Stop()
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

// On calls that node. Another that has taken its address refuses, as does a node outside the cluster that ctx is bound to.
func (c *Client) On(ctx context.Context, node api.NodeID, call Call) error {
	address, err := c.addressOf(ctx, node)
	if err != nil {
		return err
	}
	return c.At(c.addressCall(ctx, node), address, call)
}

// Any calls a serving node, the catalog's leader if it can, and tries others
// while they are unavailable. The call must be safe to repeat.
func (c *Client) Any(ctx context.Context, call Call) error { return c.Prefer(ctx, 0, call) }

// Prefer is Any, with a first choice.
func (c *Client) Prefer(ctx context.Context, first api.NodeID, call Call) error {
	nodes := c.servingNodes()
	if i := slices.Index(nodes, first); i > 0 {
		nodes[0], nodes[i] = nodes[i], nodes[0]
	}
	_, err := retry.Retry(ctx, func() (done struct{}, err error) {
		if len(nodes) == 0 {
			if _, err := c.Probe(ctx); err != nil {
				return done, retry.Permanent(err)
			}
			if nodes = c.servingNodes(); len(nodes) == 0 {
				return done, fmt.Errorf("%w, so the catalog has no quorum or is being recovered; run `requorum status`", ErrNotServing)
			}
		}
		node := nodes[0]
		nodes = nodes[1:]
		if err = c.On(ctx, node, call); err == nil || !Unreachable(err) && !c.replaced(ctx, node, err) {
			return done, retry.Permanent(err)
		}
		c.demote(node)
		return done, err
	}, retry.WithBackOff(Eagerly()), retry.WithMaxElapsedTime(servingTimeout))
	return err
}

// Eagerly paces a wait for something that usually takes milliseconds.
func Eagerly() retry.BackOff {
	return &retry.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, Multiplier: 1.3, MaxInterval: 200 * time.Millisecond}
}

// replaced tells a refusal by another node at the address from one by the node itself.
func (c *Client) replaced(ctx context.Context, node api.NodeID, refusal error) bool {
	if status.Code(refusal) != codes.NotFound {
		return false
	}
	_, err := c.Describe(ctx, node)
	return status.Code(err) == codes.NotFound
}

func (c *Client) servingNodes() []api.NodeID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.serving)
}

func (c *Client) demote(node api.NodeID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serving = slices.DeleteFunc(c.serving, func(id api.NodeID) bool { return id == node })
}

// Receive hands each part of a stream to take, until the stream ends.
func Receive[Part any](stream grpc.ServerStreamingClient[Part], take func(*Part)) error {
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		take(part)
	}
}
