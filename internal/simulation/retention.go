package simulation

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/simulation/check"
	"github.com/requorum/requorum/internal/simulation/network"
)

// changePolicy previews a change, consents to what it drops, and enters it in the history as setting the limits of retainedQueue.
func (s *simulator) changePolicy(ctx context.Context, cluster *client.Client, change *api.PolicyChange, limits check.Limits) error {
	request := &api.ChangePolicyRequest{Change: change, DryRun: true, Who: "simulation"}
	response, err := cluster.ChangePolicy(ctx, request)
	if err != nil {
		return err
	}
	operation := s.history.Begin(retainedQueue, check.SetLimits, check.Entry{})
	operation.Limits, request.DryRun = limits, false
	for err == nil && !response.Applied {
		request.Consent = response.Preview
		response, err = cluster.ChangePolicy(ctx, request)
	}
	if err == nil { // After an error, an attempt on another node may have taken effect.
		s.history.End(operation, check.Done)
	}
	s.logf("POLICY %v: %v", operation, err)
	return err
}

// setRetention replaces the limits of retainedQueue, and reports whether that is known to have succeeded. Zero limits delete the policy.
func (s *simulator) setRetention(limits check.Limits) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	cluster, _ := s.connect("policy-operator")
	defer func() { _ = cluster.Close() }()
	change := &api.PolicyChange{Operation: &api.PolicyChange_Delete{Delete: retainedQueue}}
	if limits != (check.Limits{}) {
		change.Operation = &api.PolicyChange_Set{Set: &api.Policy{
			Name: retainedQueue, Pattern: retainedQueue, TargetGroupSize: uint32(s.lastingVoters), Priority: 1,
			Retention: &api.Retention{MaxLength: int64(limits.MaxLength), MaxAgeMs: limits.MaxAge.Milliseconds()},
		}}
	}
	_, err := cluster.Probe(ctx)
	return err == nil && s.changePolicy(ctx, cluster, change, limits) == nil
}

// confirmRetention resumes the limits that a forced catalog has suspended. The operator has seen them, so they are in force again.
func (s *simulator) confirmRetention(ctx context.Context, cluster *client.Client, view *plan.View) error {
	retention := view.Head.FindPolicy(retainedQueue).GetRetention()
	limits := check.Limits{MaxLength: int(retention.GetMaxLength()), MaxAge: time.Duration(retention.GetMaxAgeMs()) * time.Millisecond}
	s.report.Operations["policy confirm"]++
	return s.changePolicy(ctx, cluster, &api.PolicyChange{Operation: &api.PolicyChange_Confirm{Confirm: true}}, limits)
}

// changeRetention sets, tightens, loosens or deletes the limits.
func (s *simulator) changeRetention(random *rand.Rand) {
	if s.isChangingRetention {
		return
	}
	s.isChangingRetention = true
	defer func() { s.isChangingRetention = false }()
	s.setRetention(pick(random, check.Limits{}, check.Limits{MaxLength: 2}, check.Limits{MaxLength: 8}, check.Limits{MaxLength: 30},
		check.Limits{MaxAge: time.Second}, check.Limits{MaxLength: 20, MaxAge: 3 * time.Second}))
}

// loosenRetentionAroundNode lifts a tight limit while one node cannot learn of that, and then publishes through that node.
func (s *simulator) loosenRetentionAroundNode(random *rand.Rand) {
	if s.isChangingRetention {
		return
	}
	s.isChangingRetention = true
	defer func() { s.isChangingRetention = false }()
	if !s.setRetention(check.Limits{MaxLength: 2}) || s.faultPhase.Err() != nil {
		return
	}
	u := s.newClient(retentionClient)
	defer func() { _ = u.redis.Close() }()
	u.reconnect(pick(random, s.machines...), shortClientTimeout)
	stale := pick(random, s.machines...)
	if u.send(retainedQueue, check.Publish) == nil && len(s.busiest.hosts) > 0 && !oneIn(random, 3) {
		stale = s.machine(s.busiest.hosts[0]) // That is most likely the queue's leader.
	}
	s.recordFault("node misses a policy change", stale)
	heal := s.disconnect(random, stale)
	s.setRetention(pick(random, check.Limits{}, check.Limits{MaxLength: 100}))
	others := slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool { return m == stale })
	if s.nodes <= 4 && !oneIn(random, 3) && s.faultPhase.Err() == nil {
		s.recordFault("only a node that missed a policy change survives", stale)
		time.AfterFunc(time.Millisecond, heal)
		s.lose(random, others)
		heal, others = func() {}, []*machine{stale}
	}
	u.reconnect(pick(random, others...), shortClientTimeout)
	_ = u.send(retainedQueue, slices.Repeat([]check.Verb{check.Publish}, 6)...) // The history has the outcomes.
	time.AfterFunc(between(random, 0, 100*time.Millisecond), heal)
	u.reconnect(stale, shortClientTimeout)
	_ = u.send(retainedQueue, check.Publish, check.ReadAll)
	time.Sleep(100 * time.Millisecond) // The fault phase must outlast heal.
}

// disconnect keeps catalog updates from a machine until heal is called: by a kill, by a partition, or by cutting off only the catalog's
// leader, so that the machine goes on leading queues under its lease.
func (s *simulator) disconnect(random *rand.Rand, m *machine) (heal func()) {
	if oneIn(random, 3) {
		m.heldOff++
		m.halt(false)
		return m.release
	}
	if catalogLeader := s.catalogLeader; catalogLeader != m.name && oneIn(random, 2) {
		return s.cut(func(link network.Link) bool { return link.From == catalogLeader && link.To == m.name })
	}
	return s.isolate([]*machine{m})
}
