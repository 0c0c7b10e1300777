package process_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/process"
)

const parentVariable = "PROCESS_TEST_PARENT_LOG"

// TestMain lets the test binary play a parent that starts a child and waits for it.
func TestMain(m *testing.M) {
	log := os.Getenv(parentVariable)
	if log == "" {
		os.Exit(m.Run())
	}
	child, err := process.Spec{Path: "sleep", Args: []string{"60"}, Log: log}.Start()
	if err != nil {
		panic(err)
	}
	fmt.Println(child.PID())
	panic(child.Wait())
}

func TestChildDiesWithKilledParent(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	parent, err := process.Spec{Path: os.Args[0], Env: []string{parentVariable + "=" + log}, Log: log}.Start()
	require.NoError(t, err)
	defer parent.Kill()
	var child int
	require.Eventually(t, func() bool {
		child, err = strconv.Atoi(strings.TrimSpace(process.Tail(log, 100)))
		return err == nil
	}, 10*time.Second, time.Millisecond)
	running := func() bool {
		state, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", child))
		return err == nil && !strings.Contains(string(state), ") Z ")
	}
	require.True(t, running())

	parent.Kill()
	require.Eventually(t, func() bool { return !running() }, 10*time.Second, time.Millisecond)
}

func TestTerminateReportsTheExit(t *testing.T) {
	child, err := process.Spec{Path: "sleep", Args: []string{"60"}, Log: filepath.Join(t.TempDir(), "log")}.Start()
	require.NoError(t, err)
	require.True(t, child.Running())
	require.ErrorContains(t, child.Terminate(), "terminated")
	require.False(t, child.Running())
}

func TestReservedPortIsHeldAcrossRestarts(t *testing.T) {
	var ports process.Ports
	defer ports.Release()
	addresses, err := ports.Reserve(1)
	require.NoError(t, err)
	address := addresses[0]

	for range 2 {
		_, err := net.Dial("tcp", address.String())
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		listener, err := net.Listen("tcp", address.String())
		require.NoError(t, err)
		require.NoError(t, listener.Close())
	}

	stranger, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	defer func() { require.NoError(t, syscall.Close(stranger)) }()
	wanted := &syscall.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	require.ErrorIs(t, syscall.Bind(stranger, wanted), syscall.EADDRINUSE)
	ports.Release()
	require.NoError(t, syscall.Bind(stranger, wanted))
}
