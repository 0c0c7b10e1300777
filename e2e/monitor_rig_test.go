package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

// fetch returns the status and body of a page. The status is 0 if nothing answers.
func fetch(t testing.TB, address, path string) (status int, body string) {
	t.Helper()
	response, err := (&http.Client{Timeout: testcluster.Patience}).Get("http://" + address + path)
	if err != nil {
		return 0, err.Error()
	}
	content, err := io.ReadAll(response.Body)
	require.NoError(t, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(content)
}

func awaitPage(t testing.TB, address, path string, wanted int, text string) {
	t.Helper()
	testcluster.Await(t, func() error {
		if status, body := fetch(t, address, path); status != wanted || !strings.Contains(body, text) {
			return fmt.Errorf("%s answers %d, not %d with %q:\n%s", path, status, wanted, text, body)
		}
		return nil
	})
}

// exposition is one scrape: the value of each series, as it is written.
type exposition map[string]float64

func scrapeMetrics(t testing.TB, address string) exposition {
	t.Helper()
	status, body := fetch(t, address, "/metrics")
	require.Equal(t, http.StatusOK, status, body)
	values := exposition{}
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, "#") {
			cut := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
			require.NoError(t, err)
			values[line[:cut]] = value
		}
	}
	return values
}

// sum adds up the series of a metric whose labels include all of these, and counts them.
func (e exposition) sum(metric string, labels ...string) (total float64, series int) {
	for written, value := range e {
		name, _, _ := strings.Cut(written, "{")
		fits := name == metric
		for _, label := range labels {
			fits = fits && strings.Contains(written, label)
		}
		if fits {
			total, series = total+value, series+1
		}
	}
	return total, series
}

// awaitMetric returns the first scrape in which a metric is served, and has that sum.
func awaitMetric(t testing.TB, address string, wanted float64, metric string, labels ...string) (scraped exposition) {
	t.Helper()
	testcluster.Await(t, func() error {
		scraped = scrapeMetrics(t, address)
		if total, series := scraped.sum(metric, labels...); series == 0 || total != wanted {
			return fmt.Errorf("%s%v is %v in %d series, not %v", metric, labels, total, series, wanted)
		}
		return nil
	})
	return scraped
}

// awaitSeries returns the first scrape that has all of these values. One scrape reads its metrics at different moments.
func awaitSeries(t testing.TB, address string, wanted exposition) (scraped exposition) {
	t.Helper()
	testcluster.Await(t, func() error {
		scraped = scrapeMetrics(t, address)
		for series, value := range wanted {
			if got, served := scraped[series]; !served || got != value {
				return fmt.Errorf("%s is %v (served: %t), not %v", series, got, served, value)
			}
		}
		return nil
	})
	return scraped
}
