package plan_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

func TestPlacementSpreadsOverZonesAndThenLoad(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		head, open := &api.Head{}, map[string][]*api.Node{}
		for i, zone := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 1, 9).Draw(t, "zones") {
			node := &api.Node{Id: api.NodeID(i + 1), Zone: zone, Stores: []api.StoreID{api.StoreID(i + 1)}}
			node.Cordoned, node.Fenced = rapid.IntRange(0, 5).Draw(t, "cordon") == 0, rapid.IntRange(0, 5).Draw(t, "fence") == 0
			if head.Nodes = append(head.Nodes, node); !node.Cordoned && !node.Fenced {
				open[zone] = append(open[zone], node)
			}
		}
		load := map[api.StoreID]int{}
		placer := plan.NewPlacer(head, func(api.NodeID) bool { return true }, load)
		for range 40 {
			zones := map[string]bool{}
			for m := range placer.Found(3, rand.Uint64).All() {
				node := head.Node(m.Node)
				require.False(t, node.Cordoned || node.Fenced)
				zones[node.Zone] = true
			}
			require.Len(t, zones, min(3, len(open)))
		}
		for nodes := range maps.Values(open) {
			var loads []int
			for _, node := range nodes {
				loads = append(loads, load[node.Stores[0]])
			}
			require.LessOrEqual(t, slices.Max(loads)-slices.Min(loads), 1)
		}
	})
}
