package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/planfile"
	"github.com/requorum/requorum/internal/process"
	"github.com/requorum/requorum/internal/runstore"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/worker"
	"github.com/requorum/requorum/workflows"
)

// disaster is a cluster with filled queues, in which n1 and n2 are the ones to die.
type disaster struct {
	*testcluster.Cluster
	t    *testing.T
	book *ledger.Ledger
}

// startDisaster turns reconciliation off, so that whatever gets repaired is the recovery's work.
func startDisaster(t *testing.T, options testcluster.Options) *disaster {
	d := &disaster{Cluster: testcluster.Start(t, options), t: t}
	d.MustRun("reconcile", "set", "enabled=false")
	return d
}

func prepareDisaster(t *testing.T, options testcluster.Options) *disaster {
	d := startDisaster(t, options)
	d.book = d.Fill("q", 30, 3)
	d.AwaitSeated()
	return d
}

// stuck lists the queues that have voters on both n1 and n2.
func (d *disaster) stuck(queues []plan.QueueHealth) (names []string) {
	for _, queue := range queues {
		if slices.Contains(queue.Voters, "n1") && slices.Contains(queue.Voters, "n2") {
			names = append(names, queue.Name)
		}
	}
	require.NotEmpty(d.t, names)
	return names
}

func recoverArgs(more ...string) []string {
	return append([]string{"recover", "--dead-nodes", "n1,n2", "--confirm", "y", "--json"}, more...)
}

func (d *disaster) recover(more ...string) workflows.Result {
	d.t.Helper()
	return testcluster.Decode[workflows.Result](d.t, d.MustRun(recoverArgs(more...)...))
}

func (d *disaster) makePlan(args ...string) (planfile.Plan, string) {
	d.t.Helper()
	path := filepath.Join(d.t.TempDir(), "plan.json")
	return testcluster.Decode[planfile.Plan](d.t, d.MustRun(append([]string{"recover", "make-plan", "--json", "-o", path}, args...)...)), path
}

type waitingRun struct {
	RunID  string `json:"run_id"`
	Digest string
	Status string
	// Progress is what `runs show` gives.
	Progress workflows.Progress
}

// propose starts a recovery, and leaves it waiting for approval.
func (d *disaster) propose() waitingRun {
	d.t.Helper()
	return testcluster.Decode[waitingRun](d.t, d.MustRun("recover", "--dead-nodes", "n1,n2", "--detach", "--json"))
}

type auditedRecovery struct {
	RunID         string `json:"run_id"`
	Who, Reason   string
	Caller        string
	CatalogForced bool `json:"catalog_forced"`
	Verdicts      map[string]int
	Queues        []struct {
		Name    string
		Suspect *struct {
			AfterID string `json:"after_id"`
		}
	}
}

func (d *disaster) audit(args ...string) []auditedRecovery {
	d.t.Helper()
	return testcluster.Decode[struct{ Recoveries []auditedRecovery }](d.t, d.MustRun(append(args, "--json")...)).Recoveries
}

// requireWhole holds the cluster to the ledger, and to having forced exactly those queues, once each.
func (d *disaster) requireWhole(forced []string) {
	d.t.Helper()
	d.MustRun("recover", "verify")
	require.Zero(d.t, d.Check(d.book, "n3").Missing)
	for _, queue := range d.Queues() {
		require.Equal(d.t, slices.Contains(forced, queue.Name), queue.Epoch == 2, "%s is in epoch %d", queue.Name, queue.Epoch)
		require.LessOrEqual(d.t, queue.Epoch, uint32(2))
	}
}

// setAside copies a stopped node's store, and returns what puts the copy back.
func (d *disaster) setAside(store string) (restore func()) {
	kept := filepath.Join(d.t.TempDir(), "store")
	require.NoError(d.t, os.CopyFS(kept, os.DirFS(store)))
	return func() {
		require.NoError(d.t, os.RemoveAll(store))
		require.NoError(d.t, os.Rename(kept, store))
	}
}

// watched is a real cluster that tells of each call once it has taken effect.
type watched struct {
	activities.Cluster
	after func(call string)
}

func (w watched) Survey(ctx context.Context, options client.SurveyOptions) (*plan.Survey, error) {
	defer w.after("survey")
	return w.Cluster.Survey(ctx, options)
}

func (w watched) Fence(ctx context.Context, via api.NodeID, nodes []api.NodeID) error {
	defer w.after("fence")
	return w.Cluster.Fence(ctx, via, nodes)
}

func (w watched) Seal(ctx context.Context, node api.NodeID, request *api.SealRequest) ([]*api.Report, error) {
	defer w.after("seal")
	return w.Cluster.Seal(ctx, node, request)
}

func (w watched) ForceCatalog(ctx context.Context, node api.NodeID, request *api.ForceCatalogRequest) error {
	defer w.after("force catalog")
	return w.Cluster.ForceCatalog(ctx, node, request)
}

func (w watched) ChangeMembers(ctx context.Context, via api.NodeID, changes []*api.Change, wait time.Duration) ([]*api.ChangeResult, error) {
	defer w.after("change")
	return w.Cluster.ChangeMembers(ctx, via, changes, wait)
}

func (w watched) Commit(ctx context.Context, command *api.Command) (*api.CommandResult, error) {
	defer w.after(commandName(command))
	return w.Cluster.Commit(ctx, command)
}

func (w watched) CommitOn(ctx context.Context, node api.NodeID, command *api.Command) (*api.CommandResult, error) {
	defer w.after(commandName(command))
	return w.Cluster.CommitOn(ctx, node, command)
}

func commandName(command *api.Command) string {
	message := command.ProtoReflect()
	return string(message.WhichOneof(message.Descriptor().Oneofs().Get(0)).Name())
}

func runWatchedWorker(ctx context.Context, connection temporal.Client, cluster activities.Cluster, namespace, folder, call string, act func()) error {
	store, err := runstore.Open(ctx, folder, runstore.DefaultRetention)
	if err != nil {
		return err
	}
	once := sync.OnceFunc(act)
	after := func(made string) {
		if made == call {
			once()
		}
	}
	return worker.Run(ctx, worker.Config{Temporal: connection, Namespace: namespace, Cluster: watched{cluster, after}, RunStore: store, Log: slog.New(slog.DiscardHandler)})
}

// holdWorker starts a worker that stops in its tracks after its first such call, until it is released.
func (d *disaster) holdWorker(call string) (awaitHeld, release func()) {
	held, released, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	connection, admin := d.Temporal(), d.Admin()
	go func() {
		ended <- runWatchedWorker(d.t.Context(), connection, admin, d.Namespace, d.RunStore, call, func() {
			close(held)
			<-released
		})
	}()
	release = sync.OnceFunc(func() { close(released) })
	d.t.Cleanup(func() {
		release()
		require.NoError(d.t, <-ended)
	})
	return func() { d.await(held, "the worker never made the call "+call) }, release
}

func (d *disaster) await(done <-chan struct{}, failure string) {
	d.t.Helper()
	select {
	case <-done:
	case <-time.After(testcluster.Patience):
		require.FailNow(d.t, failure)
	}
}

// dieAfter makes this test binary a worker, which kills itself after the call that the variable names.
const dieAfter = "DOOMED_WORKER_DIES_AFTER"

const doomedIsReady = "ready for SIGUSR1"

func init() {
	call := os.Getenv(dieAfter)
	if call == "" {
		return
	}
	connection, err := temporal.Dial(temporal.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS"), Namespace: os.Getenv("TEMPORAL_NAMESPACE")})
	if err == nil {
		release := make(chan os.Signal, 1)
		signal.Notify(release, syscall.SIGUSR1)
		fmt.Println(doomedIsReady)
		<-release
		cluster := client.New(strings.Split(os.Getenv("REQUORUM_CLUSTER"), ","))
		err = runWatchedWorker(context.Background(), connection, cluster, os.Getenv("TEMPORAL_NAMESPACE"), os.Getenv("REQUORUM_RUN_STORE"), call, func() {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		})
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// readyDoomedWorker starts a worker process, which takes no work until run is called. That returns once it has died
// of SIGKILL just after that call. Ready the first before its command, which would give up on a worker that is slow to start.
func (d *disaster) readyDoomedWorker(call string) (run func()) {
	d.t.Helper()
	log := filepath.Join(d.t.TempDir(), "doomed.log")
	doomed, err := process.Spec{Path: os.Args[0], Env: append(d.Env(), dieAfter+"="+call), Log: log}.Start()
	require.NoError(d.t, err)
	d.t.Cleanup(doomed.Kill)
	require.Eventually(d.t, func() bool { return strings.Contains(process.Tail(log, 1024), doomedIsReady) }, time.Minute, 10*time.Millisecond)
	return func() {
		doomed.Signal(syscall.SIGUSR1)
		d.await(doomed.Exited(), "the worker never made the call "+call)
		require.ErrorContains(d.t, doomed.Wait(), "killed")
	}
}

// runID reads the ID that a command has printed as it started its run.
func runID(command *testcluster.Command) string {
	command.AwaitOutput("/workflows/")
	return strings.Fields(command.SoFar().Stderr)[1]
}
