package resp

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/resp/wire"
	"github.com/requorum/requorum/internal/testneed"
)

const patience = 30 * time.Second

// rig is a server on a loopback port.
type rig struct {
	*oneStore
	server  *Server
	address string
}

func newRig(t testing.TB, kind api.Kind, limits Limits) rig {
	backend := newBackend(t, kind)
	server, address := listen(t, backend, limits)
	return rig{backend, server, address}
}

func listen(t testing.TB, backend Backend, limits Limits) (server *Server, address string) {
	return listenWith(t, backend, Options{Limits: limits})
}

func listenWith(t testing.TB, backend Backend, options Options) (server *Server, address string) {
	options.Log = slog.New(slog.DiscardHandler)
	server = NewServer(backend, options)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	served := make(chan error)
	go func() { served <- server.Serve(listener) }()
	t.Cleanup(func() {
		server.Close()
		require.NoError(t, <-served)
		require.Zero(t, server.memory.used.Load(), "memory still counted after Close")
	})
	return server, listener.Addr().String()
}

func streams(t testing.TB) rig { return newRig(t, api.Kind_KIND_STREAM, Limits{}) }

func (r rig) connect(t testing.TB) *client { return dial(t, "tcp", r.address) }

// realRedis starts a Redis of the test's own.
func realRedis(t *testing.T) *client {
	dir := t.TempDir()
	socket := filepath.Join(dir, "s")
	redis := exec.Command(testneed.Program(t, "redis-server"), "--port", "0", "--unixsocket", socket, "--save", "", "--dir", dir,
		"--stream-node-max-entries", "1") // Otherwise where ~ and ACKED stop trimming depends on Redis's node boundaries.
	require.NoError(t, redis.Start())
	t.Cleanup(func() {
		require.NoError(t, redis.Process.Kill())
		_ = redis.Wait() // It reports the kill.
	})
	require.Eventually(t, func() bool {
		probe, err := net.Dial("unix", socket)
		return err == nil && probe.Close() == nil
	}, patience, 5*time.Millisecond)
	c := dial(t, "unix", socket)
	if c.do("COMMAND INFO xnack") == "[nil]" {
		testneed.Lacks(t, "redis-server is older than 8.8")
	}
	return c
}

// client sees replies exactly as they are sent.
type client struct {
	t      testing.TB
	socket net.Conn
	in     *bufio.Reader
}

func dial(t testing.TB, network, address string) *client {
	socket, err := net.Dial(network, address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return &client{t, socket, bufio.NewReader(socket)}
}

// encodeLines turns lines of words into commands. Two spaces make an empty word.
func encodeLines(lines ...string) []byte {
	var w wire.Writer
	for _, line := range lines {
		writeTexts(&w, strings.Split(line, " "))
	}
	return w.Bytes
}

func (c *client) send(lines ...string) { c.write(encodeLines(lines...)) }

func (c *client) write(data []byte) {
	require.NoError(c.t, c.socket.SetDeadline(time.Now().Add(patience)))
	_, err := c.socket.Write(data)
	require.NoError(c.t, err)
}

func (c *client) do(line string) string {
	c.send(line)
	return c.read().String()
}

// expect takes pairs of a command and its reply.
func (c *client) expect(pairs ...string) {
	c.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		require.Equal(c.t, pairs[i+1], c.do(pairs[i]), pairs[i])
	}
}

func (c *client) expectReplies(replies ...string) {
	c.t.Helper()
	for _, reply := range replies {
		require.Equal(c.t, reply, c.read().String())
	}
}

func (c *client) expectHangUp() {
	_, err := c.in.ReadByte()
	require.ErrorIs(c.t, err, io.EOF)
}

type value struct {
	Kind  string
	Text  string
	Items []value
}

func (c *client) read() value {
	line, err := c.in.ReadString('\n')
	require.NoError(c.t, err)
	v := value{Kind: line[:1], Text: strings.TrimSuffix(line[1:], "\r\n")}
	n, _ := strconv.Atoi(v.Text)
	switch {
	case n < 0 && v.Kind != ":", v.Kind == "_":
		v.Text = "nil"
	case v.Kind == "$", v.Kind == "=":
		text := make([]byte, n+2)
		_, err := io.ReadFull(c.in, text)
		require.NoError(c.t, err)
		v.Text = string(text[:n])
	case strings.Contains("*~%", v.Kind):
		if v.Items = []value{}; v.Kind == "%" {
			n *= 2
		}
		for range n {
			v.Items = append(v.Items, c.read())
		}
	}
	return v
}

// String leaves out the types.
func (v value) String() string {
	if v.Items == nil {
		return v.Text
	}
	items := make([]string, len(v.Items))
	for i, item := range v.Items {
		items[i] = item.String()
	}
	return "[" + strings.Join(items, " ") + "]"
}
