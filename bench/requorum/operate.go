package requorum

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/bench/system"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/localstack"
)

func (c *cluster) Create(ctx context.Context, queues system.Set) error {
	if queues.AckQuorum {
		if err := c.run(ctx, "policy", "set", queues.Prefix, "--pattern", queues.Prefix+"*", "--ack", "quorum"); err != nil {
			return err
		}
	}
	return c.run(ctx, "queues", "create", "--prefix", queues.Prefix, "--count", strconv.Itoa(queues.Count))
}

// decode reads the JSON that a command prints. Some exit with 1 only to say that the cluster is not healthy.
func decode[Document any](printed []byte, commandErr error) (document Document, err error) {
	if err := json.Unmarshal(printed, &document); err != nil {
		return document, errors.Join(commandErr, err)
	}
	return document, nil
}

func (c *cluster) Placements(ctx context.Context, _ system.Node, queues []string) ([]system.Placement, error) {
	listing, err := decode[struct{ Queues []plan.QueueHealth }](c.output(ctx, "queues", "list", "--json"))
	if err != nil {
		return nil, err
	}
	byName := map[string]system.Placement{}
	for _, queue := range listing.Queues {
		placement := system.Placement{Leader: c.nodeNamed(queue.Leader)}
		for _, voter := range queue.Voters {
			placement.Members = append(placement.Members, c.nodeNamed(voter))
		}
		byName[queue.Name] = placement
	}
	placements := make([]system.Placement, len(queues))
	for i, queue := range queues {
		var listed bool
		if placements[i], listed = byName[queue]; !listed {
			return nil, fmt.Errorf("%s is not listed", queue)
		}
	}
	return placements, nil
}

// nodeNamed returns system.NoLeader if there is none.
func (c *cluster) nodeNamed(name string) system.Node {
	return system.Node(slices.IndexFunc(c.nodes, func(n *localstack.Node) bool { return n.Name == name }))
}

func (c *cluster) Stop(context.Context) error {
	var stopping errgroup.Group
	for _, n := range c.nodes {
		stopping.Go(n.Terminate)
	}
	return stopping.Wait()
}

func (c *cluster) Restart(ctx context.Context) error {
	return localstack.StartNodes(ctx, c.program(), c.nodes...)
}

func (c *cluster) runBounded(ctx context.Context, args ...string) error {
	if c.MaxConcurrency > 0 {
		args = append(args, "--max-concurrency", strconv.Itoa(c.MaxConcurrency))
	}
	return c.run(ctx, args...)
}

// Survey collects the state of every replica.
func (c *cluster) Survey(ctx context.Context) error {
	return c.runBounded(ctx, "recover", "collect-info", "-o", filepath.Join(c.dir, "survey.json"))
}

func (c *cluster) Shrink(ctx context.Context, _, gone system.Node) error {
	c.shrunk = gone
	return c.runBounded(ctx, "shrink", c.nodes[gone].Name, "--confirm", "y")
}

func (c *cluster) AddSpare(ctx context.Context, _ system.Node) (system.Node, error) {
	// Otherwise a pass could begin the regrow before its clock starts.
	if err := c.run(ctx, "reconcile", "set", "enabled=false"); err != nil {
		return 0, err
	}
	seeds := c.seeds()
	spare, err := c.newNode(ctx)
	if err != nil {
		return 0, err
	}
	spare.Join = seeds
	if err := localstack.StartNodes(ctx, c.program(), spare); err != nil {
		return 0, err
	}
	if err := spare.Await(ctx, "/readyz"); err != nil {
		return 0, err
	}
	if err := c.run(ctx, "nodes", "retire", c.nodes[c.shrunk].Name); err != nil {
		return 0, err
	}
	return c.nodeNamed(spare.Name), system.Poll(ctx, func() error {
		status, err := decode[plan.Status](c.output(ctx, "status", "--json"))
		if voters := status.Catalog.Voters; err == nil && (len(voters) != system.Founders || !slices.Contains(voters, spare.Name)) {
			return fmt.Errorf("the catalog's voters are %v", voters)
		}
		return err
	})
}

func (c *cluster) Regrow(ctx context.Context, _, spare system.Node) error {
	return c.run(ctx, "grow", c.nodes[spare].Name, "--confirm", "y")
}

func (c *cluster) Recover(ctx context.Context, _ system.Node, dead []system.Node) error {
	var names []string
	for _, node := range dead {
		names = append(names, c.nodes[node].Name)
	}
	return c.run(ctx, "recover", "--dead-nodes", strings.Join(names, ","), "--accept-loss", "--confirm-powered-off", "--confirm", "y")
}
