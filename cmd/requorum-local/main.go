// Command requorum-local is requorum with Temporal and its UI built in.
package main

import (
	"os"

	"github.com/requorum/requorum/internal/localcli"
)

func main() {
	os.Exit(localcli.Program().Main())
}
