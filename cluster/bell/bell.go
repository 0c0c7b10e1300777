// Package bell wakes a loop without waiting for it.
package bell

// Bell is received from by the loop. Rings that come while it is busy count as one.
type Bell chan struct{}

// New makes a bell that has not rung.
func New() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
