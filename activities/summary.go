package activities

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// Summary is a plan as an operator reads it. Its size does not depend on the number of queues.
type Summary struct {
	Digest string `json:"digest"`
	// Lines say what the run will do, and Warnings what to weigh before approving it.
	Lines    []string `json:"lines"`
	Warnings []string `json:"warnings,omitempty"`
	// Examples is a table of the worst queues, headings first. Unlisted counts the rest.
	Examples [][]string     `json:"examples,omitempty"`
	Unlisted int            `json:"unlisted,omitempty"`
	Counts   map[string]int `json:"counts"`
	Risks    plan.Risks     `json:"risks"`
	// Idle: the plan changes nothing, so it needs no approval.
	Idle bool `json:"idle,omitempty"`
	// Refusal says why the plan cannot go ahead.
	Refusal string `json:"refusal,omitempty"`
}

func (s *Summary) linef(format string, values ...any) {
	s.Lines = append(s.Lines, fmt.Sprintf(format, values...))
}

func (s *Summary) warnf(format string, values ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, values...))
}

// examplesOfEach is how many queues a summary lists for each verdict.
const examplesOfEach = 5

// SummarizeRecovery puts a recovery plan into words.
func SummarizeRecovery(r *plan.Recovery) Summary {
	s := Summary{Digest: r.Digest(), Risks: r.Risks(), Idle: r.Idle(), Counts: map[string]int{"mend": r.Mends}}
	if len(r.Dead) > 0 {
		s.linef("Dead: %s. Once fenced, a node serves nothing, even if it returns.", display.Names(r.View.Nodes.Labels(r.Dead)))
	}
	if r.Pattern != "" {
		s.linef("Only queues that match %s are recovered.", display.Name(r.Pattern))
	}
	s.describeCatalog(r)
	s.describeQueues(r)
	if r.Mends > 0 {
		s.linef("%s with a quorum will be mended without forcing: members that are gone are replaced.", display.Count(r.Mends, "queue"))
	}
	if r.Count(plan.Blocked) > 0 && !r.CatalogBlocked() && len(r.View.Suspects()) > len(r.Dead) {
		s.warnf("For the blocked queues, start the silent nodes or, if they are dead too: %s", r.View.Command(r.View.Suspects()))
	}
	if s.Risks.Unproven > 0 {
		s.warnf("An unproven queue keeps everything up to its last ID, and whatever else its survivor had logged. Entries acknowledged after that may be missing, " +
			"and entries that consumers had acknowledged may be delivered again.")
	}
	if s.Risks.ForcesCatalog || s.Risks.Unproven > 0 || r.Count(plan.Lossless) > 0 {
		s.warnf("Forcing cannot be undone. If a dead node returns, its copies of the forced queues are quarantined, never merged. " +
			"Starting the dead nodes again instead loses nothing.")
	}
	if s.Idle {
		s.linef("There is nothing that this run can change.")
	}
	return s
}

func (s *Summary) describeCatalog(r *plan.Recovery) {
	v := r.View
	switch {
	case r.CatalogBlocked():
		s.Refusal = fmt.Sprintf("the catalog has no quorum, and cannot be recovered because %s. Start what is silent or, if it is dead too:\n  %s",
			r.Catalog.Cause, v.Command(v.Suspects()))
		s.linef("The catalog has no quorum, so every queue is stopped.")
	case r.Catalog != nil:
		s.linef("The catalog has no quorum, and will be forced from the copy on %s.", display.Name(v.Label(r.Catalog.Survivor.Node)))
		s.warnf("The surviving catalog's record of in-sync replicas may be out of date, so no queue can be proved lossless. " +
			"A queue created just before the failure may be unknown, if no live node holds it. " +
			"If an earlier recovery named a survivor dead and it was never unfenced, any queue may go back to that time.")
		s.warnf("No lease stops the dead nodes: if they are only cut off, they may still accept writes that will be lost. Make sure that they are powered off.")
		if overruled := v.Nodes.Labels(v.Overruled()); len(overruled) > 0 {
			s.warnf("An earlier recovery wrote off %s, and this copy of the catalog is from before it. Any queue, with a quorum or not, "+
				"may lose all that it has accepted since. Start another node instead if you can.", display.Names(overruled))
		}
	case v.Head.GetAdopting():
		s.linef("An earlier recovery of the catalog was interrupted, and will be finished.")
	}
}

func (s *Summary) describeQueues(r *plan.Recovery) {
	meanings := map[api.Verdict]string{
		plan.Lossless: "the survivor holds everything that any client was told",
		plan.Unproven: "entries after the last ID kept may be missing",
		plan.Lost:     "no copy is left; they stay as they are unless --recreate-lost starts them again, empty",
		plan.Blocked:  "they cannot be judged yet, and stay as they are",
	}
	s.linef("Queues without a quorum: %s of %s.", humanize.Comma(int64(len(r.Queues))), humanize.Comma(int64(len(r.View.Groups))))
	for verdict := plan.Lossless; verdict <= plan.Blocked; verdict++ {
		name, count := plan.VerdictName(verdict), r.Count(verdict)
		if s.Counts[name] = count; count > 0 {
			s.linef("  %7s %-8s  %s", humanize.Comma(int64(count)), name, meanings[verdict])
		}
	}
	listed := map[api.Verdict]int{}
	for _, rescue := range r.Queues {
		if listed[rescue.Verdict]++; listed[rescue.Verdict] > examplesOfEach {
			s.Unlisted++
			continue
		}
		if s.Examples == nil {
			s.Examples = [][]string{{"QUEUE", "VERDICT", "SURVIVOR", "LAST ID KEPT", "LAST WRITE", "WHY"}}
		}
		row := []string{shortName(rescue.Name), plan.VerdictName(rescue.Verdict), "-", "-", "-", rescue.Cause}
		if rescue.Survivor.Replica != 0 {
			row[2], row[3], row[4] = display.Name(r.View.Label(rescue.Survivor.Node)), rescue.Kept.LastID(), Moment(rescue.Kept.GetWrittenMs())
		}
		s.Examples = append(s.Examples, row)
	}
}

// Moment shows a Unix time in milliseconds, or a dash for none.
func Moment(ms int64) string {
	if ms == 0 {
		return "-"
	}
	return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
}

func shortName(name string) string {
	const longest = 60
	if len(name) > longest {
		return display.Name(strings.ToValidUTF8(name[:longest], "")) + "…"
	}
	return display.Name(name)
}
