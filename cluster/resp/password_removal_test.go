package resp

import (
	"bufio"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/secure"
)

func TestPasswordRemoval_ClosesOnlyItsConnections(t *testing.T) {
	backend, path := newBackend(t, api.Kind_KIND_STREAM), filepath.Join(t.TempDir(), "passwords")
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, os.WriteFile(path, []byte("kept\nleaked\n"), 0o600))
		passwords, err := secure.LoadPasswords(t.Context(), path, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		server := NewServer(backend, Options{Passwords: passwords})
		defer server.Close()
		connect := func(passwords ...string) *client {
			near, far := net.Pipe()
			server.open(far)
			c := &client{t, near, bufio.NewReader(near)}
			for _, password := range passwords {
				c.expect("AUTH "+password, "OK")
			}
			return c
		}
		kept, rotated := connect("kept"), connect("leaked", "kept")
		idle, blocked, busy := connect("leaked"), connect("kept", "leaked"), connect("leaked")
		blocked.send("XREAD BLOCK 0 STREAMS empty $")
		backend.awaitWatchers(t, 1)
		backend.pause(true)
		command := encodeLines("XADD q 2-1 m after")
		busy.write(append(encodeLines("XADD q 1-1 m before"), command[:5]...))

		require.NoError(t, os.WriteFile(path, []byte("kept\n#leaked\n"), 0o600))
		idle.expectHangUp()
		blocked.expectHangUp()
		busy.write(command[5:])
		time.Sleep(time.Second)
		backend.pause(false)
		busy.expectReplies("1-1", "NOTAPPLIED "+errPasswordRemoved.Error())
		busy.expectHangUp()
		kept.expect("XLEN q", "1")
		rotated.expect("PING", "PONG")
	})
}
