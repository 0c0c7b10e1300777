package queue

import (
	"encoding/binary"
	"iter"
	"slices"
)

// pendingEntry is an entry that was delivered and is not yet acknowledged.
type pendingEntry struct {
	id          ID
	owner       string
	deliveredMs int64
	deliveries  int64
}

func (p pendingEntry) idleMs(nowMs int64) int64 { return max(nowMs-p.deliveredMs, 0) }

// pendingBlock is a run of a group's pending entries, stored under a bound that
// none of them exceeds. One delivery makes one block, so that delivering and
// acknowledging a batch cost a few keys and not a few for each entry.
type pendingBlock struct {
	items []pendingEntry

	// Unless empty, this is the block for every ID in [low, bound].
	low, bound ID
	// storedOwners are the consumers whose index now points to the block.
	storedOwners []string
	changed      bool
}

// code stores each entry as its difference from the one before.
func (b *pendingBlock) code(c *codec) {
	n := c.length(len(b.items))
	if c.reading {
		b.items = slices.Grow(b.items[:0], n)[:n]
	}
	var previous pendingEntry
	for i := range b.items {
		p := &b.items[i]
		var newOwner int64
		if p.owner != previous.owner {
			newOwner = 1
		}
		ms, sinceMs := p.id.Ms-previous.id.Ms, p.deliveredMs-previous.deliveredMs
		c.uint(&ms)
		c.uint(&p.id.Sequence)
		c.ints(&sinceMs, &p.deliveries, &newOwner)
		p.id.Ms, p.deliveredMs = previous.id.Ms+ms, previous.deliveredMs+sinceMs
		if newOwner == 0 {
			p.owner = previous.owner
		} else {
			c.text(&p.owner)
		}
		previous = *p
	}
}

func (b *pendingBlock) owners() (owners []string) {
	for _, p := range b.items {
		if !slices.Contains(owners, p.owner) {
			owners = append(owners, p.owner)
		}
	}
	return owners
}

func (b *pendingBlock) search(id ID) (int, bool) {
	return slices.BinarySearchFunc(b.items, id, func(p pendingEntry, id ID) int { return p.id.Compare(id) })
}

func (g *group) ownerPrefix(name string) string {
	return string(binary.BigEndian.AppendUint32([]byte(g.prefix(ownersSection)), uint32(len(name)))) + name
}

// store writes a block, or deletes an empty one, and brings its owners' index up to date.
func (g *group) store(b *pendingBlock) {
	if key := idKey(g.prefix(pendingSection), b.bound); len(b.items) == 0 {
		g.state().Delete(key)
	} else {
		g.state().Set(key, encode(b))
	}
	owners := b.owners()
	for _, name := range b.storedOwners {
		if !slices.Contains(owners, name) {
			g.state().Delete(idKey(g.ownerPrefix(name), b.bound))
		}
	}
	for _, name := range owners {
		if !slices.Contains(b.storedOwners, name) {
			g.state().Set(idKey(g.ownerPrefix(name), b.bound), []byte{layoutVersion})
		}
	}
	b.storedOwners, b.changed = owners, false
}

func (g *group) savePending() {
	if g.current.changed {
		g.store(&g.current)
	}
}

// seek makes current the first block whose bound is at or above id, if there is one.
func (g *group) seek(id ID) bool {
	b := &g.current
	if len(b.items) > 0 && !id.Less(b.low) && !b.bound.Less(id) {
		return true
	}
	return g.pending > 0 && !g.high.Less(id) && g.fetch(g.state().Ascend, id)
}

// fetch makes current the first block that a walk over the bounds from id upwards meets.
func (g *group) fetch(direction walk, id ID) (found bool) {
	g.savePending()
	b, prefix := &g.current, g.prefix(pendingSection)
	direction(idKey(prefix, later(id, g.low)), idKeyAfter(prefix, g.high), func(key, value []byte) bool {
		if found = parseStored(g.state(), key, value, b) && len(b.items) > 0; found {
			b.low, b.bound, b.storedOwners = b.items[0].id, keyID(g.state(), key), b.owners()
		} else {
			b.items = nil
		}
		return false
	})
	return found
}

func (g *group) findPending(id ID) (pendingEntry, bool) {
	if g.seek(id) {
		if i, found := g.current.search(id); found {
			return g.current.items[i], true
		}
	}
	return pendingEntry{}, false
}

// lastPending returns the highest pending ID, or zero.
func (g *group) lastPending() ID {
	if g.pending == 0 || !g.fetch(g.state().Descend, ID{}) {
		return ID{}
	}
	return g.current.items[len(g.current.items)-1].id
}

func (g *group) count(owner string, change int64) {
	g.pending += change
	g.changed = true
	if c := g.consumer(owner); c != nil {
		c.pending += change
		c.changed = true
	} else {
		corrupt(g.state(), "consumer", g.consumerKey(owner))
	}
}

// addPending records one delivery: entries in order, all for one consumer.
func (g *group) addPending(items []pendingEntry) {
	for len(items) > 0 && g.seek(items[0].id) {
		g.putInCurrent(items[0])
		items = items[1:]
	}
	for run := range slices.Chunk(items, maxBlockItems) {
		bound := run[len(run)-1].id
		g.store(&pendingBlock{items: run, bound: bound})
		if g.pending == 0 {
			g.low = bound
		}
		g.high = later(g.high, bound)
		g.count(run[0].owner, int64(len(run)))
	}
}

// putPending adds or replaces one pending entry.
func (g *group) putPending(p pendingEntry) { g.addPending([]pendingEntry{p}) }

func (g *group) putInCurrent(p pendingEntry) {
	b := &g.current
	if i, found := b.search(p.id); found {
		g.count(b.items[i].owner, -1)
		b.items[i] = p
	} else {
		b.items = slices.Insert(b.items, i, p)
	}
	g.count(p.owner, 1)
	b.changed = true
	if len(b.items) > maxBlockItems {
		half := len(b.items) / 2
		lower := pendingBlock{items: b.items[:half], bound: b.items[half-1].id}
		g.store(&lower)
		if g.low == b.bound {
			g.low = lower.bound
		}
		b.items, b.low = b.items[half:], lower.bound.Next()
	}
}

// removePending reports whether the entry was pending.
func (g *group) removePending(id ID) bool {
	if !g.seek(id) {
		return false
	}
	b := &g.current
	i, found := b.search(id)
	if !found {
		return false
	}
	g.count(b.items[i].owner, -1)
	if b.changed = true; i == 0 {
		b.items = b.items[1:]
	} else {
		b.items = slices.Delete(b.items, i, i+1)
	}
	if len(b.items) == 0 {
		g.savePending()
		if g.pending == 0 {
			g.low, g.high = ID{}, ID{}
		} else if b.bound == g.low && g.seek(b.bound) {
			g.low = b.bound
		}
	}
	return true
}

// pendingBetween yields the pending entries in [from, to], which the caller may change.
func (g *group) pendingBetween(from, to ID) iter.Seq[pendingEntry] {
	return g.walkPending(from, to, g.seek)
}

// pendingOf is pendingBetween for one consumer. It reads only the blocks in which that consumer has a share.
func (g *group) pendingOf(name string, from, to ID) iter.Seq[pendingEntry] {
	prefix := g.ownerPrefix(name)
	seek := func(id ID) (found bool) {
		if c := g.consumer(name); c == nil || c.pending == 0 || g.high.Less(id) {
			return false
		}
		g.savePending()
		g.state().Ascend(idKey(prefix, later(id, g.low)), idKeyAfter(prefix, g.high), func(key, _ []byte) bool {
			id, found = keyID(g.state(), key), true
			return false
		})
		return found && g.seek(id)
	}
	return func(yield func(pendingEntry) bool) {
		for p := range g.walkPending(from, to, seek) {
			if p.owner == name && !yield(p) {
				return
			}
		}
	}
}

func (g *group) walkPending(from, to ID, seek func(ID) bool) iter.Seq[pendingEntry] {
	return func(yield func(pendingEntry) bool) {
		var items []pendingEntry
		for seek(from) {
			start, _ := g.current.search(from)
			bound := g.current.bound
			items = append(items[:0], g.current.items[start:]...)
			for _, p := range items {
				if to.Less(p.id) || !yield(p) {
					return
				}
			}
			if !bound.Less(to) {
				return
			}
			from = bound.Next()
		}
	}
}
