package multiraft

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// Between heartbeats, the followers of a busy group hear of commits this many entries at a time.
const commitStep = 8

// prepare is the first half of a group's round: it decides what to do, and adds
// what must be stored to the host's batch.
func (in *instance) prepare() {
	if in.raft == nil {
		return
	}
	defer in.host.contain(in.group)
	if in.lead != nil {
		in.direct()
	}
	if in.lead == nil {
		in.seekLeader()
	}
	in.dirty = false
	if in.readied = in.raft.HasReady(); !in.readied {
		in.dropUnwantedSnapshot()
		return
	}
	ready := in.raft.Ready()
	promised := in.store(&ready)
	in.dropUnwantedSnapshot()
	if ready.SoftState != nil || in.lead != nil && in.lead.term != in.Progress.Term {
		in.noteLeader()
	}
	in.apply(ready.CommittedEntries)
	in.sendRaft(&ready, promised)
	in.host.resolveBarriers(ready.ReadStates)
	if in.lead != nil {
		in.releaseAnswers()
	}
	in.truncate(truncationStep)
	in.save()
}

// store adds the new log and votes to the batch. It reports whether the term or the vote changed.
func (in *instance) store(ready *raft.Ready) (promised bool) {
	if !raft.IsEmptySnap(ready.Snapshot) {
		in.install()
	}
	if len(ready.Entries) > 0 {
		in.append(ready.Entries)
		in.unsaved = true
	}
	if state, progress := ready.HardState, in.Progress; !raft.IsEmptyHardState(state) {
		promised = state.GetTerm() != progress.Term || api.ReplicaID(state.GetVote()) != progress.Vote
		progress.Term, progress.Vote, progress.Commit = state.GetTerm(), api.ReplicaID(state.GetVote()), state.GetCommit()
		in.unsaved = true
	}
	if ready.MustSync {
		in.host.batch.RequireSync()
	}
	return promised
}

// sendRaft sends a leader's messages at once, since they promise nothing about
// its disk. All others wait for the fsync.
func (in *instance) sendRaft(ready *raft.Ready, promised bool) {
	early := in.lead != nil && !promised
	// Followers can wait to hear of a commit. That halves the messages in a
	// round, and lets them apply several entries in one write.
	routine := early && in.lead.routine(in)
	busy := in.Progress.LastIndex-in.Progress.TruncatedIndex > 2*commitStep
	lazy := routine && len(ready.CommittedEntries) > 0
	for _, m := range ready.Messages {
		to, known := in.address(api.ReplicaID(m.GetTo()))
		switch {
		case !known || lazy && m.GetType() == raftpb.MsgApp && len(m.Entries) == 0:
			continue
		case m.GetType() != raftpb.MsgReadIndex && in.host.isAbstaining():
			continue
		case m.GetType() == raftpb.MsgSnap:
			in.planTransfer(to)
			continue
		case routine && busy && m.GetType() == raftpb.MsgApp && m.Commit != nil:
			// Never below a membership entry: a follower that holds two must know that the first is committed.
			*m.Commit = max(*m.Commit-*m.Commit%commitStep, min(*m.Commit, in.Replica.ConfigIndex))
		}
		e := in.envelope(wire.Raft, to)
		e.Raft, e.Index = m, in.Progress.Commit
		if in.lead != nil {
			e.Index = in.floor
		}
		if early && m.GetType() != raftpb.MsgVoteResp && m.GetType() != raftpb.MsgAppResp {
			in.host.config.Network.Send(e)
		} else {
			in.host.afterSync = append(in.host.afterSync, e)
		}
	}
}

// advance is the second half, once the batch is durable.
func (in *instance) advance() {
	if in.raft == nil || !in.readied {
		return
	}
	defer in.host.contain(in.group)
	in.readied = false
	in.raft.Advance(raft.Ready{})
	in.trimCache()
	if in.host.config.Catalog && in.machine == nil {
		in.open()
	}
	if in.raft != nil && in.raft.HasReady() {
		in.touch()
	}
}
