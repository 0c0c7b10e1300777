package transport

import (
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/cluster/wire"
)

func start(t *testing.T, node api.NodeID, speaks string, deliver func([]*wire.Envelope)) (transport *Transport, logged func() string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	transport = New(Config{
		Cluster: func() api.ClusterID { return 1 }, Node: node, Address: listener.Addr().String(), Dial: secure.DialTCP,
		Clock: clockwork.NewRealClock(), Log: slog.New(slog.NewTextHandler(log, nil)),
		Admit: func(net.Conn) error { return nil }, Deliver: deliver, Changed: func() {},
		Stores: noStores{},
	})
	transport.protocol = speaks
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			transport.Accept(conn)
		}
	}()
	t.Cleanup(func() {
		transport.Close()
		require.NoError(t, listener.Close())
		require.NoError(t, log.Close())
	})
	return transport, func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}
}

func TestPeersRefuseAProtocolThatTheyDoNotKnow(t *testing.T) {
	present, presentLog := start(t, 1, protocol, nil)
	future, futureLog := start(t, 2, "27", nil)
	same, _ := start(t, 3, protocol, nil)
	future.Learn(1, present.config.Address)
	same.Learn(1, present.config.Address)

	require.Eventually(t, func() bool { return present.Up(3) && strings.Contains(futureLog(), "a peer refuses this node") }, 30*time.Second, time.Millisecond)
	require.Equal(t, 1, strings.Count(presentLog(), "refused a peer"))
	for _, log := range []string{presentLog(), futureLog()} {
		require.Contains(t, log, `speaks peer protocol \"27\", and the node at `+present.config.Address+` only \"`+protocol+`\"`)
	}
	require.False(t, present.Up(2) || future.Up(1))
}

type noStores struct{}

func (noStores) GetOwnPositions() []*api.StorePosition             { return nil }
func (noStores) ObservePositions(api.NodeID, []*api.StorePosition) {}
func (noStores) NewWelcome([]api.StoreID) *api.Welcome             { return &api.Welcome{} }

func (noStores) VerifyOwnStores(context.Context, api.NodeID, *api.Welcome) error { return nil }
