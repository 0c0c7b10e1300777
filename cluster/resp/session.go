package resp

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/resp/wire"
)

// redisVersion is the Redis release whose stream commands clients may assume.
const redisVersion = "8.6.0"

// profile is what a client has said about itself.
type profile struct {
	resp3                         bool
	name, library, libraryVersion string
}

func (p profile) protocol() int64 {
	if p.resp3 {
		return 3
	}
	return 2
}

func (c *connection) setProfile(p profile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.profile, c.commandTimeout = p, c.server.limits.getCommandTimeout(p)
}

// label takes a word that CLIENT LIST will show.
func (p *parser) label(what string) string {
	word := p.word()
	p.require(!bytes.ContainsFunc(word, func(c rune) bool { return c < '!' || c > '~' }),
		refuse("ERR %s cannot contain spaces, newlines or special characters.", what))
	p.require(len(word) <= api.MaxNameBytes, refuse("ERR %s may have at most %d bytes", what, api.MaxNameBytes))
	return string(word)
}

func (c *connection) hello(args [][]byte) error {
	p, changed := parser{rest: args[1:]}, c.profile
	if p.more() {
		version := p.integer("ERR Protocol version is not an integer or out of range")
		p.require(version == 2 || version == 3, "NOPROTO unsupported protocol version")
		changed.resp3 = version == 3
	}
	var credentials [][]byte
	for p.more() {
		switch {
		case p.option("auth", 2):
			credentials = [][]byte{p.word(), p.word()}
		case p.option("setname", 1):
			changed.name = p.label("Client names")
		default:
			p.fail(refuse("ERR Syntax error in HELLO option '%s'", clip(p.word())))
		}
	}
	if p.err == nil && credentials != nil {
		p.err = c.logIn(credentials[0], credentials[1])
	}
	if p.require(!c.reader.stranger, errHelloNoAuth); p.err == nil {
		c.setProfile(changed)
		c.respond(c.writeGreeting)
	}
	return p.err
}

func (c *connection) writeGreeting(w *wire.Writer) {
	texts := func(texts ...string) {
		for _, text := range texts {
			w.Text(text)
		}
	}
	w.Map(7)
	texts("server", "requorum", "version", redisVersion)
	w.Field("proto", c.profile.protocol())
	w.Field("id", c.id)
	texts("mode", "standalone", "role", "master", "modules")
	w.Array(0)
}

func ping(w *wire.Writer, args [][]byte) {
	switch len(args) {
	case 1:
		w.Status("PONG")
	case 2:
		echo(w, args)
	default:
		writeError(w, wrongArity("ping"))
	}
}

func echo(w *wire.Writer, args [][]byte) { w.Bulk(args[1]) }

func selectDatabase(w *wire.Writer, args [][]byte) {
	if n, valid := parseInteger(args[1]); !valid {
		writeError(w, errInteger)
	} else if n != 0 {
		w.Error("ERR DB index is out of range")
	} else {
		w.Status("OK")
	}
}

func (c *connection) reset([][]byte) error {
	c.discard()
	c.lock()
	c.setProfile(profile{library: c.profile.library, libraryVersion: c.profile.libraryVersion})
	c.respondStatus("RESET")
	return nil
}

func (c *connection) quit([][]byte) error {
	c.quitting = true
	c.respondStatus("OK")
	return nil
}

func (c *connection) clientID([][]byte) error {
	c.respondInt(int(c.id))
	return nil
}

func (c *connection) clientGetName([][]byte) error {
	if c.profile.name == "" {
		c.respond((*wire.Writer).Null)
	} else {
		c.respond(func(w *wire.Writer) { w.Text(c.profile.name) })
	}
	return nil
}

// clientSet is CLIENT SETNAME and CLIENT SETINFO.
func (c *connection) clientSet(args [][]byte) error {
	p, changed := parser{rest: args[2:]}, c.profile
	switch {
	case len(p.rest) == 1:
		changed.name = p.label("Client names")
	case p.option("lib-name", 1):
		changed.library = p.label(string(args[2]))
	case p.option("lib-ver", 1):
		changed.libraryVersion = p.label(string(args[2]))
	default:
		p.fail(refuse("ERR Unrecognized option '%s'", clip(args[2])))
	}
	if p.err == nil {
		c.setProfile(changed)
		c.respondStatus("OK")
	}
	return p.err
}

func (c *connection) describe() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.profile
	return fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d db=0 user=default resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.socket.RemoteAddr(), c.socket.LocalAddr(), p.name, int(time.Since(c.opened).Seconds()),
		p.protocol(), p.library, p.libraryVersion)
}

func (c *connection) clientInfo([][]byte) error {
	c.respond(func(w *wire.Writer) { w.Verbatim(c.describe()) })
	return nil
}

func (c *connection) clientList([][]byte) error {
	clients := c.server.clients()
	slices.SortFunc(clients, func(a, b *connection) int { return cmp.Compare(a.id, b.id) })
	var list strings.Builder
	for _, client := range clients {
		list.WriteString(client.describe())
	}
	c.respond(func(w *wire.Writer) { w.Verbatim(list.String()) })
	return nil
}

func (c *connection) info(args [][]byte) error {
	s := c.server
	sections := [][2]string{
		{"Server", fmt.Sprintf("redis_version:%s\nrequorum_version:%s\nredis_mode:standalone\nuptime_in_seconds:%d\n",
			redisVersion, s.version, int(time.Since(s.started).Seconds()))},
		{"Clients", fmt.Sprintf("connected_clients:%d\nmaxclients:%d\n", len(s.clients()), s.limits.Connections)},
		{"Memory", fmt.Sprintf("mem_clients_normal:%d\nmaxmemory_policy:noeviction\n", s.memory.used.Load())},
		{"Persistence", "loading:0\n"},
		{"Replication", "role:master\n"},
		{"Cluster", "cluster_enabled:0\n"},
	}
	var texts []string
	for _, section := range sections {
		wanted := func(word []byte) bool {
			return is(word, section[0]) || is(word, "all") || is(word, "everything") || is(word, "default")
		}
		if len(args) == 1 || slices.ContainsFunc(args[1:], wanted) {
			texts = append(texts, "# "+section[0]+"\n"+section[1])
		}
	}
	c.respond(func(w *wire.Writer) { w.Verbatim(strings.ReplaceAll(strings.Join(texts, "\n"), "\n", "\r\n")) })
	return nil
}
