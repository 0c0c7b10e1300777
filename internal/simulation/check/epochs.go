package check

import (
	"fmt"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// Epochs watches the writes that pass between nodes. Once one epoch of a queue
// has accepted a write, no earlier epoch may accept one that was sent later.
type Epochs struct {
	Violations []string

	accepted map[api.GroupID]api.Epoch
	// For each write: the epoch that had accepted one when it was first sent.
	floors map[write]api.Epoch
}

type write struct {
	sender string
	ticket wire.Ticket
}

// NewEpochs starts to watch.
func NewEpochs() *Epochs {
	return &Epochs{accepted: map[api.GroupID]api.Epoch{}, floors: map[write]api.Epoch{}}
}

// See takes a message as it leaves one machine for another.
func (e *Epochs) See(from, to string, message *wire.Envelope) {
	if message.Kind == wire.Request && message.Op == wire.Write {
		if _, retry := e.floors[write{from, message.Ticket}]; !retry {
			e.floors[write{from, message.Ticket}] = e.accepted[message.Group]
		}
	}
	floor, written := e.floors[write{to, message.Ticket}]
	if message.Kind != wire.Response || message.Status != wire.Done || !written {
		return
	}
	if message.Epoch < floor && len(e.Violations) == 0 {
		e.Violations = []string{fmt.Sprintf("two epochs: %s accepted a write to group %s in epoch %x, after epoch %x had accepted one", from, message.Group, message.Epoch, floor)}
	}
	e.accepted[message.Group] = max(e.accepted[message.Group], message.Epoch)
}
