// Package ledger makes the benchmark's messages, and finds out whether every acknowledged one can be read back.
package ledger

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"sync"

	"github.com/requorum/requorum/bench/system"
)

const (
	idBytes = 8
	// MaxSize is that of the largest message.
	MaxSize = 1 << 20
	// noiseBytes is far more than the block or window of any broker's compression.
	noiseBytes = 32 << 20
)

var noise = sync.OnceValue(func() []byte {
	random := make([]byte, noiseBytes+MaxSize)
	_, _ = rand.Read(random) // It never fails.
	return random
})

// Ledger has the messages of some queues. Each body is its ID and then random bytes. It is safe for concurrent use.
type Ledger struct {
	Queues []string
	size   int
	noise  []byte

	mutex   sync.Mutex
	entries []entry
}

type entry struct {
	queue        int32
	acknowledged bool
}

// New returns a ledger whose messages have that size, from 8 to MaxSize.
func New(queues []string, size int) *Ledger {
	return &Ledger{Queues: queues, size: size, noise: noise()}
}

// Next makes a message for the queue with that index. It reuses the body of the previous one.
func (l *Ledger) Next(queue int, previous system.Message) system.Message {
	l.mutex.Lock()
	id := system.MessageID(len(l.entries))
	l.entries = append(l.entries, entry{queue: int32(queue)})
	l.mutex.Unlock()
	body := binary.BigEndian.AppendUint64(previous.Body[:0], uint64(id))
	return system.Message{ID: id, Queue: l.Queues[queue], Body: append(body, l.filling(id)...)}
}

func (l *Ledger) filling(id system.MessageID) []byte {
	return l.noise[uint64(id)*uint64(l.size)%noiseBytes:][:l.size-idBytes]
}

// Acknowledge records that the broker promised to keep a message.
func (l *Ledger) Acknowledge(id system.MessageID) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.entries[id].acknowledged = true
}

// Tally counts the acknowledged messages, and those of them that did not come back whole from their own queue.
type Tally struct{ Acknowledged, Lost int }

// Check compares what read delivers with what was acknowledged. Nothing may be published meanwhile.
func (l *Ledger) Check(read func(system.Receiver) error) (tally Tally, err error) {
	seen := make([]bool, len(l.entries))
	err = read(func(queue string, body []byte) {
		if id, ours := l.identify(queue, body); ours {
			l.mutex.Lock()
			defer l.mutex.Unlock()
			seen[id] = true
		}
	})
	if err != nil {
		return Tally{}, err
	}
	for id, e := range l.entries {
		if e.acknowledged {
			tally.Acknowledged++
			if !seen[id] {
				tally.Lost++
			}
		}
	}
	return tally, nil
}

func (l *Ledger) identify(queue string, body []byte) (system.MessageID, bool) {
	if len(body) != l.size {
		return 0, false
	}
	id := system.MessageID(binary.BigEndian.Uint64(body))
	return id, id < system.MessageID(len(l.entries)) && l.Queues[l.entries[id].queue] == queue && bytes.Equal(body[idBytes:], l.filling(id))
}
