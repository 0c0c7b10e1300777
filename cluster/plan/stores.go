package plan

import (
	"fmt"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/internal/display"
)

// StoreHealth describes one store of a node that responded.
type StoreHealth struct {
	Path string `json:"path"`
	// ScrubbedAt is when it was last checked in full. It is zero if it never was.
	ScrubbedAt   time.Time `json:"scrubbed_at,omitzero"`
	ScrubOverdue bool      `json:"scrub_overdue,omitempty"`
	// RolledBackReplicas counts the replicas from before a rollback that wait to be replaced.
	RolledBackReplicas uint64 `json:"rolled_back_replicas,omitempty"`
}

// FormatScrubTime says when the store was last checked in full.
func (s StoreHealth) FormatScrubTime() string {
	if s.ScrubbedAt.IsZero() {
		return "not yet"
	}
	return s.ScrubbedAt.Format("2006-01-02 15:04 UTC")
}

func describeStore(store *api.StoreStatus) StoreHealth {
	described := StoreHealth{Path: store.Path, ScrubOverdue: store.ScrubOverdue, RolledBackReplicas: store.RolledBackReplicas}
	if store.ScrubbedMs != 0 {
		described.ScrubbedAt = time.UnixMilli(store.ScrubbedMs).UTC()
	}
	return described
}

// describeStoreFault says why a store makes its node unhealthy, or returns nothing.
func describeStoreFault(store *api.StoreStatus) string {
	switch {
	case store.Failure != "":
		return fmt.Sprintf("store %s has failed: %s", store.Path, store.Failure)
	case store.Full:
		return fmt.Sprintf("the disk of store %s is full", store.Path)
	case store.UnconfirmedCopy:
		return fmt.Sprintf("store %s is a copy, and votes only after the catalog's other voters have confirmed that it is current", store.Path)
	case store.DifferingReplicas > 0:
		return fmt.Sprintf("on store %s, the last scrub found %s whose replicas differ", store.Path, display.Count(int(store.DifferingReplicas), "queue"))
	}
	return ""
}

// adviseOnStores covers rollbacks, scrubs and clocks. It follows the advice that restores quorums and members.
func (v *View) adviseOnStores() (advice []Advice) {
	for _, node := range v.Nodes.Where(func(n *Node) bool { return v.Usable(n.Id) }) {
		for _, store := range node.Answer.Status.Stores {
			advice = append(advice, adviseOnStore(fmt.Sprintf("Store %s of %s", display.Text(store.Path), v.Label(node.Id)), store)...)
		}
		if count := countDivergedCopies(node.Answer); count > 0 {
			problem := fmt.Sprintf("A store that was rolled back voted before that was found. On %s, %s may hold acknowledged entries that the queue now lacks. "+
				"Once they are in quarantine, stop the node and export them; then purge them.", v.Label(node.Id), display.Count(count, "replica"))
			advice = append(advice, Advice{problem, "requorum quarantine list"})
		}
	}
	return append(advice, v.adviseOnClocks()...)
}

func adviseOnStore(subject string, store *api.StoreStatus) (advice []Advice) {
	if rollback := store.Rollback; rollback != nil {
		problem := fmt.Sprintf("%s was rolled back: %s. Its %s cannot vote, and reconciliation replaces them.",
			subject, rollback.Cause, display.Count(int(store.RolledBackReplicas), "replica"))
		advice = append(advice, Advice{problem, "requorum queues list --unhealthy"})
	}
	if store.DifferingReplicas > 0 {
		problem := subject + " has replicas that differ from their queues' others; the node's log names the queues. One that differs from a quorum is replaced by itself. " +
			"Otherwise start the missing voter, or compare an export of each copy and shrink the wrong one out."
		advice = append(advice, Advice{problem, "requorum status"})
	}
	if store.ScrubOverdue {
		problem := subject + " is overdue for its full check. A queue without a quorum keeps that from ending; otherwise raise the node's --scrub-rate."
		advice = append(advice, Advice{problem, "requorum queues list --unhealthy"})
	}
	return advice
}

func countDivergedCopies(answer *Answer) (count int) {
	for _, report := range answer.Replicas {
		if report.DamageKind == api.DamageKind_DAMAGE_KIND_DIVERGED {
			count++
		}
	}
	for _, kept := range answer.Quarantined {
		if kept.Replica.GetDamageKind() == api.DamageKind_DAMAGE_KIND_DIVERGED && kept.Replica.Group != api.CatalogGroup {
			count++
		}
	}
	return count
}

// adviseOnClocks names the two nodes whose clocks differ the most, if that is above api.MaxClockSkew.
func (v *View) adviseOnClocks() []Advice {
	var behind api.NodeID
	ahead := &api.PeerStatus{ClockAheadMs: api.MaxClockSkew.Milliseconds()}
	for _, answer := range v.Answers {
		for _, peer := range answer.Status.Peers {
			if peer.Up && peer.ClockAheadMs > ahead.ClockAheadMs {
				ahead, behind = peer, answer.ID()
			}
		}
	}
	if behind == 0 {
		return nil
	}
	problem := fmt.Sprintf("The clock of %s is %s ahead of that of %s. Entry IDs, idle times and retention by age follow the leader's clock. Synchronize the clocks, and look again.",
		v.Label(ahead.Node), (time.Duration(ahead.ClockAheadMs) * time.Millisecond).Round(time.Second), v.Label(behind))
	return []Advice{{problem, "requorum status"}}
}
