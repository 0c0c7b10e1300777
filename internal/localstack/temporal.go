package localstack

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"go.temporal.io/server/common/authorization"
	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/primitives"
	sqliteschema "go.temporal.io/server/schema/sqlite"
	"go.temporal.io/server/temporal"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/requorum/requorum/internal/process"
	"github.com/requorum/requorum/internal/runstore"
)

const temporalCluster = "requorum-local"

// tuning suits one small server whose runs are short chains of activities.
var tuning = dynamicconfig.StaticClient{
	// By default a shard looks for new tasks 20 times a second, and each step of a run waits for that.
	dynamicconfig.TransferProcessorMaxPollRPS.Key(): 10_000,
	dynamicconfig.TimerProcessorMaxPollRPS.Key():    1_000,
	// With one partition, a task is never forwarded to reach a poller.
	dynamicconfig.MatchingNumTaskqueueReadPartitions.Key():  1,
	dynamicconfig.MatchingNumTaskqueueWritePartitions.Key(): 1,
	// The UI and the command line together list runs more than 10 times a second.
	dynamicconfig.FrontendMaxNamespaceVisibilityRPSPerInstance.Key(): 1_000,
	// Requorum has no use for these system workflows.
	dynamicconfig.TaskQueueScannerEnabled.Key():       false,
	dynamicconfig.HistoryScannerEnabled.Key():         false,
	dynamicconfig.EnableParentClosePolicyWorker.Key(): false,
}

// Temporal is a Temporal server within this process. It can be stopped and started again.
type Temporal struct {
	// Dir holds its SQLite file and its log of errors.
	Dir     string
	Address netip.AddrPort

	server temporal.Server
	ports  process.Ports
}

// Start starts the server, and creates those of the namespaces that it lacks.
func (t *Temporal) Start(namespaces ...string) error {
	if err := checkFree("Temporal", t.Address.String()); err != nil {
		return fmt.Errorf("%w; stop what is there, or choose another address with --temporal", err)
	}
	if err := t.createDatabase(); err != nil {
		return fmt.Errorf("create Temporal's database in %s: %w", t.Dir, err)
	}
	for _, name := range namespaces {
		if err := t.AddNamespace(name); err != nil {
			return err
		}
	}
	server, err := t.newServer()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		t.ports.Release()
		return fmt.Errorf("start Temporal in %s: %w", t.Dir, err)
	}
	t.server = server
	return nil
}

// Stop stops the server, if it runs.
func (t *Temporal) Stop() error {
	if t.server == nil {
		return nil
	}
	defer t.ports.Release()
	server := t.server
	t.server = nil
	return server.Stop()
}

// AddNamespace creates a namespace unless it exists. The server must have been started before.
func (t *Temporal) AddNamespace(name string) error {
	namespace, err := sqliteschema.NewNamespaceConfig(temporalCluster, name, false, nil)
	if err == nil {
		namespace.Detail.Config.Retention = durationpb.New(runstore.DefaultRetention)
		err = sqliteschema.CreateNamespaces(t.database(), namespace)
	}
	if err != nil {
		return fmt.Errorf("create the Temporal namespace %q in %s: %w", name, t.Dir, err)
	}
	return nil
}

// Log is the file to which the server writes its errors.
func (t *Temporal) Log() string { return filepath.Join(t.Dir, "temporal.log") }

func (t *Temporal) file() string { return filepath.Join(t.Dir, "temporal.db") }

// database survives the death of the process whole. A power cut may take its last commits.
func (t *Temporal) database() *config.SQL { return sqliteFile(t.file(), "wal", "normal") }

func sqliteFile(path, journal, synchronous string) *config.SQL {
	return &config.SQL{
		PluginName:        sqliteplugin.PluginName,
		DatabaseName:      (&url.URL{Path: path}).EscapedPath(),
		ConnectAttributes: map[string]string{"mode": "rwc", "journal_mode": journal, "synchronous": synchronous},
	}
}

// createDatabase builds the schema aside, so that an interrupted start leaves no half of one.
func (t *Temporal) createDatabase() error {
	if _, err := os.Stat(t.file()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(t.Dir, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(t.Dir, "draft-*.db")
	if err != nil {
		return err
	}
	err = sqliteschema.SetupSchema(sqliteFile(draft.Name(), "memory", "off"))
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), t.file())
}

func (t *Temporal) newServer() (temporal.Server, error) {
	inner, err := t.ports.Reserve(3)
	if err != nil {
		return nil, err
	}
	settings := t.settings()
	hosts := map[primitives.ServiceName]static.Hosts{}
	for name, address := range map[primitives.ServiceName]netip.AddrPort{
		primitives.FrontendService: t.Address,
		primitives.HistoryService:  inner[0],
		primitives.MatchingService: inner[1],
		primitives.WorkerService:   inner[2],
	} {
		hosts[name] = static.SingleLocalHost(address.String())
		settings.Services[string(name)] = config.Service{RPC: config.RPC{BindOnIP: address.Addr().String(), GRPCPort: int(address.Port())}}
	}
	return temporal.NewServer(
		temporal.WithConfig(settings),
		temporal.ForServices(temporal.DefaultServices),
		temporal.WithStaticHosts(hosts),
		temporal.WithDynamicConfigClient(tuning),
		temporal.WithAuthorizer(authorization.NewNoopAuthorizer()),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		temporal.WithLogger(log.NewZapLogger(log.BuildZapLogger(log.Config{Level: "error", OutputFile: t.Log()}))),
	)
}

func (t *Temporal) settings() *config.Config {
	const store = "sqlite"
	return &config.Config{
		Global: config.Global{Membership: config.Membership{MaxJoinDuration: 10 * time.Second, BroadcastAddress: process.Loopback.String()}},
		Persistence: config.Persistence{
			NumHistoryShards: 1,
			DefaultStore:     store,
			VisibilityStore:  store,
			DataStores:       map[string]config.DataStore{store: {SQL: t.database()}},
		},
		ClusterMetadata: &cluster.Config{
			CurrentClusterName:       temporalCluster,
			MasterClusterName:        temporalCluster,
			FailoverVersionIncrement: 10,
			ClusterInformation: map[string]cluster.ClusterInformation{
				temporalCluster: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: t.Address.String()},
			},
		},
		PublicClient: config.PublicClient{HostPort: t.Address.String()},
		Services:     map[string]config.Service{},
	}
}

// checkFree spares us servers that end the whole process when their address is taken.
func checkFree(server, address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%s cannot start: %w", server, err)
	}
	return listener.Close()
}
