package multiraft

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
)

const (
	// A busy group truncates this many entries at a time, which takes one range tombstone.
	truncationStep = 512
	// For a member that is down, the log is kept up to here; after that it gets a snapshot.
	maxLogBytesForAbsent = 16 << 20
	// For one that is catching up, the log must outlast the snapshot.
	maxLogBytes = 4 << 30
)

// logView is the stored log, as the Raft library reads it.
type logView struct {
	instance *instance
	// The newest entries, so that a healthy group never reads its log from disk.
	cache []*raftpb.Entry
}

func (l *logView) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	progress := l.instance.Progress
	state := &raftpb.HardState{Term: new(progress.Term), Vote: new(uint64(progress.Vote)), Commit: new(progress.Commit)}
	if progress.LastIndex == 0 {
		return state, &raftpb.ConfState{}, nil
	}
	return state, confState(l.instance.Replica.Members), nil
}

func (l *logView) FirstIndex() (uint64, error) { return l.instance.Progress.TruncatedIndex + 1, nil }

func (l *logView) LastIndex() (uint64, error) { return l.instance.Progress.LastIndex, nil }

func (l *logView) Term(index uint64) (uint64, error) {
	switch progress := l.instance.Progress; {
	case index == progress.LastIndex:
		return progress.LastTerm, nil
	case index == progress.TruncatedIndex:
		return progress.TruncatedTerm, nil
	case index > progress.TruncatedIndex && index < progress.LastIndex && progress.TruncatedTerm == progress.LastTerm:
		return progress.LastTerm, nil
	}
	entries, err := l.Entries(index, index+1, 0)
	if err != nil {
		return 0, err
	}
	return entries[0].GetTerm(), nil
}

func (l *logView) Entries(from, to, maxBytes uint64) ([]*raftpb.Entry, error) {
	in := l.instance
	switch {
	case from <= in.Progress.TruncatedIndex:
		return nil, raft.ErrCompacted
	case to > in.Progress.LastIndex+1:
		return nil, raft.ErrUnavailable
	case len(l.cache) == 0 || from < l.cache[0].GetIndex():
		if len(l.cache) > 0 {
			to = min(to, l.cache[0].GetIndex()) // Those of this pass are not on disk yet.
		}
		entries, err := in.host.config.Disk.Entries(in.Replica.Data, from, to, maxBytes)
		in.host.must(err)
		return entries, nil
	}
	first := l.cache[0].GetIndex()
	entries := l.cache[from-first : to-first]
	var size uint64
	for i, entry := range entries {
		if size += uint64(len(entry.Data)); size > maxBytes && i > 0 {
			entries = entries[:i]
			break
		}
	}
	return slices.Clip(entries), nil
}

// Snapshot only describes one. The data follows in a transfer.
func (l *logView) Snapshot() (*raftpb.Snapshot, error) {
	in := l.instance
	return snapshotAt(in.Progress.Applied, l.mustTerm(in.Progress.Applied), in.Replica.Members), nil
}

func (l *logView) mustTerm(index uint64) uint64 {
	term, err := l.Term(index)
	l.instance.host.must(err)
	return term
}

func snapshotAt(index, term uint64, members api.Members) *raftpb.Snapshot {
	return &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: &index, Term: &term, ConfState: confState(members)}}
}

// append stores entries, in place of any from the same index on.
func (in *instance) append(entries []*raftpb.Entry) {
	batch, progress := in.host.batch, in.Progress
	first, last := entries[0].GetIndex(), entries[len(entries)-1]
	if first <= progress.LastIndex {
		batch.DeleteEntries(in.Replica.Data, last.GetIndex()+1, progress.LastIndex+1)
		progress.PendingChanges = slices.DeleteFunc(progress.PendingChanges, func(index uint64) bool { return index >= first })
		in.log.cache = nil
	}
	for _, entry := range entries {
		batch.PutEntry(in.Replica.Data, entry)
		progress.LogBytes += uint64(len(entry.Data))
		if entry.GetType() != raftpb.EntryNormal {
			progress.PendingChanges = append(progress.PendingChanges, entry.GetIndex())
		}
	}
	in.log.cache = append(in.log.cache, entries...)
	progress.LastIndex, progress.LastTerm = last.GetIndex(), last.GetTerm()
}

// trimCache forgets entries that are applied and, but for the last few, those that a member lacks.
func (in *instance) trimCache() {
	const keptForLaggards = 8
	cache, applied := in.log.cache, in.Progress.Applied
	for len(cache) > 0 {
		index := cache[0].GetIndex()
		if index > applied || index > in.floor && index+keptForLaggards > applied {
			break
		}
		cache = cache[1:]
	}
	if len(cache) == 0 {
		cache = nil
	}
	in.log.cache = cache
}

// truncate deletes the entries that nobody needs, if there are that many or they are large.
func (in *instance) truncate(atLeast uint64) {
	progress := in.Progress
	index := min(in.floor, progress.Applied)
	if index <= progress.TruncatedIndex || index < progress.TruncatedIndex+atLeast && progress.LogBytes < 1<<20 {
		return
	}
	term := in.log.mustTerm(index)
	in.host.batch.DeleteEntries(in.Replica.Data, progress.TruncatedIndex+1, index+1)
	// An estimate, which becomes exact whenever the log empties.
	progress.LogBytes = progress.LogBytes / (progress.LastIndex - progress.TruncatedIndex) * (progress.LastIndex - index)
	progress.TruncatedIndex, progress.TruncatedTerm = index, term
	in.unsaved = true
}
