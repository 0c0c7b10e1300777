package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// overdue is a little under one tick of a probe, so that it ends with the first.
const overdue = shortTimeout * 9 / 10

// Probe asks every node for its status, all at once. The survey that it returns
// has the catalog's head, and neither queues nor replicas.
func (c *Client) Probe(ctx context.Context) (*plan.Survey, error) { return c.probe(ctx, math.MaxInt) }

// probe asks so many nodes at a time, until one keeps it waiting. It then asks all
// the rest at once, so that the timeouts of silent nodes overlap and do not add up.
func (c *Client) probe(ctx context.Context, limit int) (*plan.Survey, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	p := &probe{client: c, limit: limit, replies: make(chan reply), waiting: map[string]time.Time{}, settled: map[string]reply{}}
	for _, address := range c.known() {
		p.add(address)
	}
	ticker := time.NewTicker(shortTimeout)
	defer ticker.Stop()
	for p.askUnasked(ctx); len(p.waiting) > 0; p.askUnasked(ctx) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case r := <-p.replies:
			p.take(r)
		case <-ticker.C:
			p.expire(ctx)
		}
	}
	survey, err := p.survey()
	if err != nil {
		return nil, err
	}
	if err := checkBinding(ctx, survey.Cluster); err != nil {
		return nil, err
	}
	c.learn(survey, p.settled)
	return survey, nil
}

// probe is one round of Describe calls.
type probe struct {
	client  *Client
	replies chan reply
	limit   int
	unasked []string
	// waiting says when each address that has yet to answer was asked.
	waiting map[string]time.Time
	settled map[string]reply
}

type reply struct {
	address string
	status  *api.NodeStatus
	err     error
}

func (p *probe) add(address string) {
	_, waiting := p.waiting[address]
	if _, settled := p.settled[address]; !waiting && !settled && address != "" && !slices.Contains(p.unasked, address) {
		p.unasked = append(p.unasked, address)
	}
}

func (p *probe) askUnasked(ctx context.Context) {
	for ; len(p.unasked) > 0 && len(p.waiting) < p.limit; p.unasked = p.unasked[1:] {
		p.waiting[p.unasked[0]] = time.Now()
		go p.ask(ctx, p.unasked[0])
	}
}

func (p *probe) ask(ctx context.Context, address string) {
	r := reply{address: address}
	r.err = p.client.At(ctx, address, into(&r.status, api.AdminClient.Describe, &api.DescribeRequest{}))
	select {
	case p.replies <- r:
	case <-ctx.Done():
	}
}

func (p *probe) take(r reply) {
	if _, waiting := p.waiting[r.address]; !waiting && r.err != nil {
		return
	}
	delete(p.waiting, r.address)
	p.settled[r.address] = r
	if !slices.Contains(p.client.seeds, r.address) && !p.ours(r.status) {
		return // Another cluster has taken over the address: leave its nodes alone.
	}
	for _, node := range r.status.GetHead().GetNodes() {
		// A retired node is usually gone, and worth a timeout only while its peers hear from it.
		if !node.Retired || slices.ContainsFunc(r.status.Peers, func(peer *api.PeerStatus) bool { return peer.Node == node.Id && peer.Up }) {
			p.add(node.Address)
		}
	}
}

// ours reports whether a node at a learned address is one that was heard of.
func (p *probe) ours(status *api.NodeStatus) bool {
	id := status.GetNode().GetId()
	for _, seed := range p.client.seeds {
		if other := p.settled[seed].status; other.GetCluster() != 0 {
			return other.Cluster == status.GetCluster()
		}
	}
	p.client.mu.Lock()
	defer p.client.mu.Unlock()
	return p.client.addresses[id] != ""
}

// expire gives up on the addresses that have had their time, and asks the
// nodes that answered for fresh news of the others.
func (p *probe) expire(ctx context.Context) {
	if time.Since(slices.MinFunc(slices.Collect(maps.Values(p.waiting)), time.Time.Compare)) < overdue {
		return
	}
	if p.limit = math.MaxInt; len(p.unasked) > 0 {
		return // One of them may vouch for a node that is only slow.
	}
	survey, _ := p.survey()
	for address, since := range p.waiting {
		if time.Since(since) >= patience(survey, address) {
			p.client.giveUp(address)
			p.take(reply{address: address, err: &Error{address, errSilent}})
		}
	}
	for address, r := range p.settled {
		if r.err == nil && len(p.waiting) > 0 {
			go p.ask(ctx, address)
		}
	}
}

// patience is how long an address may take, given what the others have said.
func patience(survey *plan.Survey, address string) time.Duration {
	if survey == nil {
		return patientTimeout
	}
	for _, node := range survey.Nodes() {
		if node.Address != address || node.Answer != nil || node.Retired {
			continue
		}
		if up, down := survey.Opinion(node.Id); up > 0 || down == 0 && !node.Fenced {
			return patientTimeout
		}
	}
	return overdue
}

// cluster says which cluster the seeds belong to, or failing them, the learned addresses.
func (p *probe) cluster() (api.ClusterID, error) {
	var first reply
	for _, seed := range p.client.seeds {
		switch r := p.settled[seed]; {
		case r.status.GetCluster() == 0:
		case first.status == nil:
			first = r
		case r.status.Cluster != first.status.Cluster:
			return 0, fmt.Errorf("%w: %s is in %s, and %s in %s; give --cluster the addresses of one",
				ErrMixed, first.address, first.status.Cluster, r.address, r.status.Cluster)
		}
	}
	for _, r := range p.settled {
		if first.status == nil && r.status.GetCluster() != 0 && p.ours(r.status) {
			first = r
		}
	}
	return first.status.GetCluster(), nil
}

func (p *probe) survey() (*plan.Survey, error) {
	cluster, err := p.cluster()
	if err != nil {
		return nil, err
	}
	survey := &plan.Survey{Cluster: cluster}
	for _, address := range slices.Sorted(maps.Keys(p.settled)) {
		switch r := p.settled[address]; {
		case r.err != nil:
			survey.Silences = append(survey.Silences, silence(address, r.err))
		case r.status.Cluster == 0:
			survey.Silences = append(survey.Silences, plan.Silence{Address: address, Cause: "an empty node answers there", Stranger: true})
		case r.status.Cluster != cluster:
			survey.Silences = append(survey.Silences, plan.Silence{Address: address, Cause: "a node of another cluster answers there", Stranger: true})
		case survey.Answer(r.status.Node.GetId()) == nil:
			survey.Answers = append(survey.Answers, &plan.Answer{Status: r.status})
		}
	}
	if len(survey.Answers) == 0 {
		return nil, nobody(survey.Silences)
	}
	if holders := survey.ByCatalog(); len(holders) > 0 {
		survey.Catalog = plan.Catalog{Head: holders[0].Status.Head, Applied: holders[0].Status.Catalog.GetApplied()}
	}
	return survey, nil
}

func silence(address string, err error) plan.Silence {
	if failure := new(Error); errors.As(err, &failure) {
		return plan.Silence{Address: failure.Address, Cause: failure.Cause()}
	}
	return plan.Silence{Address: address, Cause: err.Error()}
}

func nobody(silences []plan.Silence) error {
	causes := make([]string, len(silences))
	for i, s := range silences {
		causes[i] = s.Address + ": " + s.Cause
	}
	if slices.ContainsFunc(silences, func(s plan.Silence) bool { return s.Stranger }) {
		return fmt.Errorf("%w (%s); if these nodes are new, run `requorum init`", ErrNotFounded, strings.Join(causes, "; "))
	}
	return fmt.Errorf("%w (%s); start the nodes, or give their admin addresses in --cluster or REQUORUM_CLUSTER, and --certs if they use TLS",
		ErrNoAnswer, strings.Join(causes, "; "))
}

// learn keeps the nodes' addresses. One at which a node has just answered beats the catalog's.
func (c *Client) learn(survey *plan.Survey, replies map[string]reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cluster, c.serving = survey.Cluster, nil
	for _, node := range survey.Nodes() {
		c.addresses[node.Id] = node.Address
		switch {
		case node.Answer == nil && node.Retired:
			delete(c.addresses, node.Id)
		case node.Answer == nil || node.Fenced || !node.Answer.Status.Serving:
		case node.Answer.Status.Catalog.GetLeader():
			c.serving = slices.Insert(c.serving, 0, node.Id)
		default:
			c.serving = append(c.serving, node.Id)
		}
	}
	for address, r := range replies {
		if r.status.GetCluster() == survey.Cluster {
			c.addresses[r.status.Node.GetId()] = address
		}
	}
}
