package client

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// streamAttempts is how often a broken stream is started before its node counts as silent.
const streamAttempts = 3

// SurveyOptions narrows or widens a survey. The zero value surveys every queue.
type SurveyOptions struct {
	// MaxConcurrency bounds the calls in flight. 0 means DefaultConcurrency.
	MaxConcurrency int
	// Groups or Names, if given, limit the survey to those queues.
	Groups []api.GroupID
	Names  []string
	// Full adds the replicas' names and the deleted queues. It is implied
	// when the catalog has no quorum, or is being recovered.
	Full bool
}

// DefaultConcurrency is twice the CPUs that this process may use.
func DefaultConcurrency() int { return 2 * runtime.GOMAXPROCS(0) }

// Survey reads the newest copy of the catalog, and the replicas of every node
// that answers. It needs no leader and wakes no group. A node that does not
// answer is part of the result; it is an error only if none does.
func (c *Client) Survey(ctx context.Context, options SurveyOptions) (*plan.Survey, error) {
	if options.MaxConcurrency <= 0 {
		options.MaxConcurrency = DefaultConcurrency()
	}
	survey, err := c.probe(ctx, options.MaxConcurrency)
	if err != nil {
		return nil, err
	}
	options.Full = options.Full || survey.View().CatalogMayLag()
	err = errNoCatalog
	for _, holder := range survey.ByCatalog() {
		for range streamAttempts {
			var complete *plan.Survey
			if complete, err = c.surveyFrom(ctx, survey, holder.ID(), options); err == nil || ctx.Err() != nil {
				return complete, err
			}
		}
	}
	return nil, err
}

// Look is Survey, arranged as a view in which no node is named dead.
func (c *Client) Look(ctx context.Context, options SurveyOptions) (*plan.View, error) {
	survey, err := c.Survey(ctx, options)
	if err != nil {
		return nil, err
	}
	return survey.View(), nil
}

// surveyFrom reads the catalog from one node. The others are asked only once
// the moment of that copy is fixed, so a node that has caught up with the copy
// and lacks a replica has truly lost it.
func (c *Client) surveyFrom(ctx context.Context, probed *plan.Survey, holder api.NodeID, options SurveyOptions) (*plan.Survey, error) {
	survey := &plan.Survey{Cluster: probed.Cluster, Silences: slices.Clone(probed.Silences)}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(options.MaxConcurrency)
	begun := make(chan struct{})
	begin := sync.OnceFunc(func() { close(begun) })
	request := &api.ReadCatalogRequest{Groups: options.Groups, Names: options.Names, Deleted: options.Full}
	tasks.Go(func() error {
		defer begin()
		return c.On(ctx, holder, readCatalog(request, func(part *api.CatalogPart) {
			if survey.Catalog.Add(part); len(options.Names) == 0 {
				begin()
			}
		}))
	})
	<-begun
	ask := &api.SurveyRequest{Groups: options.Groups, Full: options.Full}
	if len(options.Names) > 0 {
		ask.Groups = []api.GroupID{api.CatalogGroup} // With no group at all, nodes would send every replica.
		for _, queue := range survey.Catalog.Queues {
			ask.Groups = append(ask.Groups, queue.Id)
		}
	}
	answers, failures := make([]*plan.Answer, len(probed.Answers)), make([]error, len(probed.Answers))
	for i, node := range probed.Answers {
		tasks.Go(func() error {
			answers[i], failures[i] = c.surveyNode(ctx, node.ID(), ask)
			return ctx.Err()
		})
	}
	if err := tasks.Wait(); err != nil {
		return nil, err
	}
	for i, answer := range answers {
		if failures[i] != nil {
			survey.Silences = append(survey.Silences, silence(probed.Answers[i].Status.Node.Address, failures[i]))
		} else {
			survey.Answers = append(survey.Answers, answer)
		}
	}
	return survey, nil
}

func readCatalog(request *api.ReadCatalogRequest, take func(*api.CatalogPart)) Call {
	return func(ctx context.Context, admin api.AdminClient) error {
		stream, err := admin.ReadCatalog(ctx, request)
		if err != nil {
			return err
		}
		return Receive(stream, take)
	}
}

// surveyNode returns all of a node's part, or none of it.
func (c *Client) surveyNode(ctx context.Context, node api.NodeID, request *api.SurveyRequest) (answer *plan.Answer, err error) {
	for range streamAttempts {
		answer = &plan.Answer{}
		err = c.On(ctx, node, func(ctx context.Context, admin api.AdminClient) (err error) {
			if answer.Status, err = admin.Describe(ctx, &api.DescribeRequest{}); err != nil {
				return err
			}
			stream, err := admin.Survey(ctx, request)
			if err != nil {
				return err
			}
			return Receive(stream, answer.Add)
		})
		if err == nil {
			return answer, nil
		}
	}
	return nil, err
}

// ReadCatalog reads the catalog through any serving node.
func (c *Client) ReadCatalog(ctx context.Context, request *api.ReadCatalogRequest) (catalog plan.Catalog, err error) {
	err = c.Any(ctx, func(ctx context.Context, admin api.AdminClient) error {
		catalog = plan.Catalog{}
		return readCatalog(request, catalog.Add)(ctx, admin)
	})
	return catalog, err
}
