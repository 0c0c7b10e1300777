package plan_test

import (
	"fmt"
	"math/bits"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// drawTroubledWorld draws a cluster in which a few things may be wrong.
func drawTroubledWorld(t *rapid.T) *world {
	w := newWorld(rapid.IntRange(1, 7).Draw(t, "nodes"))
	var ids []api.NodeID
	for _, node := range w.head.Nodes {
		node.Zone = rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "zone")
		ids = append(ids, node.Id)
	}
	for i := range rapid.IntRange(0, 4).Draw(t, "queues") {
		size := min(len(ids), rapid.SampledFrom([]int{3, 3, 3, 3, 2, 5}).Draw(t, "size"))
		nodes := rapid.Permutation(ids).Draw(t, "members")[:size]
		switch q := w.queue(fmt.Sprint("q", i), nodes...); rapid.IntRange(0, 15).Draw(t, "trouble") {
		case 1:
			w.dropFromSet(q, nodes[0])
		case 2:
			w.report(q, nodes[0]).Damage = "a bad block"
		case 3:
			w.report(q, nodes[0]).Seal = 9
		case 4:
			w.reports[nodes[0]] = w.reports[nodes[0]][:len(w.reports[nodes[0]])-1]
		}
	}
	w.kill(ids[1:][:min(len(ids)-1, rapid.SampledFrom([]int{0, 0, 0, 1, 2}).Draw(t, "dead"))]...)
	return w
}

func TestAsManyNodesAsAreSpareMayStopAndNoMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawTroubledWorld(t)
		view := w.survey().View()
		outlook := view.Outlook()
		fewest := len(view.Nodes) + 1 // The fewest nodes that are not safe to stop.
		for chosen := range uint(1) << len(view.Nodes) {
			nodes := view.Nodes.Where(func(n *plan.Node) bool { return chosen>>(n.Id-1)&1 == 1 })
			if view.CheckStop(nodes.IDs()).Answer != plan.Safe {
				fewest = min(fewest, bits.OnesCount(chosen))
			}
		}
		if outlook.ClusterSpare == plan.NoSpare {
			require.NotEqual(t, plan.Healthy, outlook.Health)
			return
		}
		require.Equal(t, plan.Spare(fewest-1), outlook.ClusterSpare)
		for zone, loss := range outlook.Zones {
			check := view.CheckStop(view.Nodes.Where(func(n *plan.Node) bool { return n.Zone == zone }).IDs())
			require.Equal(t, plan.ZoneLoss{Catalog: len(check.Reasons) > 0, Queues: len(check.AtRisk)}, *loss)
		}
	})
}

func TestSpareOfAJointConfigurationIsThatOfItsWeakerHalf(t *testing.T) {
	w := newWorld(7)
	w.queueOf("q", w.member(1, api.Voter), w.member(2, api.Voter), w.member(6, api.Outgoing), w.member(7, api.Incoming))
	require.Equal(t, plan.Spare(1), w.survey().View().Outlook().ClusterSpare)
	w.kill(6)
	outlook := w.survey().View().Outlook()
	require.Equal(t, plan.Spare(0), outlook.ClusterSpare)
	require.Equal(t, plan.Spare(2), outlook.CatalogSpare)
}

func TestAGlanceSaysHealthyExactlyWhenASurveyDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawTroubledWorld(t)
		probe := w.survey()
		catalog := probe.Catalog
		probe.Catalog.Queues = nil
		for _, answer := range probe.Answers {
			store := answer.Status.Stores[0]
			for _, report := range answer.Replicas {
				if store.Replicas++; report.Damage == "" {
					store.Intact++
				}
				store.Sealed += min(1, uint64(report.Seal))
			}
			answer.Replicas = nil
		}
		if surveyed := w.survey().View().Outlook(); surveyed.Health == plan.Healthy {
			require.Equal(t, surveyed, probe.Glance(catalog))
		} else {
			require.Nil(t, probe.Glance(catalog))
		}
	})
}
