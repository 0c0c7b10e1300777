package flatness

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"path/filepath"
	"time"

	"github.com/prometheus/common/expfmt"
)

var metrics = map[Measure]string{
	Memory:      "requorum_process_resident_memory_bytes",
	Heap:        "requorum_go_memstats_heap_inuse_bytes",
	Goroutines:  "requorum_go_goroutines",
	Descriptors: "requorum_process_open_fds",
}

// Watch samples a process at that interval until the context ends: its metrics at
// a URL, and the size of some files and folders. While it does not answer, there are no samples.
func (s *Series) Watch(ctx context.Context, interval time.Duration, url string, paths ...string) {
	began, ticks := time.Now(), time.Tick(interval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if amounts, err := scrape(ctx, url); err == nil {
			amounts[Disk] = float64(size(paths))
			s.Samples = append(s.Samples, Sample{At: time.Since(began), Amounts: amounts})
		}
	}
}

func scrape(ctx context.Context, url string) (map[Measure]float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	families, err := new(expfmt.TextParser).TextToMetricFamilies(response.Body)
	amounts := map[Measure]float64{}
	for measure, name := range metrics {
		for _, metric := range families[name].GetMetric() {
			amounts[measure] = metric.GetGauge().GetValue()
		}
	}
	return amounts, errors.Join(err, response.Body.Close())
}

// size leaves out space that is only set aside, and files that vanish as it looks.
func size(paths []string) (bytes int64) {
	for _, path := range paths {
		_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				bytes += info.Size()
			}
			return nil
		})
	}
	return bytes
}
