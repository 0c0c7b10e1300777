package partition

import (
	"bytes"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDelayIsPaidOnceForManyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sent, delay = "many reads of one byte", 20 * time.Millisecond
		var arrived bytes.Buffer
		began := time.Now()
		copyLate(&arrived, iotest.OneByteReader(strings.NewReader(sent)), delay)
		require.Equal(t, sent, arrived.String())
		require.Equal(t, delay, time.Since(began))
	})
}
