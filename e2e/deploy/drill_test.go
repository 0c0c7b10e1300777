//go:build deploy

package deploy

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/testcluster"
)

const (
	drillQueues   = 40
	drillMessages = 10
)

// drill is a disaster that every kind of deployment must survive.
type drill struct {
	t *testing.T
	// nodes are by name.
	nodes map[string]*machine
	// operator is where commands are run, with these arguments first.
	operator *machine
	program  []string
	// ca, serverName and password are what a Redis client is told.
	ca, serverName, password string

	book     *ledger.Ledger
	dead     []string
	survivor string
}

type run struct {
	ID      string `json:"run_id"`
	TraceID string `json:"trace_id"`
	Digest  string
}

func (d *drill) requorum(args ...string) testcluster.Result {
	return d.operator.run(append(d.program, args...)...)
}

func (d *drill) awaitHealthy() (status plan.Status) {
	testcluster.Await(d.t, func() error {
		result := d.requorum("status", "--json")
		status = testcluster.Decode[plan.Status](d.t, result)
		return failure(result)
	})
	return status
}

func (d *drill) client(node, password string) *redis.Client {
	roots := x509.NewCertPool()
	require.True(d.t, roots.AppendCertsFromPEM([]byte(d.ca)))
	client := redis.NewClient(&redis.Options{
		Addr: d.nodes[node].address("6401"), Password: strings.TrimSpace(password), MaxRetries: -1, ReadTimeout: testcluster.Patience,
		TLSConfig: &tls.Config{RootCAs: roots, ServerName: d.serverName},
	})
	d.t.Cleanup(func() { require.NoError(d.t, client.Close()) })
	return client
}

// fill also picks two voters of one queue to die, and its third to survive.
func (d *drill) fill() {
	status, zones := d.awaitHealthy(), map[string]bool{}
	require.Len(d.t, status.Nodes, 5)
	for _, node := range status.Nodes {
		zones[node.Zone] = true
		require.NotZero(d.t, node.CertificateExpires)
	}
	require.Equal(d.t, map[string]bool{"a": true, "b": true, "c": true}, zones)

	succeed(d.t, d.requorum("queues", "create", "--prefix", "orders.", "--count", fmt.Sprint(drillQueues)))
	voters := testcluster.Decode[plan.QueueHealth](d.t, succeed(d.t, d.requorum("queues", "show", "orders.0", "--json"))).Voters
	d.dead, d.survivor = voters[:2], voters[2]
	require.ErrorContains(d.t, d.client(d.survivor, "").Ping(d.t.Context()).Err(), "NOAUTH")

	client := d.client(d.survivor, d.password)
	d.book = ledger.New(cli.NumberedNames("orders.", drillQueues)...)
	require.NoError(d.t, d.book.Fill(d.t.Context(), client, drillMessages))
	require.NoError(d.t, d.book.CreateGroups(d.t.Context(), client))
	require.NoError(d.t, d.book.Consume(d.t.Context(), client, d.book.Queues()...))
	d.awaitHealthy()
}

func (d *drill) killTwo() {
	for _, name := range d.dead {
		d.nodes[name].Signal(os.Kill)
	}
	testcluster.Await(d.t, func() error {
		result := d.requorum("status", "--json")
		status, down := testcluster.Decode[plan.Status](d.t, result), 0
		for _, node := range status.Nodes {
			if node.State == plan.NodeDown {
				down++
			}
		}
		if down != len(d.dead) || status.Queues.Unavailable == 0 {
			return fmt.Errorf("the disaster is not seen yet: %s", result)
		}
		return nil
	})
}

// recoverAll gives no consent to loss, so every verdict must be lossless.
func (d *drill) recoverAll() run {
	result := succeed(d.t, d.requorum("recover", "--dead-nodes", strings.Join(d.dead, ","), "--confirm", "y", "--json"))
	d.checkLedger()
	succeed(d.t, d.requorum("recover", "verify"))
	return testcluster.Decode[run](d.t, result)
}

func (d *drill) checkLedger() {
	client := d.client(d.survivor, d.password)
	require.NoError(d.t, d.book.Fill(d.t.Context(), client, 1))
	report, err := d.book.Check(d.t.Context(), client, nil)
	require.NoError(d.t, err)
	require.NoError(d.t, report.Err())
	require.Greater(d.t, d.book.Tally().Acknowledged, drillQueues*drillMessages)
}

// rejoinEmpty starts the dead nodes with new disks. They must join with no further command.
func (d *drill) rejoinEmpty() {
	for _, name := range d.dead {
		node := d.nodes[name]
		require.DirExists(d.t, node.path("/var/lib/requorum/store"))
		require.NoError(d.t, os.RemoveAll(node.path("/var/lib/requorum/store")))
		node.start()
		node.awaitReady("8401")
	}
	d.awaitHealthy()
	d.survivor = d.dead[0]
	d.checkLedger()
}
