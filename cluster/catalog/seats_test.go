package catalog_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
)

func apply(members api.Members, change *api.Change) (next api.Members) {
	for m := range members.All() {
		if !slices.Contains(change.Remove, m.Replica) && !change.Add.Has(m.Replica) {
			next += api.Pack(m)
		}
	}
	return next + change.Add
}

func seating(zones ...string) catalog.Seating {
	s := catalog.Seating{
		Head:    &api.Head{Streams: api.DefaultReconcileSettings(), Queues: api.DefaultReconcileSettings()},
		Members: api.Pack(api.Member{Replica: 1, Node: 1, Store: 1, Role: api.Voter}), DownFor: map[api.NodeID]time.Duration{}, Now: time.Unix(1e9, 0),
	}
	for i, zone := range zones {
		s.Head.Nodes = append(s.Head.Nodes, &api.Node{Id: api.NodeID(i + 1), Zone: zone, Stores: []api.StoreID{api.StoreID(i + 1)}})
	}
	return s
}

func converge(t require.TestingT, s *catalog.Seating) {
	for steps := 0; ; steps++ {
		require.Less(t, steps, 100, "the seats never settle")
		change := s.Next(rand.Uint64)
		if change == nil {
			return
		}
		s.Members = apply(s.Members, change)
	}
}

func TestSeatsSettleOnFiveVotersOverTheZones(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		zones := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 12).Draw(t, "zones")
		s := seating(zones...)
		converge(t, &s)
		require.Equal(t, len(zones), s.Members.Len())
		require.Len(t, s.Members.Voters(), min(len(zones), api.CatalogSeats))
		for _, zone := range zones {
			_, seated := s.Members.First(func(m api.Member) bool { return m.Role.Votes() && s.Head.Node(m.Node).Zone == zone })
			require.True(t, seated, "zone %s has no seat", zone)
		}
	})
}

func TestWhoLosesASeat(t *testing.T) {
	for name, c := range map[string]struct {
		befall func(*catalog.Seating)
		loses  bool
	}{
		"fenced":       {func(s *catalog.Seating) { s.Head.Nodes[0].Fenced = true }, true},
		"retired":      {func(s *catalog.Seating) { s.Head.Nodes[0].Retired, s.Head.Nodes[0].Cordoned = true, true }, true},
		"wiped":        {func(s *catalog.Seating) { s.Head.Nodes[0].Stores = []api.StoreID{99} }, true},
		"long dead":    {func(s *catalog.Seating) { s.DownFor[1] = time.Hour }, true},
		"briefly down": {func(s *catalog.Seating) { s.DownFor[1] = time.Minute }, false},
		"dead in a hold": {func(s *catalog.Seating) {
			s.DownFor[1], s.Head.HoldUntilMs = time.Hour, s.Now.Add(time.Minute).UnixMilli()
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := seating("", "", "", "", "", "")
			converge(t, &s)
			c.befall(&s)
			converge(t, &s)
			require.Equal(t, c.loses, !slices.Contains(s.Members.Voters(), 1))
			require.Len(t, s.Members.Voters(), api.CatalogSeats)
		})
	}
}

func TestALearnerThatItsNodeHasGivenUpIsReplaced(t *testing.T) {
	s := seating("a", "b")
	s.Members += api.Pack(api.Member{Replica: 2, Node: 2, Store: 2, Role: api.Learner})
	s.Missing = []api.ReplicaID{2}
	require.Equal(t, s.Missing, s.Next(rand.Uint64).Remove)
}
