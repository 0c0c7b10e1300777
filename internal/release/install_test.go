//go:build install

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func runIn(t *testing.T, dir string, env []string, words ...string) string {
	t.Helper()
	var errs strings.Builder
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, &errs
	printed, err := cmd.Output()
	require.NoError(t, err, "%q printed:\n%s\n%s", words, printed, &errs)
	return string(printed)
}

// It tests the last commit, in a clone that is deleted before anything that was built there is run.
func TestBothWaysToInstallRunTheDemoWithoutTheClone(t *testing.T) {
	const version = "v0.99.0"
	clone, installed, downloads := t.TempDir(), t.TempDir(), t.TempDir()
	runIn(t, "../..", nil, "git", "clone", "--quiet", "--no-tags", ".", clone)
	runIn(t, clone, nil, "git", "tag", "--no-sign", version)
	require.NoError(t, os.WriteFile(filepath.Join(clone, ".git/info/exclude"), []byte("stray.key\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(clone, "deploy/stray.key"), []byte("secret"), 0o600))
	// That flag is Go's default, which a machine may have turned off.
	runIn(t, clone, append(os.Environ(), "GOBIN="+installed, "GOFLAGS=-buildvcs=auto"), "go", "install", "./cmd/...")
	archive := strings.TrimSpace(runIn(t, clone, nil, "go", "run", "./internal/release", "-o", downloads))
	require.NoError(t, os.RemoveAll(clone))

	name := "requorum-" + version + "-" + runtime.GOOS + "-" + runtime.GOARCH
	require.Equal(t, filepath.Join(downloads, name+".tar.gz"), archive)
	runIn(t, downloads, nil, "sha256sum", "--check", archive+".sha256")
	runIn(t, downloads, nil, "tar", "xzf", archive)
	unpacked := filepath.Join(downloads, name)
	for _, path := range []string{
		"LICENSE", "README.md", "docs/install.md", "deploy/prometheus/alerts.yml", "licenses/go/LICENSE", "licenses/go.etcd.io/raft/v3/LICENSE",
		"completions/bash/requorum", "completions/zsh/_requorum", "completions/fish/requorum-local.fish",
	} {
		require.FileExists(t, filepath.Join(unpacked, path))
	}
	require.NoFileExists(t, filepath.Join(unpacked, "deploy/stray.key"))

	for _, bin := range []string{installed, filepath.Join(unpacked, "bin")} {
		home := t.TempDir()
		bare := []string{"HOME=" + home, "TMPDIR=" + home, "PATH="}
		for _, program := range programs {
			require.Equal(t, program+" version "+version+"\n", runIn(t, home, bare, filepath.Join(bin, program), "--version"))
		}
		var result struct{ Recovered, Acknowledged, Missing int }
		require.NoError(t, json.Unmarshal([]byte(runIn(t, home, bare, filepath.Join(bin, "requorum-local"), "demo", "--queues", "50", "--json")), &result))
		require.Positive(t, result.Recovered)
		require.Positive(t, result.Acknowledged)
		require.Zero(t, result.Missing)
	}
}
