package process

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// childAttributes keep Ctrl-C from the child, so that the parent decides how it ends.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// reserve binds a socket and never listens. Linux then skips the port when it
// picks one, yet lets a listener with SO_REUSEADDR, as Go's have, ask for it.
func reserve() (uint16, io.Closer, error) {
	descriptor, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, err
	}
	socket := os.NewFile(uintptr(descriptor), "reserved port")
	bindErr := syscall.Bind(descriptor, &syscall.SockaddrInet4{Addr: Loopback.As4()})
	reuseErr := syscall.SetsockoptInt(descriptor, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	bound, nameErr := syscall.Getsockname(descriptor)
	if err := errors.Join(bindErr, reuseErr, nameErr); err != nil {
		return 0, nil, errors.Join(err, socket.Close())
	}
	return uint16(bound.(*syscall.SockaddrInet4).Port), socket, nil
}
