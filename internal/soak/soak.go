// Package soak runs five nodes, two workers, Temporal and a run store as processes of their own,
// puts them through seeded faults under load, and judges them from outside.
package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/flatness"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/localstack"
)

const (
	queuePrefix = "orders-"
	// flatPadding has the stores reach their steady size within minutes, and makes a leak of entries large.
	flatPadding = 4 << 10
)

// Options shape a soak.
type Options struct {
	// Dir is an empty folder for all data and logs.
	Dir  string
	Seed uint32
	// Duration is how long faults go on for, at least.
	Duration time.Duration
	// Rate is in messages a second, over all the queues.
	Queues, Rate int
	// Flat makes the load a steady state, and requires what nodes and workers use to stay level.
	Flat bool
}

// Narrator is told what a soak does.
type Narrator interface {
	Sayf(format string, values ...any)
	Command(args []string)
	Quote(output string)
}

// Result is what a soak observed.
type Result struct {
	Passed   bool     `json:"passed"`
	Failures []string `json:"failures"`
	Seed     uint32   `json:"seed"`
	// RunStore is "redis" or "folder".
	RunStore string        `json:"run_store"`
	Seconds  float64       `json:"seconds"`
	Faults   map[Fault]int `json:"faults"`

	Commands int `json:"commands"`
	// SlowestCommand is in seconds. Repeated describes the commands that failed, and were run again.
	SlowestCommand float64  `json:"slowest_command"`
	Repeated       []string `json:"repeated"`

	// Lossless and Unproven count the verdicts of all recoveries.
	Lossless int `json:"lossless"`
	Unproven int `json:"unproven"`
	// Report is nil if the soak stopped before it could read the queues back.
	*ledger.Report
	Acked  int              `json:"acked"`
	Trends []flatness.Trend `json:"trends,omitempty"`
}

// Soak is one run, and its processes.
type Soak struct {
	rig
	options Options
	Narrator

	random *rand.Rand
	book   *ledger.Ledger
	// mishaps have yet to strike a run in this round.
	mishaps []mishap
	// decided is the epoch of each queue's last recovery that has been counted.
	decided map[api.GroupID]api.Epoch
	result  Result
}

// New starts nothing. The running program must have the commands of requorum-local.
func New(options Options, narrator Narrator) *Soak {
	return &Soak{
		rig: rig{dir: options.Dir}, options: options, Narrator: narrator,
		random: rand.New(rand.NewPCG(uint64(options.Seed), 0)), decided: map[api.GroupID]api.Epoch{},
		book:   ledger.New(cli.NumberedNames(queuePrefix, options.Queues)...),
		result: Result{Seed: options.Seed, Failures: []string{}, Faults: map[Fault]int{}, Repeated: []string{}},
	}
}

// Run runs the soak, and leaves its processes up until Close.
func (s *Soak) Run(ctx context.Context) Result {
	began := time.Now()
	s.fail(s.play(ctx))
	s.fail(s.crashes())
	s.result.Passed, s.result.Seconds = len(s.result.Failures) == 0, time.Since(began).Seconds()
	return s.result
}

func (s *Soak) fail(err error) {
	if err != nil {
		s.result.Failures = append(s.result.Failures, err.Error())
	}
}

func (s *Soak) play(ctx context.Context) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	s.Sayf("Publishers and consumers now run through all the nodes, at %d messages a second, and write down what they are told.", s.options.Rate)
	stopLoad := s.book.StartLoad(ctx, localstack.RESPAddresses(s.Nodes), s.options.Rate)
	defer stopLoad()
	stopWatching := s.watch(ctx)
	err := s.inflict(ctx)
	trends, rises := stopWatching()
	if err != nil {
		return err
	}
	s.result.Trends = trends
	s.fail(rises)
	stopLoad()
	return s.conclude(ctx)
}

func (s *Soak) prepare(ctx context.Context) error {
	if err := s.lay(); err != nil {
		return err
	}
	s.Sayf("Starting %d nodes, %d workers and Temporal in %s. The seed is %d.", len(s.Nodes), len(s.workers), s.dir, s.options.Seed)
	if s.result.RunStore = "redis"; s.redis != nil {
		s.Quote("The run store is Redis: " + s.redis.spec.Path)
	} else {
		s.result.RunStore = "folder"
		s.Quote("The run store is a folder, since redis-server is not on PATH.")
	}
	if s.network == nil {
		s.Quote("There will be no partitions, which need Linux.")
	}
	if err := s.revive(ctx); err != nil {
		return err
	}
	commands := [][]string{{"init"}}
	if s.options.Flat {
		s.book.DropsAcked, s.book.Padding = true, flatPadding
		commands = append(commands, []string{"policy", "set", "drill", "--pattern", "*", "--kind", "queue"})
	}
	for _, args := range append(commands, []string{"queues", "create", "--prefix", queuePrefix, "--count", strconv.Itoa(s.options.Queues)}) {
		if _, err := s.expect(ctx, cli.ExitDone, args...); err != nil {
			return err
		}
	}
	return s.connect(ctx, func(client *redis.Client) error { return s.book.CreateGroups(ctx, client) })
}

// inflict plays rounds of all the episodes. The first is always whole.
func (s *Soak) inflict(ctx context.Context) error {
	end := time.Now().Add(s.options.Duration)
	for round := 0; ; round++ {
		episodes := shuffled(s.random, s.episodes())
		s.mishaps = shuffled(s.random, s.allMishaps())
		for i := 0; i < len(episodes) || len(s.mishaps) > 0; i++ {
			if err := errors.Join(s.settle(ctx), s.crashes()); err != nil || round > 0 && time.Now().After(end) {
				return err
			}
			episode := s.disaster // For mishaps that came too late for their runs.
			if i < len(episodes) {
				episode = episodes[i]
			} else if i > len(episodes)+attempts {
				return errors.New("runs keep ending before a fault can strike them; give more --queues")
			}
			if err := episode(ctx); err != nil {
				return err
			}
		}
	}
}

// settle returns once the cluster is healthy, and publishers and consumers get on.
func (s *Soak) settle(ctx context.Context) error {
	progress := s.book.Progress(s.options.Rate / 4)
	if err := localstack.Await(ctx, progress); err != nil {
		return err
	}
	return s.awaitHealth(ctx)
}

func (s *Soak) awaitHealth(ctx context.Context) error {
	return localstack.Await(ctx, func() error {
		view, err := s.look(ctx)
		if err != nil {
			return err
		}
		status := view.Status()
		if status.Health != plan.Healthy {
			return fmt.Errorf("the cluster stays %s with every process up: %+v", status.Health, status)
		}
		for _, node := range status.Nodes {
			if !node.Serving {
				return fmt.Errorf("node %s does not serve again", node.Name)
			}
		}
		return nil
	})
}

func (s *Soak) look(ctx context.Context) (*plan.View, error) {
	return s.cluster.Look(ctx, client.SurveyOptions{})
}

func (s *Soak) conclude(ctx context.Context) error {
	s.Sayf("The faults and the load have stopped. Reading every queue back, and comparing it with the ledger.")
	err := s.connect(ctx, func(client *redis.Client) error {
		report, err := s.book.Check(ctx, client, nil)
		if err == nil {
			s.result.Report, s.result.Acked = &report, s.book.Acked()
			s.fail(report.Err())
		}
		return err
	})
	if err := errors.Join(err, s.awaitHealth(ctx)); err != nil {
		return err
	}
	return errors.Join(s.insist(ctx, "status"), s.insist(ctx, "recover", "verify"))
}

// connect lends out a Redis client of the spared node.
func (s *Soak) connect(ctx context.Context, use func(*redis.Client) error) error {
	client := ledger.NewClient(s.sparedNode().RESP)
	disconnect := func() { _ = client.Close() } // Only this ends a command that waits for a quorum.
	defer disconnect()
	defer context.AfterFunc(ctx, disconnect)()
	return use(client)
}

// requireService has every queue take a write.
func (s *Soak) requireService(ctx context.Context) error {
	if err := s.connect(ctx, func(client *redis.Client) error { return s.book.Fill(ctx, client, 1) }); err != nil {
		return fmt.Errorf("every queue should take writes now, but %w", err)
	}
	s.Sayf("Every queue takes writes.")
	return nil
}

func shuffled[Item any](random *rand.Rand, items []Item) []Item {
	mixed := make([]Item, len(items))
	for to, from := range random.Perm(len(items)) {
		mixed[to] = items[from]
	}
	return mixed
}
