package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/knadh/koanf/parsers/yaml"
	"github.com/knadh/koanf/providers/rawbytes"
	"github.com/knadh/koanf/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	yamlstream "go.yaml.in/yaml/v3"

	"github.com/requorum/requorum/internal/telemetry"
)

// maxConfigBytes stops a mistaken --config /dev/zero.
const maxConfigBytes = 1 << 20

// Settings are what every command shares.
type Settings struct {
	// Cluster lists admin addresses, from which the rest are learned.
	Cluster []string
	// Temporal is the address of its frontend, and TemporalUI the URL of its web UI.
	Temporal   string
	TemporalUI string
	JaegerUI   telemetry.JaegerUI
	// Certs is the folder of this process's certificate. Without one, it speaks to nodes in plaintext.
	Certs string
	JSON  bool

	config   string
	insecure bool
}

// binding says where else a flag's value may come from. Only flags with a
// binding can be set by a file or the environment, so consents never are.
type binding struct {
	flag     *pflag.Flag
	key      string
	variable string
}

// Bind lets a key of the YAML file, and an environment variable unless that is
// empty, stand in for a flag. The flag then counts as changed.
func (a *App) Bind(flag *pflag.Flag, key, variable string) {
	if variable != "" {
		flag.Usage += " [$" + variable + "]"
	}
	a.bindings = append(a.bindings, binding{flag: flag, key: key, variable: variable})
}

func (a *App) addSharedFlags(flags *pflag.FlagSet) {
	local := []string{"127.0.0.1:7401", "127.0.0.1:7402", "127.0.0.1:7403", "127.0.0.1:7404", "127.0.0.1:7405"}
	flags.StringSliceVar(&a.Cluster, "cluster", local, "admin `addresses` of some nodes, separated by commas")
	flags.StringVar(&a.Temporal, "temporal", "127.0.0.1:7233", "`address` of Temporal")
	flags.StringVar(&a.TemporalUI, "temporal-ui", "http://127.0.0.1:8233", "`URL` of Temporal's web UI, for links")
	flags.Var(&a.JaegerUI, "jaeger-ui", "`URL` of Jaeger's web UI, for links to traces")
	flags.StringVar(&a.Certs, "certs", "", "`folder` with ca.crt, tls.crt and tls.key, which turns on mutual TLS")
	flags.StringVar(&a.config, "config", "", "YAML `file` of settings, which flags and the environment override")
	flags.BoolVar(&a.JSON, "json", false, "print one JSON document")
	a.Bind(flags.Lookup("cluster"), "cluster", "REQUORUM_CLUSTER")
	a.Bind(flags.Lookup("certs"), "certs", "REQUORUM_CERTS")
	a.Bind(flags.Lookup("temporal"), "temporal", "TEMPORAL_ADDRESS")
	a.Bind(flags.Lookup("temporal-ui"), "temporal_ui", "REQUORUM_TEMPORAL_UI")
	a.Bind(flags.Lookup("jaeger-ui"), "jaeger_ui", "REQUORUM_JAEGER_UI")
}

// loadSettings fills in the flags that were not given.
func (a *App) loadSettings(cmd *cobra.Command) error {
	if err := a.refusePasswordArguments(cmd); err != nil {
		return err
	}
	a.rememberSharedFlags()
	file, err := a.readConfig()
	if err != nil {
		return fmt.Errorf("--config %s: %w", a.config, err)
	}
	for _, b := range a.bindings {
		if b.flag.Changed || cmd.Flags().Lookup(b.flag.Name) != b.flag {
			continue
		}
		source, values := b.key+" in "+a.config, file[b.key]
		if value := os.Getenv(b.variable); value != "" {
			source, values = b.variable, []string{value}
		}
		for _, value := range values {
			if err := cmd.Flags().Set(b.flag.Name, value); err != nil {
				return fmt.Errorf("%s: %w", source, err)
			}
		}
	}
	if a.Cluster, err = addresses("--cluster", a.Cluster); err == nil && len(a.Cluster) == 0 {
		return errors.New("--cluster needs the admin address of at least one node")
	}
	return err
}

func (a *App) rememberSharedFlags() {
	a.root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed || flag.Name == "json" {
			return
		}
		value := flag.Value.String()
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			value = strings.Join(list.GetSlice(), ",")
		}
		a.sharedFlags = append(a.sharedFlags, "--"+flag.Name, value)
	})
}

// readConfig returns the values of each key in the YAML file, if there is one.
func (a *App) readConfig() (map[string][]string, error) {
	if a.config == "" {
		return nil, nil
	}
	file, err := os.Open(a.config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxConfigBytes {
		return nil, fmt.Errorf("the file is over %d MiB", maxConfigBytes>>20)
	}
	if len(bytes.TrimSpace(content)) == 0 {
		return nil, errors.New("the file is empty; put the settings in it, or leave --config out")
	}
	return a.parseConfig(content)
}

func (a *App) parseConfig(content []byte) (map[string][]string, error) {
	tree := koanf.New(".")
	if err := tree.Load(rawbytes.Provider(content), yaml.Parser()); err != nil {
		return nil, err
	}
	if hasSecondDocument(content) {
		return nil, errors.New("it holds more than one YAML document; merge them")
	}
	if err := refuseOctal(content); err != nil {
		return nil, err
	}
	flags := map[string]*pflag.Flag{}
	for _, b := range a.bindings {
		flags[b.key] = b.flag
	}
	all := tree.All()
	values := map[string][]string{}
	for _, key := range tree.Keys() {
		if flags[key] == nil {
			return nil, fmt.Errorf("unknown key %q; the keys are %s", key, strings.Join(slices.Sorted(maps.Keys(flags)), ", "))
		}
		var err error
		if values[key], err = configTexts(all[key], flags[key]); err != nil {
			return nil, fmt.Errorf("key %q %w", key, err)
		}
	}
	return values, nil
}

// hasSecondDocument finds settings after a "---" line, which the parser would skip in silence.
func hasSecondDocument(content []byte) bool {
	decoder := yamlstream.NewDecoder(bytes.NewReader(content))
	for first := true; ; first = false {
		var document map[string]yamlstream.Node
		if err := decoder.Decode(&document); err != nil || !first && len(document) > 0 {
			return !errors.Is(err, io.EOF)
		}
	}
}

// refuseOctal stops a limit of 0100 from being read as 64.
func refuseOctal(content []byte) error {
	var document yamlstream.Node
	err := yamlstream.Unmarshal(content, &document)
	for nodes := document.Content; len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Content...) {
		if n := nodes[0]; n.Tag == "!!int" && len(n.Value) > 1 && n.Value[0] == '0' {
			return fmt.Errorf("line %d: YAML does not read %s as a decimal number; drop the leading 0, or if it is text, put its value in quotes", n.Line, n.Value)
		}
	}
	return err
}

// configTexts takes only text, except for counts, sizes and switches, since YAML would turn a node named 010 into 8.
func configTexts(value any, flag *pflag.Flag) ([]string, error) {
	items, isList := value.([]any)
	if _, takesList := flag.Value.(pflag.SliceValue); isList && !takesList {
		return nil, errors.New("takes one value, not a list")
	} else if !isList {
		items = []any{value}
	}
	if value == nil || len(items) == 0 {
		return nil, errors.New("has no value; give it one or remove it")
	}
	texts := make([]string, len(items))
	for i, item := range items {
		if number, isNumber := item.(int); isNumber && (flag.Value.Type() == "int" || flag.Value.Type() == "size") {
			item = strconv.Itoa(number)
		}
		if on, isSwitch := item.(bool); isSwitch && flag.Value.Type() == "bool" {
			item = strconv.FormatBool(on)
		}
		var isText bool
		if texts[i], isText = item.(string); !isText {
			return nil, errors.New("takes text; put its value in quotes")
		}
	}
	return texts, nil
}

// addresses checks a list of HOST:PORT, and drops blanks and repeats from it.
func addresses(flag string, list []string) ([]string, error) {
	var clean []string
	for _, address := range list {
		if address = strings.TrimSpace(address); address == "" || slices.Contains(clean, address) {
			continue
		}
		if err := CheckAddress(flag, address); err != nil {
			return nil, err
		}
		clean = append(clean, address)
	}
	return clean, nil
}

// CheckAddress returns a usage error unless a flag's value is HOST:PORT.
func CheckAddress(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return Usagef("%s: %q is not HOST:PORT", flag, address)
	}
	return nil
}
