// Package process runs child processes on loopback ports that are kept for them.
// On Linux a child dies with its parent, however the parent ends.
package process

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// stopTimeout is how long a process gets to act on SIGTERM.
const stopTimeout = 20 * time.Second

// Spec says how to start a process.
type Spec struct {
	Path string
	Args []string
	// Env adds to this process's environment.
	Env []string
	// Log is the file to which its output is appended.
	Log string
	// Output, if set, takes its standard output instead.
	Output string
}

// Process is a child that was started. It may have exited since.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	result error
}

// Start starts the process.
func (s Spec) Start() (*Process, error) {
	log, err := OpenLog(s.Log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }() // The child has its own descriptor.
	output, err := OpenLog(cmp.Or(s.Output, s.Log))
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()

	p := &Process{cmd: exec.Command(s.Path, s.Args...), exited: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), s.Env...)
	p.cmd.Stdout, p.cmd.Stderr = output, log
	p.cmd.SysProcAttr = childAttributes()
	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", s.Path, err)
	}
	return p, nil
}

func (p *Process) run(started chan<- error) {
	// Linux kills the child when the thread that started it ends, so this one is kept.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := p.cmd.Start()
	started <- err
	if err == nil {
		p.result = p.cmd.Wait()
		close(p.exited)
	}
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited is closed once the process is gone.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait returns when the process is gone, with nil if its exit status was 0.
func (p *Process) Wait() error {
	<-p.exited
	return p.result
}

// Ending waits as Wait does, and says how the process ended: "exit status 0", "signal: killed".
func (p *Process) Ending() string {
	<-p.exited
	return p.cmd.ProcessState.String()
}

// Status waits as Wait does, and returns the exit status, or -1 if a signal ended the process.
func (p *Process) Status() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal, unless the process is gone.
func (p *Process) Signal(signal os.Signal) {
	_ = p.cmd.Process.Signal(signal) // Signalling one's own child fails only if it has exited.
}

// Kill sends SIGKILL, and returns when the process is gone.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// Terminate sends SIGTERM, and SIGKILL if that is ignored. It returns what Wait does.
func (p *Process) Terminate() error {
	p.Signal(syscall.SIGTERM)
	p.Signal(syscall.SIGCONT) // It may have been frozen.
	defer time.AfterFunc(stopTimeout, p.Kill).Stop()
	return p.Wait()
}

// OpenLog opens a private file for appending.
func OpenLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
}

// Tail returns the end of a log, or why it cannot be read.
func Tail(path string, size int64) string {
	log, err := os.Open(path)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = log.Close() }()
	_, _ = log.Seek(-size, io.SeekEnd) // A shorter log is read from its start.
	end, err := io.ReadAll(log)
	if err != nil {
		return err.Error()
	}
	return string(end)
}
