// Package statuspage serves a node's read-only page about the whole cluster.
package statuspage

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/requorum/requorum/cluster/lookout"
	"github.com/requorum/requorum/internal/display"
)

var (
	//go:embed page.html
	layout string
	//go:embed page.css
	style string
	//go:embed page.js
	script string

	page = template.Must(template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
		"comma":  func(count int) string { return humanize.Comma(int64(count)) },
		"count":  display.Count[int],
		"text":   display.Text,
		"name":   display.Name,
	}).Parse(layout))

	// policy lets the page load nothing, and run nothing but its own style and script.
	policy = fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
		digest(style), digest(script))
)

func digest(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Node is the node that serves the page.
type Node struct {
	Name, Version string
	// Address is its admin address, which the page's commands name.
	Address string
	// Ready says why it serves no clients, or is nil.
	Ready func() error
	Sight func() *lookout.Sight
	Now   func() time.Time
}

// Handler returns the page's handler.
func Handler(node Node) http.Handler {
	// One page is made at a time, so that searches can take no more than one core.
	turn := make(chan struct{}, 1)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		wanted, err := parseFilter(r.URL.Query())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		sight := node.Sight()
		select {
		case turn <- struct{}{}:
		case <-r.Context().Done():
			return
		}
		var body bytes.Buffer
		err = page.Execute(&body, describe(node, sight, wanted))
		<-turn
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		header := w.Header()
		header.Set("Content-Type", "text/html; charset=utf-8")
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		_, _ = body.WriteTo(w) // The reader may have left.
	})
}
