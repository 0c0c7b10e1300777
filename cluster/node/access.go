package node

import (
	"context"
	"net"
	"path"

	"github.com/soheilhy/cmux"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/secure"
)

// roleFor is the least role that may make a call. One that is not listed as reading takes an operator.
// ExportQueue changes nothing, but it is not listed: it shows what the messages say.
func roleFor(method string) secure.Role {
	switch method {
	case api.Admin_Describe_FullMethodName, api.Admin_Survey_FullMethodName, api.Admin_ReadCatalog_FullMethodName, api.Admin_ReadAudit_FullMethodName,
		api.Admin_ReadPolicyAudit_FullMethodName:
		return secure.ReadOnly
	case api.Admin_Register_FullMethodName:
		return secure.Node
	}
	return secure.Operator
}

// authorize lets everything pass on a node without TLS, where no caller can be told from another.
func (n *Node) authorize(ctx context.Context, method string) error {
	if n.config.Identity == nil {
		return nil
	}
	caller, needed := callerIn(ctx), roleFor(method)
	if err := caller.Needs(needed); err != nil {
		n.denials.Do(func() {
			n.config.Log.Warn("denied an admin call", "call", path.Base(method), "caller", caller.String())
		})
		return status.Error(codes.PermissionDenied, err.Error())
	}
	// An import or a repair repeats these two thousands of times.
	if needed == secure.Operator && method != api.Admin_ImportQueue_FullMethodName && method != api.Admin_ChangeMembers_FullMethodName {
		n.config.Log.Info("admin call", "call", path.Base(method), "caller", caller.String())
	}
	return nil
}

// admitPeer lets only a node speak the peer protocol.
func (n *Node) admitPeer(conn net.Conn) error {
	if n.config.Identity == nil {
		return nil
	}
	return callerOn(conn).Needs(secure.Node)
}

// describeCaller returns what an audit records of the call's certificate, over whatever the caller wrote there. It is empty without TLS.
func describeCaller(ctx context.Context) string {
	if caller := callerIn(ctx); caller.Role != secure.NoRole {
		return caller.String()
	}
	return ""
}

// callerOn takes a connection from the shared listener.
func callerOn(conn net.Conn) secure.Caller {
	if secured, is := conn.(*cmux.MuxConn).Conn.(*secure.Conn); is {
		return secured.Caller()
	}
	return secure.Caller{}
}

func callerIn(ctx context.Context) secure.Caller {
	if from, found := peer.FromContext(ctx); found {
		if info, is := from.AuthInfo.(callerInfo); is {
			return info.Caller
		}
	}
	return secure.Caller{}
}

// callerCredentials tell gRPC's handlers who is calling. TLS itself lies below the listener that gRPC shares with peers.
type callerCredentials struct {
	credentials.TransportCredentials
}

func (callerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return conn, callerInfo{callerOn(conn)}, nil
}

type callerInfo struct{ secure.Caller }

func (callerInfo) AuthType() string { return "certificate" }
