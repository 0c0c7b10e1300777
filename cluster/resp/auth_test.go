package resp

import (
	"bufio"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/secure"
)

func lockedServer(t *testing.T) (connect func() *client) {
	passwords, err := secure.NewPasswords("new\nold")
	require.NoError(t, err)
	_, address := listenWith(t, newBackend(t, api.Kind_KIND_STREAM), Options{Passwords: passwords})
	return func() *client { return dial(t, "tcp", address) }
}

func TestAuthenticationAnswersAsRedisDoes(t *testing.T) {
	ours, admin := lockedServer(t), realRedis(t)
	admin.expect("CONFIG SET requirepass new", "OK")
	theirs := func() *client { return dial(t, "unix", admin.socket.RemoteAddr().String()) }
	for _, script := range [][]string{
		{"PING", "XADD q 1-1 a b", "MULTI", "CLIENT ID", "XLEN", "NOSUCH", "HELLO", "HELLO 3", "HELLO 4", "HELLO 2 SETNAME x", "RESET", "QUIT"},
		{"AUTH", "AUTH a b c", "AUTH wrong", "AUTH ", "AUTH other new", "AUTH default wrong", "PING", "AUTH new", "XLEN q", "AUTH wrong", "PING"},
		{"HELLO 3 AUTH default wrong", "HELLO 3 AUTH default new NOSUCH", "HELLO 3 AUTH default", "PING", "AUTH default new", "PING", "RESET", "PING"},
		{"ECHO 1 2 3 4 5 6 7 8 9 10"},
		{"AUTH " + strings.Repeat("x", strangerArgumentBytes+1)},
	} {
		a, b := theirs(), ours()
		for _, line := range script {
			require.Equal(t, a.do(line), b.do(line), "%.40s", line)
		}
	}
}

func TestAStrangerCanRunNoCommand(t *testing.T) {
	connect := lockedServer(t)
	for _, command := range slices.Concat(streamCommands, otherCommands) {
		if slices.Contains([]string{"auth", "hello", "quit", "reset", "xgroup", "xinfo", "client"}, command.name) { // The last three only hold subcommands.
			continue
		}
		line := strings.ReplaceAll(command.name, "|", " ") + strings.Repeat(" 1", max(command.arity, -command.arity)-command.words())
		connect().expect(line, string(errNoAuth))
	}
}

func TestEitherPasswordLiftsTheLimitsOnStrangers(t *testing.T) {
	connect, large := lockedServer(t), strings.Repeat("x", 2*strangerArgumentBytes)
	for _, logIn := range []string{"AUTH old", "HELLO 3 AUTH default new"} {
		c := connect()
		c.send(logIn, "ECHO "+large)
		require.NotEqual(t, "-", c.read().Kind)
		c.expectReplies(large)
		for range 2 * strangerCommands {
			c.expect("PING", "PONG")
		}
	}
}

func TestAStrangerGetsFewGuesses(t *testing.T) {
	c := lockedServer(t)()
	c.send(append(slices.Repeat([]string{"AUTH wrong", "RESET"}, strangerCommands/2), "AUTH new")...)
	for range strangerCommands / 2 {
		c.expectReplies(string(errWrongPassword), "RESET")
	}
	c.expectHangUp()
}

// A pipe, like TLS before its handshake, takes no write until the other end reads.
func TestSilentStrangersHoldUpNobodyAndAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passwords, err := secure.NewPasswords("new")
		require.NoError(t, err)
		server := NewServer(nil, Options{Passwords: passwords, Limits: Limits{Connections: 2}})
		defer server.Close()
		connect := func() *client {
			near, far := net.Pipe()
			server.open(far)
			return &client{t, near, bufio.NewReader(near)}
		}
		began, silent, known, _ := time.Now(), connect(), connect(), connect()
		known.expect("AUTH new", "OK")
		require.Zero(t, time.Since(began))
		silent.expectHangUp()
		require.Equal(t, strangerTimeout, time.Since(began))
		known.expect("PING", "PONG")
	})
}
