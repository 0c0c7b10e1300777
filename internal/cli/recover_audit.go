package cli

import (
	"slices"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// resolutionStatus is the part of an audit's document that says what became of its possible loss.
type resolutionStatus struct {
	// Unresolved can be true after a resolution, if a verdict was lowered since.
	Unresolved  bool                 `json:"unresolved"`
	Resolutions []resolutionDocument `json:"resolutions"`
}

type resolutionDocument struct {
	Time   time.Time `json:"time"`
	Who    string    `json:"who"`
	Caller string    `json:"caller"`
	Reason string    `json:"reason"`
}

func newResolutionStatus(head *api.Head, audit *api.Audit) resolutionStatus {
	status := resolutionStatus{
		Unresolved:  slices.ContainsFunc(head.GetUnresolvedRecoveries(), func(r *api.UnresolvedRecovery) bool { return r.RunId == audit.RunId }),
		Resolutions: []resolutionDocument{},
	}
	for _, resolution := range audit.Resolutions {
		status.Resolutions = append(status.Resolutions, resolutionDocument{
			Time: time.UnixMilli(resolution.TimeMs).UTC(), Who: resolution.Who, Caller: resolution.Caller, Reason: resolution.Reason,
		})
	}
	return status
}

func (s resolutionStatus) writeResolutions(page *Page) {
	for _, resolution := range s.Resolutions {
		who := display.Name(resolution.Who) + " (as claimed)"
		if resolution.Caller != "" {
			who += ", with the certificate of " + resolution.Caller
		}
		page.Linef("Resolved at %s by %s: %s", resolution.Time.Format(time.RFC3339), who, display.Name(resolution.Reason))
	}
	if s.Unresolved {
		page.Linef("Unresolved: messages may be missing. `requorum status` prints the commands to salvage them and to resolve it.")
	}
}

// loweringDocument says that a queue's survivor turned out to be corrupt after it was forced.
type loweringDocument struct {
	Time            time.Time `json:"time"`
	OriginalVerdict string    `json:"original_verdict"`
	Cause           string    `json:"cause"`
}

// newLoweringDocument returns nil for a nil lowering.
func newLoweringDocument(lowering *api.Lowering) *loweringDocument {
	if lowering == nil {
		return nil
	}
	return &loweringDocument{Time: time.UnixMilli(lowering.TimeMs).UTC(), OriginalVerdict: plan.VerdictName(lowering.OriginalVerdict), Cause: lowering.Cause}
}
