package queue

// A group's lag is the queue's count of entries ever added, less the count up to
// the group's position. Deletions in the middle can make the second unknown.

// advanceTo moves the group over the next entry.
func (g *group) advanceTo(id ID) {
	h := g.backlog.header
	if g.read != Unset && !g.delivered.Less(h.first) && !h.hasGapFrom(g.delivered) {
		g.read++
	} else if h.added > 0 {
		g.read = h.addedThrough(id)
	}
	g.delivered, g.changed = id, true
}

// lag returns how many entries the group has yet to receive, if that is known.
func (g *group) lag() (lag int64, known bool) {
	h := g.backlog.header
	switch {
	case h.added == 0 || h.length == 0:
		return 0, true
	case g.delivered.Less(h.first) && h.maxDeleted.Less(h.first):
		return h.length, true
	case g.read != Unset && !h.hasGapFrom(g.delivered):
		return h.added - g.read, true
	}
	read := h.addedThrough(g.delivered)
	return h.added - read, read != Unset
}

// hasGapFrom reports whether an entry at or above id may have been deleted.
func (h *header) hasGapFrom(id ID) bool {
	return h.length > 0 && h.maxDeleted != ID{} && !h.maxDeleted.Less(id)
}

// addedThrough returns how many entries were ever added up to id, or Unset.
func (h *header) addedThrough(id ID) int64 {
	gapless := h.maxDeleted == ID{} || h.maxDeleted.Less(h.first)
	switch {
	case id != ID{} && id.Less(h.maxDeleted), h.last.Less(id):
		return Unset
	case id == h.last:
		return h.added
	case gapless && id.Less(h.first):
		return h.added - h.length
	case gapless && id == h.first:
		return h.added - h.length + 1
	}
	return Unset
}
