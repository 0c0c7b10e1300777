package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
)

// settingsSection is the name that the settings of reconciliation go by. A key may be prefixed with it.
const settingsSection = "continuous_membership_reconciliation"

// kindSettings are one kind's settings, as operators write them.
type kindSettings struct {
	Enabled         bool   `json:"enabled"`
	AutoRemove      bool   `json:"auto_remove"`
	Interval        string `json:"interval"`
	TriggerInterval string `json:"trigger_interval"`
	TargetGroupSize uint32 `json:"target_group_size"`
	ReplaceAfter    string `json:"replace_after"`
}

type settingsDocument struct {
	Kinds map[string]kindSettings `json:"continuous_membership_reconciliation"`
}

func describeSettings(head *api.Head) settingsDocument {
	document := settingsDocument{Kinds: map[string]kindSettings{}}
	for name, kind := range policyKinds {
		s := head.Settings(kind)
		document.Kinds[name] = kindSettings{
			Enabled: s.GetEnabled(), AutoRemove: s.GetAutoRemove(), TargetGroupSize: s.GetTargetGroupSize(),
			Interval: plan.Milliseconds(s.GetIntervalMs()).String(), TriggerInterval: plan.Milliseconds(s.GetTriggerIntervalMs()).String(),
			ReplaceAfter: plan.Milliseconds(s.GetReplaceAfterMs()).String(),
		}
	}
	return document
}

func (d settingsDocument) write(page *Page) {
	rows := [][]string{{"KIND", "enabled", "auto_remove", "interval", "trigger_interval", "target_group_size", "replace_after"}}
	for _, name := range slices.Sorted(maps.Keys(d.Kinds)) {
		s := d.Kinds[name]
		rows = append(rows, []string{
			name, strconv.FormatBool(s.Enabled), strconv.FormatBool(s.AutoRemove), s.Interval, s.TriggerInterval, fmt.Sprint(s.TargetGroupSize), s.ReplaceAfter,
		})
	}
	page.Table(rows)
}

func (a *App) reconcileSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set KEY=VALUE…",
		Short: "Change the settings of automatic repair",
		Long: "Change the settings of automatic repair, with effect at once. This needs no Temporal.\n\n" +
			settingKeys(api.DefaultReconcileSettings()).describe(),
		Example: "  requorum reconcile set replace_after=15m\n  requorum reconcile set --kind queue target_group_size=5",
		Args:    cobra.MinimumNArgs(1),
	}
	kind := cmd.Flags().String("kind", "", "change the settings of this `kind` alone: stream or queue")
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
		kinds := slices.Collect(maps.Values(policyKinds))
		if cmd.Flags().Changed("kind") {
			only, err := choose("--kind", *kind, policyKinds)
			if kinds = []api.Kind{only}; err != nil {
				return err
			}
		}
		keys := settingKeys(api.DefaultReconcileSettings())
		if err := keys.apply(args); err != nil {
			return err
		}
		return a.setReconcile(ctx, cluster, kinds, keys.buildPatch())
	})
	return cmd
}

func (a *App) setReconcile(ctx context.Context, cluster *client.Client, kinds []api.Kind, patch *api.ReconcileSettingsPatch) error {
	configure := &api.Configure{}
	if slices.Contains(kinds, api.Kind_KIND_STREAM) {
		configure.StreamsPatch = patch
	}
	if slices.Contains(kinds, api.Kind_KIND_QUEUE) {
		configure.QueuesPatch = patch
	}
	if err := commit(ctx, cluster, &api.Command{Change: &api.Command_Configure{Configure: configure}}); err != nil {
		return err
	}
	current, err := cluster.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true, Groups: []api.GroupID{api.CatalogGroup}})
	if err != nil {
		return fmt.Errorf("the settings were changed, but could not be read back: %w", err)
	}
	document := describeSettings(current.Head)
	return a.Print(document, document.write)
}

// keySet writes assignments into one kind's settings.
type keySet struct {
	flags    *pflag.FlagSet
	settings *api.ReconcileSettings
}

func settingKeys(s *api.ReconcileSettings) keySet {
	flags := pflag.NewFlagSet(settingsSection, pflag.ContinueOnError)
	flags.BoolVar(&s.Enabled, "enabled", s.Enabled, "true or false: whether passes change anything")
	flags.BoolVar(&s.AutoRemove, "auto_remove", s.AutoRemove, "true or false: with no spare, drop a member whose node is retired or fenced")
	flags.Var(span{&s.IntervalMs, time.Second}, "interval", "a duration of 1s or more, such as 5m: the time between passes")
	flags.Var(span{&s.TriggerIntervalMs, 0}, "trigger_interval", "a duration, such as 10s: the wait after an event")
	flags.Uint32Var(&s.TargetGroupSize, "target_group_size", s.TargetGroupSize, fmt.Sprintf("1 to %d: the voters of a queue whose policy does not say", api.MaxGroupSize))
	flags.Var(span{&s.ReplaceAfterMs, 0}, "replace_after", "a duration, such as 5m, or 0 for never: how long a node may be down before it is swapped out")
	return keySet{flags, s}
}

func (k keySet) describe() string {
	var lines []string
	k.flags.VisitAll(func(key *pflag.Flag) { lines = append(lines, fmt.Sprintf("  %-18s %s", key.Name, key.Usage)) })
	return strings.Join(lines, "\n")
}

func (k keySet) apply(assignments []string) error {
	for _, assignment := range assignments {
		name, value, assigns := strings.Cut(assignment, "=")
		switch key := k.flags.Lookup(strings.TrimPrefix(name, settingsSection+".")); {
		case key == nil:
			return Usagef("there is no setting %q. These are the settings:\n%s", name, k.describe())
		case !assigns:
			return Usagef("%s needs a value, as in KEY=VALUE", key.Name)
		case k.flags.Set(key.Name, value) != nil || k.settings.TargetGroupSize < 1 || k.settings.TargetGroupSize > api.MaxGroupSize:
			return Usagef("%s cannot be %q. It takes %s", key.Name, value, key.Usage)
		}
	}
	return nil
}

// buildPatch returns the settings that apply has assigned, and no others.
func (k keySet) buildPatch() *api.ReconcileSettingsPatch {
	return &api.ReconcileSettingsPatch{
		Enabled:           getIfAssigned(k.flags, "enabled", k.settings.Enabled),
		AutoRemove:        getIfAssigned(k.flags, "auto_remove", k.settings.AutoRemove),
		IntervalMs:        getIfAssigned(k.flags, "interval", k.settings.IntervalMs),
		TriggerIntervalMs: getIfAssigned(k.flags, "trigger_interval", k.settings.TriggerIntervalMs),
		TargetGroupSize:   getIfAssigned(k.flags, "target_group_size", k.settings.TargetGroupSize),
		ReplaceAfterMs:    getIfAssigned(k.flags, "replace_after", k.settings.ReplaceAfterMs),
	}
}

func getIfAssigned[Value any](flags *pflag.FlagSet, name string, value Value) *Value {
	if !flags.Changed(name) {
		return nil
	}
	return &value
}

// span is a setting in milliseconds, written as a duration.
type span struct {
	milliseconds *int64
	least        time.Duration
}

func (s span) Type() string   { return "duration" }
func (s span) String() string { return plan.Milliseconds(*s.milliseconds).String() }

func (s span) Set(text string) error {
	length, err := time.ParseDuration(text)
	if err != nil || length < s.least || length > catalog.MaxSettingDuration || length%time.Millisecond != 0 {
		return fmt.Errorf("it must be whole milliseconds, from %s to %s", s.least, catalog.MaxSettingDuration)
	}
	*s.milliseconds = length.Milliseconds()
	return nil
}
