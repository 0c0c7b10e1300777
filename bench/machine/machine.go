// Package machine measures what the disk and the loopback interface can do, and what a process uses. It needs Linux.
package machine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
)

const (
	// Each measurement ends at whichever of these comes first.
	maxDuration = time.Second
	maxBytes    = 512 << 20
)

// Describe names the CPU and the memory.
func Describe() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	processors, processorErr := proc.CPUInfo()
	memory, memoryErr := proc.Meminfo()
	if err := errors.Join(processorErr, memoryErr); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d cores of %s, %s", runtime.NumCPU(), processors[0].ModelName, humanize.IBytes(*memory.MemTotalBytes)), nil
}

// Usage is a process's resident memory, and the CPU time that it has had.
type Usage struct{ MiB, CPUSeconds float64 }

// UsageOf reads it.
func UsageOf(pid int) (Usage, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return Usage{}, err
	}
	stat, err := process.Stat()
	return Usage{float64(stat.ResidentMemory()) / (1 << 20), stat.CPUTime()}, err
}

// repeat times a transfer of random blocks of that size, and returns the seconds that each took.
func repeat(ctx context.Context, size int, transfer func(block []byte) error) (took []float64, err error) {
	block := make([]byte, size)
	_, _ = rand.Read(block) // It never fails.
	for first := time.Now(); time.Since(first) < maxDuration && len(took)*size < maxBytes; {
		began := time.Now()
		if err := errors.Join(transfer(block), ctx.Err()); err != nil {
			return nil, err
		}
		took = append(took, time.Since(began).Seconds())
	}
	return took, nil
}

// SyncedAppends has each writer append blocks to its own file in dir, with fdatasync after each, and times each block.
func SyncedAppends(ctx context.Context, dir string, writers, size int) ([]float64, error) {
	took := make([][]float64, writers)
	var group errgroup.Group
	for i := range took {
		group.Go(func() error {
			file, err := os.CreateTemp(dir, "appends")
			if err != nil {
				return err
			}
			took[i], err = repeat(ctx, size, func(block []byte) error {
				_, err := file.Write(block)
				return errors.Join(err, syscall.Fdatasync(int(file.Fd())))
			})
			return errors.Join(err, file.Close())
		})
	}
	err := group.Wait()
	return slices.Concat(took...), err
}

// Transfers sends blocks over loopback and times each. With echo, it waits for each to come back.
func Transfers(ctx context.Context, size int, echo bool) ([]float64, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	go serve(listener, size, echo)
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	return repeat(ctx, size, func(block []byte) error {
		_, err := conn.Write(block)
		if err == nil && echo {
			_, err = io.ReadFull(conn, block)
		}
		return err
	})
}

// serve leaves errors for the other end to notice.
func serve(listener net.Listener, size int, echo bool) {
	conn, err := listener.Accept()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	for block := make([]byte, size); err == nil; {
		if _, err = io.ReadFull(conn, block); err == nil && echo {
			_, err = conn.Write(block)
		}
	}
}
