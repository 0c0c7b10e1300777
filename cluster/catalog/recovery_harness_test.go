package catalog_test

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/store"
)

const (
	lossless = api.Verdict_VERDICT_LOSSLESS
	unproven = api.Verdict_VERDICT_UNPROVEN
	lost     = api.Verdict_VERDICT_LOST

	recoveryNodeCount = 5
)

// recoveryStore is an in-memory store, in which each harness gets its own key prefix.
type recoveryStore struct {
	*store.Store
	lastData api.DataID
}

func openRecoveryStore(t *testing.T) *recoveryStore {
	disk, err := store.Open("/store", store.Options{Disk: vfs.NewMem(), Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, disk.Close()) })
	return &recoveryStore{Store: disk}
}

// recoveryHarness is one replica of the catalog. Node i has store i.
type recoveryHarness struct {
	*catalog.Catalog
	t       require.TestingT
	disk    *recoveryStore
	data    api.DataID
	machine catalog.Machine
	nowMs   int64
	lastID  uint64
}

func newRecoveryHarness(t *testing.T) *recoveryHarness { return openRecoveryStore(t).newHarness(t) }

func (s *recoveryStore) newHarness(t require.TestingT) *recoveryHarness {
	s.lastData++
	h := &recoveryHarness{t: t, disk: s, data: s.lastData, lastID: 1000}
	h.reopen()
	for id := api.NodeID(1); id <= recoveryNodeCount; id++ {
		node := &api.Node{Id: id, Name: fmt.Sprint("n", int(id)), Stores: []api.StoreID{api.StoreID(id)}}
		h.mustApply(&api.Command{Change: &api.Command_Register{Register: node}})
	}
	return h
}

func (h *recoveryHarness) updateState(change func(store.State)) {
	batch := h.disk.NewBatch()
	require.NoError(h.t, batch.Update(h.data, change))
	require.NoError(h.t, batch.Commit())
}

// reopen discards what is in memory, as a restart does.
func (h *recoveryHarness) reopen() {
	h.Catalog = catalog.New()
	h.updateState(func(state store.State) { h.machine = h.Open(state) })
}

func (h *recoveryHarness) dumpState() map[string]string {
	records := map[string]string{}
	h.updateState(func(state store.State) {
		state.Ascend(nil, nil, func(key, value []byte) bool {
			records[string(key)] = string(value)
			return true
		})
	})
	return records
}

// cloneReplica returns another replica that has applied the same log so far.
func (h *recoveryHarness) cloneReplica() *recoveryHarness {
	h.disk.lastData++
	clone := &recoveryHarness{t: h.t, disk: h.disk, data: h.disk.lastData, nowMs: h.nowMs, lastID: h.lastID}
	records := h.dumpState()
	clone.updateState(func(state store.State) {
		for key, value := range records {
			state.Set([]byte(key), []byte(value))
		}
	})
	clone.reopen()
	return clone
}

func (h *recoveryHarness) apply(command *api.Command) *api.CommandResult {
	data, err := proto.Marshal(command)
	require.NoError(h.t, err)
	h.nowMs++
	h.updateState(func(state store.State) { data, _ = h.machine.Apply(state, h.nowMs, data, nil) })
	result := &api.CommandResult{}
	require.NoError(h.t, proto.Unmarshal(data, result))
	return result
}

// getRejection applies command, and returns why it or its first queue was rejected, or "".
func (h *recoveryHarness) getRejection(command *api.Command) string {
	result := h.apply(command)
	if len(result.Queues) > 0 {
		return result.Queues[0].Refusal
	}
	return result.Refusal
}

func (h *recoveryHarness) mustApply(commands ...*api.Command) {
	for _, command := range commands {
		require.Empty(h.t, h.getRejection(command))
	}
}

// requireNoEffect applies command, and checks that it stores nothing and is rejected for cause, unless that is "".
func (h *recoveryHarness) requireNoEffect(command *api.Command, cause string) {
	before := h.dumpState()
	if cause == "" {
		h.mustApply(command)
	} else {
		require.Contains(h.t, h.getRejection(command), cause)
	}
	require.Equal(h.t, before, h.dumpState())
}

func (h *recoveryHarness) nextID() uint64 {
	h.lastID++
	return h.lastID
}

func (h *recoveryHarness) newMembers(nodes ...api.NodeID) api.Members {
	var members []api.Member
	for _, node := range nodes {
		members = append(members, api.Member{Replica: api.ReplicaID(h.nextID()), Node: node, Store: api.StoreID(node), Role: api.Voter})
	}
	return api.Pack(members...)
}

// createQueue creates a queue on nodes 1, 2 and 3, all in sync.
func (h *recoveryHarness) createQueue(name string) api.GroupID {
	queue := &api.Queue{Id: api.GroupID(h.nextID()), Name: name, Members: h.newMembers(1, 2, 3)}
	h.mustApply(&api.Command{Change: &api.Command_Create{Create: &api.Create{Queues: []*api.Queue{queue}}}})
	return queue.Id
}

// newDecision keeps the replica on node, or for the verdict lost starts the queue again there.
func (h *recoveryHarness) newDecision(id api.GroupID, verdict api.Verdict, node api.NodeID) *api.Decision {
	decision := &api.Decision{Queue: id, Verdict: verdict, Node: node, Store: api.StoreID(node), Successor: api.ReplicaID(h.nextID())}
	if verdict != lost {
		member, _ := h.Queue(id).Members.On(node)
		decision.Survivor, decision.SurvivorEpoch, decision.Kept = member.Replica, h.Queue(id).Epoch, &api.Mark{LastMs: 7}
	}
	return decision
}

// forceQueue freezes a queue, and decides for node 3.
func (h *recoveryHarness) forceQueue(runID string, seal api.Seal, id api.GroupID, verdict api.Verdict) {
	h.mustApply(newFreeze(seal, id), newDecide(&api.Audit{Seal: seal, RunId: runID}, h.newDecision(id, verdict, 3)))
}

func (h *recoveryHarness) forceCatalog(runID string, seal api.Seal, dead ...api.NodeID) {
	forced := &api.Forced{
		Audit: &api.Audit{Seal: seal, RunId: runID, DeadNodes: dead}, Decision: &api.Decision{Node: 3}, Epoch: h.Head().Epoch.NextOfCatalog(seal),
	}
	h.nowMs++
	h.updateState(func(state store.State) { h.machine.Forced(state, h.nowMs, forced) })
}

// newSetUpdate is the next report of a queue's leader, with the replicas on nodes in sync.
func (h *recoveryHarness) newSetUpdate(id api.GroupID, nodes ...api.NodeID) *api.Command {
	queue := h.Queue(id)
	update := &api.SetUpdate{Queue: id, Epoch: queue.Epoch, Term: 1, Sequence: h.nextID(), CatalogEpoch: h.Head().Epoch}
	for _, node := range nodes {
		if member, found := queue.Members.On(node); found {
			update.InSync = append(update.InSync, member.Replica)
		}
	}
	return &api.Command{Change: &api.Command_UpdateSets{UpdateSets: &api.UpdateSets{Updates: []*api.SetUpdate{update}}}}
}

// newResolve resolves a run as the head shows it now.
func (h *recoveryHarness) newResolve(runID string) *api.Command {
	order := &api.Resolve{RunId: runID, Resolution: &api.Resolution{Who: "ada", Reason: "sent again"}}
	for _, summary := range h.Head().UnresolvedRecoveries {
		if summary.RunId == runID {
			order.Revision = summary.Revision
		}
	}
	return &api.Command{Change: &api.Command_Resolve{Resolve: order}}
}

func (h *recoveryHarness) listUnresolvedRuns() (runIDs []string) {
	for _, summary := range h.Head().UnresolvedRecoveries {
		runIDs = append(runIDs, summary.RunId)
	}
	return runIDs
}

func newFreeze(seal api.Seal, id api.GroupID) *api.Command {
	return &api.Command{Change: &api.Command_Freeze{Freeze: &api.Freeze{Seal: seal, Queues: []api.GroupID{id}}}}
}

func newDecide(audit *api.Audit, decision *api.Decision) *api.Command {
	return &api.Command{Change: &api.Command_Decide{Decide: &api.Decide{Audit: audit, Decisions: []*api.Decision{decision}}}}
}

func newLift(seal api.Seal) *api.Command {
	return &api.Command{Change: &api.Command_Lift{Lift: &api.Lift{Seal: seal}}}
}

func newFence(nodes ...api.NodeID) *api.Command {
	return &api.Command{Change: &api.Command_Fence{Fence: &api.Fence{Nodes: nodes}}}
}

func newAdopt(order *api.Adopt) *api.Command {
	return &api.Command{Change: &api.Command_Adopt{Adopt: order}}
}

func newDelete(id api.GroupID) *api.Command {
	return &api.Command{Change: &api.Command_Delete{Delete: &api.Delete{Queues: []api.GroupID{id}}}}
}

func newLowerVerdict(id api.GroupID, epoch api.Epoch) *api.Command {
	return &api.Command{Change: &api.Command_LowerVerdict{LowerVerdict: &api.LowerVerdict{Queue: id, Epoch: epoch, Cause: "bad block"}}}
}
