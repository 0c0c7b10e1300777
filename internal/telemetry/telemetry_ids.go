package telemetry

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"net/url"
	"strings"

	"go.opentelemetry.io/otel/trace"
)

type seedsKey struct{}

type seeds struct{ trace, span string }

// WithSeeds has the next span take IDs that depend on the seeds alone, so that every
// process which starts that span agrees on them. The trace's seed counts only for a root.
func WithSeeds(ctx context.Context, traceSeed, spanSeed string) context.Context {
	return context.WithValue(ctx, seedsKey{}, seeds{traceSeed, spanSeed})
}

// seededIDs makes random IDs, except under WithSeeds.
type seededIDs struct{}

func (seededIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	from, seeded := ctx.Value(seedsKey{}).(seeds)
	if !seeded {
		from = seeds{rand.Text(), rand.Text()}
	}
	traceHash, spanHash := sha256.Sum256([]byte(from.trace)), sha256.Sum256([]byte(from.span))
	return trace.TraceID(traceHash[:]), trace.SpanID(spanHash[:])
}

func (ids seededIDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, span := ids.NewIDs(ctx)
	return span
}

// JaegerUI is the URL of Jaeger's web UI, or empty. It is the value of a flag.
type JaegerUI string

// Link is the page of a trace. It is empty unless there are both a UI and a trace.
func (j JaegerUI) Link(traceID string) string {
	if j == "" || traceID == "" {
		return ""
	}
	return string(j) + "/trace/" + url.PathEscape(traceID)
}

// Set refuses credentials, since links go into Temporal's history.
func (j *JaegerUI) Set(text string) error {
	parsed, err := url.Parse(text)
	if text != "" && (err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Host == "" ||
		parsed.User != nil || strings.ContainsAny(text, "?#<>\"' ()")) {
		return errors.New("it must be a URL such as http://jaeger:16686, with no credentials or query")
	}
	*j = JaegerUI(strings.TrimRight(parsed.String(), "/"))
	return nil
}

func (j JaegerUI) String() string { return string(j) }

// Type names the value in a command's help.
func (JaegerUI) Type() string { return "URL" }
