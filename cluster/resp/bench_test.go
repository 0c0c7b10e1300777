package resp

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const benchmarkReply = "$15\r\n1700000000000-0\r\n"

// instant answers every call at once, which leaves the server's own cost.
type instant struct{ Backend }

func (instant) Submit(calls []Call) {
	reply := []byte(benchmarkReply)
	for _, call := range calls {
		call.Done(Result{Reply: reply})
	}
}

func BenchmarkServer(b *testing.B) {
	for name, depth := range map[string]int{"1 in flight": 1, "256 in flight": 256} {
		b.Run(name, func(b *testing.B) {
			_, address := listen(b, instant{}, Limits{})
			c := dial(b, "tcp", address)
			commands := bytes.Repeat(encodeLines("XADD q * f "+strings.Repeat("v", 256)), depth)
			replies := make([]byte, depth*len(benchmarkReply))
			b.ReportAllocs()
			b.ResetTimer()
			for sent := 0; sent < b.N; sent += depth {
				c.write(commands)
				_, err := io.ReadFull(c.in, replies)
				require.NoError(b, err)
			}
		})
	}
}
