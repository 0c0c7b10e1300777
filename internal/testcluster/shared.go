package testcluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	redislogging "github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/process"
)

// shared is what all the tests of one binary have in common. Each part is made on first use.
var shared struct {
	dir string
	// race builds requorum with the race detector. REQUORUM_TEST_RACE=true sets it.
	race bool

	builds map[string]func() error

	temporalMutex sync.Mutex
	ports         process.Ports
	temporal      *localstack.Temporal
	namespaces    int
}

// Main runs a package's tests. Call it from TestMain, and exit with its result.
func Main(m *testing.M) int {
	var err error
	if shared.dir, err = os.MkdirTemp("", "requorum-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	shared.builds = map[string]func() error{}
	for _, program := range []string{"requorum", "requorum-local"} {
		shared.builds[program] = sync.OnceValue(func() error { return build(program, filepath.Join(shared.dir, program)) })
	}
	redislogging.Disable() // It logs the errors that it also returns.
	shared.race = os.Getenv("REQUORUM_TEST_RACE") == "true"
	isolateEnvironment()
	status := m.Run()
	if shared.temporal != nil {
		err = shared.temporal.Stop()
	}
	if err = errors.Join(err, races(), os.RemoveAll(shared.dir)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return status
}

// isolateEnvironment keeps a developer's own cluster, Temporal and collector out of the tests.
func isolateEnvironment() {
	_ = process.ClearEnvironment("REQUORUM_", "TEMPORAL_", "OTEL_") // It cannot fail for names that are set.
	_ = os.Setenv("TEMPORAL_CONFIG_FILE", os.DevNull)
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+filepath.Join(shared.dir, "race"))
}

// races returns what the race detector found in any process, even one that was killed.
func races() error {
	reports, err := filepath.Glob(filepath.Join(shared.dir, "race.*"))
	for _, report := range reports {
		err = errors.Join(err, errors.New(process.Tail(report, logExcerpt)))
	}
	return err
}

// Executable builds a program of this module, such as "requorum", once, and returns its path.
func Executable(t testing.TB, program string) string {
	t.Helper()
	require.Contains(t, shared.builds, program, "TestMain must call testcluster.Main")
	require.NoError(t, shared.builds[program]())
	return filepath.Join(shared.dir, program)
}

func build(program, path string) error {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("find the module: %w", err)
	}
	// Without debugging information it links sooner. Stack traces stay whole.
	race := fmt.Sprint("-race=", shared.race && program == "requorum")
	compile := exec.Command("go", "build", race, "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./cmd/"+program)
	compile.Dir = filepath.Dir(strings.TrimSpace(string(module)))
	if output, err := compile.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", program, err, output)
	}
	return touchSources(compile.Dir)
}

// touchSources looks at every Go file, so that go test does not reuse a result after one has changed.
func touchSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return filepath.SkipDir
		case filepath.Ext(path) == ".go":
			_, err = os.Stat(path)
		}
		return err
	})
}

// sharedTemporal returns the common server, and a new namespace on it.
func sharedTemporal(t testing.TB) (*localstack.Temporal, string) {
	shared.temporalMutex.Lock()
	defer shared.temporalMutex.Unlock()
	if shared.temporal == nil {
		addresses, err := shared.ports.Reserve(1)
		require.NoError(t, err)
		server := &localstack.Temporal{Dir: filepath.Join(shared.dir, "temporal"), Address: addresses[0]}
		require.NoError(t, server.Start())
		shared.temporal = server
	}
	shared.namespaces++
	namespace := fmt.Sprint("test-", shared.namespaces)
	require.NoError(t, shared.temporal.AddNamespace(namespace))
	return shared.temporal, namespace
}
