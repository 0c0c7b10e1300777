package api

import (
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/match"
)

// LeaseDuration is how long a node may serve on one confirmation by the catalog.
const LeaseDuration = 3 * time.Second

// MaxClockSkew is how far apart the nodes' clocks may be for entry IDs issued
// after an unproven recovery to stay clear of the lost ones.
const MaxClockSkew = 5 * time.Second

// CatalogSeats is how many voters the catalog has, given nodes enough.
const CatalogSeats = 5

// MaxGroupSize is the most voters that a queue may be given.
const MaxGroupSize = 9

// MaxMessageBytes bounds one message of the Admin service.
const MaxMessageBytes = 64 << 20

// NodeHeader is the gRPC metadata key that names the node a call is meant for.
const NodeHeader = "requorum-node"

// DefaultReconcileSettings are those of a new cluster, for both kinds.
func DefaultReconcileSettings() *ReconcileSettings {
	return &ReconcileSettings{
		Enabled:           true,
		IntervalMs:        (5 * time.Minute).Milliseconds(),
		TriggerIntervalMs: (10 * time.Second).Milliseconds(),
		TargetGroupSize:   3,
		ReplaceAfterMs:    (5 * time.Minute).Milliseconds(),
	}
}

// Matches reports whether a queue's name fits a pattern, in which * stands for
// any text, ? for one character, and \ makes the next character plain.
func Matches(pattern, name string) bool {
	const effort = 1000 // Steps for each byte of the name: bounds patterns that backtrack.
	matched, _ := match.MatchLimit(name, pattern, effort)
	return matched
}

// Node returns the node with that ID, or nil.
func (h *Head) Node(id NodeID) *Node {
	if i := slices.IndexFunc(h.GetNodes(), func(n *Node) bool { return n.Id == id }); i >= 0 {
		return h.Nodes[i]
	}
	return nil
}

// StoresWithRoom lists the node's stores that can take a new replica.
func (n *Node) StoresWithRoom() []StoreID {
	return slices.DeleteFunc(slices.Clone(n.GetStores()), func(id StoreID) bool { return slices.Contains(n.FullStores, id) })
}

// Policy returns the policy that governs a queue of that name, or nil.
func (h *Head) Policy(name string) *Policy {
	for _, policy := range h.GetPolicies() { // The catalog keeps them in order of precedence.
		if Matches(policy.Pattern, name) {
			return policy
		}
	}
	return nil
}

// Settings returns how queues of that kind are reconciled.
func (h *Head) Settings(kind Kind) *ReconcileSettings {
	if kind == Kind_KIND_QUEUE {
		return h.GetQueues()
	}
	return h.GetStreams()
}

// KindOf returns the kind that a new queue of that name gets.
func (h *Head) KindOf(name string) Kind {
	return max(h.Policy(name).GetKind(), Kind_KIND_STREAM)
}

// Target returns how many voters the queue should have.
func (h *Head) Target(q *Queue) int {
	if size := h.Policy(q.Name).GetTargetGroupSize(); size > 0 {
		return int(size)
	}
	return int(h.Settings(q.Kind).GetTargetGroupSize())
}

// KeepsInSync reports whether a queue of that name has an in-sync set.
func (h *Head) KeepsInSync(name string) bool {
	return h.Policy(name).GetAck() != Ack_ACK_QUORUM
}

// Frozen reports whether a recovery holds the queue's in-sync set.
func (h *Head) Frozen(q *Queue) bool { return q.Seal > h.GetLiftedSeal() }

// LastID is the highest entry ID issued, as Redis writes it.
func (m *Mark) LastID() string {
	return fmt.Sprintf("%d-%d", m.GetLastMs(), m.GetLastSequence())
}
