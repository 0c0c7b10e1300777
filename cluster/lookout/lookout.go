// Package lookout keeps a recent judgement of a whole cluster, for a node's status page
// and metrics. It looks only when asked, and however often it is asked, it rests between looks.
package lookout

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
)

const (
	// patience is how long a caller waits for a look. A peer that has just frozen holds one up for longer.
	patience    = 3 * time.Second
	lookTimeout = 2 * time.Minute
	// Bad news may stand in for a look that is late, up to this age. Good news never does.
	maxAge = 5 * time.Minute

	// The rest after a look grows with its cost: at 100,000 queues, 10 s after a glance and 30 s after a survey.
	minRest        = 2 * time.Second
	glanceRestEach = 100 * time.Microsecond
	surveyRestEach = 300 * time.Microsecond
)

// ErrLate is the failure of a sight whose look has not ended.
var ErrLate = errors.New("the look at the cluster is taking long, which may mean that a node has frozen or is overloaded")

// Cluster is the part of a client.Client that a lookout uses.
type Cluster interface {
	Probe(context.Context) (*plan.Survey, error)
	Survey(context.Context, client.SurveyOptions) (*plan.Survey, error)
}

// Sight is the result of one look. It is never changed.
type Sight struct {
	// Outlook is nil if the cluster could not be seen. Failure then says why.
	Outlook *plan.Outlook
	Failure error
	// At is when the look began.
	At time.Time

	sorting sync.Once
}

// Health is the cluster's.
func (s *Sight) Health() plan.Health {
	if s.Outlook == nil {
		return plan.Unknown
	}
	return s.Outlook.Health
}

// Queues lists the outlook's queues in order of name. It is the only safe way to them.
func (s *Sight) Queues() []plan.QueueGrade {
	s.sorting.Do(func() {
		slices.SortFunc(s.Outlook.Grades, func(a, b plan.QueueGrade) int { return cmp.Compare(a.Name, b.Name) })
	})
	return s.Outlook.Grades
}

// Lookout is safe for concurrent use.
type Lookout struct {
	ctx     context.Context
	cluster Cluster
	catalog func() (plan.Catalog, bool)
	clock   clockwork.Clock

	mu        sync.Mutex
	last      *Sight
	restUntil time.Time
	looking   chan struct{} // Closed when the look in progress ends.
}

// New returns a lookout whose looks end with ctx. Catalog returns the node's own copy, if that is current.
func New(ctx context.Context, cluster Cluster, catalog func() (plan.Catalog, bool), clock clockwork.Clock) *Lookout {
	return &Lookout{ctx: ctx, cluster: cluster, catalog: catalog, clock: clock}
}

// Latest returns a recent sight, within a few seconds whatever the nodes do.
func (l *Lookout) Latest() *Sight {
	late := false
	if done := l.lookIfDue(); done != nil {
		timer := l.clock.NewTimer(patience)
		defer timer.Stop()
		select {
		case <-done:
		case <-timer.Chan():
			late = true
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if late && (l.last == nil || l.last.Health() == plan.Healthy || l.clock.Since(l.last.At) > maxAge) {
		return &Sight{Failure: ErrLate, At: l.clock.Now()}
	}
	return l.last
}

// lookIfDue returns nil while the last sight will do.
func (l *Lookout) lookIfDue() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.looking != nil || l.clock.Now().Before(l.restUntil) {
		return l.looking
	}
	l.looking = make(chan struct{})
	go func() {
		sight, rest := l.look()
		l.mu.Lock()
		defer l.mu.Unlock()
		close(l.looking)
		l.last, l.restUntil, l.looking = sight, l.clock.Now().Add(max(minRest, rest)), nil
	}()
	return l.looking
}

// look surveys every replica only if a glance cannot show that all is healthy.
func (l *Lookout) look() (sight *Sight, rest time.Duration) {
	ctx, cancel := context.WithTimeout(l.ctx, lookTimeout)
	defer cancel()
	sight = &Sight{At: l.clock.Now()}
	var survey *plan.Survey
	if survey, sight.Failure = l.cluster.Probe(ctx); sight.Failure != nil {
		return sight, 0
	}
	if catalog, current := l.catalog(); current {
		if sight.Outlook = survey.Glance(catalog); sight.Outlook != nil {
			return sight, glanceRestEach * time.Duration(sight.Outlook.Queues.Total)
		}
	}
	if survey, sight.Failure = l.cluster.Survey(ctx, client.SurveyOptions{}); sight.Failure != nil {
		return sight, l.clock.Since(sight.At)
	}
	sight.Outlook = survey.View().Outlook()
	return sight, surveyRestEach * time.Duration(sight.Outlook.Queues.Total)
}
