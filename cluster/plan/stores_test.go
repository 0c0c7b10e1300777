package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func TestRecover_DoubtfulStore_IsNeverLossless(t *testing.T) {
	history := api.StoreHistory(nil).Extend(1, 5, 10, 10)
	markDamaged := func(report *api.Report, kind api.DamageKind) { report.Damage, report.DamageKind = "cause", kind }
	for name, c := range map[string]struct {
		arrange  func(s *plan.Survey, survivor, other *api.Report)
		expected api.Verdict
	}{
		"current and stopped": {func(s *plan.Survey, _, _ *api.Report) {
			s.Answer(1).Status.Stores[0].History, s.Catalog.StorePositions = history, history
		}, plan.Lossless},
		"behind the catalog and stopped": {func(s *plan.Survey, _, _ *api.Report) {
			s.Answer(1).Status.Stores[0].History, s.Catalog.StorePositions = history, history.Advance(11, 10)
		}, plan.Unproven},
		"an unconfirmed copy": {func(s *plan.Survey, _, _ *api.Report) { s.Answer(1).Status.Stores[0].UnconfirmedCopy = true }, plan.Unproven},
		"rolled back":         {func(_ *plan.Survey, r, _ *api.Report) { markDamaged(r, api.DamageKind_DAMAGE_KIND_ROLLED_BACK) }, plan.Unproven},
		"corrupt":             {func(_ *plan.Survey, r, _ *api.Report) { markDamaged(r, api.DamageKind_DAMAGE_KIND_CORRUPT) }, plan.Lost},
		"beside a diverged replica": {func(_ *plan.Survey, _, other *api.Report) {
			markDamaged(other, api.DamageKind_DAMAGE_KIND_DIVERGED)
		}, plan.Unproven},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(8)
			q := w.queue("q", 1, 6, 7)
			other := w.report(q, 6)
			markDamaged(other, api.DamageKind_DAMAGE_KIND_CORRUPT)
			disaster := w.kill(7)
			survey := w.survey()
			c.arrange(survey, w.report(q, 1), other)
			recovery, err := survey.Recover(disaster, 0)
			require.NoError(t, err)
			require.Nil(t, recovery.Catalog)
			require.Equal(t, c.expected, recovery.Queues[0].Verdict, recovery.Queues[0].Cause)
		})
	}
}

func TestStatus_StoreFindings_AreNamed(t *testing.T) {
	diverged := &api.Quarantined{Replica: &api.Replica{Group: 9, DamageKind: api.DamageKind_DAMAGE_KIND_DIVERGED}}
	for expected, c := range map[string]struct {
		arrange func(a *plan.Answer, store *api.StoreStatus)
		health  plan.Health
	}{
		"Store /s of n1 was rolled back: the cause. Its 2 replicas": {func(_ *plan.Answer, s *api.StoreStatus) {
			s.Rollback, s.RolledBackReplicas = &api.Rollback{Cause: "the cause"}, 2
		}, plan.Healthy},
		"Store /s of n1 has replicas that differ": {func(_ *plan.Answer, s *api.StoreStatus) { s.DifferingReplicas = 1 }, plan.Degraded},
		"Store /s of n1 is overdue":               {func(_ *plan.Answer, s *api.StoreStatus) { s.ScrubOverdue = true }, plan.Healthy},
		"On n1, 1 replica may hold acknowledged":  {func(a *plan.Answer, _ *api.StoreStatus) { a.Quarantined = append(a.Quarantined, diverged) }, plan.Healthy},
		"n1 has heard of a later forced catalog": {func(a *plan.Answer, _ *api.StoreStatus) {
			a.Status.HighestCatalogEpoch, a.Status.Serving = api.FirstEpoch+1, false
		}, plan.Degraded},
		"The clock of n3 is 40s ahead of that of n1": {func(a *plan.Answer, _ *api.StoreStatus) {
			a.Status.Peers = []*api.PeerStatus{{Node: 2, Up: true, ClockAheadMs: 6000}, {Node: 3, Up: true, ClockAheadMs: 40_000}}
		}, plan.Healthy},
	} {
		survey := newWorld(3).survey()
		store := survey.Answer(1).Status.Stores[0]
		store.Path, store.ScrubbedMs = "/s", time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC).UnixMilli()
		c.arrange(survey.Answer(1), store)
		status := survey.View().Status()
		require.Equal(t, c.health, status.Health, expected)
		require.Len(t, status.Advice, 1, expected)
		require.Contains(t, status.Advice[0].Problem, expected)
		require.Equal(t, "2030-01-02 03:04 UTC", status.Nodes[0].Stores[0].FormatScrubTime())
	}
}
