// Command requorum runs nodes and workers, and operates a cluster.
package main

import (
	"os"

	"github.com/requorum/requorum/internal/cli"
)

func main() {
	os.Exit(cli.Program{Name: "requorum"}.Main())
}
