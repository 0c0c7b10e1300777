// Package requorum drives Requorum as its users do: through its two programs, and the Redis protocol.
package requorum

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/internal/process"
)

// System is Requorum with default settings, apart from these.
type System struct {
	// Programs is the folder that holds requorum and requorum-local.
	Programs string
	// Nodes, if set, is how many there are at the start.
	Nodes int
	// Delay, if set, holds up all traffic to and from a node's admin address for that long, each way.
	Delay time.Duration
	// MaxConcurrency, if set, is given to surveys and shrinks.
	MaxConcurrency int
}

// Build builds the programs from the repository that this module is in, and returns their folder.
func Build(ctx context.Context) (string, error) {
	root, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/requorum/requorum"))
	if err != nil {
		return "", fmt.Errorf("find the repository (run this in bench/, or give --programs): %w", err)
	}
	repository := strings.TrimSpace(string(root))
	programs := filepath.Join(repository, "bench", "bin")
	_, err = output(exec.CommandContext(ctx, "go", "build", "-C", repository, "-ldflags=-w", "-o", programs+"/", "./cmd/requorum", "./cmd/requorum-local"))
	return programs, err
}

// output returns what a command printed, even if it fails.
func output(command *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", filepath.Base(command.Path), strings.Join(command.Args[1:], " "), err, stderr.Bytes()[max(0, stderr.Len()-logExcerpt):])
	}
	return stdout, err
}

// Name includes the concurrency, if one is set.
func (s System) Name() string {
	if s.MaxConcurrency > 0 {
		return fmt.Sprint("--max-concurrency ", s.MaxConcurrency)
	}
	return results.Subject
}

// Version is what the program says.
func (s System) Version(ctx context.Context) (string, error) {
	printed, err := output(exec.CommandContext(ctx, s.program(), "--version"))
	return strings.TrimSpace(strings.TrimPrefix(string(printed), "requorum version")), err
}

func (s System) program() string { return filepath.Join(s.Programs, "requorum") }

// Start starts the nodes, Temporal and a worker.
func (s System) Start(ctx context.Context, options system.Options) (system.Cluster, error) {
	// The user's own cluster, Temporal and collector must stay out of this.
	if err := process.ClearEnvironment("REQUORUM_", "TEMPORAL_", "OTEL_"); err != nil {
		return nil, err
	}
	c := &cluster{System: s, dir: options.Dir, env: []string{"TEMPORAL_CONFIG_FILE=" + os.DevNull}}
	if err := c.start(ctx, options.TLS); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}
