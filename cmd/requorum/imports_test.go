package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/requorum/requorum/"

// dependencies maps each package of the module to all that it imports, directly or not.
func dependencies(t *testing.T) map[string][]string {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	require.NoError(t, err)
	packages := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "./")) {
		fields := strings.Fields(line)
		packages[fields[0]] = fields[1:]
	}
	return packages
}

func within(path, tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") }

func TestImportsRunOneWay(t *testing.T) {
	packages := dependencies(t)
	for tree, forbidden := range map[string][]string{
		"./cmd/requorum": {"go.temporal.io/server", "github.com/temporalio/ui-server", "./internal/testcluster"},
		"./worker":       {"./cmd", "./internal/cli"},
		"./workflows":    {"./cmd", "./internal/cli", "./worker"},
		"./activities":   {"./cmd", "./internal/cli", "./worker", "./workflows"},
		"./cluster":      {"./cmd", "./internal/cli", "./worker", "./workflows", "./activities", "./internal/runstore", "go.temporal.io"},
	} {
		checked := 0
		for path, imports := range packages {
			if !within(path, tree) {
				continue
			}
			checked++
			for _, banned := range forbidden {
				if i := slices.IndexFunc(imports, func(imported string) bool { return within(imported, banned) }); i >= 0 {
					t.Errorf("%s depends on %s", path, imports[i])
				}
			}
		}
		require.Positive(t, checked, "no package is in %s", tree)
	}
	require.Contains(t, packages["./cmd/requorum"], "./cluster/api", "the listing must show indirect imports")
	require.Contains(t, packages["./cmd/requorum-local"], "go.temporal.io/server/temporal", "the listing must show other modules")
}
