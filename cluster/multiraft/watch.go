package multiraft

import (
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/wire"
)

// watch is a node's wish to hear of a group's next news. It is left with every
// replica, so it holds whichever leads next, and it wakes none of them.
type watch struct {
	node  api.NodeID
	after uint64
}

func (h *Host) receiveWatch(g *group, e *wire.Envelope) {
	if g == nil {
		return
	}
	watches := h.watches[e.Group]
	if i := slices.IndexFunc(watches, func(w watch) bool { return w.node == e.From.Node }); i >= 0 {
		watches[i].after = min(watches[i].after, e.Index)
	} else {
		h.watches[e.Group] = append(watches, watch{node: e.From.Node, after: e.Index})
	}
	h.announce(g)
}

func (h *Host) announce(g *group) {
	id := g.Replica.Group
	watches, watched := h.watches[id]
	if !watched {
		return
	}
	h.watches[id] = slices.DeleteFunc(watches, func(w watch) bool {
		if w.after >= g.Progress.NewsIndex {
			return false
		}
		h.config.Network.Send(&wire.Envelope{
			Kind: wire.News, Group: id, Epoch: g.Replica.Epoch, Index: g.Progress.NewsIndex,
			From: api.Member{Node: h.config.Node}, To: api.Member{Node: w.node},
		})
		return true
	})
	if len(h.watches[id]) == 0 {
		delete(h.watches, id)
	}
}
