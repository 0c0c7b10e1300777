package resp

import (
	"errors"
	"strings"

	"github.com/requorum/requorum/cluster/queue"
	"github.com/requorum/requorum/cluster/resp/wire"
)

// step is what must be remembered of a command to turn its Result into a reply.
// The zero step passes a reply on as it is.
type step struct {
	op           queue.Op
	queue, group string
	// ids counts the IDs that the command names.
	ids    int
	resp3  bool
	writes bool
	adds   bool
	// creates marks a command that probably has to create its queue.
	creates bool
	// countZero marks XRANGE with COUNT 0, which runs as OpExists.
	countZero bool
	// history marks a read of pending entries, which is answered even when there are none.
	history bool
	// parts are a transaction's commands.
	parts []part
}

// stepOverhead is about what a step and its place in the outbox cost in memory.
const stepOverhead = 256

// size is about how much memory the step keeps.
func (s *step) size() int {
	size := stepOverhead + len(s.queue) + len(s.group)
	for i := range s.parts {
		size += s.parts[i].size()
	}
	return size
}

const emptyArray = "*0\r\n"

// render writes the start of the reply, and returns the rest uncopied.
func (s *step) render(w *wire.Writer, result Result) (rest []byte) {
	w.RESP3 = s.resp3
	switch {
	case result.Err != nil:
		writeError(w, result.Err)
	case s.op == queue.OpTransaction:
		s.renderTransaction(w, result)
	case result.Missing:
		s.renderMissing(w)
	case string(result.Reply) == queue.NoGroup:
		s.renderNoGroup(w)
	case queue.IsError(result.Reply):
		return result.Reply
	case s.countZero:
		w.NullArray()
	case s.op == queue.OpRead || s.op == queue.OpReadGroup:
		return s.renderRead(w, result.Reply)
	default:
		if _, _, cut := queue.CutCursor(result.Reply); !cut || s.op != queue.OpRange {
			return result.Reply
		}
		w.Error(queue.TooLarge)
	}
	return nil
}

func writeError(w *wire.Writer, err error) {
	text := err.Error()
	_, hasCode := errors.AsType[refusal](err)
	switch {
	case hasCode:
	case errors.Is(err, ErrOutcomeUnknown):
		text = "UNCERTAIN " + text
	case errors.Is(err, ErrNotApplied):
		text = "TRYAGAIN " + text
	default:
		text = "ERR " + text
	}
	// go-redis resends a pipeline if this phrase occurs anywhere in its first error, which may quote a name or a value.
	w.Error(strings.ReplaceAll(text, "-READONLY You can't", "-READONLY you can't"))
}

// withoutRetry keeps an error from becoming TRYAGAIN. go-redis sends a whole pipeline
// again if that is its first reply, which would double the commands that did run.
func withoutRetry(err error) error {
	if errors.Is(err, ErrNotApplied) && !errors.Is(err, ErrOutcomeUnknown) {
		return refusal("NOTAPPLIED " + err.Error())
	}
	return err
}

func (s *step) renderMissing(w *wire.Writer) {
	switch s.op {
	case queue.OpAdd:
		w.Null()
	case queue.OpRead:
		w.NullArray()
	case queue.OpRange:
		w.Array(0)
	case queue.OpLength, queue.OpDelete, queue.OpTrim, queue.OpExists:
		w.Int(0)
	case queue.OpType:
		w.Status("none")
	case queue.OpCreateGroup, queue.OpSetGroupID, queue.OpDestroyGroup, queue.OpCreateConsumer, queue.OpDeleteConsumer:
		w.Error("ERR The XGROUP subcommand requires the key to exist. " +
			"Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.")
	case queue.OpSetID, queue.OpConfigure, queue.OpStreamInfo, queue.OpFullStreamInfo, queue.OpGroupsInfo, queue.OpConsumersInfo:
		w.Error("ERR no such key")
	default:
		s.renderNoGroup(w)
	}
}

func (s *step) renderNoGroup(w *wire.Writer) {
	switch s.op {
	case queue.OpAck, queue.OpDestroyGroup:
		w.Int(0)
	case queue.OpDeleteEach, queue.OpAckDelete:
		w.Array(s.ids)
		for range s.ids {
			w.Int(-1)
		}
	default:
		writeError(w, s.noGroup())
	}
}

func (s *step) noGroup() refusal {
	switch s.op {
	case queue.OpSetGroupID, queue.OpCreateConsumer, queue.OpDeleteConsumer, queue.OpConsumersInfo:
		return refuse("NOGROUP No such consumer group '%s' for key name '%s'", s.group, s.queue)
	case queue.OpReadGroup:
		return refuse("NOGROUP No such key '%s' or consumer group '%s' in XREADGROUP with GROUP option", s.queue, s.group)
	}
	return refuse("NOGROUP No such key '%s' or consumer group '%s'", s.queue, s.group)
}

func (s *step) renderRead(w *wire.Writer, answer []byte) []byte {
	_, entries, _ := queue.CutCursor(answer)
	if string(entries) == emptyArray && !s.history {
		w.NullArray()
		return nil
	}
	startStreams(w, 1)
	startStream(w, s.queue)
	return entries
}

func startStreams(w *wire.Writer, n int) {
	if w.RESP3 {
		w.Map(n)
	} else {
		w.Array(n)
	}
}

func startStream(w *wire.Writer, name string) {
	if !w.RESP3 {
		w.Array(2)
	}
	w.Text(name)
}
