package soak

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/requorum/requorum/internal/flatness"
)

const sampleInterval = 2 * time.Second

// watch samples every node and worker, if the soak is to be flat. Stop judges the samples.
func (s *Soak) watch(ctx context.Context) (stop func() ([]flatness.Trend, error)) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	var all []*flatness.Series
	// The first of its kind is the spared one.
	add := func(first bool, name, url string, paths ...string) {
		series := &flatness.Series{Process: name}
		if !first {
			series.Like = cmp.Or(all[len(all)-1].Like, all[len(all)-1])
		}
		all = append(all, series)
		watching.Go(func() { series.Watch(ctx, sampleInterval, url, paths...) })
	}
	if s.options.Flat {
		for _, n := range s.Nodes {
			add(n == s.sparedNode(), n.Name, n.URL("/metrics"), n.Stores[0], n.Log)
		}
		for _, w := range s.workers {
			add(w == s.sparedWorker(), w.name, "http://"+w.address+"/metrics", w.spec.Log)
		}
	}
	began := time.Now()
	return func() ([]flatness.Trend, error) {
		cancel()
		watching.Wait()
		return flatness.Judge(all, time.Since(began))
	}
}
