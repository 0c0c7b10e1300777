package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/requorum/requorum/internal/simulation/check"
	"github.com/requorum/requorum/internal/simulation/network"
)

const (
	consumerGroup      = "workers"
	shortClientTimeout = 2 * time.Second
)

// The numbers of the clients that events start. Two clients that run at once must not share one.
const (
	retentionClient = check.MaxClients - 1 - iota
	cordonClient
)

// user is a Redis client that writes down all that it asks and is told. It never retries.
type user struct {
	simulator *simulator
	number    int
	name      network.Host
	random    *rand.Rand
	endpoint  *network.Endpoint
	via       *machine
	redis     *redis.Client
	// consumed is what it may acknowledge, by queue.
	consumed map[string][]check.Entry
	// published is where it may trim, by queue.
	published map[string][]check.Entry
}

func isClient(host network.Host) bool { return strings.HasPrefix(string(host), "client") }

func (s *simulator) newClient(number int) *user {
	name := network.Host(fmt.Sprint("client", number))
	u := &user{simulator: s, number: number, name: name, random: s.fork(), endpoint: s.network.Attach(name, func() {})}
	u.consumed, u.published = map[string][]check.Entry{}, map[string][]check.Entry{}
	u.reconnect(pick(u.random, s.machines...), 15*time.Second)
	return u
}

func (u *user) reconnect(via *machine, timeout time.Duration) {
	if u.redis != nil {
		_ = u.redis.Close() // The connection is being given up anyway.
	}
	u.via, u.redis = via, redis.NewClient(&redis.Options{
		Addr:       string(via.name) + ":" + redisPort,
		Dialer:     func(ctx context.Context, _, address string) (net.Conn, error) { return u.endpoint.Dial(ctx, address) },
		MaxRetries: -1, DialerRetries: 1, DialerRetryTimeout: time.Millisecond, DialTimeout: 300 * time.Millisecond, ReadTimeout: timeout,
		PoolSize: 1, ReadBufferSize: 4096, WriteBufferSize: 4096, Protocol: 2, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
}

// work sends pipelines until the faults end. Its pauses let queues fall asleep.
func (u *user) work() {
	s := u.simulator
	for failed := true; s.faultPhase.Err() == nil; {
		if failed && !oneIn(u.random, 4) || oneIn(u.random, 50) {
			u.reconnect(pick(u.random, s.machines...), pick(u.random, 300*time.Millisecond, 1200*time.Millisecond, 1200*time.Millisecond, 4*time.Second))
		}
		queue := pick(u.random, pick(u.random, s.lasting, s.lasting, s.lasting, s.passing)...)
		var verbs []check.Verb
		for range pick(u.random, 1, 2, 4, 8) {
			verbs = append(verbs, u.chooseVerb(queue))
		}
		failed = u.send(queue, verbs...) != nil
		s.sleepDuringFaults(time.Until(s.lullEnds))
		s.sleepDuringFaults(between(u.random, 0, pick(u.random, 2*time.Millisecond, 20*time.Millisecond, 100*time.Millisecond, 400*time.Millisecond)))
	}
}

// send sends one pipeline, and returns its first error.
func (u *user) send(queue string, verbs ...check.Verb) (err error) {
	ctx, s := context.Background(), u.simulator
	if err := u.redis.Ping(ctx).Err(); err != nil { // A connection that fails leaves no doubt.
		return err
	}
	pipeline := u.redis.Pipeline()
	operations, replies := make([]*check.Operation, len(verbs)), make([]*redis.Cmd, len(verbs))
	for i, verb := range verbs {
		operations[i] = s.history.Begin(queue, verb, check.Entry{})
		for _, command := range u.buildCommands(queue, operations[i]) {
			replies[i] = pipeline.Do(ctx, command...)
		}
	}
	_, _ = pipeline.Exec(ctx) // Each reply has its own error.
	for i, o := range operations {
		outcome, failure := recordReply(o, replies[i])
		if s.history.End(o, outcome); err == nil {
			err = failure
		}
		if o.Verb == check.Consume {
			u.consumed[queue] = append(u.consumed[queue], o.Got...)
			s.delivered[queue] = append(s.delivered[queue], o.Got...)
		}
		if o.Verb == check.Publish && outcome == check.Done {
			u.published[queue] = append(u.published[queue], o.Entry)
		}
		u.logOperation(queue, o, failure)
	}
	check.Pipelined(u.number, operations)
	return err
}

func (u *user) logOperation(queue string, o *check.Operation, failure error) {
	if u.simulator.trace != nil {
		_, _ = fmt.Fprintf(u.simulator, "%s via %s: %s %.200s %v\n", u.name, u.via.name, queue, o, failure)
	}
}

func (s *simulator) createLasting() (err error) {
	u := s.newClient(s.clients)
	for _, queue := range s.lasting {
		err = errors.Join(err, u.redis.XGroupCreateMkStream(context.Background(), queue, consumerGroup, "0").Err())
	}
	return errors.Join(err, u.redis.Close())
}

// readEverything has a healed cluster take a write to each queue, and show it through every node that it has.
func (s *simulator) readEverything(serving []*machine) error {
	u := s.newClient(s.clients)
	for i, queue := range slices.Concat(s.lasting, s.passing) {
		u.reconnect(serving[i%len(serving)], 15*time.Second)
		if err := u.send(queue, check.ReadAll, check.Publish, check.ReadLast); err != nil {
			return fmt.Errorf("the cluster was called healthy, but %s through %s gives: %w", queue, u.via.name, err)
		}
	}
	return nil
}
