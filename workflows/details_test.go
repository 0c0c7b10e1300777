package workflows

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/gomarkdown/markdown/ast"
	"github.com/gomarkdown/markdown/parser"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// hostileText mixes Markdown with a mark by which it is found again.
func hostileText(t *rapid.T) string {
	pieces := rapid.SampledFrom([]string{"\n", "\n\n", "\r", "\t", "\f", " ", "```", "~~~", "# ", "- ", ": ", "|", "---", "<h1>", "[a](b)", "$$", "\xff", "\u2028", "MARK", strings.Repeat("é", 300)})
	return strings.Join(rapid.SliceOfN(pieces, 0, 12).Draw(t, "text"), "") + "MARK"
}

// The parser is the one that Temporal's UI uses.
func TestDetailsKeepUsersTextAsTextAndFitInAURL(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		texts := rapid.SliceOfN(rapid.Custom(hostileText), 0, 6)
		summary := activities.Summary{
			Digest: "0123abcd", Lines: texts.Draw(t, "lines"), Warnings: texts.Draw(t, "warnings"), Examples: rapid.SliceOfN(rapid.SliceOfN(rapid.Custom(hostileText), 3, 3), 0, 4).Draw(t, "rows"),
			Risks: plan.Risks{Unproven: rapid.IntRange(0, 1).Draw(t, "unproven"), ForcesCatalog: rapid.Bool().Draw(t, "catalog")},
		}
		progress := Progress{Phase: rapid.SampledFrom([]string{PhaseApprove, PhaseEnd}).Draw(t, "phase"), Plan: &summary}
		progress.AwaitingApproval = progress.Phase == PhaseApprove
		page := details(progress, Result{
			Error: hostileText(t), Failed: []plan.Failure{{Queue: hostileText(t), Cause: hostileText(t)}},
			UnresolvedRecoveries: plan.ListUnresolvedRecoveries(&api.Head{UnresolvedRecoveries: []*api.UnresolvedRecovery{{RunId: hostileText(t)}}}),
		})

		require.LessOrEqual(t, escapedSize(page), maxDetailsBytes)
		ast.WalkFunc(parser.NewWithExtensions(parser.CommonExtensions).Parse([]byte(page)), func(node ast.Node, _ bool) ast.WalkStatus {
			switch node := node.(type) {
			case *ast.Text:
				require.NotContains(t, string(node.Literal), "MARK")
			case *ast.Document, *ast.Paragraph, *ast.Strong, *ast.Code, *ast.CodeBlock:
			default:
				t.Fatalf("the details have a %T:\n%s", node, page)
			}
			return ast.GoToNext
		})
		if progress.AwaitingApproval {
			approval, err := (&run{shared: &shared{Progress: progress}}).checkApproval(json.RawMessage(regexp.MustCompile(`\{[^{]*\}$`).FindString(page)))
			require.NoError(t, err)
			require.Equal(t, plan.Consents{AcceptLoss: summary.Risks.Unproven > 0, ConfirmPoweredOff: summary.Risks.ForcesCatalog}, approval.Consents)
		}
	})
}
