package node

import "github.com/requorum/requorum/cluster/router"

// Shutdown answers the pipelines that clients have in progress, and then calls Close.
// Close alone drops them, as a crash does, and clients then resend writes that took effect.
func (n *Node) Shutdown() error {
	n.probes.ready.Store(new(func() error { return router.ErrStopping }))
	n.clients.Drain()
	return n.Close()
}
