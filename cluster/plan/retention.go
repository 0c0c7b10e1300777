package plan

import (
	"fmt"

	"github.com/requorum/requorum/cluster/api"
)

// AdviseSuspendedRetention says how to resume the retention that a forced catalog suspended, or is empty.
func AdviseSuspendedRetention(head *api.Head) []Advice {
	suspendedCount := len(head.ListSuspendedPolicies())
	if suspendedCount == 0 {
		return nil
	}
	problem := fmt.Sprintf("Policies whose retention is suspended: %d. Their queues drop nothing, and so they grow. The catalog was forced, "+
		"and may lack the latest policy changes. Check `requorum policy list`, correct what is out of date, and then confirm.", suspendedCount)
	return []Advice{{Problem: problem, Command: "requorum policy confirm"}}
}
