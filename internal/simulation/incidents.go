package simulation

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/cluster/wire"
	"github.com/requorum/requorum/internal/simulation/check"
	"github.com/requorum/requorum/internal/simulation/network"
	"github.com/requorum/requorum/workflows"
)

// busiest is the machines of the queue that was last written to, its leader first.
type busiest struct {
	group api.GroupID
	hosts []network.Host
}

func (b *busiest) note(link network.Link, group api.GroupID) {
	if group == api.CatalogGroup {
		return
	}
	if group != b.group || link.From != b.hosts[0] {
		b.group, b.hosts = group, []network.Host{link.From}
	}
	if !slices.Contains(b.hosts, link.To) {
		b.hosts = append(b.hosts, link.To)
	}
}

// disaster may aim at a busy queue's leader and its first follower, and may let a survivor fall behind first.
func (s *simulator) disaster(random *rand.Rand) {
	machines := s.some(random, 1+min(pick(random, 2, 2, 2, 2, 2, 2, 3), s.nodes-1))
	if hosts := s.busiest.hosts; len(hosts) >= 3 && oneIn(random, 2) {
		machines = []*machine{s.machine(hosts[2]), s.machine(hosts[0]), s.machine(hosts[1])}
	}
	survivor, dead := machines[0], machines[1:]
	if oneIn(random, 2) {
		s.recordFault("survivor behind", survivor)
		from := names(dead)
		heal := s.cut(func(link network.Link) bool { return link.To == survivor.name && slices.Contains(from, link.From) })
		time.Sleep(between(random, 0, pick(random, 300*time.Millisecond, 2500*time.Millisecond)))
		time.AfterFunc(time.Millisecond, heal)
	}
	s.lose(random, dead)
}

// lose takes machines out together, or only cuts them off, and has one or two operators recover without them.
func (s *simulator) lose(random *rand.Rand, dead []*machine) {
	if oneIn(random, 2) {
		s.recordFault("machines cut off, and called dead", dead...)
		defer s.isolate(dead)()
		defer s.badger(dead)()
	} else {
		s.recordFault("machines dead", dead...)
		for _, m := range dead {
			m.heldOff++
			m.halt(!oneIn(random, 3))
			defer m.release()
		}
	}
	time.Sleep(between(random, 0, 2500*time.Millisecond))
	var disaster plan.Disaster
	if oneIn(random, 2) { // The operator may name all that are off just now.
		dead = slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool { return m.process != nil && !slices.Contains(dead, m) })
	}
	for _, m := range dead {
		disaster.DeadNodes = append(disaster.DeadNodes, string(m.name))
	}
	recovery := order{workflow: "Recover", input: inputOf(workflows.RecoverInput{Disaster: disaster}), dead: dead, consents: pick(random,
		plan.Consents{AcceptLoss: true}, plan.Consents{AcceptLoss: true, RecreateLost: true}, plan.Consents{OnlyLossless: true})}
	if oneIn(random, 4) {
		s.recordFault("two recoveries at once")
		rival, luck, delay := recovery.jinx(random), s.fork(), between(random, 0, time.Second)
		s.tasks.Go(func() {
			time.Sleep(delay)
			s.run(rival, luck)
		})
	}
	if !s.run(recovery.jinx(random), random).Succeeded() && s.faultPhase.Err() == nil {
		s.run(recovery.jinx(random), random)
	}
	time.Sleep(300 * time.Millisecond) // Clients try both sides, even if the fault phase is over.
	s.waitFaultDuration(random)
	if oneIn(random, 2) {
		s.tasks.Go(func() { s.readmit(random, dead) })
	}
}

// badger keeps a client writing to machines that are cut off, however often they refuse.
func (s *simulator) badger(machines []*machine) (stop func()) {
	if s.badgering {
		return func() {}
	}
	s.badgering = true
	running, stop := context.WithCancel(context.Background())
	s.tasks.Go(func() {
		u := s.newClient(s.clients + 1)
		for running.Err() == nil {
			u.reconnect(pick(u.random, machines...), 100*time.Millisecond)
			_ = u.send(pick(u.random, s.lasting...), check.Publish) // The history has its outcome.
			time.Sleep(30 * time.Millisecond)
		}
		s.badgering = false
	})
	return stop
}

// readmit unfences machines soon after they return.
func (s *simulator) readmit(random *rand.Rand, machines []*machine) {
	s.sleepDuringFaults(between(random, 0, time.Second))
	for _, m := range slices.DeleteFunc(slices.Clone(machines), func(m *machine) bool { return !m.writtenOff.IsZero() }) {
		if s.faultPhase.Err() == nil {
			s.logf("unfence %s: %v", m.name, s.obey("requorum recover unfence "+string(m.name)))
		}
	}
	s.sleepDuringFaults(time.Second)
	s.logf("after readmitting: %v", s.withView(func(context.Context, *client.Client, *plan.View) error { return nil }))
}

// reshape runs one of the workflows that change members.
func (s *simulator) reshape(random *rand.Rand) {
	node := string(pick(random, s.machines...).name)
	choices := []struct {
		verb  plan.Verb
		order plan.Order
	}{
		{plan.Shrink, plan.Order{Node: node}}, {plan.Shrink, plan.Order{ToTarget: true}}, {plan.Replace, plan.Order{Node: node}},
		{plan.Grow, plan.Order{}}, {plan.Grow, plan.Order{ToSize: 4}}, {plan.Rebalance, plan.Order{}}, {plan.Reconcile, plan.Order{}}, {plan.Reconcile, plan.Order{}},
	}
	chosen := pick(random, choices...)
	s.run(order{workflow: string(chosen.verb), input: inputOf(workflows.ReshapeInput{Order: chosen.order})}.jinx(random), random)
	if chosen.order.Node != "" {
		s.waitFaultDuration(random)
		s.logf("uncordon %s: %v", node, s.obey("requorum nodes uncordon "+node))
	}
}

// ambush cuts a leader off just as it sends a membership entry, and loses the worker that asked for it.
func (s *simulator) ambush(random *rand.Rand) {
	sprung := make(chan struct{})
	s.trap = func(link network.Link, message *wire.Envelope) {
		changes := func(entry *raftpb.Entry) bool { return entry.GetType() != raftpb.EntryNormal }
		if message.Group == api.CatalogGroup || !slices.ContainsFunc(message.Raft.GetEntries(), changes) || s.faultPhase.Err() != nil {
			return
		}
		leader := []*machine{s.machine(link.From)}
		s.trap = nil
		s.recordFault("leader cut off in a membership change", leader...)
		heal := s.isolate(leader)
		close(sprung)
		s.tasks.Go(func() {
			s.sleepDuringFaults(between(random, 2*time.Second, 4*time.Second))
			heal()
		})
	}
	goal := plan.Order{ToSize: s.lastingVoters + 1}
	s.run(order{workflow: string(plan.Grow), input: inputOf(workflows.ReshapeInput{Order: goal}), dieWhen: sprung}, random)
}
