package cli

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
)

func TestOnlyLoopbackMayGoUnprotected(t *testing.T) {
	var log strings.Builder
	app := Program{Name: "requorum"}.newApp(Streams{Out: io.Discard, Err: &log}, nil)
	for _, app.insecure = range []bool{false, true} {
		for text, loopback := range map[string]bool{
			"127.0.0.1:1": true, "127.8.8.8:1": true, "[::1]:1": true, "[::ffff:127.0.0.1]:1": true,
			":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false,
		} {
			address, err := net.ResolveTCPAddr("tcp", text)
			require.NoError(t, err)
			log.Reset()
			err = app.AllowUnprotected("--resp", address.AddrPort(), giveCerts)
			require.Equal(t, loopback || app.insecure, err == nil, text)
			require.Equal(t, !loopback && app.insecure, strings.Contains(log.String(), "keep this network private"), text)
		}
	}
}

func TestEveryLookingCommandExists(t *testing.T) {
	app := Program{Name: "requorum"}.newApp(Streams{}, nil)
	for _, name := range lookingCommands {
		cmd, _, err := app.root.Find(strings.Fields(name))
		require.NoError(t, err)
		require.Equal(t, "requorum "+name, cmd.CommandPath())
	}
}

func TestStatusSaysWhenVersionsAreMixed(t *testing.T) {
	var page Page
	writeStatus(&page, plan.Status{Versions: []string{"v1.0.0", "v1.1.0"}, MixedVersions: true}, nil)
	require.Contains(t, page.text.String(), "Versions are mixed: v1.0.0, v1.1.0.")
}
