package hardware

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
)

func TestAJumpMovesOnlyTheTimeOfDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := NewClock(&Processor{}, 1.5)
		before := clock.Now()
		require.Equal(t, time.Now().UnixNano(), before.UnixNano())
		time.Sleep(2 * time.Second)
		clock.Offset = -time.Hour
		require.Equal(t, 3*time.Second, clock.Since(before))
		require.Equal(t, (2*time.Second - time.Hour).Milliseconds(), clock.Now().UnixMilli()-before.UnixMilli())
	})
}

func TestACrashKeepsWhatWasSyncedAndCutsOffTheProcess(t *testing.T) {
	disk := NewDisk(rand.New(rand.NewPCG(1, 1)), time.Microsecond)
	mounted := disk.Mount(&Processor{})
	file, err := mounted.Create("/log", vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	root, err := mounted.OpenDir("/")
	require.NoError(t, err)
	write := func(text string) {
		_, err := file.Write([]byte(text))
		require.NoError(t, err)
	}
	write("kept")
	require.NoError(t, file.Sync())
	require.NoError(t, root.Sync())
	write("dropped")
	disk.Crash(0)
	require.NoError(t, file.Sync())
	info, err := disk.Durable().Stat("/log")
	require.NoError(t, err)
	require.EqualValues(t, len("kept"), info.Size())
}
