package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/node"
	"github.com/requorum/requorum/internal/founding"
	"github.com/requorum/requorum/internal/simulation/hardware"
	"github.com/requorum/requorum/internal/simulation/network"
)

const (
	adminPort = "7401"
	redisPort = "6401"
)

// machine is a host that runs one node.
type machine struct {
	simulator *simulator
	name      network.Host
	zone      string
	stores    []string
	disk      *hardware.Disk
	skew      time.Duration
	// process is nil while the machine is off.
	process *process
	// heldOff counts the reasons for it to stay off.
	heldOff int
	// writtenOff is when an operator confirmed that it is off. It stays so until the fault phase is over.
	writtenOff time.Time
	// flipped: its disk has returned something else than was synced, which no node may have noticed yet.
	flipped bool
	// restarts counts those that were meant to cure a failed store.
	restarts int

	// isBeingCopied: a backup of it may yet be restored, so its disk is neither wiped nor corrupted.
	isBeingCopied bool
	// copiedStores were restored or cloned. rolledBack are the replicas that were restored, which must never vote or acknowledge again.
	copiedStores []string
	rolledBack   []api.ReplicaID
	// clone runs a second process with this machine's node ID, and has it as its original. Either may be nil.
	clone, original *machine
}

// process is one start of a node.
type process struct {
	hardware.Processor
	clock    *hardware.Clock
	endpoint *network.Endpoint
	// started is closed when the start has ended, with a node or an error.
	started chan struct{}
	halted  chan struct{}
	node    *node.Node
	err     error
	// mayCacheCorruptBlock: a table was corrupted while it ran, so its block cache may hold the original.
	mayCacheCorruptBlock bool
}

func (m *machine) address() string { return string(m.name) + ":" + adminPort }

func (m *machine) setClockOffset(offset time.Duration) {
	m.skew = offset
	if m.process != nil {
		m.process.clock.Offset = offset
	}
}

// start does nothing to a machine that runs, or must stay off.
func (m *machine) start() {
	owner := cmp.Or(m.original, m)
	if m.process != nil || m.heldOff > 0 || !owner.writtenOff.IsZero() {
		return
	}
	s, p := m.simulator, &process{started: make(chan struct{}), halted: make(chan struct{})}
	// Leases allow for clocks that run within 5% of one another.
	p.clock, p.endpoint, m.process = hardware.NewClock(&p.Processor, 0.98+0.04*s.random.Float64()), s.network.Attach(m.name, p.Awake), p
	p.clock.Offset = m.skew
	config := node.Config{
		Name: string(owner.name), Zone: m.zone, Stores: m.stores, Join: slices.DeleteFunc(s.addresses(), func(a string) bool { return a == owner.address() }),
		Listener: p.endpoint.Listen(adminPort), RESP: p.endpoint.Listen(redisPort),
		Disk: m.disk.Mount(&p.Processor), Clock: p.clock, Dial: p.endpoint.Dial, Random: s.fork().Uint64, ScrubInterval: s.scrubInterval,
		Log: slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{ReplaceAttr: withoutTime})).With("node", m.name),
	}
	s.logf("%s starts", m.name)
	go func() {
		defer close(p.started)
		if p.node, p.err = node.Start(config); p.err != nil {
			s.logf("%s did not start: %v", m.name, p.err)
			return
		}
		go m.stopOnFailure(p, p.node)
	}()
}

// stopOnFailure ends the process if its node gives up, as the node command does.
func (m *machine) stopOnFailure(p *process, running *node.Node) {
	select {
	case <-running.Failed():
	case <-p.halted:
	}
	if m.process != p || running.Failure() == nil {
		return
	}
	m.simulator.logf("%s fails: %v", m.name, running.Failure())
	if len(m.copiedStores) == 0 {
		m.simulator.reportViolation(fmt.Errorf("false clone: %s is the only process of its node, and stopped: %w", m.name, running.Failure()))
	}
	m.stop()
	if m.clone == nil && m.original == nil {
		m.start()
	}
}

func withoutTime(_ []string, attribute slog.Attr) slog.Attr {
	if attribute.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attribute
}

// halt ends the process at once. A power cut also drops or tears what was not synced.
func (m *machine) halt(powerCut bool) {
	p := m.process
	if p == nil {
		return
	}
	survives := 100
	if powerCut {
		survives = pick(m.simulator.random, 0, 0, 50)
	}
	m.simulator.logf("%s halts, and %d%% of what was not synced survives", m.name, survives)
	m.process = nil
	close(p.halted)
	m.disk.Crash(survives)
	p.endpoint.Kill(powerCut)
	p.Resume()
	go func() { _ = p.close() }() // It has no disk or network any more, so this only frees its goroutines.
}

func (p *process) close() error {
	<-p.started
	running := p.node
	if p.node = nil; running == nil {
		return nil
	}
	return running.Close()
}

// stop is SIGTERM.
func (m *machine) stop() {
	if p := m.process; p != nil {
		m.simulator.logf("%s stops: %v", m.name, p.close())
		if m.process == p {
			m.halt(false)
		}
	}
}

// stayOff keeps a machine that has halted off while something happens, and then starts it.
func (m *machine) stayOff(meanwhile func()) {
	m.heldOff++
	meanwhile()
	m.release()
}

func (m *machine) release() {
	m.heldOff--
	m.start()
}

func (s *simulator) addresses() (addresses []string) {
	for _, m := range s.machines {
		addresses = append(addresses, m.address())
	}
	return addresses
}

// machine returns the machine with that name, or the original of the clone with that name.
func (s *simulator) machine(name network.Host) *machine {
	name = network.Host(strings.TrimSuffix(string(name), cloneSuffix))
	return s.machines[slices.IndexFunc(s.machines, func(m *machine) bool { return m.name == name })]
}

// some picks different machines.
func (s *simulator) some(random *rand.Rand, count int) (picked []*machine) {
	for _, i := range random.Perm(len(s.machines))[:count] {
		picked = append(picked, s.machines[i])
	}
	return picked
}

// pickOthers picks count different machines, none of which is excluded.
func (s *simulator) pickOthers(random *rand.Rand, excluded *machine, count int) []*machine {
	return slices.DeleteFunc(s.some(random, count+1), func(m *machine) bool { return m == excluded })[:count]
}

// connect gives an operator's host its way to the cluster.
func (s *simulator) connect(host network.Host) (*client.Client, *network.Endpoint) {
	endpoint := s.network.Attach(host, func() {})
	return client.New(s.addresses(), client.WithDialer(endpoint.Dial)), endpoint
}

// bootstrap starts the machines, and makes them a cluster with the scenario's queues.
func (s *simulator) bootstrap() (err error) {
	for i := range s.nodes {
		m := &machine{simulator: s, name: network.Host(fmt.Sprint("n", i+1)), stores: []string{"/a", "/b"}[:s.storesEach], disk: hardware.NewDisk(s.fork(), s.syncTime)}
		if s.zones > 0 {
			m.zone = fmt.Sprint("zone", i%s.zones)
		}
		s.machines = append(s.machines, m)
	}
	for _, m := range s.machines {
		m.start()
	}
	ctx := context.Background()
	cluster, _ := s.connect("founder")
	defer func() { err = errors.Join(err, cluster.Close()) }()
	roll, err := founding.Await(ctx, cluster)
	if err == nil {
		_, err = roll.Form(ctx, cluster)
	}
	if err == nil {
		_, err = cluster.Probe(ctx)
	}
	for _, command := range s.settings() {
		if err == nil {
			_, err = cluster.Commit(ctx, command)
		}
	}
	if err != nil {
		return err
	}
	return s.createLasting()
}

func newSizePolicy(targetSize int) *api.Policy {
	return &api.Policy{Name: "size", Pattern: "lasting*", TargetGroupSize: uint32(targetSize)}
}

func (s *simulator) settings() []*api.Command {
	reconcile := api.DefaultReconcileSettings()
	reconcile.ReplaceAfterMs = s.replaceAfter.Milliseconds()
	commands := []*api.Command{{Change: &api.Command_Configure{Configure: &api.Configure{Streams: reconcile}}}}
	policies := []*api.Policy{newSizePolicy(s.lastingVoters)}
	policies = append(policies, &api.Policy{Name: workQueue, Pattern: workQueue, Kind: api.Kind_KIND_QUEUE, TargetGroupSize: uint32(s.lastingVoters), Priority: 1})
	for _, queue := range s.lasting[:s.quorumAcks] {
		policies = append(policies, &api.Policy{Name: queue, Pattern: queue, Ack: api.Ack_ACK_QUORUM, Priority: 1})
	}
	for _, policy := range policies {
		commands = append(commands, &api.Command{Change: &api.Command_SetPolicy{SetPolicy: policy}})
	}
	return commands
}
