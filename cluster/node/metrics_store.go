package node

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	model "github.com/prometheus/client_model/go"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/monitor"
)

var (
	storeFailedMetric     = describeMetric("store_failed", "1 if the store is out of service.", "store")
	storeFullMetric       = describeMetric("store_full", "1 if its disk is down to the reserve, so that its queues refuse publishes.", "store")
	storeResponsiveMetric = describeMetric("store_responsive", "1 if the store answered this scrape within 2 s. If not, its other figures are left out.", "store")
	storeUsedMetric       = describeMetric("store_used_bytes", "The size of the store's database.", "store")
	storeFreeMetric       = describeMetric("store_free_bytes", "The free space on its disk.", "store")
	storeSizeMetric       = describeMetric("store_size_bytes", "The size of its disk.", "store")
	storeFsyncMetric      = describeMetric("store_fsync_seconds", "How long the fsyncs of its log take.", "store")
	replicasMetric        = describeMetric("replicas", "The store's replicas of queues, by whether they have timers running.", "store", "state")
	damagedMetric         = describeMetric("replicas_damaged", "Those of the replicas that have lost or damaged data, and wait to be refilled.", "store")
	scrubbedMetric        = describeMetric("store_scrubbed_timestamp_seconds", "When the store was last checked in full, or 0 if it never was.", "store")
	scrubOverdueMetric    = describeMetric("store_scrub_overdue", "1 if its next full check is more than --scrub-interval late.", "store")
	differingMetric       = describeMetric("replicas_differing", "Those of the replicas whose last comparison found different contents in the group.", "store")
	rolledBackMetric      = describeMetric("replicas_rolled_back", "Those of the damaged replicas that are from before a rollback of the store.", "store")
	quarantinedMetric     = describeMetric("quarantined_copies", "The copies that the store keeps in quarantine.", "store")
)

// storeLabel is a path as a label, which must be valid UTF-8.
func storeLabel(path string) string { return display.Text(path) }

// storeMetrics reads a store through one goroutine, which is all that a stalled disk can hold up.
type storeMetrics struct {
	node     *Node
	disk     *disk
	requests chan chan storeReading
}

type storeReading struct {
	replicas *api.StoreStatus
	usage    store.Usage
	err      error
}

func watchStore(ctx context.Context, n *Node, d *disk) storeMetrics {
	m := storeMetrics{n, d, make(chan chan storeReading)}
	host := d.host
	d.tasks.Go(func() {
		for host != nil {
			select {
			case <-ctx.Done():
				return
			case reply := <-m.requests:
				replicas, loopErr := look(ctx, host, multiraft.Editor.Count)
				usage, err := d.Usage()
				reply <- storeReading{replicas, usage, errors.Join(loopErr, err)}
			}
		}
	})
	return m
}

func (m storeMetrics) read() storeReading {
	reply, timeout := make(chan storeReading, 1), time.After(scrapeTimeout)
	for requests := m.requests; m.disk.Failure() == nil; {
		select {
		case requests <- reply:
			requests = nil
		case reading := <-reply:
			return reading
		case <-timeout:
			return storeReading{err: context.DeadlineExceeded}
		}
	}
	return storeReading{err: m.disk.Failure()}
}

func (storeMetrics) Describe(chan<- *prometheus.Desc) {}

func (m storeMetrics) Collect(out chan<- prometheus.Metric) {
	s, label, reading := samples(out), storeLabel(m.disk.Dir()), m.read()
	s.gauge(storeFailedMetric, monitor.Flag(m.disk.Failure() != nil), label)
	s.gauge(storeFullMetric, monitor.Flag(m.disk.full.Load()), label)
	s.gauge(storeResponsiveMetric, monitor.Flag(reading.err == nil), label)
	s.gauge(scrubbedMetric, float64(m.disk.scrubbedMs.Load())/1000, label)
	s.gauge(scrubOverdueMetric, monitor.Flag(m.node.isScrubOverdue(m.disk)), label)
	s.gauge(differingMetric, float64(m.disk.differingCount.Load()), label)
	if reading.err != nil {
		return
	}
	replicas, usage := reading.replicas, reading.usage
	s.gauge(replicasMetric, float64(replicas.Awake), label, "awake")
	s.gauge(replicasMetric, float64(replicas.Replicas)-float64(replicas.Awake), label, "asleep")
	s.gauge(damagedMetric, float64(replicas.Replicas-replicas.Intact), label)
	s.gauge(rolledBackMetric, float64(replicas.RolledBackReplicas), label)
	s.gauge(quarantinedMetric, float64(usage.Quarantined), label)
	s.gauge(storeUsedMetric, float64(usage.UsedBytes), label)
	s.gauge(storeFreeMetric, float64(usage.FreeBytes), label)
	s.gauge(storeSizeMetric, float64(usage.SizeBytes), label)
	s <- fsyncTimes(usage.Fsyncs, label)
}

// fsyncTimes turns Pebble's hundred buckets of nanoseconds into a few of seconds, each at least twice the last.
func fsyncTimes(fsyncs prometheus.Histogram, label string) prometheus.Metric {
	var read model.Metric
	if err := fsyncs.Write(&read); err != nil {
		return prometheus.NewInvalidMetric(storeFsyncMetric, err)
	}
	seconds := func(nanoseconds float64) float64 { return math.Round(nanoseconds/1e3) / 1e6 }
	histogram, buckets, last := read.GetHistogram(), map[float64]uint64{}, 0.0
	for _, bucket := range histogram.GetBucket() {
		if bound := bucket.GetUpperBound(); bound > 0 && bound >= 2*last {
			buckets[seconds(bound)], last = bucket.GetCumulativeCount(), bound
		}
	}
	return prometheus.MustNewConstHistogram(storeFsyncMetric, histogram.GetSampleCount(), seconds(histogram.GetSampleSum()), buckets, label)
}
