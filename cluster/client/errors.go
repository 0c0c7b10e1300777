package client

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// These are the ways in which a cluster as a whole cannot be used.
var (
	ErrNoAnswer     = errors.New("no node answered")
	ErrNotFounded   = errors.New("no cluster has been founded")
	ErrMixed        = errors.New("the addresses belong to different clusters")
	ErrWrongCluster = errors.New("wrong cluster")
	ErrNotServing   = errors.New("no node is serving")
)

var errSilent = status.Error(codes.Unavailable, "it does not answer")

// Error is the failure of a call to one node. status.Code finds its gRPC code.
type Error struct {
	Address string
	Err     error
}

func (e *Error) Error() string {
	if Unreachable(e.Err) {
		return fmt.Sprintf("the node at %s is unavailable (%s); see `requorum status`", e.Address, e.Cause())
	}
	return fmt.Sprintf("the node at %s: %s", e.Address, e.Cause())
}

func (e *Error) Unwrap() error { return e.Err }

// Cause is the reason alone, without the address or gRPC's wrapping.
func (e *Error) Cause() string {
	message := status.Convert(e.Err).Message()
	if _, cause, dialing := strings.Cut(message, "Error while dialing: "); dialing {
		return strings.Trim(cause[strings.LastIndex(cause, ": ")+1:], ` "`)
	}
	if _, cause, greeting := strings.Cut(message, "error reading server preface: "); greeting {
		if strings.HasPrefix(cause, "EOF") || strings.Contains(cause, "connection reset") {
			return "it hung up at once, as a proxy does for a dead node, or a node with TLS on a caller without --certs"
		}
		return strings.TrimSuffix(cause, `"`)
	}
	return message
}

// Refused reports whether asking again would get the same answer.
func Refused(err error) bool {
	switch status.Code(err) {
	case codes.FailedPrecondition, codes.InvalidArgument, codes.NotFound, codes.Unimplemented, codes.PermissionDenied:
		return true
	}
	return errors.Is(err, ErrMixed) || errors.Is(err, ErrWrongCluster) || errors.Is(err, ErrNotFounded)
}

// Unreachable reports whether a node was away, or could not act for the moment.
func Unreachable(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded
}
