package partition

import (
	"bytes"
	"io"
	"time"
)

// maxInTransit is how many reads a delayed link holds before its sender has to wait.
const maxInTransit = 1024

// parcel is what one read returned.
type parcel struct {
	data []byte
	due  time.Time
}

// transit takes what is written to it, and notes when it is due.
type transit struct {
	parcels chan parcel
	delay   time.Duration
	broken  chan struct{}
}

func (t transit) Write(data []byte) (int, error) {
	select {
	case t.parcels <- parcel{bytes.Clone(data), time.Now().Add(t.delay)}:
		return len(data), nil
	case <-t.broken:
		return 0, io.ErrClosedPipe
	}
}

// copyLate copies until either side fails or ends, which is the end of the link. Each byte
// arrives delay after it was read, and holds up none behind it, as on a long wire.
func copyLate(to io.Writer, from io.Reader, delay time.Duration) {
	if delay == 0 {
		_, _ = io.Copy(to, from)
		return
	}
	wire := transit{make(chan parcel, maxInTransit), delay, make(chan struct{})}
	defer close(wire.broken)
	go func() {
		defer close(wire.parcels)
		_, _ = io.Copy(wire, from)
	}()
	for p := range wire.parcels {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}
