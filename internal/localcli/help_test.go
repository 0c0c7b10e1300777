package localcli

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/shlex"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/cli"
)

// commandTree returns a new tree of all the commands of both programs. None of them is run.
func commandTree(t *testing.T) (root *cobra.Command) {
	program := Program()
	program.Commands = append(program.Commands, func(*cli.App) *cobra.Command {
		return &cobra.Command{Use: "tree", Hidden: true, RunE: func(cmd *cobra.Command, _ []string) error {
			root = cmd.Root()
			return nil
		}}
	})
	printedBy(t, program, "tree")
	return root
}

func printedBy(t *testing.T, program cli.Program, args ...string) string {
	var out, errs strings.Builder
	require.Zero(t, program.Run(t.Context(), cli.Streams{Out: &out, Err: &errs}, args...), &errs)
	return out.String()
}

// ourCommands leaves out those that cobra adds.
func ourCommands(cmd *cobra.Command) []*cobra.Command {
	if cmd.Hidden || cmd.Name() == "help" || cmd.Name() == "completion" {
		return nil
	}
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, ourCommands(child)...)
	}
	return all
}

// parseCommand requires a line to have the flags and arguments of some command, and returns its path.
func parseCommand(t *testing.T, line string) string {
	words, err := shlex.Split(line)
	require.NoError(t, err, line)
	if end := slices.IndexFunc(words, func(word string) bool { return slices.Contains([]string{"&&", "|", ">"}, word) }); end >= 0 {
		words = words[:end]
	}
	require.Contains(t, []string{"requorum", "requorum-local"}, words[0], line)
	cmd, rest, err := commandTree(t).Find(words[1:])
	require.NoError(t, err, line)
	require.NoError(t, cmd.ParseFlags(rest), line)
	require.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), line)
	require.NoError(t, cmd.ValidateRequiredFlags(), line)
	require.NoError(t, cmd.ValidateFlagGroups(), line)
	require.False(t, cmd.HasSubCommands() && len(cmd.Flags().Args()) > 0, "%s names no command", line)
	return cmd.CommandPath()
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, cmd := range ourCommands(commandTree(t)) {
		help := printedBy(t, Program(), append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
		require.Contains(t, help, "\nExamples:\n  requorum", cmd.CommandPath())
		for line := range strings.Lines(strings.ReplaceAll(cmd.Example, "\\\n", " ")) {
			require.True(t, strings.HasPrefix(parseCommand(t, line), cmd.CommandPath()), "%s is no example of %s", line, cmd.CommandPath())
		}
	}
}

func TestEveryAlertNamesACommandThatParses(t *testing.T) {
	rules, err := os.ReadFile("../../deploy/prometheus/alerts.yml")
	require.NoError(t, err)
	filled := regexp.MustCompile(`\{\{.*?\}\}`).ReplaceAllString(string(rules), "n1")
	commands := regexp.MustCompile(`(?m)^ +run: "?(.*?)"?$`).FindAllStringSubmatch(filled, -1)
	require.Len(t, commands, strings.Count(filled, "- alert:"))
	for _, command := range commands {
		parseCommand(t, command[1])
	}
}

func TestCompletion(t *testing.T) {
	require.Regexp(t, `^recover\t.*\n:4\n$`, printedBy(t, Program(), "__complete", "recov"))
	require.Regexp(t, `^--dead-nodes\t.*\n--dead-zone\t`, printedBy(t, Program(), "__complete", "recover", "--dead"))
	for _, shell := range []string{"bash", "zsh", "fish"} {
		require.Contains(t, printedBy(t, Program(), "completion", shell), "__complete")
	}
	load := exec.Command("bash", "-c", "source /dev/stdin && complete -p requorum-local")
	load.Stdin = strings.NewReader(printedBy(t, Program(), "completion", "bash"))
	registered, err := load.CombinedOutput()
	require.NoError(t, err, string(registered))
	require.Contains(t, string(registered), "-F __start_requorum-local")
}

func TestVersion(t *testing.T) {
	require.Equal(t, "requorum-local version "+cli.Version()+"\n", printedBy(t, Program(), "--version"))
}
