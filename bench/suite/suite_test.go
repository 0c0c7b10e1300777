package suite

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/system"
)

// broker keeps messages in memory, and is its own cluster and publisher. It refuses every tenth.
type broker struct {
	system.Cluster
	// forget is a message that is acknowledged and not kept.
	forget system.MessageID
	// slow never finishes creating, and unreadable fails to read back.
	slow, unreadable bool

	stored []system.Message
	flying []system.MessageID
}

type publisher struct{ *broker }

func (*broker) Name() string                            { return "fake" }
func (*broker) Version(context.Context) (string, error) { return "", nil }
func (*broker) Close()                                  {}

func (b *broker) Start(context.Context, system.Options) (system.Cluster, error) { return b, nil }

func (b *broker) Create(ctx context.Context, _ system.Set) error {
	if b.slow {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (b *broker) Publisher(context.Context, system.Node, time.Duration) (system.Publisher, error) {
	return publisher{b}, nil
}

func refused(id system.MessageID) bool { return id%10 == 9 }

func (p publisher) Send(message system.Message) error {
	p.flying = append(p.flying, message.ID)
	if message.Body = slices.Clone(message.Body); message.ID != p.forget && !refused(message.ID) {
		p.stored = append(p.stored, message)
	}
	return nil
}

func (p publisher) Await(_ context.Context, answered func(system.MessageID, error)) error {
	for _, id := range p.flying {
		if refused(id) {
			answered(id, errors.New("not now"))
		} else {
			answered(id, nil)
		}
	}
	p.flying = nil
	return nil
}

func (b *broker) ReadBack(_ context.Context, _ system.Node, _ []string, _ bool, each system.Receiver) error {
	if b.unreadable {
		return errors.New("no")
	}
	for _, message := range b.stored {
		each(message.Queue, message.Body)
	}
	return nil
}

func run(t *testing.T, b *broker, limit time.Duration, rows ...results.Row) (samples []results.Sample) {
	runner := Runner{Rows: rows, Dir: t.TempDir(), Limit: limit, Record: func(s results.Sample) { samples = append(samples, s) }}
	runner.Repairs(t.Context(), b, 20)
	require.Len(t, samples, len(rows))
	return samples
}

func TestRefusedMessagesAreReplacedAndAllAreChecked(t *testing.T) {
	sample := run(t, &broker{forget: 1 << 40}, time.Minute, results.Create)[0]
	require.Equal(t, results.Measured, sample.Outcome)
	require.Equal(t, 200, sample.Checked)
}

func TestALostMessageVoidsTheFigureAndEndsTheChain(t *testing.T) {
	samples := run(t, &broker{forget: 7}, time.Minute, results.Create, results.Shrink)
	require.Equal(t, results.LostMessages, samples[0].Outcome)
	require.Contains(t, samples[0].Note, "1 of 200")
	require.Equal(t, results.NotReached, samples[1].Outcome)
}

func TestAFigureThatCannotBeCheckedIsNone(t *testing.T) {
	require.Equal(t, results.Failed, run(t, &broker{unreadable: true}, time.Minute, results.Create)[0].Outcome)
}

func TestAStepThatIsCutShortGivesABound(t *testing.T) {
	samples := run(t, &broker{slow: true}, 50*time.Millisecond, results.Create, results.Shrink)
	require.Equal(t, results.HitLimit, samples[0].Outcome)
	require.Positive(t, samples[0].Value)
	require.Equal(t, results.NotReached, samples[1].Outcome)
}
