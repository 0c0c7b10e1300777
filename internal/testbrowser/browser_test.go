package testbrowser

import (
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

func TestClickReadAndScreenshot(t *testing.T) {
	screenshots = t.TempDir()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><button onclick="setTimeout(() => this.textContent = 'after', 200)">before</button>`)
	}))
	t.Cleanup(site.Close)

	browser := Start(t)
	browser.Do(chromedp.Navigate(site.URL))
	require.Equal(t, "before", browser.Text())
	browser.Do(chromedp.Click(chromedp.CSS("button")))
	browser.WaitForText("after")
	require.Equal(t, "after", browser.Text())

	browser.Screenshot("button")
	file, err := os.Open(filepath.Join(screenshots, "button.png"))
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	_, err = png.Decode(file)
	require.NoError(t, err)
}
