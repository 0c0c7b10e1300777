package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

// Every secret of these tests has this in it.
const secretMark = "secret-of-the-test"

const (
	redisPassword = "redis-" + secretMark
	temporalKey   = "temporal-" + secretMark
)

// startTLSRedis starts a Redis that wants a client certificate and a password, and returns a file with that.
func startTLSRedis(t *testing.T, c *testcluster.Cluster) (server *redis.Client, passwordFile string) {
	certs, address := c.Issue("redis", secure.ReadOnly), c.FreeAddress()
	_, port, _ := net.SplitHostPort(address)
	passwordFile = filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(passwordFile, []byte(redisPassword+"\n"), 0o600))
	return startRedisWith(t, &redis.Options{Addr: address, TLSConfig: c.TLS(certs), Password: redisPassword},
		"--port", "0", "--tls-port", port, "--requirepass", redisPassword, "--tls-ca-cert-file", filepath.Join(certs, secure.BundleFile),
		"--tls-cert-file", filepath.Join(certs, secure.CertificateFile), "--tls-key-file", filepath.Join(certs, secure.KeyFile)), passwordFile
}

// guardTemporal puts TLS and an API key in front of the cluster's Temporal, and returns the variables that lead through them.
func guardTemporal(t *testing.T, c *testcluster.Cluster) []string {
	certs := c.Issue("temporal", secure.ReadOnly)
	pair, err := tls.LoadX509KeyPair(filepath.Join(certs, secure.CertificateFile), filepath.Join(certs, secure.KeyFile))
	require.NoError(t, err)
	behind, err := grpc.NewClient(c.TemporalAddress(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	front := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&pair)), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		ctx := stream.Context()
		headers, _ := metadata.FromIncomingContext(ctx)
		if !slices.Contains(headers["authorization"], "Bearer "+temporalKey) {
			return status.Error(codes.Unauthenticated, "wrong API key")
		}
		var request, response api.Empty // Unknown fields are kept, so these carry any message.
		method, _ := grpc.Method(ctx)
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		if err := behind.Invoke(metadata.NewOutgoingContext(ctx, headers), method, &request, &response); err != nil {
			return err
		}
		return stream.SendMsg(&response)
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = front.Serve(listener) }()
	t.Cleanup(func() {
		front.Stop()
		require.NoError(t, behind.Close())
	})
	return []string{
		"TEMPORAL_ADDRESS=" + listener.Addr().String(), "TEMPORAL_API_KEY=" + temporalKey,
		"TEMPORAL_TLS_SERVER_CA_CERT_PATH=" + filepath.Join(certs, secure.BundleFile),
	}
}

// collectTraces returns the variables that export to it, and what has come so far.
func collectTraces(t *testing.T) (env []string, collected func() string) {
	var mutex sync.Mutex
	var bodies []byte
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // A sender may be killed.
		mutex.Lock()
		defer mutex.Unlock()
		bodies = append(bodies, body...)
	}))
	t.Cleanup(collector.Close)
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_BSP_SCHEDULE_DELAY=100"}, func() string {
		mutex.Lock()
		defer mutex.Unlock()
		return string(bodies)
	}
}

func historyOf(ctx context.Context, t *testing.T, c *testcluster.Cluster, runID string) (history string) {
	for events := c.Temporal().GetWorkflowHistory(ctx, runID, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		history += event.String()
	}
	require.NotEmpty(t, history)
	return history
}

// requirePrivate checks all that is in a folder, and that no log there has a secret.
func requirePrivate(t *testing.T, dir string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && path != dir { // A store deletes files as it runs.
			require.Zero(t, info.Mode().Perm()&0o077, "%s is %s", path, info.Mode())
		}
		if filepath.Dir(path) == dir && filepath.Ext(path) == ".log" {
			log, err := os.ReadFile(path)
			require.NotRegexp(t, secretMark+"|PRIVATE KEY", string(log), path)
			return err
		}
		return nil
	}))
}

func TestARecoveryWithEverythingSecuredNamesItsCallerAndLeaksNothing(t *testing.T) {
	t.Parallel()
	tracing, traces := collectTraces(t)
	d := prepareDisaster(t, testcluster.Options{Nodes: 5, Secure: true, Env: tracing})
	store, _ := startTLSRedis(t, d.Cluster)
	env := slices.Concat(d.Env(), guardTemporal(t, d.Cluster))
	run := func(more []string, args ...string) testcluster.Result {
		result := testcluster.Launch(t, "requorum", slices.Concat(env, more), args...).Result()
		require.NotContains(t, result.String(), secretMark)
		return result
	}
	requireFailure(t, run([]string{"TEMPORAL_API_KEY=wrong-" + secretMark}, "runs", "list"), "wrong API key")
	requireFailure(t, run([]string{"TEMPORAL_TLS_SERVER_CA_CERT_PATH="}, "runs", "list"), "unknown authority")
	runStore := []string{fmt.Sprintf("REQUORUM_RUN_STORE=rediss://:%s@%s", redisPassword, store.Options().Addr)}
	requireFailure(t, run(runStore, "worker"), "--run-store-certs")
	certs := d.Certs(testcluster.WorkerName)
	worker := testcluster.Launch(t, "requorum", slices.Concat(env, runStore), "worker", "--certs", certs, "--run-store-certs", certs)
	worker.AwaitOutput("the worker is ready")

	stuck := d.stuck(d.Queues())
	d.Kill("n1", "n2")
	d.MustRun("recover", "make-plan", "--dead-nodes", "n1,n2", "-o", filepath.Join(d.Dir, "plan.json"))
	recovery := run(nil, recoverArgs()...)
	require.Zero(t, recovery.Status, "%s\n%s", recovery, worker.SoFar())
	d.requireWhole(stuck)
	require.Positive(t, store.DBSize(t.Context()).Val())
	require.Equal(t, "worker-1 (operator)", d.audit("audit")[0].Caller)
	require.Regexp(t, `Who: .+ \(as claimed\)\nCaller: +worker-1 \(operator\), by its certificate`, d.MustRun("audit").Stdout)
	d.AddNode("")

	d.MustRun("export", "-o", filepath.Join(d.Dir, "export.jsonl"))
	require.NoError(t, worker.Terminate())
	require.Contains(t, traces(), "redis")
	history := historyOf(t.Context(), t, d.Cluster, testcluster.Decode[workflows.Result](t, recovery).RunID)
	require.False(t, strings.Contains(worker.SoFar().String()+traces()+history, secretMark))
	requirePrivate(t, d.Dir)
}

func TestALocalControlPlaneForcesTheCatalogOfASecureCluster(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Secure: true})
	d.Kill("n1", "n2")
	temporal, dir := d.FreeAddress(), filepath.Join(d.Dir, "local")
	up := testcluster.Launch(t, "requorum-local", d.Env(), "up", "--nodes", "0", "--dir", dir, "--temporal", temporal, "--ui", d.FreeAddress())
	up.AwaitOutput("Ctrl-C stops")
	d.recover("--temporal", temporal, "--accept-loss", "--confirm-powered-off")
	audit := d.audit("audit")[0]
	require.True(t, audit.CatalogForced)
	require.Equal(t, "ada (operator)", audit.Caller)
	require.NoError(t, up.Terminate())
	requirePrivate(t, d.Dir)
}

func TestImportFromARedisWithAPrivateCA(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1, Secure: true})
	source, passwordFile := startTLSRedis(t, c)
	redisDo(t, source, "XADD orders 1-1 a b")
	redisDo(t, source, "CONFIG SET tls-auth-clients no")
	address, ca := source.Options().Addr, filepath.Join(c.CA(), secure.BundleFile)
	withPassword := fmt.Sprintf("rediss://:%s@%s", redisPassword, address)
	for remedy, args := range map[string][]string{
		"--from-password-file, or the whole URL in REQUORUM_IMPORT_FROM":    {"import", "--from", withPassword},
		"--run-store-password-file, or the whole URL in REQUORUM_RUN_STORE": {"worker", "--run-store=" + withPassword},
		"a URL goes after --from":       {"import", withPassword},
		"--cluster holds a password":    {"status", "--cluster", withPassword},
		"does not start with rediss://": {"import", "--from", "redis://" + address, "--from-certs", ca},
	} {
		result := c.Run(args...)
		requireWrongUsage(t, result, remedy)
		require.NotContains(t, result.Stdout+result.Stderr, secretMark)
	}
	migrate := []string{"import", "--from", "rediss://" + address, "--from-password-file", passwordFile}
	requireFailure(t, c.Run(migrate...), "unknown authority")
	require.Equal(t, 1, runTransfer(t, c, append(migrate, "--from-certs", ca)...).Entries)
}
