package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/gateway"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// maxQueuesAtOnce stops a slip of the finger in a count.
const maxQueuesAtOnce = 1_000_000

type createdDocument struct {
	Created       uint64 `json:"created"`
	Existed       uint64 `json:"existed"`
	ShortOfTarget uint64 `json:"short_of_target"`
}

// NumberedNames are the names that `queues create --prefix --count` gives.
func NumberedNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

func (a *App) queuesCreateCommand() *cobra.Command {
	var prefix string
	var count int
	cmd := &cobra.Command{
		Use:     "create NAME… | --prefix P --count N",
		Short:   "Create queues; those that exist are left as they are",
		Example: "  requorum queues create orders invoices\n  requorum queues create --prefix shard- --count 1000",
	}
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, names []string) error {
		switch numbered := cmd.Flags().Changed("count"); {
		case numbered == (len(names) > 0):
			return Usagef("give either names, or --prefix and --count")
		case slices.Contains(names, ""):
			return Usagef("a name is empty; check for a shell variable that is not set")
		case numbered:
			if err := CheckRange("--count", count, 1, maxQueuesAtOnce); err != nil {
				return err
			}
			names = NumberedNames(prefix, count)
		}
		return a.createQueues(ctx, cluster, names)
	})
	cmd.Flags().StringVar(&prefix, "prefix", "", "name the queues `P`0, P1 and so on")
	cmd.Flags().IntVar(&count, "count", 0, "how many to create")
	cmd.MarkFlagsRequiredTogether("prefix", "count")
	return cmd
}

func (a *App) createQueues(ctx context.Context, cluster *client.Client, names []string) error {
	var total createdDocument
	for batch := range slices.Chunk(names, gateway.MaxNamesInCall) {
		var made *api.CreateQueuesResponse
		err := cluster.Any(ctx, func(ctx context.Context, admin api.AdminClient) (err error) {
			made, err = admin.CreateQueues(ctx, &api.CreateQueuesRequest{Names: batch})
			return err
		})
		if done := total.Created + total.Existed; err != nil && done > 0 {
			return fmt.Errorf("%w\nThe first %s exist. It is safe to run this again", err, display.Count(done, "queue"))
		} else if err != nil {
			return err
		}
		total.Created += made.Created
		total.Existed += made.Existed
		total.ShortOfTarget += made.ShortOfTarget
	}
	return a.Print(total, total.write)
}

func (d createdDocument) write(page *Page) {
	page.Linef("Created %s.", display.Count(d.Created, "queue"))
	if d.Existed > 0 {
		page.Linef("%s existed already.", display.Count(d.Existed, "queue"))
	}
	if d.ShortOfTarget > 0 {
		page.Linef("%s got fewer replicas than the target size, because too few nodes can take one.", display.Count(d.ShortOfTarget, "queue"))
	}
}

type deletedDocument struct {
	Deleted int `json:"deleted"`
}

func (a *App) queuesDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete NAME…",
		Short:   "Delete queues and all their messages",
		Example: "  requorum queues delete orders --confirm y",
		Args:    cobra.MinimumNArgs(1),
	}
	answer := addConfirmFlag(cmd)
	cmd.RunE = a.withCluster(func(ctx context.Context, cluster *client.Client, names []string) error {
		_, queues, err := a.findQueues(ctx, cluster, names)
		if err != nil {
			return fmt.Errorf("nothing was deleted: %w", err)
		}
		if err := a.Show(func(page *Page) { writeDoomed(page, queues) }); err != nil {
			return err
		}
		if err := a.confirm(ctx, *answer, "Delete "+display.Count(len(queues), "queue")+"?"); err != nil {
			return err
		}
		return a.deleteQueues(ctx, cluster, queues)
	})
	return cmd
}

func writeDoomed(page *Page, queues []plan.QueueHealth) {
	rows := [][]string{{"QUEUE", "LENGTH"}}
	for _, queue := range queues {
		rows = append(rows, []string{display.Name(queue.Name), queueLength(queue)})
	}
	page.Table(rows)
	page.Linef("\nDeleting a queue destroys its messages on every node, and cannot be undone.")
}

// deleteQueues deletes by ID, so a queue that has taken a name since it was shown is spared.
func (a *App) deleteQueues(ctx context.Context, cluster *client.Client, queues []plan.QueueHealth) error {
	request := &api.Delete{}
	for _, queue := range queues {
		request.Queues = append(request.Queues, queue.Group.Queue.Id)
	}
	err := cluster.Any(ctx, func(ctx context.Context, admin api.AdminClient) error {
		_, err := admin.DeleteQueues(ctx, request)
		return err
	})
	if err != nil {
		return err
	}
	return a.Print(deletedDocument{len(queues)}, func(page *Page) { page.Linef("Deleted %s.", display.Count(len(queues), "queue")) })
}
