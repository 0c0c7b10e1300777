package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/requorum/requorum/internal/display"
)

// The exit statuses of every command.
const (
	// ExitDone means done, or healthy.
	ExitDone = 0
	// ExitFailed means failed, refused, partly done or unhealthy.
	ExitFailed = 1
	// ExitUsage means that the command line or the settings are wrong.
	ExitUsage = 2
)

// ErrReported ends a command with ExitFailed when its output has already said why.
var ErrReported = errors.New("failed")

type usageError struct{ error }

// Usagef makes an error that ends the command with ExitUsage.
func Usagef(format string, values ...any) error {
	return usageError{fmt.Errorf(format, values...)}
}

// CheckRange returns a usage error unless a flag's value is from least to most.
func CheckRange(flag string, value, least, most int) error {
	if value < least || value > most {
		return Usagef("%s must be from %d to %d", flag, least, most)
	}
	return nil
}

type failureDocument struct {
	Error string `json:"error"`
}

func (a *App) execute(ctx context.Context) int {
	cmd, err := a.root.ExecuteContextC(ctx)
	if err == nil {
		return ExitDone
	}
	if a.JSON && !a.printed {
		err = errors.Join(err, a.Print(failureDocument{Error: err.Error()}, nil))
	}
	if !errors.Is(err, ErrReported) {
		a.Notef("%s: %s", a.Program.Name, display.Text(err.Error()))
	}
	if !a.started || errors.As(err, new(usageError)) {
		a.Notef("See %s --help.", cmd.CommandPath())
		return ExitUsage
	}
	return ExitFailed
}
