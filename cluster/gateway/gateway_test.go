package gateway_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/gateway"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/wire"
)

var seedCount = flag.Uint64("seeds", 40, "number of seeds for the test with random faults")

// settleTime outlasts every timeout of the gateway and the router.
const settleTime = 15 * time.Second

func TestGateway_CallsBehindRequestInFlight_ShareNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "q")
		h.setFaults(map[string]fault{"q": {delay: 10 * time.Millisecond}})
		calls := []*submission{h.submitWrite("q", "a"), h.submitWrite("q", "b"), h.submitWrite("q", "c")}
		time.Sleep(settleTime)
		for i, expected := range []int64{10, 20, 20} {
			require.Equal(t, calls[i].Command, calls[i].getResult(t).Reply)
			require.Equal(t, expected, calls[i].elapsed.Milliseconds())
		}
	})
}

func TestGateway_MissingQueue_IsCreatedOnlyByCallThatCreates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		read := resp.Call{Queue: "q", Command: []byte("read"), ReadOnly: true, Timeout: commandTimeout}
		before, write, after := h.submitCall(read), h.submitWrite("q", "write"), h.submitCall(read)
		time.Sleep(settleTime)
		require.True(t, before.getResult(t).Missing)
		require.NoError(t, write.getResult(t).Err)
		require.False(t, after.getResult(t).Missing)
		require.Equal(t, []string{"write", "read"}, h.getApplied("q"))
	})
}

func TestGateway_TooFewNodes_RejectsOnlyQueuesWithLargerTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.commitCommand(&api.Command{Change: &api.Command_SetPolicy{SetPolicy: &api.Policy{Name: "single", Pattern: "single", TargetGroupSize: 1}}})
		h.update(func() { h.downNodes = []api.NodeID{2, 3} })
		rejected, accepted := h.submitWrite("replicated", "a"), h.submitWrite("single", "b")
		time.Sleep(settleTime)
		require.ErrorAs(t, rejected.getResult(t).Err, new(gateway.Refusal))
		require.ErrorContains(t, rejected.getResult(t).Err, "n2 is down (start it), n3 is down (start it)")
		require.NoError(t, accepted.getResult(t).Err)
		require.Nil(t, h.Catalog.Named("replicated"))
	})
}

func TestGateway_TargetRaisedAfterPlacement_CatalogRejectsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		setTarget := func(size uint32) {
			h.commitCommand(&api.Command{Change: &api.Command_SetPolicy{SetPolicy: &api.Policy{Name: "all", Pattern: "*", TargetGroupSize: size}}})
		}
		setTarget(1)
		h.setFaults(map[string]fault{"": {delay: 100 * time.Millisecond}})
		go setTarget(3)
		synctest.Wait()
		call := h.submitWrite("q", "a")
		time.Sleep(settleTime)
		require.ErrorIs(t, call.getResult(t).Err, resp.ErrNotApplied)
		require.ErrorContains(t, call.getResult(t).Err, "needs at least 2")
		require.Nil(t, h.Catalog.Named("q"))
	})
}

func TestGateway_SilentLeader_OnlySentWritesAreAmbiguous(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "q", "r")
		h.setFaults(map[string]fault{"q": {dropResponse: true}, "r": {dropResponse: true}})
		sent, queued := h.submitWrite("q", "sent"), h.submitWrite("q", "queued")
		read := h.submitCall(resp.Call{Queue: "r", ReadOnly: true, Timeout: commandTimeout})
		time.Sleep(settleTime)
		require.ErrorIs(t, sent.getResult(t).Err, resp.ErrOutcomeUnknown)
		require.ErrorIs(t, queued.getResult(t).Err, resp.ErrNotApplied)
		require.ErrorIs(t, read.getResult(t).Err, resp.ErrNotApplied)
		require.Equal(t, []string{"sent"}, h.getApplied("q"))
		require.Equal(t, gateway.Counts{Submitted: 3, NotApplied: 2, Unsure: 1}, h.Counts())
	})
}

func TestGateway_NoQuorum_NoWriteIsAmbiguous(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "q")
		h.setFaults(map[string]fault{"q": {rejection: wire.NoQuorum}})
		var calls []*submission
		for i := range 100 {
			calls = append(calls, h.submitWrite("q", fmt.Sprint(i)))
			time.Sleep(70 * time.Millisecond)
		}
		time.Sleep(settleTime)
		for _, call := range calls {
			require.ErrorIs(t, call.getResult(t).Err, resp.ErrNotApplied)
		}
	})
}

func TestGateway_OldCallTimesOut_NewerCallInSameRequestSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "q")
		h.setFaults(map[string]fault{"q": {delay: 3 * time.Second}})
		h.submitWrite("q", "first")
		old := h.submitWrite("q", "old")
		time.Sleep(2900 * time.Millisecond)
		newer := h.submitWrite("q", "newer")
		time.Sleep(settleTime)
		require.ErrorIs(t, old.getResult(t).Err, resp.ErrOutcomeUnknown)
		require.Equal(t, "newer", string(newer.getResult(t).Reply))
	})
}

func TestGateway_SlowCreation_TimedOutCallNeverRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.setFaults(map[string]fault{"": {delay: 6 * time.Second}})
		timedOut := h.submitWrite("q", "timed out")
		time.Sleep(5 * time.Second)
		later := h.submitWrite("q", "later")
		time.Sleep(settleTime)
		require.ErrorIs(t, timedOut.getResult(t).Err, resp.ErrNotApplied)
		require.NoError(t, later.getResult(t).Err)
		require.Equal(t, []string{"later"}, h.getApplied("q"))
	})
}

func TestGateway_FullStore_RejectsOnlyPublishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "q")
		h.commitCommand(&api.Command{Change: &api.Command_Register{Register: &api.Node{Id: 2, Name: "n2", Stores: []api.StoreID{2}, FullStores: []api.StoreID{2}}}})
		publish, trim := h.submitWrite("q", "publish"), h.submitCall(resp.Call{Queue: "q", Command: []byte("trim"), Timeout: commandTimeout})
		time.Sleep(settleTime)
		require.ErrorContains(t, publish.getResult(t).Err, "a disk of node n2 is full")
		require.NoError(t, trim.getResult(t).Err)
		require.Equal(t, []string{"trim"}, h.getApplied("q"))
	})
}

func TestGateway_DeleteWithoutQuorum_OutlastsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "healthy", "unavailable")
		h.setFaults(map[string]fault{"unavailable": {rejection: wire.NoQuorum}})
		for _, name := range []string{"healthy", "unavailable"} {
			startedAt := time.Now()
			deletedCount, err := h.Delete(t.Context(), []string{name, "missing"})
			require.NoError(t, err)
			require.Equal(t, 1, deletedCount)
			require.Equal(t, name == "unavailable", time.Since(startedAt) > api.LeaseDuration)
			require.Nil(t, h.Catalog.Named(name))
		}
	})
}

func TestGateway_HalfDeletedQueue_IsReplacedByNextWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "q")
		closed := h.Catalog.Named("q").Id
		h.update(func() { h.groups[closed] = &fakeGroup{isClosed: true} })
		call := h.submitWrite("q", "a")
		time.Sleep(settleTime)
		require.NoError(t, call.getResult(t).Err)
		require.NotEqual(t, closed, call.getResult(t).Position.Group)
		require.True(t, h.Catalog.Deleted(closed))
	})
}

func TestGateway_Watch_WakesOnceAndOnlyForLaterIndex(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "q")
		q, wakeCount := h.Catalog.Named("q"), 0
		h.Watch(resp.Position{Queue: "q", Group: q.Id, Index: 5}, func() { wakeCount++ })
		require.Len(t, h.watches, 3, "one for each replica")
		for _, step := range []struct{ index, expected int }{{5, 0}, {6, 1}, {7, 1}} {
			h.DeliverNews(&wire.Envelope{Kind: wire.News, Group: q.Id, Epoch: q.Epoch, Index: uint64(step.index)})
			require.Equal(t, step.expected, wakeCount)
		}
	})
}

func newRandomFault(random *rand.Rand) fault {
	f := fault{delay: time.Duration(random.IntN(30)) * time.Millisecond}
	switch random.IntN(12) {
	case 0:
		f.delay = time.Duration(random.IntN(6000)) * time.Millisecond
	case 1:
		f.dropRequest = true
	case 2, 3:
		f.dropResponse = true
	case 4, 5, 6:
		f.rejection = []wire.Status{wire.NoQuorum, wire.Elsewhere, wire.Interrupted}[random.IntN(3)]
	case 7:
		f.maxCommands = 1 + random.IntN(3)
	}
	return f
}

func TestGateway_RandomFaults_CallsRunInOrderAtMostOnce(t *testing.T) {
	for seed := range *seedCount {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, workload, faults := newHarness(t), rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
				h.update(func() { h.getFault = func(string) fault { return newRandomFault(faults) } })
				queueCount := []int{1, 3, 50}[seed%3] // With 50, lanes linger.
				calls := map[string][]*submission{}
				for i := range 600 {
					name := fmt.Sprint("q", workload.IntN(queueCount))
					calls[name] = append(calls[name], h.submitWrite(name, fmt.Sprintf("%04d", i)))
					time.Sleep(time.Duration(workload.IntN(2)*workload.IntN(80)) * time.Millisecond)
				}
				time.Sleep(settleTime)
				for name := range calls {
					requireTruthfulResults(t, calls[name], h.getApplied(name))
				}
				h.setFaults(nil)
				last := h.submitWrite("q0", "last")
				time.Sleep(settleTime)
				require.NoError(t, last.getResult(t).Err)
			})
		})
	}
}

func requireTruthfulResults(t *testing.T, calls []*submission, applied []string) {
	require.IsIncreasing(t, applied)
	for _, call := range calls {
		switch result, isApplied := call.getResult(t), slices.Contains(applied, string(call.Command)); {
		case result.Err == nil:
			require.Equal(t, call.Command, result.Reply)
			require.True(t, isApplied, "%s was acknowledged", call.Command)
		case !errors.Is(result.Err, resp.ErrOutcomeUnknown):
			require.False(t, isApplied, "%s failed with: %v", call.Command, result.Err)
		}
	}
}
