//go:build deploy

package deploy

import (
	"debug/buildinfo"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/process"
	"github.com/requorum/requorum/internal/testcluster"
)

type release struct{ version, path string }

// buildReleases builds this source under each tag. The tags go in a repository of the test's own.
func buildReleases(t *testing.T, versions ...string) (releases []release) {
	need(t, "git")
	source, err := filepath.Abs(repository)
	require.NoError(t, err)
	dir := t.TempDir()
	env := []string{"GIT_DIR=" + filepath.Join(dir, "git"), "GIT_WORK_TREE=" + source, "GIT_CONFIG_GLOBAL=/dev/null"}
	git := func(args ...string) {
		succeed(t, execute(t, env, append([]string{"git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...))
	}
	git("init")
	git("add", "--all")
	for _, version := range versions {
		git("commit", "--allow-empty", "--message", version)
		git("tag", version)
		path := filepath.Join(dir, version)
		succeed(t, execute(t, env, "go", "-C", source, "build", "-buildvcs=true", "-ldflags=-s -w", "-o", path, "./cmd/requorum"))
		built, err := buildinfo.ReadFile(path)
		require.NoError(t, err)
		require.Contains(t, built.Main.Version, version) // An edit during the build adds +dirty.
		releases = append(releases, release{built.Main.Version, path})
	}
	return releases
}

// upgrade follows docs/upgrades.md.
type upgrade struct {
	*testcluster.Cluster
	t    *testing.T
	book *ledger.Ledger
}

func (u upgrade) run(with release, args ...string) testcluster.Result {
	return succeed(u.t, execute(u.t, u.Env(), append([]string{with.path}, args...)...))
}

func (u upgrade) startWorker(with release) *process.Process {
	worker, err := process.Spec{Path: with.path, Args: []string{"worker"}, Env: u.Env(), Log: filepath.Join(u.Dir, "worker.log")}.Start()
	require.NoError(u.t, err)
	u.t.Cleanup(worker.Kill)
	return worker
}

// restartNode waits only for the check, and not for the node before it to be ready.
func (u upgrade) restartNode(i int, with release) {
	n, next := u.Nodes[i], u.Nodes[(i+1)%len(u.Nodes)]
	u.run(with, "check", "stop", n.Name, "--wait")
	u.Terminate(n.Name)
	require.NoError(u.t, u.book.Fill(u.t.Context(), u.Redis(next.Name), 2), "every queue must take writes without %s", n.Name)
	require.Equal(u.t, 1, u.Run("check", "stop", next.Name).Status, "%s shares queues with %s", next.Name, n.Name)
	require.NoError(u.t, localstack.StartNodes(u.t.Context(), with.path, n))
}

// replaceWorker has the new worker carry out a run that the old one has planned.
func (u upgrade) replaceWorker(worker *process.Process, older, newer release) {
	waiting := testcluster.Decode[run](u.t, u.run(older, "grow", "--to-size", "4", "--detach", "--json"))
	digest := testcluster.Decode[run](u.t, u.run(newer, "runs", "show", waiting.ID, "--json")).Digest
	u.startWorker(newer)
	require.NoError(u.t, worker.Terminate())
	u.run(newer, "runs", "approve", waiting.ID, "--digest", digest)
	for _, queue := range u.Queues() {
		require.Len(u.t, queue.Voters, 4, queue.Name)
	}
	u.run(newer, "shrink", "--to-target", "--confirm", "y")
}

func (u upgrade) requireVersions(versions ...string) {
	status := u.AwaitStatus(func(status plan.Status) bool { return status.Health == plan.Healthy })
	require.Equal(u.t, versions, status.Versions)
	require.Equal(u.t, len(versions) > 1, status.MixedVersions)
}

func TestRollingUpgradeAndGoingBackUnderLoad(t *testing.T) {
	releases := buildReleases(t, "v0.1.0", "v0.2.0")
	older, newer := releases[0], releases[1]
	u := upgrade{Cluster: testcluster.Start(t, testcluster.Options{Nodes: 5, SkipInit: true}), t: t}
	u.Terminate(u.Names()...)
	require.NoError(t, localstack.StartNodes(t.Context(), older.path, u.Nodes...))
	u.run(older, "init")
	worker := u.startWorker(older)
	u.book = u.Fill("orders.", 50, 5)
	u.requireVersions(older.version)
	stopLoad := u.StartLoad(u.book)

	for i := range u.Nodes {
		u.restartNode(i, newer)
		if i == 1 {
			u.requireVersions(older.version, newer.version)
			require.Contains(t, u.Run("status").Stdout, "Versions are mixed: "+older.version+", "+newer.version+".")
		}
	}
	u.requireVersions(newer.version)
	u.replaceWorker(worker, older, newer)

	for i := range u.Nodes {
		u.restartNode(i, older)
	}
	u.requireVersions(older.version)
	stopLoad()
	u.Check(u.book, "n1")
}
