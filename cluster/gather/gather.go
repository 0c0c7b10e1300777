// Package gather waits for the results of calls that answer through callbacks.
package gather

import "context"

// Results has a place for each of a number of calls.
type Results[Result any] struct {
	all      []Result
	finished chan struct{}
	seen     int
}

// New makes room for count results.
func New[Result any](count int) *Results[Result] {
	return &Results[Result]{all: make([]Result, count), finished: make(chan struct{}, count)}
}

// Done is the callback of one call. It never blocks, and must be called once.
func (r *Results[Result]) Done(call int) func(Result) {
	return func(result Result) {
		r.all[call] = result
		r.finished <- struct{}{}
	}
}

// Wait returns all the results in order, unless ctx ends first. It may then be called again.
func (r *Results[Result]) Wait(ctx context.Context) ([]Result, error) {
	for ; r.seen < len(r.all); r.seen++ {
		select {
		case <-r.finished:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return r.all, nil
}
