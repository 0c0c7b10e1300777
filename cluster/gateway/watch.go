package gateway

import (
	"maps"
	"math"
	"sync"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/wire"
)

// A watch or its news can be lost with a connection, so watches are sent again this often.
const watchRenewal = 5 * time.Second

// watches are this node's blocked readers.
type watches struct {
	mu      sync.Mutex
	byGroup map[api.GroupID]*watched
	byName  map[string]*watched // For queues that do not exist yet.

	renewedAt time.Time
	applied   uint64 // The catalog's position at the last review.
}

type watched struct {
	epoch   api.Epoch
	members api.Members
	readers map[*reader]struct{}
}

type reader struct {
	after uint64
	wake  func()
}

// Watch implements resp.Backend.
func (g *Gateway) Watch(after resp.Position, wake func()) (cancel func()) {
	r := &reader{after: after.Index, wake: wake}
	if after.Group == 0 {
		cancel = enlist(&g.watches.mu, g.watches.byName, after.Queue, r)
		if g.Catalog.Named(after.Queue) != nil {
			g.ReviewWatches(true)
		}
		return cancel
	}
	cancel = enlist(&g.watches.mu, g.watches.byGroup, after.Group, r)
	g.withWatches(func() []func() { return g.review(after.Group, true) })
	return cancel
}

func enlist[Key comparable](mu *sync.Mutex, table map[Key]*watched, key Key, r *reader) (cancel func()) {
	mu.Lock()
	defer mu.Unlock()
	if table[key] == nil {
		table[key] = &watched{readers: map[*reader]struct{}{}}
	}
	w := table[key]
	w.readers[r] = struct{}{}
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if delete(w.readers, r); len(w.readers) == 0 && table[key] == w {
			delete(table, key)
		}
	}
}

// withWatches runs look under the lock, and then wakes the readers that it returns.
func (g *Gateway) withWatches(look func() []func()) {
	g.watches.mu.Lock()
	wakes := look()
	g.watches.mu.Unlock()
	g.Cluster.Flush()
	for _, wake := range wakes {
		wake()
	}
}

// release takes out the readers that wait for something at or before index.
func (w *watched) release(index uint64) (wakes []func()) {
	maps.DeleteFunc(w.readers, func(r *reader, _ struct{}) bool {
		if r.after < index {
			wakes = append(wakes, r.wake)
		}
		return r.after < index
	})
	return wakes
}

// DeliverNews takes a replica's answer to a watch.
func (g *Gateway) DeliverNews(news *wire.Envelope) {
	g.withWatches(func() []func() {
		w := g.watches.byGroup[news.Group]
		if w == nil || w.epoch != news.Epoch {
			return nil
		}
		return append(w.release(news.Index), g.review(news.Group, true)...)
	})
}

// ReviewWatches follows the catalog's changes. With renew, or when that is due, it sends every watch again.
func (g *Gateway) ReviewWatches(renew bool) {
	applied, _ := g.Catalog.Applied()
	g.withWatches(func() (wakes []func()) {
		ws := &g.watches
		if renew = renew || g.Clock.Since(ws.renewedAt) > watchRenewal; renew {
			ws.renewedAt = g.Clock.Now()
		} else if applied == ws.applied {
			return nil
		}
		ws.applied = applied
		for name, w := range ws.byName {
			if g.Catalog.Named(name) != nil {
				wakes = append(wakes, w.release(math.MaxUint64)...)
				delete(ws.byName, name)
			}
		}
		for group := range ws.byGroup {
			wakes = append(wakes, g.review(group, renew)...)
		}
		return wakes
	})
}

// review leaves a watch with every member of the group, if asked to or if they
// have changed. It releases all readers of a queue that was deleted or forced.
func (g *Gateway) review(group api.GroupID, send bool) (wakes []func()) {
	w := g.watches.byGroup[group]
	if w == nil {
		return nil
	}
	epoch, members := g.Cluster.Locate(group)
	if len(w.readers) == 0 || members == "" || w.epoch != 0 && w.epoch != epoch {
		delete(g.watches.byGroup, group)
		return w.release(math.MaxUint64)
	}
	if send || members != w.members {
		after := uint64(math.MaxUint64)
		for r := range w.readers {
			after = min(after, r.after)
		}
		for m := range members.All() {
			g.Cluster.Send(&wire.Envelope{Kind: wire.Watch, Group: group, Epoch: epoch, From: api.Member{Node: g.Node}, To: m, Index: after})
		}
	}
	w.epoch, w.members = epoch, members
	return nil
}
