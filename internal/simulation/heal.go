package simulation

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/simulation/network"
	"github.com/requorum/requorum/workflows"
)

// healingTimeout is how long an operator who does as told may need. A run waits a minute for a store that fails under it.
const healingTimeout = 4 * time.Minute

// withView surveys the cluster, and gives the view to use.
func (s *simulator) withView(use func(context.Context, *client.Client, *plan.View) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	cluster, _ := s.connect("operator")
	defer func() { _ = cluster.Close() }()
	survey, err := cluster.Survey(ctx, client.SurveyOptions{})
	if err != nil {
		return err
	}
	view := survey.View()
	s.noteReadmitted(view)
	return use(ctx, cluster, view)
}

// heal runs the commands that `requorum status` advises until it calls the cluster healthy, and returns the machines that serve.
func (s *simulator) heal() (serving []*machine, err error) {
	s.logf("HEALING")
	for _, m := range s.machines {
		m.setClockOffset(0) // The status advises an operator to synchronize the clocks.
	}
	var status plan.Status
	var last *plan.View
	const roundsBeforeDespair = 4
	for deadline, stopped := time.Now().Add(healingTimeout), 0; time.Now().Before(deadline); {
		s.repairMachines(status)
		time.Sleep(500 * time.Millisecond)
		status = plan.Status{}
		err = s.withView(func(_ context.Context, _ *client.Client, view *plan.View) error {
			last, status = view, view.Status()
			return nil
		})
		s.logf("STATUS %s %+v %+v %v", status.Health, status.Queues, status.Advice, err)
		serving = slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool {
			return !slices.ContainsFunc(status.Nodes, func(n plan.NodeHealth) bool { return n.Name == string(m.name) && n.Serving })
		})
		if stopped++; len(serving) > 0 {
			stopped = 0
		}
		more := (stopped == 0 || stopped > roundsBeforeDespair) && s.bringBack(stopped > 0)
		if status.Health == plan.Healthy && len(status.Advice) == 0 && !more && s.allStarted() {
			// The schedule's next pass clears away learners that a cancelled run has left.
			return serving, s.obey("requorum reconcile run")
		}
		if err == nil && (s.stopHoldersOfCorruptCatalog(last) || s.wipeFollowerOfLostCatalog(last)) {
			stopped = 0
			continue
		}
		for _, command := range commandsFor(status) {
			s.logf("%s: %v", command, s.obey(command))
		}
	}
	if last != nil {
		s.logReplicas(last)
	}
	return nil, errors.Join(fmt.Errorf("after %s the cluster is %s, with %+v, and the advice is %+v", healingTimeout, status.Health, status.Queues, status.Advice), err)
}

// stopHoldersOfCorruptCatalog powers off the unfenced nodes if none has a readable catalog and a fenced node
// has one. A recovery can then name them dead and go back to that copy. It reports whether it stopped any.
func (s *simulator) stopHoldersOfCorruptCatalog(view *plan.View) bool {
	var corrupt []*machine
	hasFencedCopy := false
	for _, answer := range view.Answers {
		status := answer.Status
		isFenced := status.Fenced || view.Head.Node(answer.ID()).GetFenced()
		switch {
		case status.Catalog.IsForceable() && !isFenced:
			return false
		case status.Catalog.IsForceable():
			hasFencedCopy = true
		case status.Catalog.GetDamage() != "" && !isFenced:
			corrupt = append(corrupt, s.machine(network.Host(status.Node.Name)))
		}
	}
	if !hasFencedCopy || len(corrupt) == 0 || !s.allStarted() {
		return false
	}
	for _, m := range corrupt {
		s.logf("%s has no readable catalog, and is powered off", m.name)
		m.writtenOff = time.Now()
		m.halt(true)
	}
	return true
}

// wipeFollowerOfLostCatalog does as the status says for a node that cannot rejoin. It reports whether there was one.
func (s *simulator) wipeFollowerOfLostCatalog(view *plan.View) bool {
	index := slices.IndexFunc(view.Nodes, view.FollowsLostCatalog)
	if index < 0 {
		return false
	}
	m := s.machine(network.Host(view.Nodes[index].Name))
	s.logf("%s follows a lost catalog, and gets new disks", m.name)
	m.halt(false)
	for _, store := range m.stores {
		s.reportViolation(m.disk.Wipe(store))
	}
	m.start()
	return true
}

func (s *simulator) allStarted() bool {
	return !slices.ContainsFunc(s.machines, func(m *machine) bool { return m.process == nil || m.process.node == nil })
}

// commandsFor lists the advice that changes something. The fault phase's cordons are undone too.
func commandsFor(status plan.Status) (commands []string) {
	for _, n := range status.Nodes {
		if n.Cordoned && n.Serving {
			commands = append(commands, "requorum nodes uncordon "+n.Name+"@"+n.ID)
		}
	}
	for _, advice := range status.Advice {
		if advice.Command != "requorum status" && !strings.HasPrefix(advice.Command, "requorum queues") {
			commands = append(commands, advice.Command)
		}
	}
	return commands
}

// bringBack starts the machine that was last confirmed to be off. One at a time, each hears that it
// is fenced. If no node serves, none may be left to tell them, and they may carry on from where they were.
func (s *simulator) bringBack(nobodyServes bool) bool {
	m := slices.MaxFunc(s.machines, func(a, b *machine) int { return a.writtenOff.Compare(b.writtenOff) })
	if m.writtenOff.IsZero() {
		return false
	}
	if nobodyServes {
		losses := s.allowRollback(math.MaxUint64)
		defer s.history.EndLosses(losses)
	}
	m.writtenOff = time.Time{}
	m.start()
	time.Sleep(time.Second)
	return true
}

// repairMachines does as the manual says for a store that has failed: it restarts the node, and then replaces the disk.
func (s *simulator) repairMachines(status plan.Status) {
	for _, m := range s.machines {
		failed := slices.DeleteFunc(slices.Clone(m.stores), func(store string) bool {
			return !slices.ContainsFunc(status.Nodes, func(n plan.NodeHealth) bool {
				return n.Name == string(m.name) && strings.Contains(n.Cause, "store "+store+" has failed")
			})
		})
		if m.process != nil && m.process.err != nil {
			failed = m.stores
		}
		if len(failed) == 0 || m.process == nil {
			continue
		}
		m.halt(false)
		if m.restarts++; m.restarts > 1 && m.flipped {
			for _, store := range failed {
				s.logf("%s gets a new disk for %s", m.name, store)
				s.reportViolation(m.disk.Wipe(store))
			}
		}
		m.start()
	}
}

// obey carries out one of the commands that the product prints.
func (s *simulator) obey(command string) error {
	words := strings.Fields(strings.ReplaceAll(command, "'", ""))[1:]
	last := words[len(words)-1]
	reshape := func(verb plan.Verb, goal plan.Order) error {
		return failureOf(s.run(order{workflow: string(verb), input: inputOf(workflows.ReshapeInput{Order: goal})}, s.random))
	}
	switch strings.Join(words[:min(len(words), 2)], " ") {
	case "recover unseal":
		return s.withView(func(ctx context.Context, cluster *client.Client, view *plan.View) error {
			return activities.Unseal(ctx, cluster, view.HighestSeal(), client.DefaultConcurrency())
		})
	case "recover unfence":
		return s.setState(last, api.SetNodeState_UNFENCE)
	case "policy confirm":
		return s.withView(s.confirmRetention)
	case "nodes uncordon":
		return s.setState(last, api.SetNodeState_UNCORDON)
	case "recover":
		return s.recoverWithout()
	case "recover --dead-nodes":
		return s.recoverWithout(strings.Split(last, ",")...)
	case "replace " + last:
		return reshape(plan.Replace, plan.Order{Node: last})
	case "reconcile run":
		return reshape(plan.Reconcile, plan.Order{})
	case "grow":
		return reshape(plan.Grow, plan.Order{})
	case "shrink --to-target":
		return reshape(plan.Shrink, plan.Order{ToTarget: true})
	}
	panic("the simulated operator does not know the command " + command)
}

func failureOf(result workflows.Result) error {
	if result.Succeeded() {
		return nil
	}
	return fmt.Errorf("%s %v", result.Error, result.Failed)
}

// recoverWithout is for nodes whose machines are off, or have other disks by now.
func (s *simulator) recoverWithout(dead ...string) error {
	recovery := order{
		workflow: "Recover", input: inputOf(workflows.RecoverInput{Disaster: plan.Disaster{DeadNodes: dead}}),
		consents: plan.Consents{AcceptLoss: true, RecreateLost: true},
	}
	for _, m := range s.machines {
		if slices.Contains(dead, string(m.name)) {
			recovery.dead = append(recovery.dead, m)
		}
	}
	return failureOf(s.run(recovery, s.random))
}

func (s *simulator) setState(name string, action api.SetNodeState_Action) error {
	return s.withView(func(ctx context.Context, cluster *client.Client, view *plan.View) error {
		node, err := view.Nodes.Resolve(name)
		if err == nil {
			_, err = cluster.Commit(ctx, newNodeStateCommand(node.Id, action))
		}
		return err
	})
}
