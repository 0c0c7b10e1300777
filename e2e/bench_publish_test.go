package e2e

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/testcluster"
)

const messageBytes = 256

// publisher keeps a window of XADDs in flight on one connection, to the queues in turn.
type publisher struct {
	b        *testing.B
	conn     net.Conn
	replies  *bufio.Reader
	commands [][]byte
	sent     int
}

func newPublisher(b *testing.B, address string, queues []string, size int) *publisher {
	conn, err := net.Dial("tcp", address)
	require.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	p := &publisher{b: b, conn: conn, replies: bufio.NewReaderSize(conn, 64<<10)}
	value := make([]byte, size)
	for i := range (4<<20/size/len(queues) + 1) * len(queues) { // Enough different values that the store cannot compress them.
		queue := queues[i%len(queues)]
		_, _ = rand.Read(value)
		p.commands = append(p.commands, fmt.Appendf(nil, "*5\r\n$4\r\nXADD\r\n$%d\r\n%s\r\n$1\r\n*\r\n$1\r\nm\r\n$%d\r\n%s\r\n", len(queue), queue, len(value), value))
	}
	return p
}

// publish returns once count more messages are acknowledged.
func (p *publisher) publish(count, window int) {
	var out []byte
	for sent, answered := 0, 0; answered < count; {
		for out = out[:0]; sent < count && sent-answered < window; sent++ {
			out = append(out, p.commands[p.sent%len(p.commands)]...)
			p.sent++
		}
		_, err := p.conn.Write(out)
		for first := true; err == nil && (first || p.replies.Buffered() > 0); first = false {
			var line []byte
			if line, err = p.replies.ReadSlice('\n'); err == nil && line[0] != '$' {
				p.b.Fatalf("XADD: %s", line)
			} else if err == nil {
				_, err = p.replies.ReadSlice('\n')
			}
			answered++
		}
		if err != nil {
			p.b.Fatal(err)
		}
	}
}

func numbered(queues int) []string { return cli.NumberedNames("q", queues) }

// filled creates queues, and publishes that many messages to each.
func filled(b *testing.B, c *testcluster.Cluster, queues, messages int) *publisher {
	c.MustRun("queues", "create", "--prefix", "q", "--count", fmt.Sprint(queues))
	p := newPublisher(b, c.Nodes[0].RESP, numbered(queues), messageBytes)
	p.publish(queues*messages, 1000)
	return p
}
