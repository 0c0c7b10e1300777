package activities

import (
	"fmt"

	"go.opentelemetry.io/otel/attribute"

	"github.com/requorum/requorum/internal/display"
)

// Describe tells the span of an activity which batch it has. Batches count from 1, as in Temporal's UI.
func (b Batch) Describe() ([]attribute.KeyValue, error) {
	return []attribute.KeyValue{attribute.Int("batch", b.Index+1), attribute.Int("turn", b.Turn+1)}, nil
}

// Describe tells the span of an activity what became of its queues. Any that failed make the span an error.
func (o Outcome) Describe() ([]attribute.KeyValue, error) {
	counts := []attribute.KeyValue{attribute.Int("queues.done", o.Done), attribute.Int("queues.pending", o.Pending), attribute.Int("queues.failed", o.Failed.Count)}
	if len(o.Failed.Groups) == 0 {
		return counts, nil
	}
	first := o.Failed.Groups[0]
	return counts, fmt.Errorf("%s failed, such as %s: %s", display.Count(o.Failed.Count, "queue"), shortName(first.Queues[0]), first.Cause)
}
