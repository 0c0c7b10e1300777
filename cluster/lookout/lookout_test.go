package lookout

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
)

// lone is a cluster of one node and no queues.
type lone struct {
	probes, surveys int
	delay           time.Duration
	full            bool
	failure         error
}

func (c *lone) survey() *plan.Survey {
	node := &api.Node{Id: 1, Name: "n1", Stores: []api.StoreID{1}}
	head := &api.Head{Epoch: api.FirstEpoch, Nodes: []*api.Node{node}}
	seat := &api.Report{Replica: 3, Epoch: api.FirstEpoch, Members: api.Pack(api.Member{Replica: 3, Node: 1, Store: 1, Role: api.Voter})}
	status := &api.NodeStatus{Node: node, Head: head, Catalog: seat, Serving: true, Stores: []*api.StoreStatus{{Id: 1, Full: c.full}}}
	return &plan.Survey{Catalog: plan.Catalog{Head: head}, Answers: []*plan.Answer{{Status: status}}}
}

func (c *lone) Probe(context.Context) (*plan.Survey, error) {
	c.probes++
	time.Sleep(c.delay)
	return c.survey(), c.failure
}

func (c *lone) Survey(context.Context, client.SurveyOptions) (*plan.Survey, error) {
	c.surveys++
	return c.survey(), nil
}

// inFakeTime runs a test whose sleeps take no time.
func inFakeTime(t *testing.T, test func(*testing.T, *lone, *Lookout)) {
	synctest.Test(t, func(t *testing.T) {
		c := &lone{}
		test(t, c, New(t.Context(), c, func() (plan.Catalog, bool) { return c.survey().Catalog, true }, clockwork.NewRealClock()))
		time.Sleep(lookTimeout)
	})
}

func TestManyCallersShareOneLookAndOnlyTroubleIsSurveyed(t *testing.T) {
	inFakeTime(t, func(t *testing.T, c *lone, l *Lookout) {
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() { l.Latest() })
		}
		callers.Wait()
		require.Equal(t, plan.Healthy, l.Latest().Health())
		require.Equal(t, lone{probes: 1}, *c)

		c.full = true
		time.Sleep(minRest)
		require.Equal(t, plan.Degraded, l.Latest().Health())
		require.Equal(t, lone{probes: 2, surveys: 1, full: true}, *c)
	})
}

func TestOldGoodNewsNeverStandsInForALateOrFailedLook(t *testing.T) {
	inFakeTime(t, func(t *testing.T, c *lone, l *Lookout) {
		require.Equal(t, plan.Healthy, l.Latest().Health())
		c.delay, c.failure = time.Minute, errors.New("nobody answers")
		time.Sleep(minRest)
		asked := time.Now()
		late := l.Latest()
		require.Equal(t, patience, time.Since(asked))
		require.Equal(t, plan.Unknown, late.Health())
		require.ErrorIs(t, late.Failure, ErrLate)

		time.Sleep(time.Minute - patience + time.Second)
		require.Equal(t, plan.Unknown, l.Latest().Health())
		require.ErrorIs(t, l.Latest().Failure, c.failure)
	})
}

func TestOldBadNewsStandsInForAWhile(t *testing.T) {
	inFakeTime(t, func(t *testing.T, c *lone, l *Lookout) {
		c.full = true
		first := l.Latest()
		c.delay = time.Minute
		time.Sleep(minRest)
		require.Same(t, first, l.Latest())
		time.Sleep(2 * maxAge)
		require.ErrorIs(t, l.Latest().Failure, ErrLate)
	})
}
