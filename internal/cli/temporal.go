package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	temporallog "go.temporal.io/sdk/log"

	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/runtrace"
)

const temporalDialTimeout = 3 * time.Second

// TemporalClient is a connection to Temporal that knows where it leads.
type TemporalClient struct {
	temporal.Client
	Address   string
	Namespace string

	ui string
}

// TemporalOption changes how a client connects.
type TemporalOption func(*temporal.Options)

// ConnectTemporal connects with the SDK's own variables and profile, and
// carries the trace into workflows. Workers made from the client trace too.
func (a *App) ConnectTemporal(ctx context.Context, changes ...TemporalOption) (*TemporalClient, error) {
	options, err := a.temporalOptions()
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		change(&options)
	}
	ctx, cancel := context.WithTimeout(ctx, temporalDialTimeout)
	defer cancel()
	connected := &TemporalClient{Address: options.HostPort, Namespace: options.Namespace, ui: a.TemporalUI}
	if connected.Client, err = temporal.DialContext(ctx, options); err != nil {
		local := []string{"requorum-local", "up", "--nodes", "0", "--cluster", strings.Join(a.Cluster, ",")}
		if a.Certs != "" {
			local = append(local, "--certs", a.Certs)
		}
		return nil, fmt.Errorf("cannot reach Temporal at %s: %w\n"+
			"Start it, or name it with --temporal or TEMPORAL_ADDRESS. Queues are served without it.\n"+
			"With no Temporal to hand, this runs one, and a worker, for your cluster:\n  %s",
			options.HostPort, err, display.Command(local...))
	}
	return connected, nil
}

func (a *App) temporalOptions() (temporal.Options, error) {
	options, err := envconfig.LoadDefaultClientOptions()
	if broken, is := errors.AsType[toml.ParseError](err); is { // Its own words may quote an API key.
		return options, Usagef("Temporal's settings: line %d of temporal.toml (or TEMPORAL_CONFIG_FILE) is not valid TOML", broken.Position.Line)
	} else if err != nil {
		return options, Usagef("Temporal's settings: %w", err)
	}
	if options.HostPort == "" || a.root.PersistentFlags().Changed("temporal") {
		options.HostPort = a.Temporal
	}
	options.Namespace = cmp.Or(options.Namespace, temporal.DefaultNamespace)
	options.Logger = temporallog.NewStructuredLogger(slog.New(slog.NewTextHandler(a.Err, &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: runtrace.RenameIDs})))
	tracing, err := runtrace.NewInterceptor(a.JaegerUI, a.Log)
	if err != nil {
		return options, err
	}
	options.Interceptors = append(options.Interceptors, tracing)
	return options, nil
}

// traceLink prefers this command's setting to the link that a worker has made.
func (a *App) traceLink(traceID, workers string) string {
	return cmp.Or(a.JaegerUI.Link(traceID), workers)
}

// Link is the page of a workflow's latest run in Temporal's web UI.
func (c *TemporalClient) Link(workflowID string) string {
	return fmt.Sprintf("%s/namespaces/%s/workflows/%s", strings.TrimSuffix(c.ui, "/"), url.PathEscape(c.Namespace), url.PathEscape(workflowID))
}
