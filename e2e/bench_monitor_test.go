package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testbrowser"
	"github.com/requorum/requorum/internal/testcluster"
)

// BenchmarkScrapeOf100000Queues times scrapes that make a new look, and those that share one.
func BenchmarkScrapeOf100000Queues(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Zones: []string{"east", "north", "west"}})
	c.MustRun("queues", "create", "--prefix", "orders:", "--count", "100000")
	c.AwaitHealthy()
	address := c.Node("n1").HTTP
	timeScrape := func(unit string) (scraped exposition) {
		began := time.Now()
		scraped = scrapeMetrics(b, address)
		b.ReportMetric(time.Since(began).Seconds()*1000, unit)
		return scraped
	}
	require.Equal(b, 100_000.0, timeScrape("ms/glance")[`requorum_queues{health="healthy"}`])
	timeScrape("ms/shared")

	c.MustRun("policy", "set", "one", "--pattern", "orders:54321", "--target-group-size", "5")
	address = c.Node("n2").HTTP // It has yet to look.
	timeScrape("ms/survey")
	awaitPage(b, address, "/", http.StatusOK, "1 of 100,000 queues degraded")
	showPage(b, testbrowser.Start(b), address, "orders:54321", "page-100000-queues")
}
