package localcli

import (
	"fmt"
	"time"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/display"
)

// narrator tells the user what a demo or a drill is doing.
type narrator struct {
	app   *cli.App
	began time.Time
}

// Sayf announces a step.
func (n narrator) Sayf(format string, values ...any) {
	n.Quote(fmt.Sprintf("\n[%4.1f s] %s", time.Since(n.began).Seconds(), fmt.Sprintf(format, values...)))
}

// Command shows a command that is about to run.
func (n narrator) Command(args []string) {
	n.Quote("\n$ " + display.Command(append([]string{n.app.Program.Name}, args...)...))
}

// Quote shows lines as they are.
func (n narrator) Quote(text string) {
	_ = n.app.Show(func(page *cli.Page) { page.Linef("%s", text) }) // The result reports a broken stream.
}
