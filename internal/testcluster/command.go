package testcluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/process"
)

// Patience bounds every command and every wait. Only a failing test takes this long.
const Patience = 90 * time.Second

// Result is how a command ended.
type Result struct {
	Args []string
	// Status is the exit status, or -1 if a signal ended it.
	Status         int
	Stdout, Stderr string
	Took           time.Duration
}

func (r Result) String() string {
	return fmt.Sprintf("%q exited %d after %s\nstdout:\n%s\nstderr:\n%s", r.Args, r.Status, r.Took, r.Stdout, r.Stderr)
}

// Decode requires standard output to be one JSON document, and returns it.
func Decode[Document any](t testing.TB, result Result) (document Document) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &document), result.String())
	return document
}

// Command is a program that is running, with no terminal. It is killed when its test ends.
type Command struct {
	*process.Process

	t     testing.TB
	spec  process.Spec
	began time.Time
}

// Launch starts a program of this module, with more variables in its environment.
func Launch(t testing.TB, program string, env []string, args ...string) *Command {
	t.Helper()
	dir := t.TempDir()
	spec := process.Spec{Path: Executable(t, program), Args: args, Env: env, Output: filepath.Join(dir, "stdout"), Log: filepath.Join(dir, "stderr")}
	began := time.Now()
	started, err := spec.Start()
	require.NoError(t, err)
	t.Cleanup(started.Kill)
	return &Command{Process: started, t: t, spec: spec, began: began}
}

// SoFar returns what the command has printed. Its Status is not set.
func (c *Command) SoFar() Result {
	stdout, stdoutErr := os.ReadFile(c.spec.Output)
	stderr, stderrErr := os.ReadFile(c.spec.Log)
	require.NoError(c.t, errors.Join(stdoutErr, stderrErr))
	return Result{Args: c.spec.Args, Stdout: string(stdout), Stderr: string(stderr), Took: time.Since(c.began)}
}

// AwaitOutput returns once the command has printed that text, on either stream.
func (c *Command) AwaitOutput(text string) {
	c.t.Helper()
	Await(c.t, func() error {
		running, printed := c.Running(), c.SoFar()
		if strings.Contains(printed.Stdout+printed.Stderr, text) {
			return nil
		}
		require.True(c.t, running, "it never printed %q: %s", text, printed)
		return fmt.Errorf("it has not printed %q: %s", text, printed)
	})
}

// Result waits for the command to end.
func (c *Command) Result() Result {
	c.t.Helper()
	select {
	case <-c.Exited():
	case <-time.After(Patience):
		require.FailNow(c.t, "the command did not end", c.SoFar().String())
	}
	result := c.SoFar()
	result.Status = c.Status()
	return result
}

// Env points a command or a worker at this cluster, its Temporal and its run store.
func (c *Cluster) Env() []string {
	return append([]string{
		"REQUORUM_CLUSTER=" + strings.Join(c.Seeds(), ","),
		c.certsVariable(OperatorName),
		"REQUORUM_RUN_STORE=" + c.RunStore,
		"TEMPORAL_ADDRESS=" + c.temporal.Address.String(),
		"TEMPORAL_NAMESPACE=" + c.Namespace,
	}, c.options.Env...)
}

// Launch starts a requorum command against the cluster, and does not wait for it.
func (c *Cluster) Launch(args ...string) *Command {
	c.t.Helper()
	return Launch(c.t, "requorum", c.Env(), args...)
}

// Run runs a requorum command against the cluster.
func (c *Cluster) Run(args ...string) Result {
	c.t.Helper()
	return c.Launch(args...).Result()
}

// MustRun is Run, and requires exit status 0.
func (c *Cluster) MustRun(args ...string) Result {
	c.t.Helper()
	result := c.Run(args...)
	require.Zero(c.t, result.Status, result.String())
	return result
}
