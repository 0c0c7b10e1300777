package testcluster

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/localstack"
)

// loadRate is in messages a second. It leaves room for several clusters on two cores.
const loadRate = 500

// Await polls, on the test's own goroutine, until there is no obstacle. It fails the test with the last one.
func Await(t testing.TB, obstacle func() error) {
	t.Helper()
	ticker := time.NewTicker(25 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(Patience); ; <-ticker.C {
		err := obstacle()
		if err == nil {
			return
		}
		require.True(t, time.Now().Before(deadline), "after %s: %v", Patience, err)
	}
}

// Admin returns a new client of the nodes' admin API.
func (c *Cluster) Admin() *client.Client {
	admin := c.newAdmin()
	c.t.Cleanup(func() { require.NoError(c.t, admin.Close()) })
	return admin
}

func (c *Cluster) newAdmin() *client.Client { return client.New(c.Seeds(), c.clientOptions()...) }

// Redis returns a new client of one node, with retries off.
func (c *Cluster) Redis(name string) *redis.Client {
	connected := ledger.NewClient(c.Node(name).RESP)
	if c.options.Secure {
		options := *connected.Options()
		require.NoError(c.t, connected.Close())
		options.MaxRetries, options.Dialer, options.PushNotificationProcessor = -1, nil, nil // As they were before the client filled them in.
		options.TLSConfig, options.Password = c.TLS(c.CA()), Password
		connected = redis.NewClient(&options)
	}
	c.t.Cleanup(func() { require.NoError(c.t, connected.Close()) })
	return connected
}

// Status runs `status --json`.
func (c *Cluster) Status() plan.Status {
	c.t.Helper()
	return Decode[plan.Status](c.t, c.Run("status", "--json"))
}

// Queues runs `queues list --json`, with more arguments.
func (c *Cluster) Queues(args ...string) []plan.QueueHealth {
	c.t.Helper()
	type listing struct{ Queues []plan.QueueHealth }
	return Decode[listing](c.t, c.MustRun(append([]string{"queues", "list", "--json"}, args...)...)).Queues
}

// AwaitStatus returns the first status that is as wanted.
func (c *Cluster) AwaitStatus(wanted func(plan.Status) bool) (status plan.Status) {
	c.t.Helper()
	Await(c.t, func() error {
		if status = c.Status(); !wanted(status) {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	return status
}

// AwaitHealthy returns once the cluster is.
func (c *Cluster) AwaitHealthy() {
	c.t.Helper()
	c.AwaitStatus(func(status plan.Status) bool { return status.Health == plan.Healthy })
}

// AwaitSeated returns once the cluster is healthy, and the catalog has all its voters.
func (c *Cluster) AwaitSeated() {
	c.t.Helper()
	c.AwaitStatus(func(status plan.Status) bool {
		return status.Health == plan.Healthy && len(status.Catalog.Voters) == min(len(c.Nodes), api.CatalogSeats)
	})
}

// AwaitConnected returns once all nodes that serve hear from one another. A node is ready as soon as
// it reaches the catalog's leader, and other leaders refuse to give it a replica until they hear from it.
func (c *Cluster) AwaitConnected() {
	c.t.Helper()
	admin := c.newAdmin()
	defer func() { require.NoError(c.t, admin.Close()) }()
	Await(c.t, func() error {
		survey, err := admin.Probe(c.t.Context())
		if err != nil {
			return err
		}
		serving := slices.DeleteFunc(survey.Answers, func(a *plan.Answer) bool { return !a.Status.Serving })
		for _, one := range serving {
			for _, other := range serving {
				if one != other && !slices.ContainsFunc(one.Status.Peers, func(p *api.PeerStatus) bool { return p.Node == other.ID() && p.Up }) {
					return fmt.Errorf("%s does not hear from %s", one.Status.Node.Name, other.Status.Node.Name)
				}
			}
		}
		return nil
	})
}

// AwaitDown returns once no peer hears from any of these nodes.
func (c *Cluster) AwaitDown(names ...string) plan.Status {
	c.t.Helper()
	return c.AwaitStatus(func(status plan.Status) bool {
		return len(status.Nodes) > 0 && !slices.ContainsFunc(status.Nodes, func(n plan.NodeHealth) bool {
			return slices.Contains(names, n.Name) && (n.State == plan.NodeUp || n.State == plan.NodeUnreachable)
		})
	})
}

// AwaitReady returns once each of these nodes passes /readyz.
func (c *Cluster) AwaitReady(names ...string) {
	c.t.Helper()
	for _, name := range names {
		require.NoError(c.t, c.Node(name).Await(c.t.Context(), "/readyz"))
	}
}

// Fill creates the queues prefix0, prefix1 and so on, through the first node
// that runs, each with that many messages and a consumer group. It returns their ledger.
func (c *Cluster) Fill(prefix string, queues, messages int) *ledger.Ledger {
	c.t.Helper()
	c.MustRun("queues", "create", "--prefix", prefix, "--count", strconv.Itoa(queues))
	book := ledger.New(cli.NumberedNames(prefix, queues)...)
	connected := c.Redis(c.Nodes[slices.IndexFunc(c.Nodes, (*localstack.Node).Running)].Name)
	require.NoError(c.t, book.Fill(c.t.Context(), connected, messages))
	require.NoError(c.t, book.CreateGroups(c.t.Context(), connected))
	return book
}

// StartLoad runs publishers and consumers through all nodes, and returns once both are under way.
func (c *Cluster) StartLoad(book *ledger.Ledger) (stop func()) {
	c.t.Helper()
	published, acked := book.Tally().Acknowledged, book.Acked()
	stop = book.StartLoad(c.t.Context(), localstack.RESPAddresses(c.Nodes), loadRate)
	c.t.Cleanup(stop)
	Await(c.t, func() error {
		if book.Tally().Acknowledged < published+loadRate/5 || book.Acked() == acked {
			return fmt.Errorf("the load makes no progress: %+v", book.Tally())
		}
		return nil
	})
	return stop
}

// Check requires, through one node, that every queue takes a write and agrees
// with the ledger. Only a queue that the catalog records as unproven may have
// lost messages, after the ID that it gives. Any load must have stopped.
func (c *Cluster) Check(book *ledger.Ledger, through string) ledger.Report {
	c.t.Helper()
	connected := c.Redis(through)
	require.NoError(c.t, book.Fill(c.t.Context(), connected, 1))
	catalog, err := c.Admin().ReadCatalog(c.t.Context(), &api.ReadCatalogRequest{Current: true})
	require.NoError(c.t, err)
	report, err := book.Check(c.t.Context(), connected, ledger.UnprovenOf(catalog.Queues))
	require.NoError(c.t, err)
	require.NoError(c.t, report.Err())
	return report
}
