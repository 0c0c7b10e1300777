package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/display"
)

const maxPolicyChangesShown = 20

// policyChangeDocument is one record of the policy audit.
type policyChangeDocument struct {
	Revision uint64    `json:"revision"`
	Time     time.Time `json:"time"`
	// Who and Caller are as in auditDocument.
	Who    string `json:"who"`
	Caller string `json:"caller"`
	// Action is set, delete, confirm or suspend. Names lists the policies that it applied to.
	Action   string          `json:"action"`
	Names    []string        `json:"names"`
	Policy   *policyDocument `json:"policy,omitempty"`
	Previous *policyDocument `json:"previous,omitempty"`
	// Drops has the totals, and only the first few queues.
	Drops dropsDocument `json:"drops"`
}

func readPolicyChanges(ctx context.Context, cluster *client.Client) ([]policyChangeDocument, error) {
	survey, err := cluster.Probe(ctx)
	if err != nil {
		return nil, err
	}
	audits, err := cluster.ReadPolicyAudit(ctx, survey)
	changes := make([]policyChangeDocument, len(audits))
	for i, audit := range audits {
		changes[i] = newPolicyChangeDocument(audit)
	}
	return changes, err
}

func newPolicyChangeDocument(audit *api.PolicyAudit) policyChangeDocument {
	d := policyChangeDocument{
		Revision: audit.Revision, Time: time.UnixMilli(audit.TimeMs).UTC(), Who: audit.Who, Caller: audit.Caller,
		Names: audit.PolicyNames, Drops: newDropsDocument(audit.Queues),
	}
	d.Drops.dropCountDocument = newDropCountDocument(audit.Drops)
	d.Drops.QueueCount, d.Drops.UncountedQueueCount = audit.QueueCount, audit.UncountedQueueCount
	if audit.Previous != nil {
		d.Previous = new(newPolicyDocument(audit.Previous))
	}
	switch operation := audit.Change.GetOperation().(type) {
	case *api.PolicyChange_Set:
		d.Action, d.Names, d.Policy = "set", []string{operation.Set.Name}, new(newPolicyDocument(operation.Set))
	case *api.PolicyChange_Delete:
		d.Action, d.Names = "delete", []string{operation.Delete}
	case *api.PolicyChange_Confirm:
		d.Action = "confirm"
	case *api.PolicyChange_Suspend:
		d.Action = "suspend"
	}
	return d
}

func writePolicyChanges(page *Page, changes []policyChangeDocument) {
	if len(changes) == 0 {
		return
	}
	if omittedCount := len(changes) - maxPolicyChangesShown; omittedCount > 0 {
		page.Linef("\nPolicy changes, without the %s oldest, which --json lists:", formatCount(uint64(omittedCount)))
		changes = changes[omittedCount:]
	} else {
		page.Linef("\nPolicy changes:")
	}
	rows := [][]string{{"WHEN", "WHO (AS CLAIMED)", "CALLER", "CHANGE", "BEFORE", "AFTER", "DROPPED"}}
	for _, change := range changes {
		rows = append(rows, []string{
			change.Time.Format(time.RFC3339), orDash(change.Who), orDash(change.Caller), change.Action + " " + display.Names(change.Names),
			formatPolicyScope(change.Previous), formatPolicyScope(change.Policy), change.Drops.formatTotal(),
		})
	}
	page.Table(rows)
}

func formatPolicyScope(policy *policyDocument) string {
	if policy == nil {
		return "-"
	}
	return fmt.Sprintf("%s keeps %s", display.Name(policy.Pattern), policy.keeps())
}
