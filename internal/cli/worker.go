package cli

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/redisaccess"
	"github.com/requorum/requorum/internal/runstore"
	"github.com/requorum/requorum/internal/workerwatch"
	"github.com/requorum/requorum/worker"
)

func (a *App) workerCommand() *cobra.Command {
	var runStore RunStore
	var http door
	cmd := &cobra.Command{
		Use:   "worker",
		Short: "Run the workflows that repair the cluster",
		Long: "Run the workflows that repair the cluster in --cluster, until SIGTERM or Ctrl-C. Several workers\n" +
			"may run at once if they share a run store. Each cluster needs its own Temporal namespace.",
		Example:     "  requorum worker --cluster 10.0.0.1:7401 --temporal temporal:7233 --run-store redis://redis:6379",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{ServiceAnnotation: "requorum-worker"},
		RunE:        func(cmd *cobra.Command, _ []string) error { return a.runWorker(cmd.Context(), runStore, &http) },
	}
	a.AddRunStoreFlags(cmd.Flags(), &runStore, "redis://127.0.0.1:6379")
	a.addDoorFlags(cmd.Flags(), &http, "worker", "http", "`address` for /livez, /readyz and /metrics")
	a.AddInsecureFlag(cmd.Flags())
	return cmd
}

func (a *App) runWorker(ctx context.Context, runStore RunStore, http *door) (err error) {
	identity, err := a.loadIdentity(ctx, secure.Purpose{Role: secure.Operator}, a.Log)
	if err != nil {
		return err
	}
	run, instruments := worker.Run, []TemporalOption{}
	if http.address != "" {
		watch, err := a.watchWorker(ctx, http, identity)
		if err != nil {
			return err
		}
		defer watch.Close()
		run, instruments = watch.Run, append(instruments, watch.Instrument)
	}
	cluster := a.newClient(identity)
	defer func() { err = errors.Join(err, cluster.Close()) }()
	store, err := runstore.Open(ctx, runStore.Location, runstore.DefaultRetention,
		func(options *redis.Options) error { return runStore.Apply(ctx, options, a.Log) })
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	temporal, err := a.ConnectTemporal(ctx, instruments...)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer temporal.Close()
	return run(ctx, worker.Config{Temporal: temporal.Client, Namespace: temporal.Namespace, Cluster: cluster, RunStore: store, Log: a.Log})
}

func (a *App) watchWorker(ctx context.Context, http *door, identity *secure.Identity) (*workerwatch.Watch, error) {
	if err := CheckAddress(http.flag, http.address); err != nil {
		return nil, err
	}
	listener, web, err := a.listenHTTP(ctx, http, identity)
	if err != nil {
		return nil, err
	}
	return workerwatch.Serve(listener, web, Version(), identity)
}

// unlessStopped drops the error of a service that was told to stop while it started.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// RunStore is where a worker keeps surveys and plans.
type RunStore struct {
	Location string
	redisaccess.Files
}

// AddRunStoreFlags adds --run-store and its companions, for a command that runs a worker.
func (a *App) AddRunStoreFlags(flags *pflag.FlagSet, store *RunStore, fallback string) {
	flags.StringVar(&store.Location, "run-store", fallback, "where the worker keeps surveys and plans: a redis:// or rediss:// `URL`, or a folder")
	a.Bind(flags.Lookup("run-store"), "run_store", "REQUORUM_RUN_STORE")
	a.addRedisFlags(flags, &store.Files, "run-store", "run_store", "REQUORUM_RUN_STORE")
}
