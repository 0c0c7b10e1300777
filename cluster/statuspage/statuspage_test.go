package statuspage

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/lookout"
	"github.com/requorum/requorum/cluster/plan"
)

func healthyQueues(count int) []plan.QueueGrade {
	queues := make([]plan.QueueGrade, count)
	for i := range queues {
		queues[i] = plan.QueueGrade{Name: fmt.Sprintf("q%06d", i), Health: plan.Healthy, Spare: 1}
	}
	return queues
}

func get(sight *lookout.Sight, target string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	node := Node{Name: "n1", Address: "n1:7401", Ready: func() error { return nil }, Sight: func() *lookout.Sight { return sight }, Now: time.Now}
	Handler(node).ServeHTTP(response, httptest.NewRequest(http.MethodGet, target, nil))
	return response
}

func TestOneBadQueueMarksOneSquareWhichLeadsToIt(t *testing.T) {
	all := healthyQueues(100_000)
	rapid.Check(t, func(t *rapid.T) {
		queues := all[:rapid.IntRange(1, len(all)).Draw(t, "queues")]
		bad := &queues[rapid.IntRange(0, len(queues)-1).Draw(t, "bad")]
		bad.Health = rapid.SampledFrom([]plan.Health{plan.Degraded, plan.Unknown, plan.Unavailable}).Draw(t, "health")
		defer func() { bad.Health = plan.Healthy }()

		squares := draw(queues).Squares
		require.LessOrEqual(t, len(squares), maxSquares)
		marked := slices.DeleteFunc(squares, func(s square) bool { return s.Health == plan.Healthy })
		require.Len(t, marked, 1)
		require.Equal(t, bad.Health, marked[0].Health)
		require.Equal(t, *bad, filter{Square: marked[0].Number}.find(queues, nil).Rows[0].QueueGrade)
		require.Equal(t, *bad, filter{}.find(queues, nil).Rows[0].QueueGrade)
	})
}

func TestThePageStaysSmall(t *testing.T) {
	queues := healthyQueues(100_000)
	page := get(&lookout.Sight{Outlook: &plan.Outlook{Status: plan.Status{Queues: plan.QueueCounts{Total: len(queues)}}, Grades: queues}}, "/").Body.String()
	require.Contains(t, page, "up to 250 queues")
	require.Less(t, len(page), 100<<10)
}

func TestAClusterThatCannotBeSeenIsNotCalledHealthy(t *testing.T) {
	page := get(&lookout.Sight{Failure: errors.New("nobody <answers>")}, "/").Body.String()
	_, body, _ := strings.Cut(page, "</style>")
	require.NotContains(t, body, "healthy")
	require.Contains(t, body, "nobody &lt;answers&gt;")
	require.Contains(t, body, "requorum status --cluster n1:7401")
}

func TestBadQueriesAreRefused(t *testing.T) {
	sight := &lookout.Sight{Outlook: &plan.Outlook{Status: plan.Status{Queues: plan.QueueCounts{Total: 3}}, Grades: healthyQueues(3)}}
	for _, query := range []string{"square=0", "square=-1", "square=x", "square=401", "q=" + strings.Repeat("x", maxSearch+1)} {
		require.Equal(t, http.StatusBadRequest, get(sight, "/?"+query).Code, query)
	}
	require.Contains(t, get(sight, "/?square=400").Body.String(), "0 queues in that square")
}

func TestPage_UnresolvedRecovery_IsNotCalledHealthy(t *testing.T) {
	recoveries := plan.ListUnresolvedRecoveries(&api.Head{UnresolvedRecoveries: []*api.UnresolvedRecovery{{RunId: "<b>", Lost: 1}}})
	sight := &lookout.Sight{Outlook: &plan.Outlook{Status: plan.Status{Health: plan.Healthy, UnresolvedRecoveries: recoveries}}}
	page := get(sight, "/").Body.String()
	require.Contains(t, page, "<title>messages may be missing · Requorum")
	require.Contains(t, page, "<header class=\"degraded\">\n  <h1>The cluster is serving, but messages may be missing: 1 unresolved recovery</h1>")
	require.Contains(t, page, "<code>requorum runs report &#39;&lt;b&gt;&#39; --cluster n1:7401</code>")
	require.Equal(t, "requorum runs report '<b>'", recoveries[0].NextSteps[0].Command, "requests share the outlook")
}
