package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

var (
	policyKinds = map[string]api.Kind{"stream": api.Kind_KIND_STREAM, "queue": api.Kind_KIND_QUEUE}
	policyAcks  = map[string]api.Ack{"all": api.Ack_ACK_ALL, "quorum": api.Ack_ACK_QUORUM}
)

type policyDocument struct {
	Name    string `json:"name"`
	Pattern string `json:"pattern"`
	Kind    string `json:"kind"`
	// TargetGroupSize is 0 where the cluster's setting for the kind applies.
	TargetGroupSize uint32 `json:"target_group_size"`
	Ack             string `json:"ack"`
	Priority        int32  `json:"priority"`
	retentionDocument
	RetentionSuspended bool `json:"retention_suspended,omitempty"`
}

type policiesDocument struct {
	Policies []policyDocument `json:"policies"`
}

func (a *App) policyCommand() *cobra.Command {
	return commandGroup("policy", "Set the kind, size, acknowledgement and retention of queues by name",
		a.policySetCommand(),
		&cobra.Command{
			Use: "list", Short: "List policies in order of precedence", Example: "  requorum policy list --json",
			Args: cobra.NoArgs, RunE: a.withCluster(a.listPolicies),
		},
		a.newPolicyDeleteCommand(),
		a.newPolicyConfirmCommand(),
	)
}

func (a *App) policySetCommand() *cobra.Command {
	var requested policyDocument
	cmd := &cobra.Command{
		Use:   "set NAME --pattern GLOB",
		Short: "Create a policy, or replace it whole",
		Long: "Create a policy, or replace it whole. One policy governs a queue: of those that match its name,\n" +
			"the highest priority, then the first by name. A queue keeps the kind that it was created with.\n" +
			"If the change would drop entries now, it shows how many, and asks.",
		Example: "  requorum policy set jobs --pattern 'jobs.*' --kind queue --target-group-size 5",
		Args:    cobra.ExactArgs(1),
	}
	options := addPolicyChangeFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
		if requested.Name = args[0]; requested.TargetGroupSize == 0 && cmd.Flags().Changed("target-group-size") {
			return Usagef("--target-group-size must be at least 1")
		}
		return a.setPolicy(ctx, cluster, requested, options)
	})
	flags := cmd.Flags()
	flags.StringVar(&requested.Pattern, "pattern", "", "`glob` of the queues that it governs: * is any text, ? one character")
	flags.StringVar(&requested.Kind, "kind", "stream", "`kind` of new queues: a stream keeps entries, a queue drops those that all groups have acknowledged")
	flags.Uint32Var(&requested.TargetGroupSize, "target-group-size", 0, "`number` of voters (default: the cluster's setting)")
	flags.StringVar(&requested.Ack, "ack", "all", "`replicas` that a reply waits for: all that are in sync, or a quorum, which no recovery can prove lossless")
	flags.Int32Var(&requested.Priority, "priority", 0, "the highest `number` wins where several policies match")
	requested.addFlags(flags)
	return cmd
}

func (a *App) setPolicy(ctx context.Context, cluster *client.Client, requested policyDocument, options *policyChangeOptions) error {
	policy := &api.Policy{Name: requested.Name, Pattern: requested.Pattern, TargetGroupSize: requested.TargetGroupSize, Priority: requested.Priority}
	if policy.Name == "" || policy.Pattern == "" || !utf8.ValidString(policy.Name) || !utf8.ValidString(policy.Pattern) {
		return Usagef("a policy needs a name and a --pattern, both in UTF-8")
	}
	if policy.Retention = requested.retention(); requested.MaxLength < 0 {
		return Usagef("--max-length cannot be negative; 0 means no limit")
	}
	var err error
	if policy.Kind, err = choose("--kind", requested.Kind, policyKinds); err != nil {
		return err
	}
	if policy.Ack, err = choose("--ack", requested.Ack, policyAcks); err != nil {
		return err
	}
	outcome, err := a.changePolicy(ctx, cluster, &api.PolicyChange{Operation: &api.PolicyChange_Set{Set: policy}}, options)
	if err != nil {
		return err
	}
	result := struct {
		policyDocument
		changeOutcome
	}{requested, outcome}
	return a.Print(result, func(page *Page) {
		outcome.writeResult(page, func() { policiesDocument{[]policyDocument{requested}}.write(page) })
		if policy.Ack == api.Ack_ACK_QUORUM {
			page.Linef("\nWith ack quorum, a forced recovery of these queues is always unproven.")
		}
	})
}

func choose[Value comparable](flag, text string, choices map[string]Value) (Value, error) {
	value, found := choices[text]
	if !found {
		return value, Usagef("%s must be %s, not %q", flag, strings.Join(slices.Sorted(maps.Keys(choices)), " or "), text)
	}
	return value, nil
}

func nameOfChoice[Value comparable](value Value, choices map[string]Value) string {
	for name, choice := range choices {
		if choice == value {
			return name
		}
	}
	return fmt.Sprint(value)
}

func (a *App) listPolicies(ctx context.Context, cluster *client.Client, _ []string) error {
	survey, err := cluster.Probe(ctx)
	if err != nil {
		return err
	}
	listed := policiesDocument{Policies: []policyDocument{}}
	for _, policy := range survey.Catalog.Head.GetPolicies() {
		listed.Policies = append(listed.Policies, newPolicyDocument(policy))
	}
	return a.Print(listed, func(page *Page) {
		listed.write(page)
		for _, advice := range plan.AdviseSuspendedRetention(survey.Catalog.Head) {
			page.Linef("\n%s\n  %s", advice.Problem, a.adaptCommand(advice.Command))
		}
	})
}

func newPolicyDocument(policy *api.Policy) policyDocument {
	return policyDocument{
		Name: policy.Name, Pattern: policy.Pattern, TargetGroupSize: policy.TargetGroupSize, Priority: policy.Priority,
		Kind: nameOfChoice(max(policy.Kind, api.Kind_KIND_STREAM), policyKinds),
		Ack:  nameOfChoice(max(policy.Ack, api.Ack_ACK_ALL), policyAcks),

		retentionDocument: documentRetention(policy.Retention), RetentionSuspended: policy.RetentionSuspended,
	}
}

func (d policiesDocument) write(page *Page) {
	rows := [][]string{{"POLICY", "PATTERN", "KIND", "TARGET SIZE", "ACK", "PRIORITY", "KEEPS"}}
	for _, policy := range d.Policies {
		size := "default"
		if policy.TargetGroupSize > 0 {
			size = fmt.Sprint(policy.TargetGroupSize)
		}
		keeps := policy.keeps()
		if policy.RetentionSuspended {
			keeps = "all (suspended: " + keeps + ")"
		}
		rows = append(rows, []string{
			display.Name(policy.Name), display.Name(policy.Pattern), policy.Kind, size, policy.Ack, strconv.Itoa(int(policy.Priority)),
			keeps,
		})
	}
	page.Table(rows)
}

func (a *App) newPolicyDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete NAME",
		Short:   "Delete a policy",
		Long:    "Delete a policy. Its queues fall to the next policy that matches. If that would drop entries now, it shows how many, and asks.",
		Example: "  requorum policy delete jobs",
		Args:    cobra.ExactArgs(1),
	}
	options := addPolicyChangeFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, args []string) error {
		return a.deletePolicy(ctx, cluster, args[0], options)
	})
	return cmd
}

func (a *App) deletePolicy(ctx context.Context, cluster *client.Client, name string, options *policyChangeOptions) error {
	survey, err := cluster.Probe(ctx)
	if err != nil {
		return err
	}
	if survey.Catalog.Head.FindPolicy(name) == nil {
		return fmt.Errorf("there is no policy %s. To see those that there are:\n  %s", display.Name(name), a.Command("policy", "list"))
	}
	var result struct {
		deletedDocument
		changeOutcome
	}
	result.changeOutcome, err = a.changePolicy(ctx, cluster, &api.PolicyChange{Operation: &api.PolicyChange_Delete{Delete: name}}, options)
	if err != nil {
		return err
	}
	if result.Applied {
		result.Deleted = 1
	}
	return a.Print(result, func(page *Page) {
		result.writeResult(page, func() { page.Linef("Deleted policy %s.", display.Name(name)) })
	})
}

func (a *App) newPolicyConfirmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "confirm",
		Short: "Resume retention after a forced recovery of the catalog",
		Long: "A forced catalog may lack the latest policy changes, so it suspends all retention limits. Check `policy list`,\n" +
			"correct what is out of date, and then run this. If it would drop entries now, it shows how many, and asks.",
		Example: "  requorum policy confirm --dry-run",
		Args:    cobra.NoArgs,
	}
	options := addPolicyChangeFlags(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
		outcome, err := a.changePolicy(ctx, cluster, &api.PolicyChange{Operation: &api.PolicyChange_Confirm{Confirm: true}}, options)
		if err != nil {
			return err
		}
		return a.Print(outcome, func(page *Page) {
			outcome.writeResult(page, func() { page.Linef("The retention limits of all policies are in force.") })
		})
	})
	return cmd
}
