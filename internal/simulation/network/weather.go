package network

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/requorum/requorum/cluster/transport"
	"github.com/requorum/requorum/cluster/wire"
)

// Weather gives the chances that a message between nodes is lost, doubled or late.
// That is more than TCP does to a connection that stays open.
type Weather struct {
	Lose, Double, Delay float64
	// MaxDelay bounds how late a message or its double is. Others overtake it meanwhile.
	MaxDelay time.Duration
}

const frameHeaderSize = 4

// frames knows a peer's connection by its first write. Each later one is a frame of messages.
type frames struct{ begun, peer bool }

func (f *frames) send(p *pipe, data []byte) {
	if !f.peer {
		f.begun, f.peer = true, !f.begun && bytes.HasPrefix(data, []byte(transport.Preface))
		p.send(data, 0)
		return
	}
	n := p.network
	envelopes, err := wire.Decode(data[frameHeaderSize:], 0, 0)
	if err != nil {
		panic(fmt.Errorf("%s sent a frame that cannot be read: %w", p.link.From, err))
	}
	for _, e := range envelopes {
		n.Tap(p.link, e)
	}
	if n.Weather == (Weather{}) {
		p.send(data, 0)
		return
	}
	for _, e := range envelopes {
		n.buffet(p, e)
	}
}

func (n *Network) buffet(p *pipe, e *wire.Envelope) {
	frame := e.Append(make([]byte, frameHeaderSize))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameHeaderSize))
	lateness := func() time.Duration { return time.Duration(n.random.Int64N(int64(n.Weather.MaxDelay))) }
	// A router counts its attempts to say that a command took no effect, so only its own retries may double them.
	if e.Kind != wire.Request && e.Kind != wire.Response && n.random.Float64() < n.Weather.Double {
		p.send(frame, lateness())
	}
	switch chance := n.random.Float64(); {
	case chance < n.Weather.Lose:
	case chance < n.Weather.Lose+n.Weather.Delay:
		p.send(frame, lateness())
	default:
		p.send(frame, 0)
	}
}
