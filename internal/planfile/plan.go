package planfile

import (
	"io"
	"time"

	"github.com/requorum/requorum/cluster/plan"
)

const planKind = "requorum recovery plan"

// Plan is a plan file. Applying it approves a fresh plan, if that has the same digest.
type Plan struct {
	Envelope
	Digest    string   `json:"digest"`
	DeadNodes []string `json:"dead_nodes"`
	// DeadNodeIDs gives each as name@id.
	DeadNodeIDs []string `json:"dead_node_ids"`
	Pattern     string   `json:"pattern,omitempty"`
	// Catalog is present if the catalog has no quorum.
	Catalog *Queue  `json:"catalog,omitempty"`
	Queues  []Queue `json:"queues"`
}

// Queue is the verdict on one queue.
type Queue struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	Verdict string `json:"verdict"`
	Cause   string `json:"cause,omitempty"`
	// Survivor is a node, and Replica the copy on it. They and LastID are empty if no copy is kept.
	Survivor  string    `json:"survivor"`
	Replica   string    `json:"replica,omitempty"`
	LastID    string    `json:"last_id"`
	LastWrite time.Time `json:"last_write,omitzero"`
}

// NewPlan makes the file of a recovery.
func NewPlan(r *plan.Recovery, now time.Time) *Plan {
	file := &Plan{
		Envelope: Envelope{Version: Version, Kind: planKind, Cluster: r.View.Cluster.String(), Created: now.UTC()},
		Digest:   r.Digest(), Pattern: r.Pattern, DeadNodes: []string{}, DeadNodeIDs: []string{}, Queues: make([]Queue, len(r.Queues)),
	}
	for _, node := range r.View.Nodes {
		if r.View.IsDead(node.Id) {
			file.DeadNodes, file.DeadNodeIDs = append(file.DeadNodes, r.View.Label(node.Id)), append(file.DeadNodeIDs, node.Exact())
		}
	}
	if r.Catalog != nil {
		file.Catalog = new(NewQueue(r.View, *r.Catalog))
	}
	for i, rescue := range r.Queues {
		file.Queues[i] = NewQueue(r.View, rescue)
	}
	return file
}

// NewQueue describes one verdict.
func NewQueue(view *plan.View, rescue plan.Rescue) Queue {
	queue := Queue{Name: plan.Text(rescue.Name), ID: rescue.Group.String(), Verdict: plan.VerdictName(rescue.Verdict), Cause: rescue.Cause}
	if survivor := rescue.Survivor; survivor.Replica != 0 {
		queue.Survivor, queue.Replica, queue.LastID = view.Label(survivor.Node), survivor.Replica.String(), rescue.Kept.LastID()
	}
	if ms := rescue.Kept.GetWrittenMs(); ms != 0 {
		queue.LastWrite = time.UnixMilli(ms).UTC()
	}
	return queue
}

// Disaster is the order that makes this plan again, if nothing has changed.
func (p *Plan) Disaster() plan.Disaster {
	return plan.Disaster{DeadNodes: p.DeadNodeIDs, Pattern: p.Pattern}
}

// Encode returns the file's content.
func (p *Plan) Encode() ([]byte, error) { return encode(p) }

// ReadPlan reads and checks a plan file.
func ReadPlan(in io.Reader) (*Plan, error) {
	file := new(Plan)
	return file, decode(in, planKind, file)
}
