package multiraft

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
)

// confState is the Raft library's form of a configuration.
func confState(members api.Members) *raftpb.ConfState {
	state, joint := &raftpb.ConfState{}, members.Joint()
	for m := range members.All() {
		id := uint64(m.Replica)
		if m.Role == api.Learner {
			state.Learners = append(state.Learners, id)
		}
		if m.Role == api.Voter || m.Role == api.Incoming {
			state.Voters = append(state.Voters, id)
		}
		if m.Role == api.Voter && joint || m.Role == api.Outgoing {
			state.VotersOutgoing = append(state.VotersOutgoing, id)
		}
	}
	return state
}

// confChange is the Raft library's form of one step between configurations.
func confChange(from, to api.Members) *raftpb.ConfChangeV2 {
	change := &raftpb.ConfChangeV2{}
	if from.Joint() {
		return change // An empty change leaves the joint configuration.
	}
	if to.Joint() {
		change.Transition = raftpb.ConfChangeTransitionJointExplicit.Enum()
	}
	add := func(kind raftpb.ConfChangeType, m api.Member) {
		change.Changes = append(change.Changes, &raftpb.ConfChangeSingle{Type: &kind, NodeId: new(uint64(m.Replica))})
	}
	for m := range to.All() {
		switch before, _ := from.Find(m.Replica); {
		case before.Role == m.Role:
		case m.Role == api.Learner:
			add(raftpb.ConfChangeAddLearnerNode, m)
		case m.Role == api.Outgoing:
			add(raftpb.ConfChangeRemoveNode, m)
		default:
			add(raftpb.ConfChangeAddNode, m)
		}
	}
	for m := range from.All() {
		if !to.Has(m.Replica) {
			add(raftpb.ConfChangeRemoveNode, m)
		}
	}
	if len(change.Changes) == 0 { // Only the order differs. Adding a voter again changes nothing.
		add(raftpb.ConfChangeAddNode, to.At(0))
	}
	return change
}

// withFirst moves one member to the front.
func withFirst(members api.Members, id api.ReplicaID) api.Members {
	first, _ := members.Find(id)
	rest := slices.DeleteFunc(slices.Collect(members.All()), func(m api.Member) bool { return m == first })
	return api.Pack(first) + api.Pack(rest...)
}

// recast gives each member the role that role returns, and drops those for which that is 0.
func recast(members api.Members, role func(api.Member) api.Role) api.Members {
	var kept []api.Member
	for m := range members.All() {
		if m.Role = role(m); m.Role != 0 {
			kept = append(kept, m)
		}
	}
	return api.Pack(kept...)
}

// leaveJoint is the configuration that follows a joint one.
func leaveJoint(members api.Members) api.Members {
	return recast(members, func(m api.Member) api.Role {
		switch m.Role {
		case api.Incoming:
			return api.Voter
		case api.Outgoing:
			return 0
		default:
			return m.Role
		}
	})
}

// reconfigure proposes one step. The caller has seen that no other is pending.
func (in *instance) reconfigure(to api.Members) {
	change := confChange(in.Replica.Members, to)
	change.Context = in.host.marshal(&api.Reconfiguration{PreviousIndex: in.Replica.ConfigIndex, Members: to})
	_ = in.raft.ProposeConfChange(change) // Dropped during a handover, and then tried again.
}

// applyReconfiguration skips an entry that was made for another configuration,
// such as those in the tail of a forced log. Every replica decides alike.
func (in *instance) applyReconfiguration(logged *raftpb.Entry) error {
	progress := in.Progress
	progress.PendingChanges = slices.DeleteFunc(progress.PendingChanges, func(index uint64) bool { return index <= logged.GetIndex() })
	change, step := &raftpb.ConfChangeV2{}, &api.Reconfiguration{}
	if err := proto.Unmarshal(logged.Data, change); err != nil {
		return err
	}
	if err := proto.Unmarshal(change.Context, step); err != nil {
		return err
	}
	if step.PreviousIndex != in.Replica.ConfigIndex {
		return nil
	}
	in.raft.ApplyConfChange(change)
	in.Replica.Members, in.Replica.ConfigIndex = step.Members, logged.GetIndex()
	in.host.putReplica(in.group) // This syncs the commit index too, before anything comes of the change.
	if in.lead != nil {
		in.lead.track(in)
	}
	return nil
}
