package testcluster

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/partition"
)

// network is the proxies of one test.
type network struct {
	*partition.Network
	t testing.TB
}

func newNetwork(t testing.TB) *network {
	proxies, err := partition.New()
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(proxies.Close)
	return &network{proxies, t}
}

// proxy returns an address that leads to the node's.
func (n *network) proxy(node, address string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(n.t, err)
	n.t.Cleanup(func() { require.NoError(n.t, listener.Close()) })
	n.Proxy(listener, node, address)
	return listener.Addr().String()
}
