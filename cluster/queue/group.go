package queue

import (
	"iter"
	"slices"

	"github.com/requorum/requorum/cluster/store"
)

// group is a consumer group, open for the length of one log entry.
type group struct {
	number uint64
	// delivered is the last ID that the group was given.
	delivered ID
	// start is where the group was created or last moved to.
	start ID
	// read is how many entries the queue had been given up to delivered, or Unset.
	read          int64
	pending       int64
	consumerCount int64
	// low is the bound of the first pending block, and no block's bound is above high.
	low, high ID

	name      string
	backlog   *entries
	changed   bool
	consumers map[string]*consumer
	current   pendingBlock
}

func (g *group) code(c *codec) {
	c.uint(&g.number)
	c.ids(&g.delivered, &g.start, &g.low, &g.high)
	c.ints(&g.read, &g.pending, &g.consumerCount)
}

type consumer struct {
	pending int64
	seenMs  int64
	// activeMs is when it was last given an entry, or Unset.
	activeMs int64

	changed bool
}

func (c *consumer) code(x *codec) { x.ints(&c.pending, &c.seenMs, &c.activeMs) }

func (g *group) state() store.State { return g.backlog.state }

func (g *group) prefix(section string) string {
	return string(numberKey(membersPrefix, g.number)) + section
}

func (g *group) consumerKey(name string) []byte { return []byte(g.prefix(consumersSection) + name) }

func groupKey(name string) []byte { return []byte(groupsPrefix + name) }

func (w *work) blankGroup(name string) *group {
	return &group{name: name, backlog: &w.entries, consumers: map[string]*consumer{}}
}

// group returns the group of that name, or nil.
func (w *work) group(name string) *group {
	g := w.groups[name]
	if g == nil {
		if g = w.blankGroup(name); !load(w.state, groupKey(name), g) {
			return nil
		}
		w.groups[name] = g
	}
	return g
}

// allGroups returns the groups in order of name.
func (w *work) allGroups() []*group {
	if w.allLoaded != nil || w.header.groups == 0 {
		return w.allLoaded
	}
	w.state.Ascend([]byte(groupsPrefix), prefixEnd(groupsPrefix), func(key, value []byte) bool {
		name := string(key[len(groupsPrefix):])
		g := w.groups[name]
		if g == nil {
			if g = w.blankGroup(name); !parseStored(w.state, key, value, g) {
				return false
			}
			w.groups[name] = g
		}
		w.allLoaded = append(w.allLoaded, g)
		return int64(len(w.allLoaded)) < w.header.groups
	})
	return w.allLoaded
}

func (w *work) saveGroups() {
	for _, g := range w.groups {
		g.save()
	}
	clear(w.groups)
	w.allLoaded = nil
}

func (g *group) save() {
	g.savePending()
	for name, c := range g.consumers {
		if c.changed {
			g.state().Set(g.consumerKey(name), encode(c))
			c.changed = false
		}
	}
	if g.changed {
		g.state().Set(groupKey(g.name), encode(g))
		g.changed = false
	}
}

// consumer returns the consumer of that name, or nil.
func (g *group) consumer(name string) *consumer {
	c := g.consumers[name]
	if c == nil {
		if c = new(consumer); !load(g.state(), g.consumerKey(name), c) {
			return nil
		}
		g.consumers[name] = c
	}
	return c
}

// meet returns a consumer, which it creates if need be, and notes that it was seen.
func (g *group) meet(name string, nowMs int64) *consumer {
	c := g.consumer(name)
	if c == nil {
		c = &consumer{activeMs: Unset}
		g.consumers[name] = c
		g.consumerCount++
		g.changed = true
	}
	c.seenMs, c.changed = nowMs, true
	return c
}

// allConsumers yields copies of the consumers in order of name.
func (g *group) allConsumers() iter.Seq2[string, consumer] {
	return func(yield func(string, consumer) bool) {
		g.save()
		prefix := g.prefix(consumersSection)
		g.state().Ascend([]byte(prefix), prefixEnd(prefix), func(key, value []byte) bool {
			var c consumer
			return parseStored(g.state(), key, value, &c) && yield(string(key[len(prefix):]), c)
		})
	}
}

// maxGroups bounds the groups of one queue, all of which some commands load.
const maxGroups = 10_000

func (w *work) createGroup() {
	name := w.command.Group
	if w.group(name) != nil {
		w.out.Error("BUSYGROUP Consumer Group name already exists")
		return
	}
	if w.header.groups >= maxGroups {
		w.out.Error("ERR this queue has 10,000 consumer groups, which is the limit; destroy one first")
		return
	}
	g := w.newGroup(name)
	w.setGroupID(g)
	g.save()
}

func (w *work) newGroup(name string) *group {
	w.header.groups++
	w.header.groupNumber++
	g := w.blankGroup(name)
	g.number = w.header.groupNumber
	w.groups[name], w.allLoaded = g, nil
	return g
}

func (w *work) setGroupID(g *group) {
	c := &w.command
	if c.Flags.Has(AtEnd) {
		c.ID = w.header.last
	}
	g.delivered, g.start, g.read, g.changed = c.ID, c.ID, min(c.Counter, w.header.added), true
	w.news = true
	w.out.Status("OK")
}

func (w *work) destroyGroup(g *group) {
	w.state.Delete(groupKey(g.name))
	w.state.DeleteRange(numberKey(membersPrefix, g.number), numberKey(membersPrefix, g.number+1))
	delete(w.groups, g.name)
	w.allLoaded = slices.DeleteFunc(w.allLoaded, func(other *group) bool { return other == g })
	w.header.groups--
	w.dropConsumed()
	w.news = true
	w.out.Int(1)
}

func (w *work) createConsumer(g *group) {
	absent := g.consumer(w.command.Consumer) == nil
	if absent {
		g.meet(w.command.Consumer, w.nowMs)
	}
	w.out.Flag(absent)
}

func (w *work) deleteConsumer(g *group) {
	name := w.command.Consumer
	c := g.consumer(name)
	if c == nil {
		w.out.Int(0)
		return
	}
	w.out.Int(c.pending)
	for p := range g.pendingOf(name, ID{}, MaxID) {
		g.removePending(p.id)
	}
	w.state.Delete(g.consumerKey(name))
	delete(g.consumers, name)
	g.consumerCount--
	g.changed = true
}
