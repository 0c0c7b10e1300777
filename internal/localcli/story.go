package localcli

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/localstack"
)

const (
	queuePrefix       = "orders-"
	messagesPerQueue  = 10
	messagesPerSecond = 2000
)

// story is the demo, step by step.
type story struct {
	narrator
	stack   *localstack.Stack
	cluster *client.Client
	queues  int

	book     *ledger.Ledger
	victims  []*localstack.Node
	survivor *redis.Client
	result   demoResult
}

func (s *story) play(ctx context.Context) error {
	s.Sayf("Starting %d nodes, Temporal, its UI and a worker.", len(s.stack.Nodes))
	if err := s.stack.Start(ctx); err != nil {
		return err
	}
	if err := s.create(ctx); err != nil {
		return err
	}
	disconnect := func() { _ = s.survivor.Close() } // Only this ends a command that waits for a quorum.
	defer disconnect()
	defer context.AfterFunc(ctx, disconnect)()
	if err := s.fill(ctx); err != nil {
		return err
	}
	stopLoad := s.book.StartLoad(ctx, localstack.RESPAddresses(s.stack.Nodes), messagesPerSecond)
	defer stopLoad()
	for _, step := range []func(context.Context) error{s.awaitTraffic, s.kill, s.recover, s.awaitTraffic} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	stopLoad()
	return s.check(ctx)
}

func (s *story) create(ctx context.Context) error {
	began := time.Now()
	if status := s.run(ctx, "queues", "create", "--prefix", queuePrefix, "--count", strconv.Itoa(s.queues)); status != cli.ExitDone {
		return errors.New("the queues could not be created")
	}
	s.result.Seconds.Create = time.Since(began).Seconds()
	s.book = ledger.New(cli.NumberedNames(queuePrefix, s.queues)...)

	view, err := s.cluster.Look(ctx, client.SurveyOptions{})
	if err != nil {
		return err
	}
	s.victims = localstack.WorstPair(s.stack.Nodes, view.QueueHealth(""))
	spared := slices.IndexFunc(s.stack.Nodes, func(n *localstack.Node) bool { return !slices.Contains(s.victims, n) })
	s.survivor = ledger.NewClient(s.stack.Nodes[spared].RESP)
	return nil
}

func (s *story) fill(ctx context.Context) error {
	s.Sayf("Publishing %d messages to each queue through go-redis. Publishers and consumers then keep running.", messagesPerQueue)
	if err := s.book.Fill(ctx, s.survivor, messagesPerQueue); err != nil {
		return err
	}
	return s.book.CreateGroups(ctx, s.survivor)
}

// awaitTraffic returns once publishers and consumers are both seen to get on.
func (s *story) awaitTraffic(ctx context.Context) error {
	return localstack.Await(ctx, s.book.Progress(messagesPerSecond/2))
}

func (s *story) kill(ctx context.Context) error {
	s.Sayf("Killing %s and %s with SIGKILL.", s.victims[0].Name, s.victims[1].Name)
	for _, victim := range s.victims {
		victim.Signal(os.Kill)
	}
	if err := localstack.AwaitDown(ctx, s.cluster, len(s.victims)); err != nil {
		return err
	}
	view, err := s.cluster.Look(ctx, client.SurveyOptions{})
	if err != nil {
		return err
	}
	status := view.Status()
	s.result.Stuck, s.result.CatalogLost = status.Queues.Unavailable, status.Catalog.Health == plan.Unavailable
	if s.run(ctx, "status") != cli.ExitFailed {
		return errors.New("status did not report the outage")
	}
	return nil
}

func (s *story) recover(ctx context.Context) error {
	args := []string{"recover", "--dead-nodes", s.victims[0].Name + "," + s.victims[1].Name, "--reason", "demo", "--confirm", "y"}
	if s.result.CatalogLost {
		s.Sayf("The catalog has lost its quorum too, so this recovery cannot be proved and needs consent.")
		args = append(args, "--accept-loss", "--confirm-powered-off")
	} else {
		s.Sayf("Recovering, with no consent to any loss.")
	}
	steps, ctx := errgroup.WithContext(ctx)
	ctx, cancel := context.WithTimeout(ctx, localstack.Patience)
	defer cancel()
	began := time.Now()
	steps.Go(func() error {
		defer func() { s.result.Seconds.Writable = time.Since(began).Seconds() }()
		return s.book.Fill(ctx, s.survivor, 1)
	})
	steps.Go(func() error {
		defer func() { s.result.Seconds.Recover = time.Since(began).Seconds() }()
		if s.run(ctx, args...) != cli.ExitDone {
			return errors.New("the recovery failed")
		}
		return nil
	})
	return steps.Wait()
}

func (s *story) check(ctx context.Context) error {
	s.Sayf("Reading every queue back, and comparing it with the publishers' and consumers' own ledger.")
	catalog, err := s.cluster.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true})
	if err != nil {
		return err
	}
	s.result.Queues = len(catalog.Queues)
	for _, queue := range catalog.Queues {
		s.result.countVerdict(queue.Decision)
	}
	s.result.Report, err = s.book.Check(ctx, s.survivor, ledger.UnprovenOf(catalog.Queues))
	s.result.Acked, s.result.Seconds.Total = s.book.Acked(), time.Since(s.began).Seconds()
	return err
}

// run shows a command and runs it against the demo's stack, as an operator would.
func (s *story) run(ctx context.Context, args ...string) int {
	s.Command(args)
	streams := cli.Streams{In: strings.NewReader(""), Out: s.app.PageStream(), Err: s.app.Err}
	return s.app.Program.Run(ctx, streams, slices.Concat(args, s.stack.Flags())...)
}
