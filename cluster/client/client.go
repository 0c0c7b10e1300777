// Package client reaches the Admin service of a cluster's nodes. It needs one
// address that answers, and learns the rest.
package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/secure"
)

// Client is safe for concurrent use. It connects on first use.
type Client struct {
	seeds  []string
	dialer secure.Dialer

	mu        sync.Mutex
	endpoints map[string]*endpoint
	addresses map[api.NodeID]string
	// cluster is the one that the last probe found. It is set whenever addresses has an entry.
	cluster api.ClusterID
	// serving lists the nodes that held a lease when last probed, the catalog's leader first.
	serving []api.NodeID
}

type endpoint struct {
	conn *grpc.ClientConn
	// silent is set once the address has cost a timeout. Calls then fail at
	// once, until the connection is made again in the background.
	silent bool
}

// Option changes how a client connects.
type Option func(*Client)

// WithDialer opens every connection with dialer, in place of TCP.
func WithDialer(dialer secure.Dialer) Option { return func(c *Client) { c.dialer = dialer } }

// New returns a client of the cluster that has a node at one of these addresses.
func New(seeds []string, options ...Option) *Client {
	c := &Client{seeds: slices.Clone(seeds), endpoints: map[string]*endpoint{}, addresses: map[api.NodeID]string{}}
	for _, option := range options {
		option(c)
	}
	return c
}

// Seeds lists the addresses that the client was given.
func (c *Client) Seeds() []string { return slices.Clone(c.seeds) }

// Close ends every connection.
func (c *Client) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	for _, end := range c.endpoints {
		err = errors.Join(err, end.conn.Close())
	}
	clear(c.endpoints)
	return err
}

func (c *Client) dial(address string) (*grpc.ClientConn, error) {
	const window = 4 << 20 // Lets a survey stream without waiting for credit.
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStatsHandler(otelgrpc.NewClientHandler()),
		grpc.WithNoProxy(), grpc.WithContextDialer(c.dialer),
		grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageBytes), grpc.MaxCallSendMsgSize(api.MaxMessageBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 2 * patientTimeout,
		}),
	)
}

// connect returns a connection whose next call says how the address is now.
func (c *Client) connect(address string) (api.AdminClient, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if end := c.endpoints[address]; end != nil {
		state := end.conn.GetState()
		if end.silent && state != connectivity.Ready {
			end.conn.Connect()
			return nil, errSilent
		}
		// After a failure gRPC would repeat the old error until its backoff ends.
		if end.silent = false; state != connectivity.TransientFailure {
			return api.NewAdminClient(end.conn), nil
		}
	}
	end, err := c.redial(address)
	if err != nil {
		return nil, err
	}
	return api.NewAdminClient(end.conn), nil
}

func (c *Client) redial(address string) (*endpoint, error) {
	conn, err := c.dial(address)
	if err != nil {
		return nil, fmt.Errorf("not a usable address: %w", err)
	}
	if old := c.endpoints[address]; old != nil {
		_ = old.conn.Close() // Fails only if it was closed before.
	}
	c.endpoints[address] = &endpoint{conn: conn}
	return c.endpoints[address], nil
}

// giveUp ends the calls in flight to an address, and spares later ones the wait.
func (c *Client) giveUp(address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.endpoints[address]; old == nil || old.silent {
		return
	}
	if end, err := c.redial(address); err == nil {
		end.silent = true
		end.conn.Connect()
	}
}

// known lists the seeds and every address learned since.
func (c *Client) known() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.AppendSeq(slices.Clone(c.seeds), maps.Values(c.addresses))
}

func (c *Client) addressOf(ctx context.Context, node api.NodeID) (string, error) {
	lookUp := func() string {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.addresses[node]
	}
	if address := lookUp(); address != "" {
		return address, nil
	}
	if _, err := c.Probe(ctx); err != nil {
		return "", err
	}
	if address := lookUp(); address != "" {
		return address, nil
	}
	return "", fmt.Errorf("no node knows the address of node %s; see `requorum status`", node)
}
