package gateway

import "time"

// A request costs the cluster about the same for one command as for ten. A client that keeps a window of
// commands in flight over many queues sends more as soon as it is answered, and a lane that went on at once
// would miss those, round after round. So on a crowded node an answered lane lingers until its next command
// comes, or the node's other requests have ended.
const (
	crowdedLanes   = 32
	lingerStep     = time.Millisecond
	maxLingerSteps = 4
)

// linger reports whether it took the lane over from the caller, who holds it busy.
func (g *Gateway) linger(l *lane) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(l.calls) == 0 || len(g.lanes) < crowdedLanes || l == g.catalog {
		return false
	}
	l.busy = false // So Submit starts it.
	if g.lingering == nil {
		g.lingering = map[*lane]struct{}{}
		g.Clock.AfterFunc(lingerStep, func() { g.endLinger(1) })
	}
	g.lingering[l] = struct{}{}
	return true
}

func (g *Gateway) endLinger(steps int) {
	var due []*lane
	g.mu.Lock()
	if count := len(g.lingering); count > 0 && count < len(g.lanes) && steps < maxLingerSteps {
		g.Clock.AfterFunc(lingerStep, func() { g.endLinger(steps + 1) })
	} else {
		for l := range g.lingering {
			l.busy, due = true, append(due, l)
		}
		g.lingering = nil
	}
	g.mu.Unlock()
	g.dispatch(due...)
}
