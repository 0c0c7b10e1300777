package operate

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/process"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/internal/testneed"
)

// jaeger is a real one. Its URLs are those of its query API and its OTLP receiver.
type jaeger struct {
	t           *testing.T
	query, otlp string
}

func startJaeger(t *testing.T) jaeger {
	path := testneed.Program(t, "jaeger")
	var ports process.Ports
	t.Cleanup(ports.Release)
	at, err := ports.Reserve(3)
	require.NoError(t, err)
	log := filepath.Join(t.TempDir(), "jaeger.log")
	server, err := process.Spec{Path: path, Args: []string{"--config", "testdata/jaeger.yaml"}, Log: log, Env: []string{
		"QUERY_HTTP=" + at[0].String(), "QUERY_GRPC=" + at[1].String(), "OTLP_HTTP=" + at[2].String(),
	}}.Start()
	require.NoError(t, err)
	t.Cleanup(server.Kill)
	testcluster.Await(t, func() error {
		said := process.Tail(log, 4000)
		require.True(t, server.Running(), said)
		if !strings.Contains(said, "Everything is ready") {
			return fmt.Errorf("jaeger is not ready: %s", said)
		}
		return nil
	})
	return jaeger{t, "http://" + at[0].String(), "http://" + at[2].String()}
}

func (j jaeger) env() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + j.otlp, "OTEL_BSP_SCHEDULE_DELAY=100"}
}

type span struct {
	SpanID, OperationName, ProcessID string
	References                       []struct{ SpanID string }
	Tags                             []struct {
		Key   string
		Value json.RawMessage
	}
	// path names the span's ancestors and itself, as "service name > service name". It starts with "?" if one is missing.
	path string
}

func (s span) tag(key string) string {
	for _, tag := range s.Tags {
		if tag.Key == key {
			return string(tag.Value)
		}
	}
	return ""
}

type trace []span

func (j jaeger) fetch(id string) (trace, error) {
	response, err := http.Get(j.query + "/api/traces/" + id)
	require.NoError(j.t, err)
	defer func() { require.NoError(j.t, response.Body.Close()) }()
	var answer struct {
		Data []struct {
			Spans     trace
			Processes map[string]struct{ ServiceName string }
		}
	}
	require.NoError(j.t, json.NewDecoder(response.Body).Decode(&answer))
	if len(answer.Data) != 1 {
		return nil, fmt.Errorf("trace %s: %s", id, response.Status)
	}
	spans := answer.Data[0].Spans
	var pathOf func(id string) string
	pathOf = func(id string) string {
		at := slices.IndexFunc(spans, func(s span) bool { return s.SpanID == id })
		if at < 0 {
			return "?"
		}
		name := answer.Data[0].Processes[spans[at].ProcessID].ServiceName + " " + spans[at].OperationName
		if len(spans[at].References) == 0 {
			return name
		}
		return pathOf(spans[at].References[0].SpanID) + " > " + name
	}
	for i := range spans {
		spans[i].path = pathOf(spans[i].SpanID)
	}
	return spans, nil
}

// await returns the trace once it is one tree under that root, with a span at each of those paths below the root.
func (j jaeger) await(id, root string, paths ...string) (whole trace) {
	j.t.Helper()
	testcluster.Await(j.t, func() (err error) {
		if whole, err = j.fetch(id); err != nil {
			return err
		}
		for _, s := range whole {
			if !strings.HasPrefix(s.path, root) {
				return fmt.Errorf("%q is not under %q", s.path, root)
			}
		}
		for _, path := range paths {
			if !slices.ContainsFunc(whole, func(s span) bool { return s.path == root+" > "+path }) {
				return fmt.Errorf("there is no span %q among %v", path, whole.counts())
			}
		}
		return nil
	})
	return whole
}

func (t trace) named(prefix string) trace {
	return slices.DeleteFunc(slices.Clone(t), func(s span) bool { return !strings.HasPrefix(s.OperationName, prefix) })
}

func (t trace) counts() map[string]int {
	counts := map[string]int{}
	for _, s := range t {
		counts[s.OperationName]++
	}
	return counts
}
