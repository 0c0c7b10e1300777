package transport

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// A connection opens with Preface, the protocol's version on the rest of that line, and a Hello in
// a frame. The answer is one byte and a frame, or for a Hello that is meant for another node, a hang-up.
// Every later version must keep this much, so that any two releases can say why they do not talk.
const (
	// Preface lets peers share a port with gRPC.
	Preface = "REQUORUM "
	// protocol changes whenever a node that speaks the present one would misread a peer.
	protocol = "3"

	// refused is followed by the reason.
	refused byte = 0
	// welcome is followed by an api.Welcome.
	welcome byte = 1
	// duplicate is followed by the address of another live process with the caller's node ID.
	duplicate byte = 2

	// This bounds each frame of a handshake. It has room for 1,000 stores on a node.
	maxHelloBytes = 256 << 10
)

// refusal is why one node will not talk to another. Only an operator can mend it.
type refusal string

func (r refusal) Error() string { return string(r) }

func appendFrame(to, frame []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(frame))), frame...)
}

// greet returns the incarnation of the process that accepted the connection.
func (l *lane) greet(ctx context.Context, conn net.Conn) (api.IncarnationID, error) {
	t := l.peer.transport
	hello := &api.Hello{Cluster: t.config.Cluster(), From: t.config.Node, To: l.peer.node, Address: t.config.Address, Incarnation: t.config.Incarnation}
	for _, position := range t.config.Stores.GetOwnPositions() {
		hello.Stores = append(hello.Stores, position.Store)
	}
	if err := writeMessage(conn, []byte(Preface+t.protocol+"\n"), hello); err != nil {
		return 0, err
	}
	reader := bufio.NewReader(conn)
	response, err := reader.ReadByte()
	if err != nil {
		return 0, err
	}
	frame, err := readFrame(reader, maxHelloBytes)
	if err != nil {
		return 0, err
	}
	switch response {
	case welcome:
		accepted := &api.Welcome{}
		if err := proto.Unmarshal(frame, accepted); err != nil {
			return 0, errors.Join(wire.ErrMalformed, err)
		}
		return accepted.Incarnation, t.config.Stores.VerifyOwnStores(ctx, l.peer.node, accepted)
	case duplicate:
		rejection := &DuplicateError{Peer: l.peer.node, Address: string(frame)}
		t.config.ReportDuplicate(rejection)
		return 0, rejection
	default:
		l.peer.refusals.Do(func() {
			t.config.Log.Error("a peer refuses this node", "peer", l.peer.node, "address", l.peer.describe().Address, "cause", string(frame))
		})
		return 0, refusal(frame)
	}
}

func writeMessage(conn net.Conn, prefix []byte, message proto.Message) error {
	frame, err := proto.Marshal(message)
	if err == nil {
		_, err = conn.Write(appendFrame(prefix, frame))
	}
	return err
}

// reject tells the caller why its handshake failed, if an operator can act on the cause.
// The caller is rejected whether or not that write succeeds.
func (t *Transport) reject(conn net.Conn, cause error) {
	if reason, is := errors.AsType[refusal](cause); is {
		t.refusals.Do(func() { t.config.Log.Error("refused a peer", "from", conn.RemoteAddr().String(), "cause", cause) })
		_, _ = conn.Write(appendFrame([]byte{refused}, []byte(reason)))
	}
	if other, is := errors.AsType[*DuplicateError](cause); is {
		t.refusals.Do(func() {
			t.config.Log.Error("refused a second process with the ID of a running node; it was started on a copy of that node's store",
				"from", conn.RemoteAddr().String(), "running", other.Address)
		})
		_, _ = conn.Write(appendFrame([]byte{duplicate}, []byte(other.Address)))
	}
}

func (t *Transport) readHello(conn net.Conn, reader *bufio.Reader) (*api.Hello, error) {
	line, err := reader.ReadSlice('\n')
	if err != nil {
		return nil, err
	}
	if spoken := strings.TrimPrefix(string(line[:len(line)-1]), Preface); spoken != t.protocol {
		return nil, refusal(fmt.Sprintf("the caller speaks peer protocol %.16q, and the node at %s only %q; run releases that share a protocol",
			spoken, t.config.Address, t.protocol))
	}
	frame, err := readFrame(reader, maxHelloBytes)
	if err != nil {
		return nil, err
	}
	if err := t.config.Admit(conn); err != nil {
		return nil, refusal(err.Error())
	}
	hello := &api.Hello{}
	if err := proto.Unmarshal(frame, hello); err != nil {
		return nil, errors.Join(wire.ErrMalformed, err)
	}
	if hello.Cluster == 0 || hello.Cluster != t.config.Cluster() || hello.To != t.config.Node {
		return nil, fmt.Errorf("it was meant for node %s of cluster %s", hello.To, hello.Cluster)
	}
	return hello, nil
}
