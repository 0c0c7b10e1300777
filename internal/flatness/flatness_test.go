package flatness

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/monitor"
)

const (
	length = 20 * time.Minute
	mib    = 1 << 20
)

var levels = map[Measure]float64{Memory: 200 * mib, Heap: 30 * mib, Goroutines: 80, Descriptors: 50, Disk: 250 * mib}

// series fills up to the levels in five minutes, with a spike each minute, and adds what extra says.
func series(extra func(Measure, time.Duration) float64) *Series {
	s := &Series{Process: "n1"}
	for at := time.Duration(0); at < length; at += 2 * time.Second {
		sample := Sample{At: at, Amounts: map[Measure]float64{}}
		for measure, level := range levels {
			amount := level * min(1, at.Minutes()/5)
			if at%time.Minute < 10*time.Second {
				amount *= 3
			}
			sample.Amounts[measure] = amount + extra(measure, at)
		}
		s.Samples = append(s.Samples, sample)
	}
	return s
}

func nothing(Measure, time.Duration) float64 { return 0 }

func judge(all ...*Series) error {
	_, err := Judge(all, length)
	return err
}

func TestWarmingUpSpikesAndNoiseAreFlat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		noise := rapid.SliceOfN(rapid.Float64Range(-0.04, 0.04), 1, 50).Draw(t, "noise")
		require.NoError(t, judge(series(func(m Measure, at time.Duration) float64 { return levels[m] * noise[int(at.Seconds())%len(noise)] })))
	})
}

func TestALeakOfAnyMeasureFails(t *testing.T) {
	perMinute := map[Measure]float64{Memory: 7 * mib, Heap: 2 * mib, Goroutines: 3, Descriptors: 3, Disk: 13 * mib}
	for _, leaking := range measures {
		err := judge(series(func(m Measure, at time.Duration) float64 {
			if m != leaking {
				return 0
			}
			return perMinute[m] * at.Minutes()
		}))
		require.ErrorContains(t, err, "n1, "+string(leaking)+": it rose")
		require.NotContains(t, err.Error(), "\n", "only one measure leaks")
	}
}

func TestARestartedProcessMayRefillOnlyToTheLevelOfTheSparedOne(t *testing.T) {
	refilled := func(to float64) *Series {
		return series(func(m Measure, at time.Duration) float64 {
			if at < 14*time.Minute {
				return -levels[m] / 2
			}
			return levels[m] * (to - 1)
		})
	}
	killed, bloated := refilled(1), refilled(2)
	require.Error(t, judge(killed))
	killed.Like, bloated.Like = series(nothing), series(nothing)
	require.NoError(t, judge(killed))
	require.Error(t, judge(bloated))
}

func TestWhatWasNotMeasuredIsNotFlat(t *testing.T) {
	silent, partial := series(nothing), series(nothing)
	silent.Samples = silent.Samples[:len(silent.Samples)*7/10]
	require.ErrorContains(t, judge(silent), "too few")
	for _, sample := range partial.Samples {
		delete(sample.Amounts, Goroutines)
	}
	require.EqualError(t, judge(partial), "n1, goroutines: 0 samples are too few to judge")
}

func TestARealLeakIsSeenThroughMetrics(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := monitor.Serve(listener, secure.Web{}, func() error { return nil })
	defer server.Close()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), make([]byte, 1234), 0o600))

	const samples = 100
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	scrapes := 0
	server.Metrics.MustRegister(onScrape(func() {
		for range 3 {
			go func() { <-ctx.Done() }()
		}
		if scrapes++; scrapes > samples {
			stop()
		}
	}))
	s := &Series{Process: "test"}
	s.Watch(ctx, time.Millisecond, "http://"+listener.Addr().String()+"/metrics", dir)
	for i := range s.Samples {
		s.Samples[i].At = length / samples * time.Duration(i) // However unevenly a busy machine took them.
	}
	require.EqualValues(t, 1234, s.Samples[0].Amounts[Disk])
	require.Positive(t, s.Samples[0].Amounts[Heap])
	require.ErrorContains(t, judge(s), "test, goroutines: it rose")
}

func onScrape(do func()) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "scraped"}, func() float64 { do(); return 1 })
}
