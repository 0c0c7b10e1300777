package system

import "strconv"

// Set is the queues Prefix0, Prefix1 and so on.
type Set struct {
	Prefix string
	Count  int
	// AckQuorum asks that a majority be enough to acknowledge a message.
	// Systems that always work so ignore it.
	AckQuorum bool
}

// Names lists the queues.
func (s Set) Names() []string {
	names := make([]string, s.Count)
	for i := range names {
		names[i] = s.Prefix + strconv.Itoa(i)
	}
	return names
}
