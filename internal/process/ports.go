package process

import (
	"fmt"
	"io"
	"net/netip"
	"sync"
)

// Loopback is the address on which ports are reserved.
var Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Ports hands out free loopback ports. On Linux, the system gives none of them
// to anyone else until Release, so a server can stop and start again on its own.
// The zero value is ready for use.
type Ports struct {
	mutex sync.Mutex
	held  []io.Closer
}

// Reserve returns that many addresses. Each refuses connections until it is listened on.
func (p *Ports) Reserve(count int) ([]netip.AddrPort, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	addresses := make([]netip.AddrPort, count)
	for i := range addresses {
		port, hold, err := reserve()
		if err != nil {
			return nil, fmt.Errorf("find a free port: %w", err)
		}
		p.held = append(p.held, hold)
		addresses[i] = netip.AddrPortFrom(Loopback, port)
	}
	return addresses, nil
}

// Release gives every port back.
func (p *Ports) Release() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, hold := range p.held {
		_ = hold.Close() // Nothing was written to it.
	}
	p.held = nil
}
