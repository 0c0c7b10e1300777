package resp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/resp/wire"
)

var tinyLimits = Limits{CommandBytes: 200, Arguments: 8}

// readAll lists the commands and errors in an input.
func readAll(t require.TestingT, source io.Reader) (seen []string) {
	r := reader{limits: tinyLimits, memory: &memory{limit: 1 << 30}}
	for {
		args, err := r.next()
		_, fatal := errors.AsType[protocolError](err)
		switch {
		case fatal:
			return append(seen, "fatal")
		case err != nil:
			seen = append(seen, "refused")
		case args != nil:
			require.LessOrEqual(t, len(args), tinyLimits.Arguments)
			seen = append(seen, fmt.Sprintf("%q", args))
		default:
			require.Less(t, r.unread(), maxInlineBytes)
			if r.fill(source) != nil {
				return seen
			}
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{
		"PING\r\n a  b\n", "*0\r\n*-1\r\n*2\r\n$0\r\n\r\n$1\r\na\r\n", "*1\r\n$999\r\nabc", "*9\r\n$1\r\na\r\n",
		"*1\r\n$-1\r\n", "*99999999999999999999999999\r\n", "*1\r\n$1\r\nabc\r\n", "'a\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		require.Equal(t, readAll(t, bytes.NewReader(input)), readAll(t, iotest.OneByteReader(bytes.NewReader(input))))
	})
}

func TestReaderKeepsItsPlaceAfterRefusals(t *testing.T) {
	word := rapid.OneOf(rapid.SliceOfN(rapid.Byte(), 0, 5), rapid.Just(bytes.Repeat([]byte("*1\r\n"), 30)))
	rapid.Check(t, func(t *rapid.T) {
		var w wire.Writer
		var want []string
		for _, words := range rapid.SliceOf(rapid.SliceOfN(word, 1, 10)).Draw(t, "commands") {
			start := len(w.Bytes)
			w.Array(len(words))
			for _, word := range words {
				w.Bulk(word)
			}
			if len(words) > tinyLimits.Arguments || len(w.Bytes)-start > tinyLimits.CommandBytes {
				want = append(want, "refused")
			} else {
				want = append(want, fmt.Sprintf("%q", words))
			}
		}
		require.Equal(t, want, readAll(t, bytes.NewReader(w.Bytes)))
		require.Equal(t, want, readAll(t, iotest.OneByteReader(bytes.NewReader(w.Bytes))))
	})
}

// FuzzGrammar checks that whatever the parser accepts, a queue can read.
func FuzzGrammar(f *testing.F) {
	corners, err := os.ReadFile("testdata/corners.txt")
	require.NoError(f, err)
	for line := range strings.Lines(string(corners)) {
		f.Add(strings.TrimSpace(line))
	}
	backend := newBackend(f, 0)
	f.Fuzz(func(t *testing.T, line string) {
		args := bytes.Split([]byte(line), []byte(" "))
		var p parser
		command, err := lookUp(args)
		if err != nil || command.op == 0 || p.parse(command, args, false) != nil {
			return
		}
		backend.t = t
		backend.Submit([]Call{{Command: p.command.Append(nil), Create: true, Done: func(result Result) {
			require.NotEmpty(t, result.Reply)
		}}})
	})
}
