package cli

import (
	"errors"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/node"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/internal/backup"
)

// byteSize is a flag's number of bytes, with or without a unit.
type byteSize int

func (s *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size > math.MaxInt || strings.Contains(text, ",") {
		return errors.New("give a size such as 1048576, 64MiB or 1.5GB")
	}
	*s = byteSize(size)
	return nil
}

func (s *byteSize) String() string { return showBytes(uint64(*s)) }

// showBytes gives a bare 0, which a flag's help leaves out as a default.
func showBytes(bytes uint64) string {
	if bytes == 0 {
		return "0"
	}
	return humanize.IBytes(bytes)
}

func (*byteSize) Type() string { return "size" }

// addNodeLimitFlags adds a node's limits, whose YAML keys are under node.limits.
func (a *App) addNodeLimitFlags(to *pflag.FlagSet, config *node.Config) {
	config.Limits = resp.Limits{}.WithDefaults()
	limits, flags := &config.Limits, pflag.NewFlagSet("limits", pflag.ContinueOnError)
	flags.Var((*byteSize)(&limits.CommandBytes), "max-command-bytes", "largest command or transaction, and so the largest value")
	flags.Var((*byteSize)(&limits.ReplyBytes), "max-reply-bytes", "largest reply, and the most that a connection may leave unread")
	flags.Var((*byteSize)(&limits.MemoryBytes), "max-client-memory", "commands and replies held for all clients, above which large ones are refused")
	flags.IntVar(&limits.Arguments, "max-arguments", limits.Arguments, "`number` of words in a command")
	flags.IntVar(&limits.PipelineDepth, "max-pipeline-depth", limits.PipelineDepth, "`number` of a connection's commands that run at once")
	flags.IntVar(&limits.Connections, "max-connections", limits.Connections, "`number` of Redis clients")
	flags.DurationVar(&limits.StallTimeout, "stall-timeout", limits.StallTimeout, "how long a client may read nothing of a reply before it is disconnected")
	flags.DurationVar(&limits.CommandTimeout, "command-timeout", limits.CommandTimeout, "how long a command may take; keep it below the clients' read timeout, after which they resend")
	flags.IntVar(&config.MaxQueues, "max-queues", catalog.MaxQueues, "`number` of queues in the cluster at which this node creates no more")
	flags.VisitAll(func(flag *pflag.Flag) { a.Bind(flag, "node.limits."+strings.ReplaceAll(flag.Name, "-", "_"), "") })
	to.AddFlagSet(flags)
}

func checkLimits(config *node.Config) error {
	switch l := config.Limits; {
	case min(l.CommandBytes, l.ReplyBytes, l.MemoryBytes, l.Arguments, l.PipelineDepth, l.Connections, config.MaxQueues) < 1 || l.StallTimeout <= 0:
		return Usagef("every --max-… flag, and --stall-timeout, must be above 0")
	case l.CommandTimeout < time.Second:
		return Usagef("--command-timeout is %s, and must be at least 1s", l.CommandTimeout)
	case l.CommandBytes > backup.MaxEntryBytes:
		return Usagef("--max-command-bytes may be at most %d MiB", backup.MaxEntryBytes>>20)
	case config.MaxQueues > catalog.MaxQueues:
		return Usagef("--max-queues may be at most %d", catalog.MaxQueues)
	}
	return nil
}
