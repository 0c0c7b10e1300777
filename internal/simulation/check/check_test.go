package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// script writes the history of one queue, an operation at a time. Message n has ID n-0.
type script struct{ *History }

func entry(n int) Entry { return Entry{ID{Ms: uint64(n)}, Message(n)} }

func (s script) do(verb Verb, outcome Outcome, subject int, got ...int) {
	o := s.Begin("q", verb, entry(subject))
	for _, n := range got {
		o.Got = append(o.Got, entry(n))
	}
	s.End(o, outcome)
}

func (s script) publish(numbers ...int) {
	for _, n := range numbers {
		s.do(Publish, Done, n)
	}
}

func (s script) read(got ...int) { s.do(ReadAll, Done, 0, got...) }

func TestHistories(t *testing.T) {
	for name, story := range map[string]struct {
		tell      func(script)
		violation string
	}{
		"all is there":              {func(s script) { s.read(1, 2) }, ""},
		"a write is lost":           {func(s script) { s.read(1) }, "is lost"},
		"a read is stale":           {func(s script) { s.do(ReadLast, Done, 0, 1) }, "not linearizable"},
		"a message is doubled":      {func(s script) { s.read(1, 2, 2) }, "twice"},
		"a message is made up":      {func(s script) { s.read(1, 2, 3) }, "nobody published"},
		"an unknown write is there": {func(s script) { s.do(Publish, Unknown, 3); s.read(1, 2); s.read(1, 2, 3) }, ""},
		"an unknown write comes and goes": {
			func(s script) { s.do(Publish, Unknown, 3); s.do(ReadLast, Done, 0, 3); s.do(ReadLast, Done, 0, 2) }, "not linearizable"},
		"a refused write is there":       {func(s script) { s.do(Publish, Refused, 3); s.read(1, 2, 3) }, "and yet"},
		"a loss stays within its ID":     {func(s script) { s.do(Lose, Done, 1); s.publish(3); s.read(1, 3) }, ""},
		"a loss goes below its ID":       {func(s script) { s.do(Lose, Done, 1); s.read() }, "is lost"},
		"a write after a loss is lost":   {func(s script) { s.do(Lose, Done, 1); s.publish(3); s.read(1) }, "is lost"},
		"one verdict covers two losses":  {func(s script) { s.do(Lose, Unknown, 0); s.read(1); s.read() }, "not linearizable"},
		"a deleted queue starts afresh":  {func(s script) { s.do(Delete, Done, 0); s.publish(3); s.read(3) }, ""},
		"a deleted queue comes back":     {func(s script) { s.do(Delete, Done, 0); s.read(1, 2) }, "not linearizable"},
		"an entry is delivered twice":    {func(s script) { s.do(Consume, Done, 0, 1); s.do(Consume, Done, 0, 1) }, "not linearizable"},
		"an entry is skipped":            {func(s script) { s.read(1, 2); s.do(Consume, Done, 0, 2) }, "not linearizable"},
		"an unknown consume took it":     {func(s script) { s.read(1, 2); s.do(Consume, Unknown, 0); s.do(Consume, Done, 0, 2) }, ""},
		"an entry is withheld":           {func(s script) { s.do(Consume, Done, 0) }, "not linearizable"},
		"an acknowledgement is repeated": {func(s script) { s.do(Consume, Done, 0, 1); s.do(Ack, Done, 1, 1); s.do(Ack, Done, 1) }, ""},
		"an acknowledgement is lost":     {func(s script) { s.do(Consume, Done, 0, 1); s.do(Ack, Done, 1, 1); s.do(Ack, Done, 1, 1) }, "was lost"},
		"a delivery is lost":             {func(s script) { s.do(Consume, Done, 0, 1); s.do(Ack, Done, 1) }, "was lost"},
	} {
		t.Run(name, func(t *testing.T) {
			s := script{NewHistory()}
			s.publish(1, 2)
			story.tell(s)
			if violations := s.Check(); story.violation == "" {
				require.Empty(t, violations)
			} else {
				require.Len(t, violations, 1)
				require.Contains(t, violations[0], story.violation)
			}
		})
	}
}

func TestIDsMustRise(t *testing.T) {
	s := script{NewHistory()}
	s.publish(1, 3)
	require.NoError(t, s.IDsRise("q"))
	s.publish(2)
	require.Error(t, s.IDsRise("q"))
}

func TestAPipelineMustRunInOrder(t *testing.T) {
	h := NewHistory()
	pipeline := []*Operation{h.Begin("q", Publish, entry(2)), h.Begin("q", Publish, entry(1))}
	for _, o := range pipeline {
		h.End(o, Done)
	}
	require.Empty(t, h.Check())
	Pipelined(0, pipeline)
	require.Len(t, h.Check(), 1)
}

func TestAnOldEpochMayOnlyFinishWhatWasSentBeforeTheNewOneAccepted(t *testing.T) {
	epochs := NewEpochs()
	send := func(sequence uint64, epoch api.Epoch) (accept func()) {
		request := &wire.Envelope{Kind: wire.Request, Op: wire.Write, Group: 7, Epoch: epoch, Ticket: wire.Ticket{Sequence: sequence}}
		epochs.See("a", "b", request)
		return func() { epochs.See("b", "a", request.Respond(wire.Done, nil)) }
	}
	early := send(1, 1)
	send(2, 2)()
	early()
	require.Empty(t, epochs.Violations)
	send(3, 1)()
	require.Len(t, epochs.Violations, 1)
}
