package multiraft

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// A snapshot goes a chunk at a time, and a small queue is one chunk among the other traffic.
	chunkBytes = 1 << 20
	// More than this on its way from one store would hold up the queues' own messages.
	maxChunkBytesInFlight = 4 << 20
	// A chunk that is not acknowledged in this time fails its transfer.
	chunkTimeout = 10 * time.Second
)

// transfer is a snapshot on its way from a leader to one peer.
type transfer struct {
	instance *instance
	peer     *peer
	// Nil until the first chunk is due.
	cursor *store.Cursor
	header *api.SnapshotHeader

	ticket    wire.Ticket
	inFlight  int // The size of the chunk that awaits its acknowledgement.
	last      bool
	sentAt    time.Time
	notBefore time.Time
	rate      uint64 // The bound on which notBefore was reckoned.
	finished  bool
}

func (in *instance) planTransfer(to api.Member) {
	p := in.lead.peer(to.Replica)
	if p == nil {
		return
	}
	if p.transfer != nil {
		p.transfer.finish(in.host)
	}
	p.transfer = &transfer{instance: in, peer: p, ticket: wire.Ticket{Boot: in.host.config.Random()}}
	in.host.transfers = append(in.host.transfers, p.transfer)
}

func (t *transfer) finish(h *Host) {
	if !t.finished && t.cursor != nil {
		h.batch.Fail(t.cursor.Close())
	}
	if !t.finished {
		t.peer.transfer = nil
	}
	t.finished = true
}

// sendChunks runs after a commit, when each replica's state matches its applied index.
func (h *Host) sendChunks() {
	h.transfers = slices.DeleteFunc(h.transfers, func(t *transfer) bool { return t.finished })
	budget := maxChunkBytesInFlight
	for _, t := range h.transfers {
		budget -= t.inFlight
	}
	for _, t := range h.transfers {
		if t.followRate(h.now); budget > 0 && !t.finished && t.inFlight == 0 && !h.now.Before(t.notBefore) {
			t.sendChunk(h)
			budget -= t.inFlight
		}
	}
	// Those that had their turn go to the back.
	slices.SortStableFunc(h.transfers, func(a, b *transfer) int { return a.sentAt.Compare(b.sentAt) })
}

// followRate takes up the change's bound, and scales the wait under way to it.
// A transfer that outlives its change keeps the last bound.
func (t *transfer) followRate(now time.Time) {
	if t.finished {
		return
	}
	c := t.instance.lead.change
	if c == nil || c.goal.BytesPerSecond == t.rate {
		return
	}
	rate, wait := c.goal.BytesPerSecond, time.Duration(0)
	if rate > 0 {
		wait = time.Duration(float64(max(t.notBefore.Sub(now), 0)) * float64(t.rate) / float64(rate))
	}
	t.rate, t.notBefore = rate, now.Add(wait)
}

func (t *transfer) sendChunk(h *Host) {
	in := t.instance
	defer h.contain(in.group)
	if t.cursor == nil {
		t.cursor, t.header = h.config.Disk.NewCursor(in.Replica.Data), in.snapshotHeader()
	}
	size, rate := uint64(chunkBytes), t.rate
	if rate > 0 {
		size = min(size, rate/4+1)
	}
	data, last, err := t.cursor.Next(nil, int(size))
	h.must(err)
	var header []byte
	if last {
		header = h.marshal(t.header)
	}
	e := in.envelope(wire.Chunk, t.peer.Member)
	e.Ticket, e.Index, e.Body = t.ticket, in.lead.term, append(wire.AppendItem(nil, header), data...)
	h.config.Network.Send(e)
	t.inFlight, t.last, t.sentAt = len(e.Body), last, h.now
	t.peer.copied += uint64(len(data))
	if rate > 0 {
		if earliest := h.now.Add(-TickInterval); t.notBefore.Before(earliest) {
			t.notBefore = earliest
		}
		t.notBefore = t.notBefore.Add(time.Duration(float64(len(data)) / float64(rate) * float64(time.Second)))
	}
}

func (in *instance) snapshotHeader() *api.SnapshotHeader {
	from := in.Progress
	index, term := from.Applied, in.log.mustTerm(from.Applied)
	return &api.SnapshotHeader{ConfigIndex: in.Replica.ConfigIndex, Members: in.Replica.Members, Progress: &api.Progress{
		Commit: index, Applied: index, LastIndex: index, LastTerm: term, TruncatedIndex: index, TruncatedTerm: term,
		NewsIndex: from.NewsIndex, Sessions: slices.Clone(from.Sessions), Closed: from.Closed, Mark: proto.CloneOf(from.Mark),
	}}
}

func (in *instance) chunkTaken(p *peer, ticket wire.Ticket) {
	t := p.transfer
	if t == nil || t.ticket != ticket {
		return
	}
	t.inFlight = 0
	t.ticket.Sequence++
	if t.last {
		t.finish(in.host)
		in.raft.ReportSnapshot(uint64(p.Replica), raft.SnapshotFinish)
	}
}

func (in *instance) tickTransfer(p *peer) {
	if t := p.transfer; t != nil && (!in.reachable(p) || t.inFlight > 0 && in.host.now.Sub(t.sentAt) > chunkTimeout) {
		t.finish(in.host)
		in.raft.ReportSnapshot(uint64(p.Replica), raft.SnapshotFailure)
	}
}

// staging is a snapshot that is arriving. It goes under a data ID of its own,
// so the replica's present state stays whole until the new one is.
type staging struct {
	data   api.DataID
	next   wire.Ticket
	header *api.SnapshotHeader // Set once it is complete.
}

func (in *instance) receiveChunk(e *wire.Envelope) {
	h := in.host
	if e.Index < in.Progress.Term || in.incoming != nil && in.incoming.header != nil {
		return
	}
	if e.Ticket.Sequence == 0 && (in.incoming == nil || in.incoming.next.Boot != e.Ticket.Boot) {
		in.abandonIncoming()
		in.incoming = &staging{data: api.NewID[api.DataID](h.config.Random), next: e.Ticket}
		h.batch.Stage(in.incoming.data)
	}
	s := in.incoming
	if s == nil || s.next != e.Ticket {
		return
	}
	body, header := wire.NewReader(e.Body), &api.SnapshotHeader{}
	if proto.Unmarshal(body.Item(), header) != nil || body.Err() != nil || h.batch.PutChunk(s.data, body.Rest()) != nil {
		in.abandonIncoming()
		return
	}
	s.next.Sequence++
	in.election.heardAt = h.now
	h.afterSync = append(h.afterSync, e.Reply(wire.ChunkTaken))
	if header.Progress != nil {
		s.header = header
		_ = in.raft.Step(&raftpb.Message{ // Raft says in its next Ready whether it wants it.
			Type: raftpb.MsgSnap.Enum(), From: new(uint64(e.From.Replica)), To: new(uint64(in.Replica.Id)), Term: new(e.Index),
			Snapshot: snapshotAt(header.Progress.Applied, header.Progress.LastTerm, header.Members),
		})
	}
}

// install replaces the replica's state and log with the staged snapshot, in one write.
func (in *instance) install() {
	h, s := in.host, in.incoming
	h.batch.DeleteData(in.Record)
	h.batch.Unstage(s.data)
	s.header.Progress.Term, s.header.Progress.Vote = in.Progress.Term, in.Progress.Vote
	in.Progress = s.header.Progress
	in.Replica.Data, in.Replica.Members, in.Replica.ConfigIndex = s.data, s.header.Members, s.header.ConfigIndex
	in.incoming, in.machine, in.log.cache, in.unsaved = nil, nil, nil, true
	h.putReplica(in.group)
	h.announce(in.group)
}

func (in *instance) dropUnwantedSnapshot() {
	if in.incoming != nil && in.incoming.header != nil {
		in.abandonIncoming()
	}
}

func (in *instance) abandonIncoming() {
	if in.incoming != nil {
		in.host.batch.Abandon(in.incoming.data)
		in.incoming = nil
	}
}

// tickIncoming frees a snapshot whose sender has gone quiet. It reports whether one is still arriving.
func (in *instance) tickIncoming() bool {
	if in.host.now.Sub(in.election.heardAt) > chunkTimeout {
		in.abandonIncoming()
	}
	return in.incoming != nil
}
