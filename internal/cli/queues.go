package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

func (a *App) queuesCommand() *cobra.Command {
	return commandGroup("queues", "Create, list, show and delete queues",
		a.queuesCreateCommand(), a.queuesListCommand(), a.queuesShowCommand(), a.queuesDeleteCommand())
}

type queueDocument struct {
	plan.QueueHealth
	// ExactName is given for a name that is not UTF-8, which a JSON string cannot hold.
	ExactName []byte `json:"name_base64,omitempty"`
}

func documentQueue(queue plan.QueueHealth) queueDocument {
	if utf8.ValidString(queue.Name) {
		return queueDocument{QueueHealth: queue}
	}
	return queueDocument{QueueHealth: queue, ExactName: []byte(queue.Name)}
}

type queuesDocument struct {
	Queues []queueDocument `json:"queues"`
}

func (a *App) queuesListCommand() *cobra.Command {
	var pattern string
	var unhealthy bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List queues with their health and members",
		Example: "  requorum queues list --pattern 'orders.*' --unhealthy",
		Args:    cobra.NoArgs,
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, _ []string) error {
			view, err := cluster.Look(ctx, client.SurveyOptions{})
			if err != nil {
				return err
			}
			listed := queuesDocument{Queues: []queueDocument{}}
			for _, queue := range view.QueueHealth(pattern) {
				if !unhealthy || queue.Health != plan.Healthy {
					listed.Queues = append(listed.Queues, documentQueue(queue))
				}
			}
			return a.Print(listed, listed.write)
		}),
	}
	cmd.Flags().StringVar(&pattern, "pattern", "", "only queues whose names match this `glob`")
	cmd.Flags().BoolVar(&unhealthy, "unhealthy", false, "only queues that are not healthy")
	return cmd
}

func (d queuesDocument) write(page *Page) {
	rows := [][]string{{"QUEUE", "KIND", "LENGTH", "VOTERS", "IN SYNC", "HEALTH"}}
	for _, queue := range d.Queues {
		rows = append(rows, []string{
			display.Name(queue.Name), queue.Kind, queueLength(queue.QueueHealth),
			nodeList(queue.Voters), nodeList(queue.InSync), withCause(queue.Health, queue.Cause),
		})
	}
	page.Table(rows)
}

// nodeList sorts for the reader. JSON keeps a queue's own order, in which the first voter leads.
func nodeList(labels []string) string {
	return orDash(display.Names(slices.Sorted(slices.Values(labels))))
}

// queueLength does not call a queue empty when none of its replicas answered.
func queueLength(queue plan.QueueHealth) string {
	if len(queue.Group.Copies) == 0 {
		return "unknown"
	}
	return humanize.Comma(int64(queue.Length))
}

type shownQueueDocument struct {
	queueDocument
	Replicas []replicaDocument `json:"replicas"`
}

type replicaDocument struct {
	Node  string `json:"node"`
	ID    string `json:"id"`
	State string `json:"state"`
	// These are absent for a replica that was not reported.
	Applied uint64 `json:"applied,omitempty"`
	LastID  string `json:"last_id,omitempty"`
	Damage  string `json:"damage,omitempty"`
}

var conditionNames = map[plan.Condition]string{
	plan.Live: "up", plan.Starting: "starting", plan.Unreachable: "unreachable", plan.Silent: "down", plan.Gone: "gone",
}

func (a *App) queuesShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "show NAME",
		Example: "  requorum queues show orders",
		Short:   "Show one queue and each of its replicas",
		Args:    cobra.ExactArgs(1),
		RunE: a.withCluster(func(ctx context.Context, cluster *client.Client, names []string) error {
			view, queues, err := a.findQueues(ctx, cluster, names)
			if err != nil {
				return err
			}
			shown := shownQueueDocument{documentQueue(queues[0]), describeReplicas(view, queues[0].Group)}
			return a.Print(shown, shown.write)
		}),
	}
}

// findQueues describes the named queues, and fails unless all exist.
func (a *App) findQueues(ctx context.Context, cluster *client.Client, names []string) (*plan.View, []plan.QueueHealth, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	view, err := cluster.Look(ctx, client.SurveyOptions{Names: names})
	if err == nil && len(view.Groups) < len(names) {
		view, err = cluster.Look(ctx, client.SurveyOptions{}) // Nodes may hold queues that a rolled-back catalog lacks.
	}
	if err != nil {
		return nil, nil, err
	}
	all := view.QueueHealth("")
	var queues []plan.QueueHealth
	for _, name := range names {
		i, found := slices.BinarySearchFunc(all, name, func(q plan.QueueHealth, name string) int { return strings.Compare(q.Name, name) })
		if !found {
			return nil, nil, fmt.Errorf("there is no queue %s. To see those that there are:\n  %s", display.Name(name), a.Command("queues", "list"))
		}
		queues = append(queues, all[i])
	}
	return view, queues, nil
}

func describeReplicas(view *plan.View, queue *plan.Group) []replicaDocument {
	replicas := []replicaDocument{}
	for member := range queue.Members.All() {
		replica := replicaDocument{Node: view.Label(member.Node), ID: member.Replica.String(), State: conditionNames[view.Condition(queue, member)]}
		if report := queue.Copy(member.Replica); report != nil {
			replica.Applied, replica.LastID, replica.Damage = report.Applied, report.Mark.LastID(), report.Damage
		}
		replicas = append(replicas, replica)
	}
	return replicas
}

func (d shownQueueDocument) write(page *Page) {
	page.Table([][]string{
		{"Name:", display.Name(d.Name)},
		{"Kind:", d.Kind},
		{"Health:", withCause(d.Health, d.Cause)},
		{"Length:", queueLength(d.QueueHealth)},
		{"Epoch:", fmt.Sprint(d.Epoch)},
		{"Target size:", strconv.Itoa(d.Target)},
		{"Voters:", nodeList(d.Voters)},
		{"Learners:", nodeList(d.Learners)},
		{"In sync:", nodeList(d.InSync)},
		{"Leader:", orDash(d.Leader)},
	})
	rows := [][]string{{"NODE", "REPLICA", "STATE", "LAST ID", "DAMAGE"}}
	byNode := func(a, b replicaDocument) int { return strings.Compare(a.Node, b.Node) }
	for _, replica := range slices.SortedFunc(slices.Values(d.Replicas), byNode) {
		rows = append(rows, []string{display.Name(replica.Node), replica.ID, replica.State, orDash(replica.LastID), orDash(replica.Damage)})
	}
	page.Linef("")
	page.Table(rows)
}
