package statuspage

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

const (
	// The picture has at most this many squares, so that each stays large enough to see and to click.
	maxSquares = 400
	maxRows    = 25
	maxSearch  = 1024
	// A pattern that backtracks is given up after this long.
	searchTimeout = 2 * time.Second
)

// picture shows all queues in order of name. A square has the worst health among its queues.
type picture struct {
	Each    int
	Squares []square
}

type square struct {
	Number int
	Health plan.Health
	Title  string
}

func queuesPerSquare(queues int) int { return max(1, (queues+maxSquares-1)/maxSquares) }

func draw(queues []plan.QueueGrade) picture {
	p := picture{Each: queuesPerSquare(len(queues))}
	for part := range slices.Chunk(queues, p.Each) {
		s, unhealthy := square{Number: len(p.Squares) + 1, Health: plan.Healthy}, 0
		for _, queue := range part {
			if queue.Health != plan.Healthy {
				s.Health = s.Health.Worse(queue.Health)
				unhealthy++
			}
		}
		if s.Title = fmt.Sprintf("%.80s: %s", display.Name(part[0].Name), s.Health); len(part) > 1 {
			s.Title = fmt.Sprintf("%.80s to %.80s: %d of %d not healthy", display.Name(part[0].Name), display.Name(part[len(part)-1].Name), unhealthy, len(part))
		}
		p.Squares = append(p.Squares, s)
	}
	return p
}

// filter is which queues the reader has asked for.
type filter struct {
	Search string
	// Square is the number of one in the picture, or 0.
	Square int
}

func parseFilter(query url.Values) (f filter, err error) {
	if f.Search = query.Get("q"); len(f.Search) > maxSearch {
		return f, fmt.Errorf("the search is over %d bytes; shorten it", maxSearch)
	}
	if text := query.Get("square"); text != "" {
		if f.Square, err = strconv.Atoi(text); err != nil || f.Square < 1 || f.Square > maxSquares {
			return f, fmt.Errorf("square must be a number from 1 to %d", maxSquares)
		}
	}
	return f, nil
}

// found is the worst of the queues that fit a filter.
type found struct {
	Count int
	Rows  []row
	// CutShort is set if the search ran out of time.
	CutShort bool
}

type row struct {
	plan.QueueGrade
	Voters, Bears string
}

func (f filter) find(queues []plan.QueueGrade, labels map[api.NodeID]string) (result found) {
	if each := queuesPerSquare(len(queues)); f.Square > 0 {
		queues = queues[min(len(queues), (f.Square-1)*each):min(len(queues), f.Square*each)]
	}
	isPattern, began := strings.ContainsAny(f.Search, "*?"), time.Now()
	first := map[plan.Health][]plan.QueueGrade{}
	for _, queue := range queues {
		if result.CutShort = isPattern && time.Since(began) > searchTimeout; result.CutShort {
			break
		}
		if strings.Contains(queue.Name, f.Search) || isPattern && api.Matches(f.Search, queue.Name) {
			if result.Count++; len(first[queue.Health]) < maxRows {
				first[queue.Health] = append(first[queue.Health], queue)
			}
		}
	}
	worst := slices.Concat(first[plan.Unavailable], first[plan.Unknown], first[plan.Degraded], first[plan.Healthy])
	for _, queue := range worst[:min(len(worst), maxRows)] {
		result.Rows = append(result.Rows, row{queue, voters(queue.Members, labels), bears(queue.Spare)})
	}
	return result
}
