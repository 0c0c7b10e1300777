package node

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// positionInterval bounds how old the catalog's record of a store that is being written can be.
const positionInterval = time.Second

// positionRecorder copies the positions of stores into the catalog, one command for each interval.
type positionRecorder struct {
	n *Node
	// commandCount is the catalog's count at the last report of this node's stores.
	commandCount uint64
	// previous has the peers' positions as of previousAt.
	previous   []*api.StorePosition
	previousAt time.Time
}

// recordPositions reports this node's stores, and those that their own nodes have failed to report.
func (r *positionRecorder) recordPositions(ctx context.Context) {
	n := r.n
	if !n.standing.serving() {
		return
	}
	commandCount := n.catalog.GetCommandCount()
	report := n.verifier.GetOwnPositions()
	if commandCount == r.commandCount {
		report = slices.DeleteFunc(report, r.hasRecordedQueueWrites)
	}
	report = append(report, r.listUnrecordedPeerPositions()...)
	if len(report) == 0 {
		return
	}
	command := &api.Command{Change: &api.Command_RecordPositions{RecordPositions: &api.StorePositions{Positions: report}}}
	if _, err := n.gateway.Commit(ctx, command); err == nil { // Otherwise the next iteration reports them again.
		r.commandCount = commandCount
	}
}

func (r *positionRecorder) listUnrecordedPeerPositions() (unrecorded []*api.StorePosition) {
	observed, owners := r.n.verifier.listObserved()
	for _, position := range observed {
		if !r.n.transport.Up(owners[position.Store]) && !position.IsCoveredBy(r.n.catalog.GetStorePositions(position.Store)) {
			unrecorded = append(unrecorded, position)
		}
	}
	// A peer that is up here can still be cut off from the catalog. Its own report is overdue after two intervals.
	if now := r.n.config.Clock.Now(); now.Sub(r.previousAt) >= 2*positionInterval {
		unrecorded = append(unrecorded, slices.DeleteFunc(r.previous, r.hasRecordedQueueWrites)...)
		r.previous, r.previousAt = observed, now
	}
	return unrecorded
}

// hasRecordedQueueWrites ignores the catalog sequence. Each record advances that, so an idle cluster would never stop recording.
func (r *positionRecorder) hasRecordedQueueWrites(position *api.StorePosition) bool {
	position = proto.CloneOf(position)
	position.CatalogSequence = 0
	return position.IsCoveredBy(r.n.catalog.GetStorePositions(position.Store))
}
