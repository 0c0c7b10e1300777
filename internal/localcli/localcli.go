// Package localcli adds up, demo and drill to the command line. They are apart from
// package cli because they link the Temporal server.
package localcli

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/localstack"
)

// maxNodes is more than one machine runs usefully.
const maxNodes = 64

// Program is requorum-local.
func Program() cli.Program {
	return cli.Program{Name: "requorum-local", Commands: []func(*cli.App) *cobra.Command{upCommand, demoCommand, drillCommand, temporalCommand}}
}

func addKeepFlag(cmd *cobra.Command, keep *bool) {
	cmd.Flags().BoolVar(keep, "keep", false, "afterwards print the addresses, and leave everything up until Ctrl-C")
}

type stackDocument struct {
	Dir      string         `json:"dir"`
	Cluster  []string       `json:"cluster"`
	Temporal string         `json:"temporal"`
	UI       string         `json:"ui"`
	Nodes    []nodeDocument `json:"nodes"`

	// status is the command that shows the cluster.
	status string
}

type nodeDocument struct {
	Name  string `json:"name"`
	PID   int    `json:"pid"`
	Admin string `json:"admin"`
	RESP  string `json:"resp"`
	HTTP  string `json:"http"`
}

func describeStack(stack *localstack.Stack) *stackDocument {
	described := &stackDocument{
		Dir: stack.Dir, Cluster: stack.Cluster, Temporal: stack.Temporal.String(), UI: stack.UILink(), Nodes: []nodeDocument{},
		status: display.Command(slices.Concat([]string{stack.Program.Name, "status"}, stack.Flags())...),
	}
	for _, n := range runningNodes(stack) {
		described.Nodes = append(described.Nodes, nodeDocument{Name: n.Name, PID: n.PID(), Admin: n.Admin, RESP: n.RESP, HTTP: n.HTTP})
	}
	return described
}

func runningNodes(stack *localstack.Stack) []*localstack.Node {
	return slices.DeleteFunc(slices.Clone(stack.Nodes), func(n *localstack.Node) bool { return !n.Running() })
}

func (d *stackDocument) write(page *cli.Page) {
	if len(d.Nodes) > 0 {
		rows := [][]string{{"NODE", "PID", "REDIS CLIENTS", "ADMIN", "HTTP"}}
		for _, n := range d.Nodes {
			rows = append(rows, []string{n.Name, strconv.Itoa(n.PID), n.RESP, n.Admin, n.HTTP})
		}
		page.Table(rows)
		page.Linef("")
	}
	page.Table([][]string{{"Temporal:", d.Temporal}, {"Temporal UI:", d.UI}, {"Data and logs:", d.Dir}})
	page.Linef("\nCtrl-C stops all of it. To look at the cluster from another terminal:\n  %s", d.status)
}

// serve returns on Ctrl-C, or if the worker ends. It tells of nodes that exit meanwhile.
func serve(ctx context.Context, app *cli.App, stack *localstack.Stack) error {
	running := runningNodes(stack)
	exits := make(chan *localstack.Node, len(running))
	for _, n := range running {
		go func() {
			<-n.Exited()
			exits <- n
		}()
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-stack.WorkerExited():
			return errors.New("the worker has ended")
		case n := <-exits:
			app.Notef("Node %s has exited; its log is %s. To start it again:\n  %s",
				n.Name, n.Log, display.Command(append([]string{app.Program.Name}, n.Args()...)...))
		}
	}
}

func nodeName(index int) string { return "n" + strconv.Itoa(index+1) }
