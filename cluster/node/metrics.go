package node

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/lookout"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/monitor"
)

// A scrape waits this long for a store's loop, and then goes on without it.
const scrapeTimeout = 2 * time.Second

func describeMetric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	nodeInfoMetric      = describeMetric("node_info", "Always 1. The labels say which node this is.", "name", "id", "zone", "cluster_id")
	fencedMetric        = describeMetric("fenced", "1 if a recovery named this node dead.")
	clockSkewMetric     = describeMetric("clock_skew_seconds", "How far the clock of any peer that is up is ahead of this node's, at most.")
	peersMetric         = describeMetric("peers", "The other nodes, neither fenced nor retired, by whether this one hears from them.", "state")
	catalogLeaderMetric = describeMetric("catalog_leader", "1 if this node leads the catalog.")
	suspendedMetric     = describeMetric("suspended_policies", "The policies whose retention a forced catalog has suspended, by this node's copy of the catalog.")
	commandsMetric      = describeMetric("commands_total", "Commands for queues that entered the cluster at this node.")
	commandErrorsMetric = describeMetric("command_errors_total", "Those of the commands that the cluster could not carry out.", "kind")

	healthMetric       = describeMetric("cluster_health", "1 for the health that `requorum status` would report from this node, and 0 for the others.", "health")
	healthAgeMetric    = describeMetric("cluster_health_age_seconds", "How long ago this node began its last look at the cluster.")
	queuesMetric       = describeMetric("queues", "The cluster's queues by health.", "health")
	sealedMetric       = describeMetric("queues_sealed", "The queues that a recovery holds.")
	spareMetric        = describeMetric("spare_nodes", "How many more nodes may fail with the catalog and every queue keeping a quorum. -1: some have none to count on now.")
	catalogSpareMetric = describeMetric("catalog_spare_nodes", "The same, for the catalog alone.")
	unresolvedMetric   = describeMetric("unresolved_recoveries", "1 for each recovery that may have lost messages, until `requorum recover resolve`. With none, one series of 0.", "run_id")
	gradesOfHealth     = []plan.Health{plan.Healthy, plan.Degraded, plan.Unavailable, plan.Unknown}
)

// samples takes the metrics of one scrape.
type samples chan<- prometheus.Metric

func (s samples) gauge(metric *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, labels...)
}

func (s samples) counter(metric *prometheus.Desc, value uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(metric, prometheus.CounterValue, float64(value), labels...)
}

// nodeMetrics are what a node knows by itself.
type nodeMetrics struct{ n *Node }

func (nodeMetrics) Describe(chan<- *prometheus.Desc) {}

func (m nodeMetrics) Collect(out chan<- prometheus.Metric) {
	n, s := m.n, samples(out)
	s.gauge(nodeInfoMetric, 1, n.config.Name, n.disks.node.String(), n.config.Zone, n.disks.cluster().String())
	s.gauge(fencedMetric, monitor.Flag(n.standing.fenced()))
	peers := map[bool]float64{}
	var clockAheadMs int64
	for _, other := range n.catalog.Head().GetNodes() {
		if other.Id != n.disks.node && !other.Fenced && !other.Retired {
			up := network{n}.Up(other.Id)
			peers[up]++
			if up {
				clockAheadMs = max(clockAheadMs, n.verifier.getClockAheadMs(other.Id))
			}
		}
	}
	s.gauge(clockSkewMetric, float64(clockAheadMs)/1000)
	s.gauge(peersMetric, peers[true], "up")
	s.gauge(peersMetric, peers[false], "down")

	if head := n.catalog.Head(); head != nil {
		s.gauge(suspendedMetric, float64(len(head.ListSuspendedPolicies())))
	}

	counts := n.gateway.Counts()
	s.counter(commandsMetric, counts.Submitted)
	s.counter(commandErrorsMetric, counts.Refused, "refused")
	s.counter(commandErrorsMetric, counts.NotApplied, "not_applied")
	s.counter(commandErrorsMetric, counts.Unsure, "outcome_unknown")
	for _, unopened := range n.disks.unopened {
		s.gauge(storeFailedMetric, 1, storeLabel(unopened.Path))
	}

	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	// A replica that cannot answer does not lead.
	seat, _ := look(ctx, n.catalogHost(), func(e multiraft.Editor) *api.Report { return e.Report(api.CatalogGroup, false) })
	s.gauge(catalogLeaderMetric, monitor.Flag(seat.GetLeader()))
}

// clusterMetrics are a node's judgement of the whole cluster.
type clusterMetrics struct {
	n     *Node
	watch *lookout.Lookout
}

func (clusterMetrics) Describe(chan<- *prometheus.Desc) {}

func (m clusterMetrics) Collect(out chan<- prometheus.Metric) {
	s, sight := samples(out), m.watch.Latest()
	for _, health := range gradesOfHealth {
		s.gauge(healthMetric, monitor.Flag(sight.Health() == health), string(health))
	}
	s.gauge(healthAgeMetric, m.n.config.Clock.Since(sight.At).Seconds())
	queues := plan.QueueCounts{Unknown: m.n.catalog.Count()}
	if outlook := sight.Outlook; outlook != nil {
		queues = outlook.Queues
		s.gauge(sealedMetric, float64(queues.Sealed))
		s.gauge(spareMetric, float64(outlook.ClusterSpare))
		s.gauge(catalogSpareMetric, float64(outlook.CatalogSpare))
		s.addUnresolved(outlook.UnresolvedRecoveries)
	} else if head := m.n.catalog.Head(); head != nil {
		s.addUnresolved(plan.ListUnresolvedRecoveries(head)) // The alert must not end because a query of the cluster failed.
	}
	s.gauge(queuesMetric, float64(queues.Healthy), string(plan.Healthy))
	s.gauge(queuesMetric, float64(queues.Degraded), string(plan.Degraded))
	s.gauge(queuesMetric, float64(queues.Unavailable), string(plan.Unavailable))
	s.gauge(queuesMetric, float64(queues.Unknown), string(plan.Unknown))
}

func (s samples) addUnresolved(recoveries []plan.UnresolvedRecovery) {
	if len(recoveries) == 0 {
		s.gauge(unresolvedMetric, 0, "")
	}
	for _, recovery := range recoveries {
		s.gauge(unresolvedMetric, 1, recovery.RunID)
	}
}
