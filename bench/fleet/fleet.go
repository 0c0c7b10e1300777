// Package fleet keeps the processes, ports and certificate of a peer's cluster.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/cenkalti/backoff/v5"

	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/internal/process"
)

// MaxNodes is the founders and two spares.
const MaxNodes = system.Founders + 2

// logTail is how many bytes of its log explain a node's exit.
const logTail = 2000

// Fleet is the nodes of one cluster. It is safe for concurrent use.
type Fleet struct {
	Ports process.Ports
	// TLS is nil if connections are plain.
	TLS *Certificate

	dir       string
	mutex     sync.Mutex
	nodes     system.Node
	processes map[system.Node]*process.Process
}

// New starts nothing yet.
func New(options system.Options) (*Fleet, error) {
	dir, err := filepath.Abs(options.Dir)
	if err != nil {
		return nil, err
	}
	f := &Fleet{dir: dir, nodes: system.Founders, processes: map[system.Node]*process.Process{}}
	if options.TLS {
		f.TLS, err = certify(dir)
	}
	return f, err
}

// Founders lists the nodes that a cluster starts with.
func Founders() []system.Node {
	nodes := make([]system.Node, system.Founders)
	for i := range nodes {
		nodes[i] = system.Node(i)
	}
	return nodes
}

// NextSpare numbers one more node.
func (f *Fleet) NextSpare() (system.Node, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.nodes == MaxNodes {
		return 0, fmt.Errorf("a cluster has at most %d nodes", MaxNodes)
	}
	f.nodes++
	return f.nodes - 1, nil
}

// Path is that of a file in the cluster's folder.
func (f *Fleet) Path(name string) string { return filepath.Join(f.dir, name) }

// NodePath is that of one node's file in the cluster's folder.
func (f *Fleet) NodePath(node system.Node, extension string) string {
	return f.Path(fmt.Sprintf("node%d.%s", node, extension))
}

// Launch writes the node's "conf" file and starts its process.
func (f *Fleet) Launch(node system.Node, config string, spec process.Spec) error {
	if err := os.WriteFile(f.NodePath(node, "conf"), []byte(config), 0o600); err != nil {
		return err
	}
	spec.Log = f.NodePath(node, "log")
	started, err := spec.Start()
	if err != nil {
		return err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.processes[node] = started
	return nil
}

// Await polls until there is no obstacle. It gives up at once if the node exits.
func (f *Fleet) Await(ctx context.Context, node system.Node, obstacle func() error) error {
	return system.Poll(ctx, func() error {
		if !f.process(node).Running() {
			return backoff.Permanent(f.explainExit(node))
		}
		return obstacle()
	})
}

// PID is that of the node's latest process, or 0 if it has had none.
func (f *Fleet) PID(node system.Node) int {
	if started := f.process(node); started != nil {
		return started.PID()
	}
	return 0
}

// Stop sends SIGTERM to all founders at once, and fails unless each exits cleanly.
func (f *Fleet) Stop(ctx context.Context) (err error) {
	for _, node := range Founders() {
		f.process(node).Signal(syscall.SIGTERM)
	}
	for _, node := range Founders() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("stop node %d: %w", node, ctx.Err())
		case <-f.process(node).Exited():
		}
		if f.process(node).Wait() != nil {
			err = errors.Join(err, f.explainExit(node))
		}
	}
	return err
}

// Close kills every node and gives the ports back.
func (f *Fleet) Close() {
	f.mutex.Lock()
	processes := slices.Collect(maps.Values(f.processes))
	f.mutex.Unlock()
	for _, started := range processes {
		started.Kill()
	}
	f.Ports.Release()
}

func (f *Fleet) process(node system.Node) *process.Process {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.processes[node]
}

func (f *Fleet) explainExit(node system.Node) error {
	return fmt.Errorf("node %d ended with %s; its log ends:\n%s", node, f.process(node).Ending(), process.Tail(f.NodePath(node, "log"), logTail))
}
