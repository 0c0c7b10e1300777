package catalog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// maxResolutionBytes bounds the text of a resolution, since every node holds the audit in memory.
const maxResolutionBytes = 4096

// addLosses adds the possible losses of one audit to summary, and returns the audit's revision.
//
// The revision counts the events that may have lost entries: forcing the catalog, each decision
// that was not lossless, and each lowering. It never falls, so a resolution, which names one
// revision, does not cover a decision or a lowering that is committed after it.
func addLosses(summary *api.UnresolvedRecovery, part *api.AuditPart) (revision uint64) {
	if part.Audit.CatalogForced {
		summary.CatalogForced = true
		revision++
	}
	for _, decision := range part.Decisions {
		switch decision.Verdict {
		case api.Verdict_VERDICT_UNPROVEN:
			summary.Unproven++
			revision++
		case api.Verdict_VERDICT_LOST:
			summary.Lost++
			revision++
		}
		if decision.Lowering != nil {
			summary.Lowered++
			revision++
		}
	}
	summary.Revision += revision
	return revision
}

// getResolvedRevision returns the revision that the last resolution of audit covers, or 0.
func getResolvedRevision(audit *api.Audit) uint64 {
	if count := len(audit.Resolutions); count > 0 {
		return audit.Resolutions[count-1].Revision
	}
	return 0
}

// listUnresolved summarizes the runs that have an unresolved audit, oldest first.
func (t *tables) listUnresolved() []*api.UnresolvedRecovery {
	var unresolved []*api.UnresolvedRecovery
	byRunID := map[string]*api.UnresolvedRecovery{}
	for _, seal := range slices.Sorted(maps.Keys(t.audits)) {
		part := t.audits[seal]
		summary := byRunID[part.Audit.RunId]
		if summary == nil {
			summary = &api.UnresolvedRecovery{RunId: part.Audit.RunId, TimeMs: part.Audit.TimeMs}
			byRunID[summary.RunId] = summary
		}
		revision := addLosses(summary, part)
		if revision > getResolvedRevision(part.Audit) && !slices.Contains(unresolved, summary) {
			unresolved = append(unresolved, summary)
		}
	}
	return unresolved
}

// publishUnresolved brings the head's summary in line with the audit. That is no event, and stores nothing.
func (e *editor) publishUnresolved() {
	head := proto.CloneOf(e.Head())
	head.UnresolvedRecoveries = e.listUnresolved()
	if !proto.Equal(head, e.Head()) {
		e.head.Store(head)
	}
}

// putHead stores head without its summary of the audit. Open derives that again, so replicas
// store the same bytes for a command whichever release applied it.
func (e *editor) putHead(head *api.Head) {
	stored := proto.CloneOf(head)
	stored.UnresolvedRecoveries = nil
	e.put([]byte{headKey}, stored)
}

func (e *editor) resolveRecovery(order *api.Resolve) error {
	resolution := order.GetResolution()
	if strings.TrimSpace(resolution.GetWho()) == "" || strings.TrimSpace(resolution.GetReason()) == "" {
		return errors.New("a resolution needs both who and reason, for the audit")
	}
	if size := len(resolution.Who) + len(resolution.Reason); size > maxResolutionBytes {
		return fmt.Errorf("who and reason have %d bytes, above the limit of %d", size, maxResolutionBytes)
	}
	summary, revisions := &api.UnresolvedRecovery{}, map[api.Seal]uint64{}
	for seal, part := range e.audits {
		if part.Audit.RunId == order.RunId {
			revisions[seal] = addLosses(summary, part)
		}
	}
	if len(revisions) == 0 {
		return fmt.Errorf("the audit has no recovery with run ID %q; `requorum status` lists the unresolved ones", order.RunId)
	}
	if summary.Revision != order.Revision {
		return fmt.Errorf("recovery %q is at revision %d, not %d, so its possible loss has changed; read its report again, then resolve it",
			order.RunId, summary.Revision, order.Revision)
	}
	for _, seal := range slices.Sorted(maps.Keys(revisions)) {
		part := e.audits[seal]
		if revisions[seal] == getResolvedRevision(part.Audit) {
			continue
		}
		part.Audit = proto.CloneOf(part.Audit) // Readers hold the old record.
		part.Audit.Resolutions = append(part.Audit.Resolutions, &api.Resolution{
			Who: resolution.Who, Reason: resolution.Reason, Caller: resolution.Caller, TimeMs: e.nowMs, Revision: revisions[seal],
		})
		e.put(key(auditKey, seal), part.Audit)
	}
	e.publishUnresolved()
	return nil
}

func (e *editor) lowerVerdict(order *api.LowerVerdict) error {
	part, index := e.findDecision(order.GetQueue(), order.GetEpoch())
	if part == nil {
		return fmt.Errorf("the audit has no decision that forced queue %s into epoch %d", order.GetQueue(), order.GetEpoch().Count())
	}
	original := part.Decisions[index]
	if original.Lowering != nil || original.Verdict == api.Verdict_VERDICT_LOST {
		return nil
	}
	lowered := proto.CloneOf(original)
	lowered.Verdict, lowered.Kept = api.Verdict_VERDICT_UNPROVEN, nil
	lowered.Lowering = &api.Lowering{OriginalVerdict: original.Verdict, Cause: order.Cause, TimeMs: e.nowMs}
	part.Decisions = slices.Clone(part.Decisions) // Readers hold the old slice.
	part.Decisions[index] = lowered
	e.putDecision(lowered)
	if q := e.queues[order.Queue]; q.GetDecision().GetEpoch() == order.Epoch {
		e.editQueue(q, func(q *api.Queue) { q.Decision = lowered })
	}
	e.publishUnresolved()
	return nil
}

// findDecision returns the audit that forced queue into epoch and the decision's index in it, or nil.
func (t *tables) findDecision(queue api.GroupID, epoch api.Epoch) (*api.AuditPart, int) {
	for _, seal := range slices.Backward(slices.Sorted(maps.Keys(t.audits))) {
		part := t.audits[seal]
		index := slices.IndexFunc(part.Decisions, func(d *api.Decision) bool { return d.Queue == queue && d.Epoch == epoch })
		if index >= 0 {
			return part, index
		}
	}
	return nil, 0
}

func (e *editor) putDecision(decision *api.Decision) {
	e.put(binary.BigEndian.AppendUint64(key(decisionKey, decision.Seal), uint64(decision.Queue)), decision)
}
