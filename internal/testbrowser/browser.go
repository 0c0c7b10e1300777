// Package testbrowser drives a headless Chromium for tests of web pages.
package testbrowser

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testneed"
)

// ScreenshotsVariable names the folder that screenshots go to. None are taken without it.
const ScreenshotsVariable = "REQUORUM_SCREENSHOTS"

// screenshots is read early, because a TestMain may clear the environment.
var screenshots = os.Getenv(ScreenshotsVariable)

// patience bounds each call. It is generous because test machines are often busy.
const patience = 90 * time.Second

// Browser is one tab of a Chromium that ends with its test. Every method fails the test on an error.
type Browser struct {
	t   testing.TB
	tab context.Context
}

// Start opens a blank tab. Without chromium on PATH it skips the test, or fails it when CI=true.
func Start(t testing.TB) *Browser {
	t.Helper()
	path := testneed.Program(t, "chromium")

	// The defaults turn off background networking and sync, and the sandbox for root alone.
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path),
		chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
		chromedp.WindowSize(1280, 900),
		chromedp.StartTimeout(patience),
	)
	process, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(process)
	t.Cleanup(closeTab)
	require.NoError(t, chromedp.Do(tab), "start chromium") // The browser lives as long as the context of its first call.
	return &Browser{t: t, tab: tab}
}

// Context is the tab, for the parts of chromedp that take no action, such as events.
func (b *Browser) Context() context.Context { return b.tab }

// Do runs steps in order.
func (b *Browser) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	Get(b, chromedp.Steps(steps...))
}

// Follow runs steps that lead to another page, and returns once that has loaded.
func (b *Browser) Follow(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	Get(b, func(ctx context.Context, _ *chromedp.Target) (chromedp.Void, error) {
		_, err := chromedp.RunResponse(ctx, steps...)
		return chromedp.Void{}, err
	})
}

// Get runs an action and returns its value. If the action fails, the page is saved as a screenshot.
func Get[T any](b *Browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		b.Screenshot("failed-" + filepath.Base(b.t.Name()))
	}
	require.NoError(b.t, err)
	return value
}

// Text is what a reader sees on the page.
func (b *Browser) Text() string {
	b.t.Helper()
	return Get(b, chromedp.Evaluate[string]("document.body.innerText"))
}

// WaitForText returns once the page shows text.
func (b *Browser) WaitForText(text string) {
	b.t.Helper()
	Get(b, chromedp.PollFunction[bool]("text => document.body?.innerText.includes(text)",
		chromedp.WithPollingArgs(text), chromedp.WithPollingInterval(100*time.Millisecond), chromedp.WithPollingTimeout(patience)))
}

// Screenshot saves the whole page as name.png in the folder that ScreenshotsVariable names.
func (b *Browser) Screenshot(name string) {
	b.t.Helper()
	if screenshots == "" {
		return
	}
	ctx, cancel := context.WithTimeout(b.tab, patience)
	defer cancel()
	picture, err := chromedp.Run(ctx, chromedp.FullScreenshot(100)) // Quality 100 means PNG.
	require.NoError(b.t, err)
	require.NoError(b.t, os.MkdirAll(screenshots, 0o700))
	require.NoError(b.t, os.WriteFile(filepath.Join(screenshots, name+".png"), picture, 0o600))
}
