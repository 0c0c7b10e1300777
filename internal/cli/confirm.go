package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/requorum/requorum/internal/display"
)

// confirmation is the value of --confirm.
type confirmation string

const (
	confirmYes    confirmation = "y"
	confirmNo     confirmation = "n"
	confirmPrompt confirmation = "p"
)

// errDeclined means that the operator said no.
var errDeclined = errors.New("not confirmed, so nothing was changed")

func addConfirmFlag(cmd *cobra.Command) *confirmation {
	answer := confirmPrompt
	cmd.Flags().Var(&answer, "confirm", "go ahead (y), do not (n), or prompt at the terminal (p)")
	return &answer
}

func (c *confirmation) String() string { return string(*c) }
func (c *confirmation) Type() string   { return "y|n|p" }

func (c *confirmation) Set(text string) error {
	switch answer := confirmation(text); answer {
	case confirmYes, confirmNo, confirmPrompt:
		*c = answer
		return nil
	default:
		return errors.New("it must be y, n or p")
	}
}

// confirm returns nil only if the operator agrees, and the context's error on Ctrl-C.
func (a *App) confirm(ctx context.Context, answer confirmation, question string) error {
	switch {
	case answer == confirmYes:
		return nil
	case answer == confirmNo:
		return errDeclined
	case !isTerminal(a.In):
		return fmt.Errorf("%w: there is no terminal to ask at. To go ahead:\n  %s", errDeclined, a.Again("--confirm", "y"))
	}
	if _, err := fmt.Fprintf(a.Err, "%s [y/N] ", display.Text(question)); err != nil {
		return err
	}
	return awaitYes(ctx, a.In)
}

func awaitYes(ctx context.Context, in io.Reader) error {
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n') // The end of the input is a no.
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case line := <-typed:
		if line == "y" || line == "yes" {
			return nil
		}
		return errDeclined
	}
}

// isTerminal reports whether one of the Streams is a terminal.
func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}
