package transport

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

func TestFlushNeverWaitsForAPeerThatDoesNotRead(t *testing.T) {
	const count, size = 400, 100_003 // More than the sockets hold, and cut by them in mid-frame.
	arrived := make(chan *wire.Envelope)
	sender, _ := start(t, 1, protocol, nil)
	receiver, _ := start(t, 2, protocol, func(envelopes []*wire.Envelope) {
		for _, e := range envelopes {
			select {
			case arrived <- e:
			case <-t.Context().Done():
			}
		}
	})
	sender.Learn(2, receiver.config.Address)
	require.Eventually(t, func() bool { return sender.Up(2) }, 30*time.Second, time.Millisecond)

	body := func(index uint64) []byte { return bytes.Repeat([]byte{byte(index)}, size) }
	for index := range uint64(count) {
		sender.Send(&wire.Envelope{Kind: wire.Request, Group: api.CatalogGroup + 1, To: api.Member{Node: 2}, Index: index, Body: body(index)})
		sender.Flush()
	}
	for index := range uint64(count) {
		e := <-arrived
		require.Equal(t, index, e.Index)
		require.True(t, bytes.Equal(body(index), e.Body))
	}
}
