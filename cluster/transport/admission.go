package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// admissionPollInterval is how often a waiting connection checks on the process that it would replace.
const admissionPollInterval = 2 * time.Millisecond

// DuplicateError reports that a peer is connected to another live process with this node's ID.
type DuplicateError struct {
	Peer api.NodeID
	// Address is that of the other process.
	Address string
}

func (e *DuplicateError) Error() string {
	return fmt.Sprintf("peer %s is connected to another running process with this node's ID, at %s", e.Peer, e.Address)
}

// inboundConnection is an admitted connection from a peer.
type inboundConnection struct{ close context.CancelFunc }

// admit registers a connection, once no other process with the peer's node ID has one. It returns a
// *DuplicateError if the other process proves to be alive. Traffic from it is no proof, since frames can arrive
// after their sender has died: it has to echo a challenge that was sent after this connection arrived.
func (p *peer) admit(ctx context.Context, hello *api.Hello, connection *inboundConnection) error {
	t := p.transport
	challenge := t.challenges.Add(1)
	for attempt := 0; ; attempt++ {
		var admitted bool
		var duplicate error
		p.update(func() {
			admitted, duplicate = p.tryAdmit(hello, connection, challenge)
		})
		if admitted || duplicate != nil {
			return duplicate
		}
		if attempt%int(PingInterval/admissionPollInterval) == 0 {
			p.control.add(&wire.Envelope{Kind: wire.Challenge, Index: challenge, Ticket: wire.Ticket{Boot: uint64(t.config.Incarnation)}})
			p.control.flush()
		}
		select {
		case <-ctx.Done():
			return errors.New("an earlier process with the same node ID is still sending")
		case <-t.config.Clock.After(admissionPollInterval):
		}
	}
}

// tryAdmit requires p.mu.
func (p *peer) tryAdmit(hello *api.Hello, connection *inboundConnection, challenge uint64) (admitted bool, duplicate error) {
	if p.incarnation != hello.Incarnation && len(p.inbound) > 0 {
		if p.echoedChallenge >= challenge {
			return false, &DuplicateError{Peer: p.transport.config.Node, Address: p.address}
		}
		// The old connections deliver their last frames before they leave p.inbound, so the new
		// process is told of every position that this node will ever hear from the old one.
		if p.isSilent() {
			for old := range p.inbound {
				old.close()
			}
		}
		return false, nil
	}
	p.incarnation, p.address, p.silentChecks = hello.Incarnation, hello.Address, 0
	p.inbound[connection] = struct{}{}
	return true, nil
}

// handleChallenge answers a challenge or records an echo, and reports whether e was either.
func (p *peer) handleChallenge(e *wire.Envelope) bool {
	switch e.Kind {
	case wire.Challenge:
		p.control.add(&wire.Envelope{Kind: wire.ChallengeEcho, Index: e.Index, Ticket: e.Ticket})
		p.control.flush()
	case wire.ChallengeEcho:
		if api.IncarnationID(e.Ticket.Boot) == p.transport.config.Incarnation {
			p.update(func() { p.echoedChallenge = max(p.echoedChallenge, e.Index) })
		}
	default:
		return false
	}
	return true
}
