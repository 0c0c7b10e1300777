// Package runner builds the simulator, and runs each seed in a process of its own.
//
//	go test -tags simulation ./internal/simulation/runner -v -run TestSeeds -seeds 1-500
package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/requorum/requorum/internal/mutation"
	"github.com/requorum/requorum/internal/simulation"
)

// A seed takes about a second. One that takes this long is spinning, since it never waits for real.
const seedTimeout = 3 * time.Minute

// smallBlocks scales Pebble's blocks to a seed's data. Otherwise each table
// would be one block, and every flipped bit in it would fail the whole store.
var smallBlocks = []mutation.Edit{{File: "cluster/store/store.go", Old: "32 << 10,", New: "1 << 10,"}}

// Simulator is a built program.
type Simulator struct{ program string }

// Build builds the simulator in dir, with those changes to the module's source.
func Build(ctx context.Context, dir string, changes ...mutation.Edit) (Simulator, error) {
	places, err := exec.CommandContext(ctx, "go", "env", "GOROOT", "GOMOD").Output()
	if err != nil {
		return Simulator{}, fmt.Errorf("go env: %w", err)
	}
	goroot, module, _ := strings.Cut(strings.TrimSpace(string(places)), "\n")
	overlay, err := mutation.Overlay(dir, filepath.Dir(module), slices.Concat(steadyRuntime(goroot), smallBlocks, changes)...)
	if err != nil {
		return Simulator{}, err
	}
	built := Simulator{filepath.Join(dir, "seed")}
	build := exec.CommandContext(ctx, "go", "build", "-overlay", overlay, "-ldflags=-s -w", "-o", built.program, "./internal/simulation/seed")
	build.Dir = filepath.Dir(module)
	if output, err := build.CombinedOutput(); err != nil {
		return Simulator{}, fmt.Errorf("build the simulator: %w\n%s", err, output)
	}
	return built, nil
}

// Run runs one seed, and writes its story to trace unless that is nil. A panic is a violation too.
func (s Simulator) Run(ctx context.Context, seed simulation.Seed, trace io.Writer) simulation.Report {
	ctx, cancel := context.WithTimeout(ctx, seedTimeout)
	defer cancel()
	run := exec.CommandContext(ctx, s.program, fmt.Sprint("-seed=", seed), fmt.Sprint("-trace=", trace != nil))
	run.Env = []string{"GOMAXPROCS=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1", "TZ=UTC"}
	var complaints bytes.Buffer
	if run.Stderr = trace; trace == nil {
		run.Stderr = &complaints
	}
	report := simulation.Report{Seed: seed}
	output, err := run.Output()
	if err == nil {
		err = json.Unmarshal(output, &report)
	}
	if err != nil {
		report.Violations = []string{fmt.Sprintf("crash: %v\n%.3000s", err, complaints.String())}
	}
	return report
}
