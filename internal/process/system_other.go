//go:build !linux

package process

import (
	"io"
	"net"
	"net/netip"
	"syscall"
)

// childAttributes leave the child in its parent's process group, where Ctrl-C reaches it.
func childAttributes() *syscall.SysProcAttr { return nil }

// reserve finds a port that is free now. Nothing holds it.
func reserve() (uint16, io.Closer, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(Loopback, 0)))
	if err != nil {
		return 0, nil, err
	}
	return listener.Addr().(*net.TCPAddr).AddrPort().Port(), io.NopCloser(nil), listener.Close()
}
