//go:build simulation

package runner

import (
	"maps"
	"slices"
	"testing"

	"github.com/requorum/requorum/internal/simulation"
)

// regressions are the seeds that have shown each fault. A seed keeps its kinds and times of
// faults as the product changes, but not its exact run, so most have a test of their own too.
var regressions = map[string][]simulation.Seed{
	"a stopping leader spins on its set update":                                 {36, 66, 80, 87, 94},
	"a log that cannot be started ends the process":                             {44},
	"a disk that fails while Pebble opens ends the process":                     {1503, 2030},
	"a damaged manifest opens, without what followed":                           {5},
	"a power cut keeps a manifest's marker, and not the manifest":               {269, 390},
	"a failed store spends a processor on one damaged block":                    {476},
	"a damaged block takes every new replica of a group":                        {45},
	"a readmitted node shuns the peer that could bring it up to date":           {95},
	"a catalog forced from nodes that were written off loses writes":            {118},
	"two forced catalogs have one epoch, and fence each other":                  {100, 248},
	"a forced catalog's survivor is fenced by the tail of its own log":          {556},
	"a forced catalog waits for a learner that its node has given up":           {898, 1125},
	"a member that was given up never catches up":                               {863},
	"a replica that has applied its own removal is never deleted":               {664},
	"replicas are placed on a node whose only store has failed":                 {78},
	"a node that knows it is fenced counts toward the catalog's quorum":         {5240},
	"a node that only an overruled catalog knew never joins again":              {7133},
	"a queue is out of reach when its leader dies before reporting new members": {7910},
	"a start that fails between two logs makes a sound store look damaged":      {8961},
	"the last read commits a learner that a cancelled run left":                 {5125, 9314},
	"status advises a reconciliation that leaves the queue as it is":            {2089},
	"a forced sole voter that is corrupt can never be recovered":                {28},
	"the only unfenced copy of the catalog is corrupt":                          {163},
	"a node that has heard of a lost catalog never rejoins":                     {42},
}

func TestRegressions(t *testing.T) {
	mustHold(t, slices.Concat(slices.Collect(maps.Values(regressions))...))
}
