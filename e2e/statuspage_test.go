package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/display"
	"github.com/requorum/requorum/internal/testbrowser"
	"github.com/requorum/requorum/internal/testcluster"
)

// showPage opens a node's status page once it says text, and returns all that it says.
func showPage(t testing.TB, browser *testbrowser.Browser, address, text, screenshot string) string {
	t.Helper()
	awaitPage(t, address, "/", http.StatusOK, text)
	browser.Do(chromedp.Navigate("http://" + address))
	browser.Screenshot(screenshot)
	return browser.Text()
}

func evaluate[T any](browser *testbrowser.Browser, expression string) T {
	return testbrowser.Get(browser, chromedp.Evaluate[T](expression))
}

func searchPage(browser *testbrowser.Browser, text string) []string {
	browser.Do(chromedp.Evaluate[chromedp.Void](`document.querySelector("input").value = ""`), chromedp.SendKeys(chromedp.CSS("input"), text))
	return clickOnPage(browser, "button")
}

// clickOnPage follows a link or a button, and returns the names of the queues that are then listed.
func clickOnPage(browser *testbrowser.Browser, selector string) []string {
	browser.Follow(chromedp.Click(chromedp.CSS(selector)))
	return evaluate[[]string](browser, `[...document.querySelectorAll("tbody bdi")].map(name => name.textContent)`)
}

func TestStatusPageThroughTheLossOfTwoNodesOfThree(t *testing.T) {
	t.Parallel()
	browser := testbrowser.Start(t)
	c := testcluster.Start(t, testcluster.Options{Zones: []string{"east", "north", "west"}, SkipInit: true})
	address := c.Node("n1").HTTP
	require.Contains(t, showPage(t, browser, address, "health is unknown", "page-empty"), "run `requorum init`")

	c.MustRun("init")
	c.MustRun("queues", "create", "--prefix", "orders:", "--count", "120")
	text := showPage(t, browser, address, "120 healthy", "page-healthy")
	require.Contains(t, text, "The cluster is healthy")
	require.Contains(t, text, "120 queues: 1 node to spare")
	require.Equal(t, 3, strings.Count(text, "If this zone fails, every queue keeps a quorum"))
	require.NotContains(t, text, "What to do next")
	require.Equal(t, []string{"orders:19", "orders:119"}, []string{searchPage(browser, "s:19")[0], searchPage(browser, "o*119")[0]})
	require.Equal(t, []string{"orders:0"}, clickOnPage(browser, ".picture a"))

	c.Kill("n3")
	text = showPage(t, browser, address, "requorum replace n3", "page-degraded")
	require.Contains(t, text, "The cluster is degraded")
	require.Contains(t, text, "120 queues: no node to spare")
	require.Equal(t, 2, strings.Count(text, "If this zone fails, the catalog and every queue stop"))

	c.Kill("n2")
	awaitPage(t, address, "/readyz", http.StatusServiceUnavailable, "quorum")
	text = showPage(t, browser, address, "--dead-nodes n2,n3", "page-no-quorum")
	require.Contains(t, text, "The cluster is unavailable")
	require.Contains(t, text, "120 queues: no quorum to count on")
	require.NotContains(t, text, "to spare")

	// The command works as it is shown.
	command := strings.Fields(evaluate[string](browser, `document.querySelector(".advice code").textContent`))
	c.StartWorker()
	c.MustRun(append(command[1:], "--confirm", "y", "--accept-loss", "--confirm-powered-off")...)
	text = showPage(t, browser, address, "120 degraded", "page-recovered")
	require.Contains(t, text, "fenced")
	require.Contains(t, text, "The cluster is degraded, and messages may be missing: 1 unresolved recovery")
}

func TestStatusPageShowsHostileNamesAsText(t *testing.T) {
	t.Parallel()
	browser := testbrowser.Start(t)
	c := testcluster.Start(t, testcluster.Options{})
	names := []string{
		`<script>document.title="taken"</script>`, `"><img src=x onerror="document.title='taken'">`, `</table><h1>healthy`, "{{.}}&amp;",
		"\x1b[2Jline\nbreak", "\xff\xfe", "evil\u202etxt", "مرحبا", strings.Repeat("w", 250),
	}
	c.MustRun(append([]string{"queues", "create", "--"}, names...)...)
	showPage(t, browser, c.Node("n1").HTTP, "9 healthy", "page-hostile-names")
	var shown []string
	for _, name := range names {
		shown = append(shown, display.Name(name))
	}
	require.ElementsMatch(t, shown, searchPage(browser, "*"))
	require.Equal(t, shown[1:2], searchPage(browser, names[1]))
	require.Equal(t, names[1], evaluate[string](browser, `document.querySelector("input").value`))

	require.Len(t, searchPage(browser, "*"), len(names))
	require.Equal(t, 2, evaluate[int](browser, `document.querySelectorAll("script, img, h1").length`), "the page's own script and heading")
	require.NotContains(t, testbrowser.Get(browser, chromedp.Title()), "taken")
	require.Zero(t, evaluate[int](browser, `performance.getEntriesByType("resource").length`))
	require.True(t, evaluate[bool](browser, `document.documentElement.scrollWidth <= innerWidth`), "a long name must wrap")
	require.Equal(t, "8px", evaluate[string](browser, `getComputedStyle(document.querySelector("header")).borderRadius`), "the policy must allow the page's style")
	require.False(t, evaluate[bool](browser, `(() => {
		document.body.append(Object.assign(document.createElement("script"), {textContent: "window.ran = true"}));
		return "ran" in window;
	})()`), "the policy must stop any other script")
}

func TestStatusPageOutlivesAFrozenNodeAndReloadsItself(t *testing.T) {
	t.Parallel()
	browser := testbrowser.Start(t)
	c := testcluster.Start(t, testcluster.Options{})
	address := c.Node("n1").HTTP
	showPage(t, browser, address, "The cluster is healthy", "page-no-queues")
	c.Stop("n2")
	testcluster.Await(t, func() error {
		asked := time.Now()
		_, body := fetch(t, address, "/")
		require.Less(t, time.Since(asked), 10*time.Second)
		if !strings.Contains(body, "n2 is down") {
			return errors.New("n2 is not shown as down")
		}
		return nil
	})
	testcluster.Await(t, func() error {
		// A reload may cut the question off.
		if title, err := chromedp.Run(browser.Context(), chromedp.Title()); !strings.HasPrefix(title, "degraded") {
			return errors.Join(err, errors.New("the open page is still "+title))
		}
		return nil
	})
}
