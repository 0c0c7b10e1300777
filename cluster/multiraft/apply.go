package multiraft

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

// Once the answers to a request are this long, its other commands are left for the next request.
const maxAnswerBytes = 16 << 20

// answer is what a node's latest write was told. Every replica keeps it, so
// that a retry gets the same from whichever leads next.
type answer struct {
	node   api.NodeID
	ticket wire.Ticket
	index  uint64
	body   []byte
}

// apply runs committed entries. Their effects and the applied index are stored together.
func (in *instance) apply(entries []*raftpb.Entry) {
	if len(entries) == 0 {
		return
	}
	progress := in.Progress
	newsBefore, bytesBefore := progress.NewsIndex, progress.Mark.GetBytes()
	if progress.Mark == nil {
		progress.Mark = &api.Mark{}
	}
	for len(entries) > 0 {
		var last entry
		entries, last = in.applyUntilCheck(entries)
		in.unsaved = true
		if last.op == wire.Check {
			in.startChecksum(last)
		}
	}
	if progress.Mark.Bytes < bytesBefore {
		in.host.config.Disk.Freed(in.Replica.Data, bytesBefore-progress.Mark.Bytes)
	}
	if progress.NewsIndex > newsBefore {
		in.host.announce(in.group)
	}
	if len(in.held) > 0 || in.election.urged || in.lead != nil && !in.lead.routine(in) {
		in.touch()
	}
}

// applyUntilCheck applies entries in one update of the state, up to the first that asks for a checksum.
// If one fails, the update is discarded and the applied index stays before them all, so no entry is ever skipped.
func (in *instance) applyUntilCheck(entries []*raftpb.Entry) (rest []*raftpb.Entry, last entry) {
	progress, scratch := in.Progress, &in.host.scratch
	applied, closed := progress.Applied, progress.Closed
	scratch.sessions = append(scratch.sessions[:0], progress.Sessions...)
	in.update(func(state store.State) {
		for ; len(entries) > 0 && last.op != wire.Check && state.Err() == nil; entries = entries[1:] {
			last = in.applyEntry(state, entries[0])
		}
		if state.Err() != nil {
			progress.Applied, progress.Closed, progress.Sessions = applied, closed, slices.Clone(scratch.sessions)
			return
		}
		in.machine.Flush(state, progress.Applied, progress.Mark)
	})
	return entries, last
}

// applyEntry returns the entry as parsed, which is empty unless it is a normal one with data.
// It fails the state for an entry that it cannot decode.
func (in *instance) applyEntry(state store.State, logged *raftpb.Entry) (e entry) {
	in.Progress.Applied = logged.GetIndex()
	if in.lead != nil && in.lead.firstIndex == 0 && logged.GetTerm() == in.lead.term {
		in.takeOffice()
	}
	var err error
	if logged.GetType() != raftpb.EntryNormal {
		err = in.applyReconfiguration(logged)
	} else if len(logged.Data) > 0 {
		if e, err = parseEntry(logged.Data); err == nil {
			err = in.applyOperation(state, e)
		}
	}
	if err != nil {
		state.Fail(fmt.Errorf("committed log entry %d cannot be decoded: %w", logged.GetIndex(), err))
	}
	return e
}

func (in *instance) applyOperation(state store.State, e entry) error {
	switch e.op {
	case wire.Force:
		forced := &api.Forced{}
		if err := proto.Unmarshal(e.body, forced); err != nil {
			return err
		}
		in.machine.Forced(state, e.nowMs, forced)
	case wire.Write, wire.Read, wire.Close:
		in.applyRequest(state, e)
	case wire.Check:
	default:
		return fmt.Errorf("this release does not know operation %d", e.op)
	}
	return nil
}

func (in *instance) applyRequest(state store.State, e entry) {
	progress := in.Progress
	waiter := in.lead.waiter(e.origin, e.ticket)
	status, result := wire.Done, answer{node: e.origin, ticket: e.ticket, index: progress.Applied}
	switch {
	case e.op == wire.Close:
		progress.Closed, progress.NewsIndex = true, progress.Applied
	case progress.Closed:
		status = wire.Closed
	case e.op == wire.Write:
		status, result = in.applyWrite(state, e, result)
	case waiter != nil:
		result.body = in.run(state, e)
	}
	if waiter != nil {
		waiter.response = waiter.request.Respond(status, result.body)
		waiter.response.Index = result.index
		waiter.index, waiter.since = progress.Applied, in.host.now
	}
}

func (in *instance) applyWrite(state store.State, e entry, result answer) (wire.Status, answer) {
	earlier := slices.IndexFunc(in.answers, func(a answer) bool { return a.node == e.origin })
	if admit(in.Progress, e.origin, e.ticket) <= 0 {
		if earlier >= 0 && in.answers[earlier].ticket == e.ticket {
			return wire.Done, in.answers[earlier]
		}
		return wire.Forgotten, result
	}
	result.body = in.run(state, e)
	if earlier >= 0 {
		in.answers[earlier] = result
	} else {
		in.answers = append(in.answers, result)
	}
	return wire.Done, result
}

// run runs the commands of a request, and lists their answers.
func (in *instance) run(state store.State, e entry) (answers []byte) {
	scratch := &in.host.scratch.answer
	if e.retention != nil {
		*scratch, _ = in.machine.Apply(state, e.nowMs, e.retention, (*scratch)[:0])
	}
	for commands := wire.NewReader(e.body); commands.More() && len(answers) < maxAnswerBytes; {
		command := commands.Item()
		if err := commands.Err(); err != nil {
			state.Fail(fmt.Errorf("the commands of committed log entry %d cannot be decoded: %w", in.Progress.Applied, err))
			break
		}
		var news bool
		*scratch, news = in.machine.Apply(state, e.nowMs, command, (*scratch)[:0])
		answers = wire.AppendItem(answers, *scratch)
		if news && e.op == wire.Write {
			in.Progress.NewsIndex = in.Progress.Applied
		}
	}
	in.machine.EndEntry(state)
	if cap(*scratch) > 1<<20 {
		*scratch = nil
	}
	return answers
}
