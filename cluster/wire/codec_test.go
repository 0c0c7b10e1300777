package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

func sample() *wire.Envelope {
	return &wire.Envelope{
		Kind: wire.Raft, Op: wire.Write, Status: wire.Done, Group: 1 << 60, Epoch: 1 << 33, Index: 300,
		From: api.Member{Node: 1, Store: 2, Replica: 3}, To: api.Member{Node: 4, Store: 5, Replica: 6},
		Ticket: wire.Ticket{Boot: 7, Sequence: 8}, Body: []byte("body"),
		Raft: &raftpb.Message{
			Type: raftpb.MsgApp.Enum(), From: new(uint64(3)), To: new(uint64(6)), Term: new(uint64(9)), LogTerm: new(uint64(10)),
			Index: new(uint64(11)), Commit: new(uint64(12)), RejectHint: new(uint64(13)), Reject: new(true), Context: []byte("context"),
			Entries: []*raftpb.Entry{{Type: raftpb.EntryConfChangeV2.Enum(), Term: new(uint64(14)), Index: new(uint64(15)), Data: []byte("data")}},
		},
	}
}

func TestEveryFieldArrives(t *testing.T) {
	sent := sample()
	got, err := wire.Decode(sent.Append(sent.Append(nil)), 1, 4)
	require.NoError(t, err)
	require.Len(t, got, 2)
	require.True(t, proto.Equal(sent.Raft, got[1].Raft))
	sent.Raft, got[1].Raft = nil, nil
	require.Equal(t, sent, got[1])
}

func TestEveryTruncationIsRefused(t *testing.T) {
	frame := sample().Append(nil)
	for size := 1; size < len(frame); size++ {
		_, err := wire.Decode(frame[:size], 1, 4)
		require.ErrorIs(t, err, wire.ErrMalformed, "at %d bytes", size)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sample().Append(nil))
	encode := func(envelopes []*wire.Envelope) (frame []byte) {
		for _, e := range envelopes {
			frame = e.Append(frame)
		}
		return frame
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if first, err := wire.Decode(frame, 1, 2); err == nil {
			second, err := wire.Decode(encode(first), 1, 2)
			require.NoError(t, err)
			require.Equal(t, encode(first), encode(second))
		}
	})
}
