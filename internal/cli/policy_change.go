package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/display"
)

const (
	// A preview is shown again when it has gone stale before the change, at most this many times.
	maxPreviewAttempts = 5
	maxQueuesShown     = 20
)

type dropCountDocument struct {
	Entries     uint64 `json:"entries"`
	Undelivered uint64 `json:"undelivered"`
	Pending     uint64 `json:"pending"`
}

// dropsDocument is what retention drops at once after a policy change or an import.
type dropsDocument struct {
	dropCountDocument
	QueueCount          uint64               `json:"queue_count"`
	UncountedQueueCount uint64               `json:"uncounted_queue_count"`
	Queues              []queueDropsDocument `json:"queues"`
}

type queueDropsDocument struct {
	Name string `json:"name"`
	dropCountDocument
	// Error says why the queue could not be counted.
	Error string `json:"error,omitempty"`
}

func newDropCountDocument(count *api.DropCount) dropCountDocument {
	return dropCountDocument{count.GetEntries(), count.GetUndelivered(), count.GetPending()}
}

func newDropsDocument(queues []*api.QueueDrops) dropsDocument {
	total, queueCount, uncountedQueueCount := (&api.PolicyPreview{Queues: queues}).SumDrops()
	document := dropsDocument{newDropCountDocument(total), queueCount, uncountedQueueCount, []queueDropsDocument{}}
	for _, q := range queues {
		document.Queues = append(document.Queues, queueDropsDocument{q.Name, newDropCountDocument(q.Drops), q.Failure})
	}
	return document
}

func formatCount(count uint64) string { return humanize.Comma(int64(count)) }

// formatTotal returns a noun phrase, such as "5 entries (3 undelivered, 1 pending) from 2 queues".
func (d dropsDocument) formatTotal() string {
	counted := fmt.Sprintf("%s (%s undelivered, %s pending) from %s",
		countEntries(int(d.Entries)), formatCount(d.Undelivered), formatCount(d.Pending), display.Count(int(d.QueueCount), "queue"))
	uncounted := fmt.Sprintf("an unknown number of entries from %s that could not be counted", display.Count(int(d.UncountedQueueCount), "queue"))
	switch {
	case d.QueueCount+d.UncountedQueueCount == 0:
		return "nothing"
	case d.UncountedQueueCount == 0:
		return counted
	case d.QueueCount == 0:
		return uncounted
	}
	return counted + ", and " + uncounted
}

// writePreview writes the table of queues, and a sentence about subject.
func (d dropsDocument) writePreview(page *Page, subject string) {
	if len(d.Queues) == 0 {
		page.Linef("%s would drop nothing now.", subject)
		return
	}
	rows := [][]string{{"QUEUE", "WOULD DROP", "UNDELIVERED", "PENDING"}}
	for _, q := range d.Queues[:min(len(d.Queues), maxQueuesShown)] {
		if q.Error != "" {
			rows = append(rows, []string{display.Name(q.Name), "unknown", "unknown", "unknown, since " + q.Error})
		} else {
			rows = append(rows, []string{display.Name(q.Name), formatCount(q.Entries), formatCount(q.Undelivered), formatCount(q.Pending)})
		}
	}
	page.Table(rows)
	if len(d.Queues) > maxQueuesShown {
		page.Linef("… and %s more, which --confirm n --json lists.", humanize.Comma(int64(len(d.Queues)-maxQueuesShown)))
	}
	page.Linef("\n%s would drop %s now. That cannot be undone.", subject, d.formatTotal())
}

// declinedDocument is the result of a command whose drops were not confirmed.
type declinedDocument struct {
	failureDocument
	changeOutcome
}

// confirmDrops shows drops, and returns nil only if the operator accepts them.
func (a *App) confirmDrops(ctx context.Context, answer confirmation, subject string, drops dropsDocument) error {
	if err := a.Show(func(page *Page) { drops.writePreview(page, subject) }); err != nil {
		return err
	}
	err := a.confirm(ctx, answer, "Drop these entries?")
	if errors.Is(err, errDeclined) {
		return errors.Join(err, a.Print(declinedDocument{failureDocument{err.Error()}, changeOutcome{Drops: drops}}, func(*Page) {}))
	}
	return err
}

// changeOutcome is part of the result of every command that changes policies.
type changeOutcome struct {
	// Applied is false after a dry run.
	Applied bool          `json:"applied"`
	Drops   dropsDocument `json:"drops"`
}

// writeResult writes the preview of a dry run, or else calls writeApplied.
func (o changeOutcome) writeResult(page *Page, writeApplied func()) {
	if !o.Applied {
		o.Drops.writePreview(page, "This change")
		page.Linef("Nothing was changed.")
		return
	}
	writeApplied()
	if len(o.Drops.Queues) > 0 {
		page.Linef("Retention is dropping %s.", o.Drops.formatTotal())
	}
}

type policyChangeOptions struct {
	dryRun bool
	answer *confirmation
}

func addPolicyChangeFlags(cmd *cobra.Command) *policyChangeOptions {
	options := &policyChangeOptions{answer: addConfirmFlag(cmd)}
	cmd.Flags().BoolVar(&options.dryRun, "dry-run", false, "show what the change would drop now, and stop")
	return options
}

// changePolicy applies change, and first asks if the node reports that it would drop entries.
func (a *App) changePolicy(ctx context.Context, cluster *client.Client, change *api.PolicyChange, options *policyChangeOptions) (changeOutcome, error) {
	request := &api.ChangePolicyRequest{Change: change, DryRun: options.dryRun, Who: operator()}
	for previewCount := 0; ; previewCount++ {
		response, err := cluster.ChangePolicy(ctx, request)
		if err != nil {
			return changeOutcome{}, err
		}
		outcome := changeOutcome{Applied: response.Applied, Drops: newDropsDocument(response.Preview.GetQueues())}
		if response.Applied || options.dryRun {
			return outcome, nil
		}
		if previewCount == maxPreviewAttempts {
			return outcome, fmt.Errorf("the policies or queues changed after each of %d previews, so nothing was changed; run the command again", previewCount)
		}
		if previewCount > 0 {
			a.Notef("The policies or queues have changed since that preview, so nothing was changed yet.")
		}
		if err := a.confirmDrops(ctx, *options.answer, "This change", outcome.Drops); err != nil {
			return outcome, err
		}
		request.Consent = response.Preview
	}
}
