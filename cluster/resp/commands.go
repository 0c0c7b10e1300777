package resp

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp/wire"
)

// command describes a command, or with | in its name a subcommand.
type command struct {
	name string
	// arity counts the words, the name included. A negative one is a minimum.
	arity int

	// A command is answered from its words alone, or run by the connection, or else parsed for a queue.
	answer  func(w *wire.Writer, args [][]byte)
	run     func(c *connection, args [][]byte) error
	op      queue.Op
	grammar func(p *parser)

	// immediate commands run at once, even after MULTI.
	immediate bool
	// open commands need no authentication.
	open        bool
	subcommands map[string]*command
}

func (c *command) words() int { return 1 + strings.Count(c.name, "|") }

var streamCommands = []command{
	{name: "xadd", arity: -5, op: queue.OpAdd, grammar: (*parser).xadd},
	{name: "xlen", arity: 2, op: queue.OpLength},
	{name: "xrange", arity: -4, op: queue.OpRange, grammar: (*parser).xrange},
	{name: "xrevrange", arity: -4, op: queue.OpRange, grammar: (*parser).xrevrange},
	{name: "xread", arity: -4, op: queue.OpRead, grammar: (*parser).xread},
	{name: "xreadgroup", arity: -7, op: queue.OpReadGroup, grammar: (*parser).xread},
	{name: "xack", arity: -4, op: queue.OpAck, grammar: (*parser).xack},
	{name: "xdel", arity: -3, op: queue.OpDelete, grammar: (*parser).idsToEnd},
	{name: "xdelex", arity: -5, op: queue.OpDeleteEach, grammar: (*parser).xdelex},
	{name: "xackdel", arity: -6, op: queue.OpAckDelete, grammar: (*parser).xackdel},
	{name: "xtrim", arity: -4, op: queue.OpTrim, grammar: (*parser).xtrim},
	{name: "xsetid", arity: -3, op: queue.OpSetID, grammar: (*parser).xsetid},
	{name: "xcfgset", arity: -2, op: queue.OpConfigure, grammar: (*parser).xcfgset},
	{name: "xpending", arity: -3, op: queue.OpPendingSummary, grammar: (*parser).xpending},
	{name: "xclaim", arity: -6, op: queue.OpClaim, grammar: (*parser).xclaim},
	{name: "xautoclaim", arity: -6, op: queue.OpAutoClaim, grammar: (*parser).xautoclaim},
	{name: "xgroup", arity: -2},
	{name: "xgroup|create", arity: -5, op: queue.OpCreateGroup, grammar: (*parser).groupPosition},
	{name: "xgroup|setid", arity: -5, op: queue.OpSetGroupID, grammar: (*parser).groupPosition},
	{name: "xgroup|destroy", arity: 4, op: queue.OpDestroyGroup, grammar: (*parser).group},
	{name: "xgroup|createconsumer", arity: 5, op: queue.OpCreateConsumer, grammar: (*parser).groupAndConsumer},
	{name: "xgroup|delconsumer", arity: 5, op: queue.OpDeleteConsumer, grammar: (*parser).groupAndConsumer},
	{name: "xgroup|help", arity: 2, answer: help},
	{name: "xinfo", arity: -2},
	{name: "xinfo|stream", arity: -3, op: queue.OpStreamInfo, grammar: (*parser).xinfoStream},
	{name: "xinfo|groups", arity: 3, op: queue.OpGroupsInfo},
	{name: "xinfo|consumers", arity: 4, op: queue.OpConsumersInfo, grammar: (*parser).group},
	{name: "xinfo|help", arity: 2, answer: help},
}

var otherCommands = []command{
	{name: "del", arity: -2, run: (*connection).del},
	{name: "unlink", arity: -2, run: (*connection).del},
	{name: "exists", arity: -2, run: (*connection).exists, op: queue.OpExists},
	{name: "type", arity: 2, op: queue.OpType},
	{name: "scan", arity: -2, run: (*connection).scan},
	{name: "keys", arity: 2, run: (*connection).keys},
	{name: "dbsize", arity: 1, run: (*connection).dbsize},

	{name: "multi", arity: 1, run: (*connection).multi, immediate: true},
	{name: "exec", arity: 1, run: (*connection).exec, immediate: true},
	{name: "discard", arity: 1, run: (*connection).discardCommand, immediate: true},
	{name: "reset", arity: 1, run: (*connection).reset, immediate: true, open: true},
	{name: "quit", arity: -1, run: (*connection).quit, immediate: true, open: true},

	{name: "hello", arity: -1, run: (*connection).hello, open: true},
	{name: "auth", arity: -2, run: (*connection).auth, open: true},
	{name: "ping", arity: -1, answer: ping},
	{name: "echo", arity: 2, answer: echo},
	{name: "select", arity: 2, answer: selectDatabase},
	{name: "info", arity: -1, run: (*connection).info},
	{name: "client", arity: -2},
	{name: "client|id", arity: 2, run: (*connection).clientID},
	{name: "client|getname", arity: 2, run: (*connection).clientGetName},
	{name: "client|setname", arity: 3, run: (*connection).clientSet},
	{name: "client|setinfo", arity: 4, run: (*connection).clientSet},
	{name: "client|info", arity: 2, run: (*connection).clientInfo},
	{name: "client|list", arity: 2, run: (*connection).clientList},
	{name: "client|help", arity: 2, answer: help},
	{name: "command", arity: -1, answer: describeCommands},
	{name: "command|info", arity: -2, answer: describeCommands},
	{name: "command|count", arity: 2, answer: func(w *wire.Writer, _ [][]byte) { w.Int(int64(len(commands))) }},
	{name: "command|list", arity: 2, answer: func(w *wire.Writer, _ [][]byte) { writeTexts(w, sortedNames(commands)) }},
	{name: "command|help", arity: 2, answer: help},
}

// commands is filled by init, because some commands describe the others.
var commands = map[string]*command{}

func init() {
	for _, c := range slices.Concat(streamCommands, otherCommands) {
		if parent, name, nested := strings.Cut(c.name, "|"); nested {
			commands[parent].subcommands[name] = &c
		} else {
			c.subcommands = map[string]*command{}
			commands[c.name] = &c
		}
	}
}

func sortedNames(table map[string]*command) []string { return slices.Sorted(maps.Keys(table)) }

func find(table map[string]*command, word []byte) *command {
	var lower [16]byte
	if len(word) > len(lower) {
		return nil
	}
	for i, b := range word {
		if lower[i] = b; 'A' <= b && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return table[string(lower[:len(word)])]
}

func lookUp(args [][]byte) (*command, error) {
	c := find(commands, args[0])
	if c == nil {
		return nil, unknownCommand(args)
	}
	if len(c.subcommands) > 0 && len(args) > 1 {
		if c = find(c.subcommands, args[1]); c == nil {
			return nil, refuse("ERR unknown subcommand '%s'. Try %s HELP.", clip(args[1]), bytes.ToUpper(args[0]))
		}
	}
	if len(args) != c.arity && (c.arity > 0 || len(args) < -c.arity) {
		return nil, wrongArity(c.name)
	}
	return c, nil
}

func wrongArity(name string) refusal {
	return refuse("ERR wrong number of arguments for '%s' command", name)
}

// maxQuotedBytes bounds how much of a client's input an error repeats.
const maxQuotedBytes = 128

func clip(word []byte) []byte { return word[:min(len(word), maxQuotedBytes)] }

func unknownCommand(args [][]byte) error {
	if is(args[0], "post") || is(args[0], "host:") {
		// A web page can make a browser send HTTP here, with commands in the body.
		return protocolError("this port speaks Redis's protocol, not HTTP")
	}
	unknown := refuse("ERR unknown command '%s'", clip(args[0]))
	if len(args) == 1 {
		return unknown
	}
	var quoted string
	for _, word := range args[1:] {
		if room := maxQuotedBytes - len(quoted); room > 0 {
			quoted += "'" + string(word[:min(len(word), room)]) + "' "
		}
	}
	return unknown + refusal(", with args beginning with: "+quoted)
}

func help(w *wire.Writer, args [][]byte) {
	parent := find(commands, args[0])
	w.Array(1 + len(parent.subcommands))
	w.Status(strings.ToUpper(parent.name) + " takes these subcommands, with Redis's arguments:")
	for _, name := range sortedNames(parent.subcommands) {
		w.Status(strings.ToUpper(name))
	}
}

// describeCommands is COMMAND and COMMAND INFO.
func describeCommands(w *wire.Writer, args [][]byte) {
	if len(args) <= 2 {
		w.Array(len(commands))
		for _, name := range sortedNames(commands) {
			commands[name].describe(w)
		}
		return
	}
	if len(args) > 10*len(commands) {
		w.Error("ERR too many names; COMMAND alone describes every command")
		return
	}
	w.Array(len(args) - 2)
	for _, name := range args[2:] {
		if c := find(commands, name); c != nil {
			c.describe(w)
		} else {
			w.Null()
		}
	}
}

func (c *command) describe(w *wire.Writer) {
	flags, first, last := c.keys()
	w.Array(10)
	w.Text(c.name)
	w.Int(int64(c.arity))
	w.Set(len(flags))
	for _, flag := range flags {
		w.Status(flag)
	}
	w.Int(int64(first))
	w.Int(int64(last))
	w.Flag(first > 0) // The step from one key to the next.
	for range 3 {
		w.Set(0) // Categories, tips and key specifications.
	}
	w.Array(len(c.subcommands))
	for _, name := range sortedNames(c.subcommands) {
		c.subcommands[name].describe(w)
	}
}

// keys says what a command does to queues, and which words name them.
func (c *command) keys() (flags []string, first, last int) {
	flags = []string{"write"}
	if c.op.ReadOnly() {
		flags = []string{"readonly"}
	}
	switch {
	case c.op == queue.OpRead, c.op == queue.OpReadGroup:
		return append(flags, "blocking", "movablekeys"), 0, 0
	case c.op == queue.OpExists, c.name == "del", c.name == "unlink":
		return flags, 1, -1
	case c.op != 0:
		return flags, c.words(), c.words()
	}
	return nil, 0, 0
}
