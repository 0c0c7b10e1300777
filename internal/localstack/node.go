package localstack

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/requorum/requorum/internal/process"
)

// PortsPerNode counts a node's listeners: admin, RESP and HTTP.
const PortsPerNode = 3

const (
	nodeStartTimeout = time.Minute
	// logExcerpt is how many bytes of a log go into an error.
	logExcerpt = 1500
)

// Node is a node that runs as a child process. After it has exited, it can be
// started again with the same stores and ports.
type Node struct {
	// Process is nil until the first start.
	*process.Process

	Name, Zone        string
	Admin, RESP, HTTP string
	Stores            []string
	// Advertise and Join are passed on if they are set.
	Advertise string
	Join      []string
	// Flags add to its arguments. TLS is for probes, if those give it a certificate.
	Flags []string
	TLS   *tls.Config
	// Env adds to its environment.
	Env []string
	Log string
}

// NewNode describes a node with its stores and its log in dir, on PortsPerNode addresses.
func NewNode(dir, name string, stores int, addresses []netip.AddrPort) *Node {
	n := &Node{
		Name: name, Log: filepath.Join(dir, name+".log"),
		Admin: addresses[0].String(), RESP: addresses[1].String(), HTTP: addresses[2].String(),
	}
	for i := range stores {
		n.Stores = append(n.Stores, filepath.Join(dir, name, fmt.Sprint("store", i+1)))
	}
	return n
}

// Args are the arguments with which the node is run.
func (n *Node) Args() []string {
	args := []string{"node", "--name", n.Name, "--listen", n.Admin, "--resp", n.RESP, "--http", n.HTTP}
	for _, store := range n.Stores {
		args = append(args, "--store", store)
	}
	for _, optional := range [][]string{{"--zone", n.Zone}, {"--advertise", n.Advertise}, {"--join", strings.Join(n.Join, ",")}} {
		if optional[1] != "" {
			args = append(args, optional...)
		}
	}
	return append(args, n.Flags...)
}

// StartNodes runs an executable as each node, and returns once all are alive.
// If one fails to start, the caller must still end the others.
func StartNodes(ctx context.Context, executable string, nodes ...*Node) error {
	for _, n := range nodes {
		started, err := process.Spec{Path: executable, Args: n.Args(), Env: n.Env, Log: n.Log}.Start()
		if err != nil {
			return err
		}
		n.Process = started
	}
	for _, n := range nodes {
		if err := n.Await(ctx, "/livez"); err != nil {
			return err
		}
	}
	return nil
}

// Await returns once the node answers a probe, such as /readyz, with success.
func (n *Node) Await(ctx context.Context, probe string) error {
	ctx, cancel := context.WithTimeout(ctx, nodeStartTimeout)
	defer cancel()
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		if !n.Running() {
			return struct{}{}, backoff.Permanent(fmt.Errorf("it exited (%s)", n.Ending()))
		}
		return struct{}{}, n.probe(ctx, probe)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(10*time.Millisecond)))
	if err != nil {
		return fmt.Errorf("node %s does not answer %s: %w. Its log ends:\n%s", n.Name, n.URL(probe), err, process.Tail(n.Log, logExcerpt))
	}
	return nil
}

// URL is that of a path on the node's HTTP listener.
func (n *Node) URL(path string) string {
	if n.TLS != nil {
		return "https://" + n.HTTP + path
	}
	return "http://" + n.HTTP + path
}

func (n *Node) probe(ctx context.Context, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.URL(path), nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: n.TLS}}).Do(request)
	if err != nil {
		return err
	}
	if err := response.Body.Close(); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("it answers %s", response.Status)
}

// AdminAddresses lists where the nodes take admin calls, as --cluster wants it.
func AdminAddresses(nodes []*Node) []string {
	addresses := make([]string, len(nodes))
	for i, n := range nodes {
		addresses[i] = n.Admin
	}
	return addresses
}

// RESPAddresses lists where the nodes take Redis clients.
func RESPAddresses(nodes []*Node) []string {
	addresses := make([]string, len(nodes))
	for i, n := range nodes {
		addresses[i] = n.RESP
	}
	return addresses
}
