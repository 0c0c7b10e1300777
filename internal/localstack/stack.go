// Package localstack runs Requorum on one machine: Temporal, its UI and a worker
// within this process, and nodes as child processes.
package localstack

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/founding"
	"github.com/requorum/requorum/internal/process"
	"github.com/requorum/requorum/internal/redisaccess"
)

// Stack is everything that a cluster and its repairs need.
type Stack struct {
	// Program is the running one. It is run again as each node, and within this process as the worker.
	Program cli.Program
	// Dir holds Temporal's data and the logs.
	Dir string
	// Nodes are started, and made a cluster if they are not one. There may be none.
	Nodes []*Node
	// Cluster lists the admin addresses for the worker.
	Cluster       []string
	Temporal, UI  netip.AddrPort
	Namespace     string
	RunStore      string
	RunStoreFiles redisaccess.Files
	// Certs are the worker's, for a cluster with TLS.
	Certs string
	// JaegerUI, unless empty, is where runs link their traces to.
	JaegerUI string

	stops        []func() error
	workerExited chan struct{}
}

// Start returns once all of it runs. Call Stop afterwards, whether or not it fails.
func (s *Stack) Start(ctx context.Context) error {
	if err := s.pinSettings(); err != nil {
		return err
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	s.stops = append(s.stops, s.stopNodes)
	if err := s.startNodes(ctx); err != nil {
		return err
	}
	temporal := &Temporal{Dir: filepath.Join(s.Dir, "temporal"), Address: s.Temporal}
	if err := temporal.Start(s.Namespace); err != nil {
		return err
	}
	s.stops = append(s.stops, temporal.Stop)
	stopUI, err := temporal.ServeUI(ctx, s.UI, s.Namespace)
	if err != nil {
		return err
	}
	s.stops = append(s.stops, func() error { stopUI(); return nil })
	return s.startWorker()
}

// Stop ends whatever was started, and leaves its data.
func (s *Stack) Stop() (err error) {
	for _, stop := range slices.Backward(s.stops) {
		err = errors.Join(err, stop())
	}
	s.stops = nil
	return err
}

// Flags point a command at this stack.
func (s *Stack) Flags() []string {
	flags := []string{"--cluster", strings.Join(s.Cluster, ","), "--temporal", s.Temporal.String(), "--temporal-ui", s.UILink()}
	if s.Certs != "" {
		flags = append(flags, "--certs", s.Certs)
	}
	if s.JaegerUI != "" {
		flags = append(flags, "--jaeger-ui", s.JaegerUI)
	}
	return flags
}

// UILink is the URL of Temporal's UI.
func (s *Stack) UILink() string { return "http://" + s.UI.String() }

// WorkerExited is closed when the worker has ended.
func (s *Stack) WorkerExited() <-chan struct{} { return s.workerExited }

// WorkerLog is the file to which the worker writes.
func (s *Stack) WorkerLog() string { return filepath.Join(s.Dir, "worker.log") }

// pinSettings keeps the credentials of some other Temporal or cluster from
// the nodes, and from the commands that this process runs against its own.
func (s *Stack) pinSettings() error {
	err := process.ClearEnvironment("TEMPORAL_", "REQUORUM_CERTS", "REQUORUM_RESP_PASSWORD", "REQUORUM_HTTP_PASSWORD")
	return errors.Join(err, os.Setenv("TEMPORAL_CONFIG_FILE", os.DevNull), os.Setenv("TEMPORAL_NAMESPACE", s.Namespace))
}

func (s *Stack) startNodes(ctx context.Context) (err error) {
	if len(s.Nodes) == 0 {
		return nil
	}
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	if err := s.checkNodePorts(); err != nil {
		return err
	}
	if err := StartNodes(ctx, executable, s.Nodes...); err != nil {
		return err
	}
	cluster := client.New(AdminAddresses(s.Nodes))
	defer func() { err = errors.Join(err, cluster.Close()) }()
	roll, err := founding.Await(ctx, cluster)
	if err != nil || len(roll.Empty()) == 0 {
		return err
	}
	if err := roll.Check(); err != nil {
		return err
	}
	_, err = roll.Form(ctx, cluster)
	return err
}

// checkNodePorts keeps someone else's nodes from being taken for these.
func (s *Stack) checkNodePorts() error {
	for _, n := range s.Nodes {
		for _, address := range []string{n.Admin, n.RESP, n.HTTP} {
			if err := checkFree("node "+n.Name, address); err != nil {
				return fmt.Errorf("%w; stop what is there, or choose other ports with --first-port", err)
			}
		}
	}
	return nil
}

func (s *Stack) stopNodes() error {
	var stopping errgroup.Group
	for _, n := range s.Nodes {
		if n.Process == nil || !n.Running() {
			continue
		}
		stopping.Go(func() error {
			if err := n.Terminate(); err != nil {
				return fmt.Errorf("node %s did not stop cleanly (%w). Its log ends:\n%s", n.Name, err, process.Tail(n.Log, logExcerpt))
			}
			return nil
		})
	}
	return stopping.Wait()
}

func (s *Stack) startWorker() error {
	if err := os.Setenv("REQUORUM_RUN_STORE", s.RunStore); err != nil { // As a flag, a URL with a password would be refused.
		return err
	}
	args := []string{"worker", "--run-store-certs", s.RunStoreFiles.Certs, "--run-store-password-file", s.RunStoreFiles.Password}
	log, err := process.OpenLog(s.WorkerLog())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background()) // It must end before Temporal does, so only Stop ends it.
	s.workerExited = make(chan struct{})
	var status int
	go func() {
		defer close(s.workerExited)
		status = s.Program.Run(ctx, cli.Streams{Out: log, Err: log}, append(args, s.Flags()...)...)
	}()
	s.stops = append(s.stops, log.Close, func() error {
		cancel()
		<-s.workerExited
		if status != cli.ExitDone {
			return fmt.Errorf("the worker failed. Its log ends:\n%s", process.Tail(s.WorkerLog(), logExcerpt))
		}
		return nil
	})
	return nil
}
