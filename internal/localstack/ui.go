package localstack

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/cenkalti/backoff/v5"
	ui "github.com/temporalio/ui-server/v2/server"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	uioptions "github.com/temporalio/ui-server/v2/server/server_options"
)

// ServeUI serves the server's web UI on that address, and returns once it listens.
func (t *Temporal) ServeUI(ctx context.Context, address netip.AddrPort, namespace string) (stop func(), err error) {
	if err := checkFree("Temporal's UI", address.String()); err != nil {
		return nil, fmt.Errorf("%w; stop what is there, or choose another address with --ui", err)
	}
	host := address.Addr().String()
	if address.Addr().Is6() {
		host = "[" + host + "]"
	}
	server := ui.NewServer(uioptions.WithConfigProvider(&uiconfig.Config{
		Host:                host,
		Port:                int(address.Port()),
		TemporalGRPCAddress: t.Address.String(),
		DefaultNamespace:    namespace,
		EnableUI:            true,
		HideLogs:            true,
		DisableNewsFetch:    true,
		CORS:                uiconfig.CORS{CookieInsecure: true}, // It is served over plain HTTP.
	}))
	go func() { _ = server.Start() }() // A failure shows as not listening.

	connection, err := backoff.Retry(ctx, func() (net.Conn, error) { return net.Dial("tcp", address.String()) },
		backoff.WithBackOff(backoff.NewConstantBackOff(5*time.Millisecond)), backoff.WithMaxElapsedTime(10*time.Second))
	if err != nil {
		server.Stop()
		return nil, fmt.Errorf("start Temporal's UI: %w", err)
	}
	return server.Stop, connection.Close()
}
