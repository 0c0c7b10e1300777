package ledger_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/ledger"
)

// rig is a ledger of one queue, on a server that a test can make misbehave.
type rig struct {
	*testing.T
	server *miniredis.Miniredis
	client *redis.Client
	book   *ledger.Ledger
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, server: miniredis.RunT(t), book: ledger.New("q")}
	r.server.SetTime(time.UnixMilli(5)) // Entry IDs are 5-0, 5-1 and so on.
	r.client = ledger.NewClient(r.server.Addr())
	t.Cleanup(func() { require.NoError(t, r.client.Close()) })
	return r
}

func (r *rig) fill(count int) { require.NoError(r, r.book.Fill(r.Context(), r.client, count)) }

func (r *rig) consume() {
	require.NoError(r, r.book.CreateGroups(r.Context(), r.client))
	require.NoError(r, r.book.Consume(r.Context(), r.client, "q"))
}

// rewrite replaces the queue with those messages, under IDs that start at 5-first.
func (r *rig) rewrite(first int, numbers ...int) {
	r.server.Del("q")
	for i, number := range numbers {
		_, err := r.server.XAdd("q", "5-"+strconv.Itoa(first+i), []string{"n", strconv.Itoa(number)})
		require.NoError(r, err)
	}
}

func (r *rig) moveCursor(id string) {
	require.NoError(r, r.client.XGroupDestroy(r.Context(), "q", "ledger").Err())
	require.NoError(r, r.client.XGroupCreate(r.Context(), "q", "ledger", id).Err())
}

// failWith publishes one message, to which the server answers with that error.
func (r *rig) failWith(reply string) ledger.Outcome {
	require.NoError(r, r.client.Ping(r.Context()).Err())
	r.server.SetError(reply)
	defer r.server.SetError("")
	return r.book.Publish(r.Context(), r.client, "q")[0].Outcome
}

func (r *rig) check(unproven ledger.Unproven) ledger.Report {
	report, err := r.book.Check(r.Context(), r.client, unproven)
	require.NoError(r, err)
	return report
}

func faults(report ledger.Report) (found []ledger.Fault) {
	for _, problem := range report.Problems {
		found = append(found, problem.Fault)
	}
	return found
}

func TestEachCheckCanFail(t *testing.T) {
	for _, story := range []struct {
		name  string
		fault ledger.Fault
		play  func(*rig)
	}{
		{"lost", ledger.Missing, func(r *rig) { r.fill(3); r.rewrite(0, 0, 1) }},
		{"delivered, then lost", ledger.Missing, func(r *rig) {
			r.failWith("TIMEOUT maybe")
			r.rewrite(0, 0)
			r.consume()
			require.NoError(r, r.client.XDel(r.Context(), "q", "5-0").Err())
		}},
		{"doubled", ledger.Doubled, func(r *rig) { r.fill(2); r.rewrite(0, 0, 1, 1) }},
		{"swapped within a pipeline", ledger.Reordered, func(r *rig) { r.fill(2); r.rewrite(0, 1, 0) }},
		{"swapped across pipelines", ledger.Reordered, func(r *rig) { r.fill(1); r.fill(1); r.rewrite(0, 1, 0) }},
		{"renumbered", ledger.Renumbered, func(r *rig) { r.fill(1); r.rewrite(7, 0) }},
		{"two sides accepted writes", ledger.SharedID, func(r *rig) { r.fill(1); r.rewrite(0); r.fill(1) }},
		{"refused but applied", ledger.NotRefused, func(r *rig) { r.failWith("TRYAGAIN no leader"); r.rewrite(0, 0) }},
		{"invented", ledger.Stray, func(r *rig) { r.fill(1); r.rewrite(0, 0, 99) }},
		{"ack forgotten", ledger.Redelivered, func(r *rig) { r.fill(2); r.consume(); r.moveCursor("0") }},
		{"skipped", ledger.Undelivered, func(r *rig) { r.consume(); r.fill(2); r.moveCursor("5-0") }},
	} {
		t.Run(story.name, func(t *testing.T) {
			r := newRig(t)
			story.play(r)
			report := r.check(nil)
			require.Contains(t, faults(report), story.fault)
			require.ErrorContains(t, report.Err(), string(story.fault))
		})
	}
}

func TestUnprovenQueueMayLoseOnlyAfterItsID(t *testing.T) {
	r := newRig(t)
	r.fill(11)
	r.rewrite(0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	for _, unproven := range []ledger.Unproven{{"q": "5-10"}, {"q": "6-0"}, {"q": ""}, {"other": "0-0"}} {
		require.Equal(t, []ledger.Fault{ledger.Missing}, faults(r.check(unproven)), unproven)
	}
	report := r.check(ledger.Unproven{"q": "5-9"})
	require.NoError(t, report.Err())
	require.Equal(t, 1, report.Missing, "an excused loss is still counted")
}

func TestConsumedMessagesMayBeDroppedOnlyIfSaidSo(t *testing.T) {
	r := newRig(t)
	r.book.DropsAcked = true
	r.fill(1)
	r.consume()
	r.fill(1)
	require.NoError(t, r.client.XDel(r.Context(), "q", "5-0", "5-1").Err())
	require.Equal(t, []ledger.Problem{{Fault: ledger.Missing, Queue: "q", ID: "5-1"}}, r.check(nil).Problems)
}

func TestAnExcuseCoversOnlyWhatWasSentBeforeIt(t *testing.T) {
	r := newRig(t)
	r.fill(3)
	r.book.Excuse(ledger.Unproven{"q": "5-0"})
	r.fill(3)
	r.book.Excuse(ledger.Unproven{"q": "5-4"})
	r.fill(1)
	require.NoError(t, r.client.XDel(r.Context(), "q", "5-1", "5-3", "5-5", "5-6").Err())
	require.Equal(t, []ledger.Problem{{Fault: ledger.Missing, Queue: "q", ID: "5-3"}, {Fault: ledger.Missing, Queue: "q", ID: "5-6"}}, r.check(nil).Problems)
}

func TestDroppedMessagesAreJudgedByTheirDeliveries(t *testing.T) {
	for fault, story := range map[ledger.Fault]func(*rig){
		ledger.Doubled:    func(r *rig) { r.fill(1); r.rewrite(0, 0, 0) },
		ledger.Renumbered: func(r *rig) { r.fill(1); r.rewrite(1, 0) },
		ledger.Reordered: func(r *rig) {
			r.fill(1)
			r.failWith("UNCERTAIN")
			r.server.Del("q")
			require.NoError(r, r.client.XAdd(r.Context(), &redis.XAddArgs{Stream: "q", ID: "4-0", Values: []string{"n", "1"}}).Err())
			require.NoError(r, r.client.XAdd(r.Context(), &redis.XAddArgs{Stream: "q", ID: "5-0", Values: []string{"n", "0"}}).Err())
		},
	} {
		r := newRig(t)
		r.book.DropsAcked = true
		story(r)
		r.consume()
		require.NoError(t, r.client.XTrimMaxLen(r.Context(), "q", 0).Err())
		require.Equal(t, []ledger.Fault{fault}, faults(r.check(nil)))
	}
}

func TestPaddingIsChecked(t *testing.T) {
	r := newRig(t)
	r.book.Padding = 100
	r.fill(1)
	require.NoError(t, r.check(nil).Err())
	r.rewrite(0, 0)
	require.Equal(t, []ledger.Fault{ledger.Stray, ledger.Missing}, faults(r.check(nil)))
}

func TestOnlyErrorsThatPromiseNoEffectAreRefusals(t *testing.T) {
	r := newRig(t)
	require.Equal(t, ledger.Refused, r.failWith("TRYAGAIN no leader"))
	require.Equal(t, ledger.Refused, r.failWith("ERR bad"))
	require.Equal(t, ledger.Unknown, r.failWith("TIMEOUT maybe"))
	require.Equal(t, ledger.Unknown, r.failWith("ERRATIC maybe"))
	require.Equal(t, ledger.Refused, r.failWith("NOTAPPLIED no leader"))
	r.rewrite(0, 2)
	require.NoError(t, r.check(nil).Err(), "an unknown message may be there or not")

	r.server.Close()
	require.Equal(t, ledger.Unknown, r.book.Publish(t.Context(), r.client, "q")[0].Outcome)
	require.Equal(t, ledger.Tally{Refused: 3, Unknown: 3}, r.book.Tally())
}

func TestOneRefusalDoesNotTaintItsPipeline(t *testing.T) {
	r := newRig(t)
	r.server.Server().SetPreHook(func(peer *server.Peer, command string, args ...string) bool {
		stuck := command == "XADD" && args[0] == "stuck"
		if stuck {
			peer.WriteError("TRYAGAIN no quorum")
		}
		return stuck
	})
	r.book.Publish(t.Context(), r.client, "stuck", "q")
	require.Equal(t, ledger.Tally{Refused: 1, Acknowledged: 1}, r.book.Tally())
}

func TestHonestServerPassesUnderLoad(t *testing.T) {
	r := newRig(t)
	r.book = ledger.New("a", "b", "\xff")
	r.fill(1100) // More than one read returns.
	require.NoError(t, r.book.CreateGroups(t.Context(), r.client))
	dead := miniredis.RunT(t)
	addresses := []string{dead.Addr(), r.server.Addr()}
	dead.Close()

	stop := r.book.StartLoad(t.Context(), addresses, 5000)
	defer stop()
	require.Eventually(t, func() bool { return r.book.Acked() > 3500 }, 20*time.Second, 5*time.Millisecond)
	stop()

	report := r.check(nil)
	require.NoError(t, report.Err())
	require.Zero(t, report.Missing)
	require.Positive(t, report.Unknown)
	require.Greater(t, report.Acknowledged, 3400)
}
