package node

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/lookout"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/cluster/secure"
	"github.com/requorum/requorum/cluster/statuspage"
	"github.com/requorum/requorum/internal/monitor"
)

// probes is the node's HTTP server. It answers from the first moment of a start.
type probes struct {
	server *monitor.Server // Nil if the node has no HTTP listener.
	ready  atomic.Pointer[func() error]
	page   atomic.Pointer[http.Handler]
	detach func()
}

func serveProbes(listener net.Listener, web secure.Web, ready func() error) *probes {
	p := &probes{detach: func() {}}
	p.ready.Store(&ready)
	if listener == nil {
		return p
	}
	p.server = monitor.Serve(listener, web, p.readiness)
	p.server.Routes.HandleFunc("GET /{$}", p.servePage)
	p.server.Metrics.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "serving", Help: "1 if this node holds a lease and serves clients, as /readyz says."},
		func() float64 { return monitor.Flag(p.readiness() == nil) }))
	return p
}

func (p *probes) readiness() error { return (*p.ready.Load())() }

func (p *probes) servePage(w http.ResponseWriter, r *http.Request) {
	starting := p.readiness() // Before the page, which is there by the time that this is nil.
	if page := p.page.Load(); page != nil {
		(*page).ServeHTTP(w, r)
		return
	}
	w.Header().Set("Refresh", "2")
	http.Error(w, starting.Error(), http.StatusServiceUnavailable)
}

// attach adds the status page and the node's metrics, once the node runs.
func (p *probes) attach(n *Node) {
	if p.server == nil {
		return
	}
	ctx, stop := context.WithCancel(monitor.Untraced(context.Background()))
	cluster := client.New([]string{n.config.Advertise}, client.WithDialer(n.config.Dial))
	p.detach = func() {
		stop()
		_ = cluster.Close() // It fails only for a connection that was closed before.
	}
	watch := lookout.New(ctx, cluster, n.currentCatalog, n.config.Clock)
	p.server.Announce("node", n.config.Version, n.config.Identity)
	p.server.Metrics.MustRegister(nodeMetrics{n}, clusterMetrics{n, watch})
	for _, d := range n.disks.all {
		p.server.Metrics.MustRegister(watchStore(ctx, n, d))
	}
	p.page.Store(new(statuspage.Handler(statuspage.Node{
		Name: n.config.Name, Version: n.config.Version, Address: n.config.Advertise,
		Ready: p.readiness, Sight: watch.Latest, Now: n.config.Clock.Now,
	})))
}

// currentCatalog returns this node's copy, if a lease shows that it is current.
func (n *Node) currentCatalog() (catalog plan.Catalog, current bool) {
	if current = n.standing.serving(); current {
		catalog.Add(n.catalog.Read(&api.ReadCatalogRequest{}))
	}
	return catalog, current
}

func (p *probes) close() {
	if p.server != nil {
		p.server.Close()
	}
	p.detach()
}
