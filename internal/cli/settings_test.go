package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/process"
)

type seenSettings struct {
	Cluster            []string
	Temporal, RunStore string
	Next, Again        string
}

// settingsProgram has one more command, which prints what it was given.
var settingsProgram = Program{Name: "requorum", Commands: []func(*App) *cobra.Command{func(a *App) *cobra.Command {
	var runStore RunStore
	cmd := &cobra.Command{Use: "settings", RunE: func(*cobra.Command, []string) error {
		temporal, err := a.temporalOptions()
		if err != nil {
			return err
		}
		return a.Print(seenSettings{a.Cluster, temporal.HostPort, runStore.Location, a.Command("status"), a.Again("--confirm", "y")}, nil)
	}}
	a.AddRunStoreFlags(cmd.Flags(), &runStore, "fallback")
	return cmd
}}}

func clearSettings(t *testing.T) {
	for _, variable := range []string{"REQUORUM_CLUSTER", "REQUORUM_RUN_STORE", "TEMPORAL_ADDRESS", "TEMPORAL_PROFILE"} {
		t.Setenv(variable, "")
		require.NoError(t, os.Unsetenv(variable))
	}
	t.Setenv("TEMPORAL_CONFIG_FILE", os.DevNull)
}

func runSettingsProgram(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	status = settingsProgram.Run(t.Context(), Streams{In: strings.NewReader(""), Out: &out, Err: &errs}, args...)
	return status, out.String(), errs.String()
}

func settingsSeen(t *testing.T, args ...string) (seen seenSettings) {
	status, stdout, stderr := runSettingsProgram(t, append([]string{"settings", "--json"}, args...)...)
	require.Equal(t, ExitDone, status, stderr)
	require.NoError(t, json.Unmarshal([]byte(stdout), &seen))
	return seen
}

func settingsFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "settings")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	clearSettings(t)
	expect := func(source string, args ...string) {
		seen := settingsSeen(t, args...)
		require.Equal(t, []string{source + ":1", source + ":2"}, seen.Cluster)
		require.Equal(t, source+":3", seen.Temporal)
		require.Equal(t, source, seen.RunStore)
	}
	defaults := settingsSeen(t)
	require.Len(t, defaults.Cluster, 5)
	require.Equal(t, "127.0.0.1:7233", defaults.Temporal)

	t.Setenv("TEMPORAL_CONFIG_FILE", settingsFile(t, "[profile.default]\naddress = 'profile:3'\n"))
	require.Equal(t, "profile:3", settingsSeen(t).Temporal)

	file := settingsFile(t, "cluster: [file:1, file:2]\ntemporal: file:3\nrun_store: file\n")
	expect("file", "--config", file)
	t.Setenv("REQUORUM_CLUSTER", "env:1, env:2,")
	t.Setenv("TEMPORAL_ADDRESS", "env:3")
	t.Setenv("REQUORUM_RUN_STORE", "env")
	expect("env", "--config", file)
	expect("flag", "--config", file, "--cluster", "flag:1,flag:2", "--temporal", "flag:3", "--run-store", "flag")
}

func TestConfigFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	clearSettings(t)
	for _, content := range []string{
		"cluster: a:1,b:2",
		"\ufeff# Nodes\r\n\r\ncluster:\r\n  - a:1\r\n  - \"b:2\"\r\n\r\n",
		"---\ncluster: [a:1, b:2, a:1]\n",
	} {
		require.Equal(t, []string{"a:1", "b:2"}, settingsSeen(t, "--config", settingsFile(t, content)).Cluster)
	}
}

func TestBadConfigFileIsRefusedWithItsCause(t *testing.T) {
	clearSettings(t)
	for content, cause := range map[string]string{
		"clutser: a:1":                      `unknown key "clutser"`,
		"node:\n  nmae: n1":                 `unknown key "node.nmae"`,
		"accept_loss: 'true'":               `unknown key "accept_loss"`,
		"run_store: 010":                    "quotes",
		"temporal: [a:1, b:2]":              "one value",
		"cluster:":                          "no value",
		"cluster: a":                        "HOST:PORT",
		"cluster: a:1\ncluster: b:2":        "already defined",
		"cluster: a:1\n---\ncluster: b:2\n": "more than one",
		"":                                  "is empty",
		"cluster: [":                        "line 1",
		strings.Repeat("#", 1<<20+1):        "over 1 MiB",
	} {
		status, _, stderr := runSettingsProgram(t, "settings", "--json", "--config", settingsFile(t, content))
		require.Equal(t, ExitUsage, status, cause)
		require.Contains(t, stderr, cause)
	}
}

func TestPrintedCommandsKeepTheirTarget(t *testing.T) {
	clearSettings(t)
	seen := settingsSeen(t, "--cluster", "a:1,b:2", "--", "-odd name")
	require.Equal(t, "requorum status --cluster a:1,b:2", seen.Next)
	require.Equal(t, "requorum settings --json --cluster a:1,b:2 --confirm y -- '-odd name'", seen.Again)
}

func TestWrongUsageExitsWithTwoBeforeAnythingIsContacted(t *testing.T) {
	clearSettings(t)
	var ports process.Ports
	defer ports.Release()
	nowhere, err := ports.Reserve(1)
	require.NoError(t, err)
	t.Setenv("REQUORUM_CLUSTER", nowhere[0].String()) // A check that fails must not reach a developer's own cluster.
	for _, line := range []string{
		"", "stauts", "queues", "queues lsit", "status extra", "status --nope", "status --cluster ,", "status --cluster host",
		"queues create", "queues create a --prefix p --count 1", "queues create --prefix p", "queues create --prefix p --count 0",
		"queues create --prefix p --count 1000001", "queues delete a --confirm maybe", "queues show",
		"policy set p", "policy set p --pattern * --kind topic", "policy set p --pattern * --ack none",
		"policy set p --pattern * --target-group-size 0", "nodes cordon",
		"node", "node --name a,b --store s --listen 127.0.0.1:1 --resp 127.0.0.1:2", "node --name a --store s --listen :1 --resp 127.0.0.1:2",
	} {
		status, stdout, stderr := runSettingsProgram(t, strings.Fields(line)...)
		require.Equal(t, ExitUsage, status, line)
		require.Empty(t, stdout, line)
		require.Contains(t, stderr, "--help", line)
	}
}

func TestOnlyATypedYesConfirms(t *testing.T) {
	for typed, want := range map[string]error{"y\n": nil, " YES\r\n": nil, "\n": errDeclined, "": errDeclined, "yesterday\n": errDeclined} {
		require.Equal(t, want, awaitYes(t.Context(), strings.NewReader(typed)), typed)
	}
}

func TestALimitWithALeadingZeroIsNotReadAsOctal(t *testing.T) {
	_, err := settingsProgram.newApp(Streams{}, nil).parseConfig([]byte("node:\n  limits:\n    max_connections: 0100\n"))
	require.ErrorContains(t, err, "line 3: YAML does not read 0100")
}
