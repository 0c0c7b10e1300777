package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/requorum/requorum/bench/system"
)

const (
	// requestPatience is the wait for a request that may have been dropped, before it is repeated.
	requestPatience = 250 * time.Millisecond
	// watchers is how many streams are polled at a time during a repair. More would slow the repair.
	watchers = 8
	// notMember is JetStream's code for a server that is not in the cluster.
	notMember jetstream.ErrorCode = 10044
)

func (c *cluster) Placements(ctx context.Context, via system.Node, queues []string) ([]system.Placement, error) {
	placements := make([]system.Placement, len(queues))
	return placements, c.eachStream(ctx, via, queues, atOnce, func(ctx context.Context, streams jetstream.JetStream, i int) error {
		return insist(ctx, workPatience, func(ctx context.Context) error {
			group, err := describe(ctx, streams, queues[i])
			if err == nil {
				placements[i] = group.placement()
			}
			return err
		})
	})
}

// group is a stream's Raft group. The library's own type for it omits Pending and Desired.
type group struct {
	Leader   string
	Replicas []replica
	// Desired is set until a change of members is complete. A removed server leaves Replicas before that.
	Desired *struct{}
}

// replica is any but the leader.
type replica struct {
	Name string
	// Current is true if it has caught up.
	Current bool
	// Pending is true while it is being added or removed.
	Pending bool
}

func describe(ctx context.Context, streams jetstream.JetStream, queue string) (group, error) {
	answer, err := streams.Conn().RequestWithContext(ctx, "$JS.API.STREAM.INFO."+queue, nil)
	if err != nil {
		return group{}, err
	}
	var info struct {
		Error   *jetstream.APIError
		Cluster group
	}
	if err := json.Unmarshal(answer.Data, &info); err != nil || info.Error == nil {
		return info.Cluster, err
	}
	return group{}, info.Error
}

func (g group) placement() system.Placement {
	placement := system.Placement{Leader: nodeNamed(g.Leader)}
	if placement.Leader != system.NoLeader {
		placement.Members = append(placement.Members, placement.Leader)
	}
	for _, follower := range g.Replicas {
		if !follower.Pending {
			placement.Members = append(placement.Members, nodeNamed(follower.Name))
		}
	}
	slices.Sort(placement.Members)
	return placement
}

// awaitStreams returns once each stream's leader has described a group that is done.
func (c *cluster) awaitStreams(ctx context.Context, via system.Node, done func(group) bool) error {
	return c.eachStream(ctx, via, c.streams, watchers, func(ctx context.Context, streams jetstream.JetStream, i int) error {
		return insist(ctx, requestPatience, func(ctx context.Context) error {
			seen, err := describe(ctx, streams, c.streams[i])
			if err == nil && (seen.Leader == "" || !done(seen)) {
				return fmt.Errorf("its group is still %+v", seen)
			}
			return err
		})
	})
}

func (c *cluster) Shrink(ctx context.Context, via, gone system.Node) error {
	connection, err := c.dial(via, operator)
	if err != nil {
		return err
	}
	defer connection.Close()
	if err := remove(ctx, connection, gone); err != nil {
		return err
	}
	return c.awaitStreams(ctx, via, func(g group) bool {
		return g.Desired == nil && len(g.Replicas) < system.Founders-1 && !slices.Contains(g.placement().Members, gone)
	})
}

func (c *cluster) AddSpare(context.Context, system.Node) (system.Node, error) { return c.NextSpare() }

func (c *cluster) Regrow(ctx context.Context, via, spare system.Node) error {
	if err := c.launch(spare); err != nil {
		return err
	}
	return c.awaitStreams(ctx, via, func(g group) bool {
		return g.Leader == serverName(spare) || slices.Contains(g.Replicas, replica{Name: serverName(spare), Current: true})
	})
}

func (c *cluster) Recover(ctx context.Context, survivor system.Node, dead []system.Node) error {
	connection, err := c.dial(survivor, operator)
	if err != nil {
		return err
	}
	defer connection.Close()
	err = insist(ctx, requestPatience, func(ctx context.Context) error {
		err := command(ctx, connection, "$JS.API.META.RESCUE", `{"quorum_needed": 1}`)
		if refused := new(jetstream.APIError); errors.As(err, &refused) {
			return errors.Join(err, connection.PublishRequest("$JS.API.META.LEADER.STEPDOWN", nats.NewInbox(), nil))
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, node := range dead {
		if err := remove(ctx, connection, node); err != nil {
			return err
		}
		if i == 0 {
			// Only now is there a meta leader, and no stream can have elected a leader of its own yet.
			if err := c.deposeLeaders(survivor); err != nil {
				return err
			}
		}
	}
	return nil
}

// deposeLeaders tells the node to stop leading any stream. It does not wait for answers, since most are refusals.
func (c *cluster) deposeLeaders(node system.Node) error {
	connection, err := c.dial(node, application)
	if err != nil {
		return err
	}
	defer connection.Close()
	for _, stream := range c.streams {
		if err := connection.PublishRequest("$JS.API.STREAM.LEADER.STEPDOWN."+stream, nats.NewInbox(), nil); err != nil {
			return err
		}
	}
	return connection.Flush()
}

func remove(ctx context.Context, connection *nats.Conn, node system.Node) error {
	return insist(ctx, requestPatience, func(ctx context.Context) error {
		err := command(ctx, connection, "$JS.API.SERVER.REMOVE", fmt.Sprintf(`{"peer": %q}`, serverName(node)))
		if errors.Is(err, &jetstream.APIError{ErrorCode: notMember}) {
			return nil // An earlier attempt got this far.
		}
		return err
	})
}

func command(ctx context.Context, connection *nats.Conn, subject, request string) error {
	answer, err := connection.RequestWithContext(ctx, subject, []byte(request))
	if err == nil {
		err = apiError(answer.Data)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", subject, err)
	}
	return nil
}
