package display_test

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/testneed"
)

var hostile = rapid.Map(rapid.SliceOf(rapid.SampledFrom([]string{
	"a", "1", "é", " ", "'", `"`, `\`, "$HOME", "!", "*", "~", ",", "\n", "\r", "\t", "\x1b[2J", "\xff", "\u202e", "\u009b", "\ufffd",
})), func(pieces []string) string { return strings.Join(pieces, "") })

func requireInert(t require.TestingT, shown string) {
	require.True(t, utf8.ValidString(shown))
	require.False(t, strings.ContainsFunc(shown, func(r rune) bool { return !strconv.IsPrint(r) }), "%q", shown)
}

func TestNameIsInertAndCanBeReadBack(t *testing.T) {
	require.Equal(t, "orders:é/1", display.Name("orders:é/1"))
	rapid.Check(t, func(t *rapid.T) {
		name := hostile.Draw(t, "name")
		shown := display.Name(name)
		requireInert(t, shown)
		if strings.HasPrefix(shown, `"`) {
			shown, _ = strconv.Unquote(shown)
		}
		require.Equal(t, name, shown)
	})
}

func TestTextKeepsOnlyLineBreaks(t *testing.T) {
	require.Equal(t, "a\n\\x1b[2J", display.Text("a\n\x1b[2J"))
	rapid.Check(t, func(t *rapid.T) {
		requireInert(t, strings.ReplaceAll(display.Text(hostile.Draw(t, "text")), "\n", ""))
	})
}

func TestCommandGivesAShellTheSameWords(t *testing.T) {
	bash := testneed.Program(t, "bash")
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(hostile, 1, 4).Draw(t, "words")
		command := display.Command(append([]string{"printf", `%s\0`}, words...)...)
		requireInert(t, command)
		printed, err := exec.Command(bash, "-c", command).Output()
		require.NoError(t, err)
		require.Equal(t, strings.Join(words, "\x00")+"\x00", string(printed))
	})
}

func TestCount(t *testing.T) {
	require.Equal(t, "1 queue", display.Count(1, "queue"))
	require.Equal(t, "1,000 policies", display.Count(1000, "policy"))
}
