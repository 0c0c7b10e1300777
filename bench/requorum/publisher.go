package requorum

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/requorum/requorum/bench/system"
)

// field is the one that a message has.
const field = "m"

// publisher pipelines XADDs. It speaks RESP itself, since go-redis can only send a batch and wait for all of it.
type publisher struct {
	conn     net.Conn
	commands *bufio.Writer
	replies  *bufio.Reader
	// flying is in order of sending, which is that of the replies.
	flying []system.MessageID
	// unwatch stops the context's end from closing the connection.
	unwatch func() bool
}

func (c *cluster) Publisher(ctx context.Context, node system.Node, _ time.Duration) (system.Publisher, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", c.nodes[node].RESP)
	if err != nil {
		return nil, err
	}
	if c.tls != nil {
		conn = tls.Client(conn, c.tls)
	}
	return &publisher{
		conn: conn, commands: bufio.NewWriterSize(conn, 64<<10), replies: bufio.NewReaderSize(conn, 64<<10),
		unwatch: context.AfterFunc(ctx, func() { _ = conn.Close() }),
	}, nil
}

func (p *publisher) Send(message system.Message) error {
	p.flying = append(p.flying, message.ID)
	head := append(p.commands.AvailableBuffer(), "*5\r\n$4\r\nXADD\r\n$"...)
	head = append(strconv.AppendInt(head, int64(len(message.Queue)), 10), "\r\n"...)
	head = append(append(head, message.Queue...), "\r\n$1\r\n*\r\n$1\r\n"+field+"\r\n$"...)
	head = append(strconv.AppendInt(head, int64(len(message.Body)), 10), "\r\n"...)
	_, _ = p.commands.Write(head) // The writer repeats its first error.
	_, _ = p.commands.Write(message.Body)
	_, err := p.commands.WriteString("\r\n")
	return err
}

func (p *publisher) Await(_ context.Context, answered func(system.MessageID, error)) error {
	if err := p.commands.Flush(); err != nil {
		return err
	}
	for first := true; len(p.flying) > 0 && (first || p.replies.Buffered() > 0); first = false {
		line, err := p.replies.ReadSlice('\n')
		if err != nil {
			return err
		}
		var refusal error
		if line[0] != '$' || line[1] == '-' {
			refusal = fmt.Errorf("XADD: %q", line)
		} else if _, err := p.replies.ReadSlice('\n'); err != nil { // That is the entry's ID.
			return err
		}
		answered(p.flying[0], refusal)
		p.flying = p.flying[1:]
	}
	return nil
}

func (p *publisher) Close() {
	p.unwatch()
	_ = p.conn.Close() // Whatever is unanswered is in doubt anyway.
}
