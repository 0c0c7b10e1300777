package ledger

import (
	"bytes"
	"compress/flate"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/bench/system"
)

func TestCheckCountsExactlyWhatWasAcknowledgedAndIsNotBackWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		book := New([]string{"a", "b"}, rapid.IntRange(idBytes+1, 300).Draw(t, "size"))
		var stored []system.Message
		var want Tally
		for _, fate := range rapid.SliceOf(rapid.SampledFrom([]string{"kept", "doubled", "dropped", "damaged", "cut", "misplaced"})).Draw(t, "fates") {
			message := book.Next(0, system.Message{})
			if rapid.Bool().Draw(t, "acknowledged") {
				book.Acknowledge(message.ID)
				if want.Acknowledged++; fate != "kept" && fate != "doubled" {
					want.Lost++
				}
			}
			switch fate {
			case "dropped":
				continue
			case "doubled":
				stored = append(stored, message)
			case "damaged":
				message.Body[len(message.Body)-1]++
			case "cut":
				message.Body = message.Body[:3]
			case "misplaced":
				message.Queue = "b"
			}
			stored = append(stored, message)
		}
		got, err := book.Check(func(each system.Receiver) error {
			for _, message := range stored {
				each(message.Queue, message.Body)
			}
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestBodiesDoNotCompress(t *testing.T) {
	const size, count = 256, 1000
	var packed bytes.Buffer
	packer, err := flate.NewWriter(&packed, flate.BestCompression)
	require.NoError(t, err)
	book := New([]string{"a"}, size)
	for range count {
		_, err := packer.Write(book.Next(0, system.Message{}).Body)
		require.NoError(t, err)
	}
	require.NoError(t, packer.Close())
	require.Greater(t, packed.Len(), (size-idBytes)*count)
}
