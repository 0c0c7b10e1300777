package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/process"
)

const (
	// attempts bounds how often an operator runs a command that fails.
	attempts = 5
	// queuesShown bounds a table of queues. The command's log has all of it.
	queuesShown = 3
)

// command is one run of the program, as an operator would start it.
type command struct {
	*process.Process
	args  []string
	log   string
	began time.Time
	// status is set once it has ended.
	status int
}

func (c *command) output() string {
	output, err := os.ReadFile(c.log)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(string(output))
}

func (c *command) said(text string) bool { return strings.Contains(c.output(), text) }

func (c *command) excerpt() string {
	var lines []string
	rows := 0
	for line := range strings.SplitSeq(c.output(), "\n") {
		if rows++; !strings.Contains(line, queuePrefix) {
			rows = 0
		}
		if rows <= queuesShown {
			lines = append(lines, line)
		} else if rows == queuesShown+1 {
			lines = append(lines, "…")
		}
	}
	return strings.Join(lines, "\n")
}

func (c *command) String() string {
	return fmt.Sprintf("`%s` exited %d, and printed:\n%s", display.Command(c.args...), c.status, c.excerpt())
}

func (s *Soak) launch(args []string) (c *command, err error) {
	s.result.Commands++
	s.Command(args)
	c = &command{args: args, began: time.Now(), log: filepath.Join(s.dir, fmt.Sprintf("command-%03d.log", s.result.Commands))}
	c.Process, err = process.Spec{Path: s.executable, Args: args, Env: s.env, Log: c.log}.Start()
	return c, err
}

// finish requires a command to end in time, with one of the two statuses that a correct command line can give.
func (s *Soak) finish(ctx context.Context, c *command) error {
	defer c.Kill()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(localstack.Patience):
		return fmt.Errorf("`%s` did not end within %s. It printed:\n%s", display.Command(c.args...), localstack.Patience, c.excerpt())
	case <-c.Exited():
	}
	s.result.SlowestCommand = max(s.result.SlowestCommand, time.Since(c.began).Seconds())
	c.status = c.Status()
	s.Quote(fmt.Sprintf("%s\n(exit status %d)", c.excerpt(), c.status))
	if c.status != cli.ExitDone && c.status != cli.ExitFailed {
		return errors.New(c.String())
	}
	return nil
}

func (s *Soak) run(ctx context.Context, args []string) (*command, error) {
	c, err := s.launch(args)
	if err != nil {
		return nil, err
	}
	return c, s.finish(ctx, c)
}

// expect runs a command that must end with that status.
func (s *Soak) expect(ctx context.Context, status int, args ...string) (*command, error) {
	c, err := s.run(ctx, args)
	if err == nil && c.status != status {
		err = fmt.Errorf("the exit status should be %d, but %s", status, c)
	}
	return c, err
}

// insist runs a command until it succeeds. On a busy machine, a replica can fall out of sync at any moment.
func (s *Soak) insist(ctx context.Context, args ...string) error {
	return s.repeat(ctx, func() (*command, error) { return s.run(ctx, args) })
}

// repeat makes attempts, a little apart, until one exits 0.
func (s *Soak) repeat(ctx context.Context, attempt func() (*command, error)) error {
	for left := attempts - 1; ; left-- {
		c, err := attempt()
		switch {
		case err != nil || c.status == cli.ExitDone:
			return err
		case c.said("differ at entry"):
			return fmt.Errorf("replicas disagree: %s", c)
		case left == 0:
			return fmt.Errorf("on the last of %d attempts, %s", attempts, c)
		}
		s.result.Repeated = append(s.result.Repeated, c.String())
		if err := wait(ctx, time.After(time.Second<<(attempts-1-left))); err != nil {
			return err
		}
		s.Sayf("Running it again, which is always safe.")
	}
}
