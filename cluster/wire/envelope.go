// Package wire defines the messages that nodes send one another, and their encoding.
package wire

import (
	"cmp"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/requorum/requorum/cluster/api"
)

// Kind says what an envelope is, and so what its fields mean.
type Kind byte

// Between replicas.
const (
	// Raft carries a Raft message. Index is, from a leader, how far the log may
	// be truncated, and from a follower, its commit index.
	Raft Kind = iota + 1
	// Invite orders a learner into being. Body is its api.Replica.
	Invite
	// Absent says that the addressed replica is not there, or takes no part.
	// Epoch is that of the replica which is there, if any.
	Absent
	// Chunk is part of a snapshot. Ticket numbers the transfer and the chunk,
	// Index is the leader's term, and Body lists the header (last chunk only) and the data.
	Chunk
	// ChunkTaken acknowledges the chunk with that Ticket.
	ChunkTaken
	// Sum reports a checksum, in Ticket.Sequence, of the state at Index.
	Sum
	// SumMatch says that the addressed replica's checksum agreed with a quorum's, or with all that reported one.
	SumMatch
	// SumMismatch says that it differed from a quorum's at Index.
	SumMismatch
)

// Between a node that has a client and a replica.
const (
	// Request asks the leader for Op. Index is above 0 once it has gone unanswered, or round in circles.
	Request Kind = iota + 16
	// Response answers the request with that Ticket. Index is where it was applied.
	Response
	// Watch asks for one News, once the group has any after Index.
	Watch
	// News answers a Watch.
	News
)

// Between nodes.
const (
	// Ping shows that a node is alive. Epoch and Index are its position in the
	// catalog, and Status is Fenced if the receiver is fenced there.
	Ping Kind = iota + 32
	// Positions ends each frame that holds a ping, a vote, an acknowledgement or a Response. Body is the sender's api.StorePositions.
	Positions
	// Challenge asks a process to prove that it is alive. Index numbers it, and Ticket.Boot is the challenger's incarnation.
	Challenge
	// ChallengeEcho returns the Index and Ticket of a Challenge.
	ChallengeEcho
)

// Op is what a request or a log entry does. The numbers are stored.
type Op byte

const (
	// Write runs the commands listed in Body, at most once.
	Write Op = iota + 1
	// Read runs commands that change nothing.
	Read
	// Close ends a queue that is being deleted.
	Close
	// Change is only a request: Body is an api.Change, and the answer an api.ChangeResult.
	Change
	// Check is only an entry: every replica reports its checksum.
	Check
	// Force is only an entry: Body is an api.Forced.
	Force
	// RetainedWrite is only an entry: a Write that starts with the leader's retention command, which has no response.
	RetainedWrite
)

// Status is how a request ended.
type Status byte

const (
	// Done lists answers in Body, for the first commands at least. The others did not run.
	Done Status = iota + 1
	// Redirect did nothing. Body is the leader, packed as api.Members.
	Redirect
	// Elsewhere did nothing, and another member should be asked.
	Elsewhere
	// NoQuorum did nothing, since no leader can be had for now.
	NoQuorum
	// Interrupted was logged by a leader that then lost its place. It may yet take effect.
	Interrupted
	// Forgotten took effect earlier, and the answer is no longer known.
	Forgotten
	// Closed did nothing, since the queue is being deleted.
	Closed
	// Fenced is for pings.
	Fenced
)

// Ticket orders the requests of one node, over all its restarts.
type Ticket struct{ Boot, Sequence uint64 }

// Compare orders two tickets.
func (t Ticket) Compare(other Ticket) int {
	return cmp.Or(cmp.Compare(t.Boot, other.Boot), cmp.Compare(t.Sequence, other.Sequence))
}

// Envelope is one message. It is not changed once it has been sent.
type Envelope struct {
	Kind   Kind
	Op     Op
	Status Status
	Group  api.GroupID
	Epoch  api.Epoch
	// Roles are not sent. A node that speaks for itself has no store or replica.
	From, To api.Member
	Index    uint64
	Ticket   Ticket
	Body     []byte
	Raft     *raftpb.Message
}

// Reply starts an envelope that goes back the way e came.
func (e *Envelope) Reply(kind Kind) *Envelope {
	return &Envelope{Kind: kind, Group: e.Group, Epoch: e.Epoch, From: e.To, To: e.From, Ticket: e.Ticket}
}

// Respond makes the response to a request.
func (e *Envelope) Respond(status Status, body []byte) *Envelope {
	response := e.Reply(Response)
	response.Status, response.Body = status, body
	return response
}

// Bounce makes the answer of a replica that is not there, or nil if e needs none.
func (e *Envelope) Bounce() *Envelope {
	switch e.Kind {
	case Request:
		return e.Respond(Elsewhere, nil)
	case Raft, Chunk:
		return e.Reply(Absent)
	default:
		return nil
	}
}
