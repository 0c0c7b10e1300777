//go:build deploy

// Package deploy checks the files in deploy/ with their own validators, and runs what they describe as plain processes.
package deploy

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/internal/testneed"
)

const repository = "../.."

func TestMain(m *testing.M) { os.Exit(testcluster.Main(m)) }

func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		testneed.Program(t, program)
	}
}

// execute runs a program to its end, with more variables in its environment.
func execute(t *testing.T, env []string, command ...string) testcluster.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*testcluster.Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err)
	}
	return testcluster.Result{Args: command, Status: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

func succeed(t *testing.T, result testcluster.Result) testcluster.Result {
	t.Helper()
	require.Zero(t, result.Status, result.String())
	return result
}

func failure(result testcluster.Result) error {
	if result.Status != 0 {
		return errors.New(result.String())
	}
	return nil
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// replace requires the old text to be there.
func replace(t *testing.T, text, old, replacement string) string {
	t.Helper()
	require.Contains(t, text, old)
	return strings.Replace(text, old, replacement, 1)
}

// copyDeploy returns a copy of deploy/ that a test may change. Any secrets of the developer's are left out.
func copyDeploy(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "deploy")
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(repository, "deploy"))))
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "kubernetes", "secrets")))
	return dir
}
