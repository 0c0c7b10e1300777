// Package dockerfile checks deploy/Dockerfile and .dockerignore with the parsers that Docker itself uses.
package dockerfile

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/linter"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"github.com/stretchr/testify/require"
)

const repository = "../.."

func read(t *testing.T, path string) string {
	content, err := os.ReadFile(filepath.Join(repository, path))
	require.NoError(t, err)
	return string(content)
}

// check also takes the parser's warnings for errors.
func check(dockerfile string) (problems error) {
	parsed, err := parser.Parse(strings.NewReader(dockerfile))
	if err != nil {
		return err
	}
	stages, _, err := instructions.Parse(parsed.AST, linter.New(&linter.Config{
		Warn: func(rule, _, _, message string, _ []parser.Range) {
			problems = errors.Join(problems, fmt.Errorf("%s: %s", rule, message))
		},
	}))
	if err != nil {
		return err
	}
	user := "0"
	for _, command := range stages[len(stages)-1].Commands {
		switch command := command.(type) {
		case *instructions.UserCommand:
			user = command.User
		case *instructions.CopyCommand:
			problems = errors.Join(problems, checkCopy(command, stages))
		}
	}
	if user != "10001:10001" {
		problems = errors.Join(problems, fmt.Errorf("it runs as %s, not as the user that Compose and Kubernetes expect", user))
	}
	return problems
}

func checkCopy(command *instructions.CopyCommand, stages []instructions.Stage) error {
	if command.From == "" {
		_, err := os.Stat(filepath.Join(repository, command.SourcePaths[0]))
		return err
	}
	if !slices.ContainsFunc(stages, func(stage instructions.Stage) bool { return stage.Name == command.From }) {
		return fmt.Errorf("there is no stage %s", command.From)
	}
	return nil
}

func TestDockerfilePassesAndDamageDoesNot(t *testing.T) {
	dockerfile := read(t, "deploy/Dockerfile")
	require.NoError(t, check(dockerfile))
	for _, damage := range []struct{ old, replacement, complaint string }{
		{"WORKDIR /src", "WORKDIRS /src", "unknown instruction"},
		{"--mount=type=cache", "--mounts=type=cache", "unknown flag"},
		{"AS build", "as build", "FromAsCasing"},
		{"--from=build", "--from=built", "no stage"},
		{"COPY LICENSE", "COPY LICENCE", "LICENCE"},
		{"USER 10001:10001", "", "runs as 0"},
	} {
		require.ErrorContains(t, check(strings.Replace(dockerfile, damage.old, damage.replacement, 1)), damage.complaint)
	}
}

func TestDockerfileHasTheGoOfTheModule(t *testing.T) {
	_, rest, _ := strings.Cut(read(t, "go.mod"), "\ngo ")
	require.Contains(t, read(t, "deploy/Dockerfile"), " golang:"+strings.Fields(rest)[0]+"-")
}

func TestContextHasEveryTrackedFileAndNoSecret(t *testing.T) {
	patterns, err := ignorefile.ReadAll(strings.NewReader(read(t, ".dockerignore")))
	require.NoError(t, err)
	ignored := func(path string) bool {
		matches, err := patternmatcher.MatchesOrParentMatches(path, patterns)
		require.NoError(t, err)
		return matches
	}
	tracked, err := exec.Command("git", "-C", repository, "ls-files", "-z").Output()
	require.NoError(t, err)
	for _, path := range append(strings.Split(strings.TrimSuffix(string(tracked), "\x00"), "\x00"), ".git/HEAD") {
		require.False(t, ignored(path), "without %s, the image's version is wrong", path)
	}
	for _, path := range []string{"requorum-ca/ca.key", "n1/tls.key", "passwords", "deploy/kubernetes/secrets/run-store/password", "requorum-data/n1/x"} {
		require.True(t, ignored(path), path)
	}
}
