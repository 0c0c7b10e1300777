package operate

import (
	"context"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/internal/testbrowser"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

// ui is Temporal's own web UI, in a browser.
type ui struct {
	*testbrowser.Browser
	t *testing.T
	// workflows is the URL of the namespace's list.
	workflows string
}

func (r *rig) openUI(browser *testbrowser.Browser) ui {
	server := localstack.Temporal{Address: netip.MustParseAddrPort(r.TemporalAddress())}
	address := r.FreeAddress()
	stop, err := server.ServeUI(r.t.Context(), netip.MustParseAddrPort(address), r.Namespace)
	require.NoError(r.t, err)
	r.t.Cleanup(stop)
	browser.Do(chromedp.EmulateViewport(1440, 1800))
	return ui{browser, r.t, "http://" + address + "/namespaces/" + r.Namespace + "/workflows"}
}

// paste replaces what a field holds.
func (u ui) paste(field, text string) {
	u.t.Helper()
	poll[bool](u, "field => (document.querySelector(field)?.focus(), document.activeElement.matches(field))", field) // A click misses while the form shifts.
	u.Do(chromedp.KeyEvent("a", chromedp.KeyModifiers(chromedp.ModifierCtrl)),
		chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
			_, err := chromedp.Call(ctx, input.InsertText, input.InsertTextParams{Text: text})
			return err
		}))
}

// press clicks the control with that label or test ID, once it is shown and enabled.
func (u ui) press(label string) {
	u.t.Helper()
	poll[bool](u, `label => {
		const control = [...document.querySelectorAll('button, a, [role=menuitem], [role=option]')]
			.findLast(c => c.checkVisibility({visibilityProperty: true}) && !c.disabled && [c.innerText.trim().split('\n')[0], c.dataset.testid].includes(label))
		control?.click()
		return control !== undefined
	}`, label)
}

func poll[T any](u ui, function, argument string) T {
	u.t.Helper()
	return testbrowser.Get(u.Browser, chromedp.PollFunction[T](function,
		chromedp.WithPollingArgs(argument), chromedp.WithPollingInterval(100*time.Millisecond), chromedp.WithPollingTimeout(testcluster.Patience)))
}

func (u ui) start(workflow, id, json string) {
	u.t.Helper()
	u.Do(chromedp.Navigate(u.workflows))
	u.press("Start Workflow")
	u.paste("#workflowId", id)
	u.paste("#taskQueue", workflows.TaskQueue)
	u.paste("#workflowType", workflow)
	u.paste(".cm-content", json)
	u.Screenshot("start-" + id)
	u.press("Start Workflow")
	poll[bool](u, `id => location.pathname.includes(id) || document.body.innerText.includes("started")`, id)
}

// shownDetails are Current Details as rendered. Tags lists the kinds of element in them, and Links the targets.
type shownDetails struct {
	Text        string
	Tags, Links []string
	Clipped     bool
}

// details opens a run's Current Details, which must have that text.
func (u ui) details(id, text string) shownDetails {
	u.t.Helper()
	u.Do(chromedp.Navigate(u.workflows + "/" + id))
	u.press("User Metadata")
	return poll[shownDetails](u, `text => {
		const body = document.querySelector('iframe[id*=current-details]')?.contentDocument?.querySelector('main')
		return body?.innerText.includes(text) && {
			text: body.innerText,
			clipped: [...body.querySelectorAll('pre')].some(block => block.scrollWidth > block.clientWidth),
			tags: [...new Set([...body.querySelectorAll('*')].map(e => e.localName))],
			links: [...body.querySelectorAll('a')].map(a => a.href),
		}
	}`, text)
}

// chooseUpdate opens the dialog of an Update.
func (u ui) chooseUpdate(name string) {
	u.t.Helper()
	for _, control := range []string{"More Actions", "Send an Update", "update-select-button", name} {
		u.press(control)
	}
}

// submit sends the dialog's Update, and waits for that answer.
func (u ui) submit(json, answer string) {
	u.t.Helper()
	if json != "" {
		u.paste("dialog[open] .cm-content", json)
	}
	u.press("Submit")
	u.WaitForText(answer)
}

const accepted = "Update successful"

// hostileNames sort before the other queues, so the plan shows them.
var hostileNames = []string{"![x](http://127.0.0.1:1/x.png)", "$x$ **bold** | `code`", "<script>alert(1)</script><h1>", "\n\n# heading\n```\n[a](b)\x1b[31m\xff"}

// jaegerUI is only linked to.
const jaegerUI = "http://127.0.0.1:1/jaeger"

func (shown shownDetails) requirePlan(t *testing.T, traceID string) {
	require.Contains(t, shown.Text, "24 unproven")
	require.False(t, shown.Clipped, "a block is wider than the panel")
	for _, name := range hostileNames {
		require.Contains(t, shown.Text, display.Name(name))
	}
	require.ElementsMatch(t, []string{"p", "strong", "code", "pre", "a"}, shown.Tags)
	require.Contains(t, shown.Text, traceID)
	require.Equal(t, []string{jaegerUI + "/trace/" + traceID}, shown.Links)
}

// approvePaused pauses the run, sends three wrong approvals and the one shown with a name in it, and resumes it.
func (u ui) approvePaused(recovery run, digest string, shown shownDetails) {
	u.chooseUpdate(workflows.UpdatePause)
	u.submit("", accepted)
	u.details(recovery.id, "waiting for approval (paused)")
	u.chooseUpdate(workflows.UpdateApprove)
	u.submit(`{"digest": "0000", "accept_loss": true, "confirm_powered_off": true}`, "read that plan before approving it")
	u.submit(`{"digest": "`+digest+`"}`, `which needs "accept_loss": true`)
	u.Screenshot("refused")
	approval := regexp.MustCompile(`\{\s*"digest"[^}]*\}`).FindString(shown.Text)
	u.submit(approval, `"who" must name the approver`)
	require.True(u.t, recovery.awaitPlan().AwaitingApproval)
	u.submit(strings.Replace(approval, `"who": ""`, `"who": "ada"`, 1), accepted)
	u.details(recovery.id, "Phase: fence (paused)")
	u.chooseUpdate(workflows.UpdateResume)
	u.submit("", accepted)
}

func TestARecoveryIsRunFromTemporalsUI(t *testing.T) {
	t.Parallel()
	browser := testbrowser.Start(t)
	r := startRig(t, testcluster.Options{})
	r.StartWorker("--jaeger-ui", jaegerUI)
	book := r.Fill("q", 20, 2)
	r.MustRun(append([]string{"queues", "create"}, hostileNames...)...)
	r.AwaitSeated()
	r.Kill("n1", "n2")
	u := r.openUI(browser)

	u.start("Recover", "rack-7", `{"dead_nodes": ["n1", "n2"], "reason": "rack 7 burned"}`)
	recovery := run{r, "rack-7"}
	progress := recovery.awaitPlan()
	shown := u.details(recovery.id, "waiting for approval")
	u.Screenshot("plan")
	shown.requirePlan(t, progress.TraceID)

	u.approvePaused(recovery, progress.Plan.Digest, shown)
	require.Equal(t, 24, recovery.succeed().Done)
	u.details(recovery.id, "Recovered 24 queues, but messages may be missing")
	u.WaitForText("COMPLETED")
	u.Screenshot("done")
	u.press("Timeline")
	poll[bool](u, `text => [document, ...[...document.querySelectorAll('iframe')].map(frame => frame.contentDocument)]
		.some(page => page?.body?.textContent.includes(text))`, "force: batch 1 of 1")
	u.Screenshot("timeline")
	require.Contains(t, r.MustRun("audit").Stdout, "ada")
	r.Check(book, "n3")

	u.start("Status", "status", `{}`)
	run{r, "status"}.succeed()
	u.details("status", "24 in all")
	u.Screenshot("status")
}
