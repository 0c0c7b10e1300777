package multiraft

import (
	"container/list"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	// An instance outlives its last use by this long, which spares the next use
	// an election, and keeps the answers that a retried request may need.
	instanceLifetime = time.Minute
	// At about 6 KiB each, this bounds the memory of sleeping instances.
	maxSleepingInstances = 4096
)

// group is a replica on this store. Asleep, it is no more than this.
type group struct {
	store.Record
	instance *instance
	// When it last led, it went to sleep before every member had caught up.
	lagging bool
	// Its state has been opened since the host started.
	opened bool
	// Its recovery file is out of date.
	unfiled bool
	// matchMs is the Unix time at which a comparison last confirmed its contents.
	matchMs int64
}

// active reports whether the replica may take part in its group.
func (g *group) active() bool { return g.Replica.Seal == 0 && g.Replica.Damage == "" }

// instance is a replica with its Raft state in memory.
type instance struct {
	*group
	host    *Host
	raft    *raft.RawNode // Nil once the instance is unloaded.
	log     logView
	machine Machine

	election election
	lead     *leadership      // Nil unless it leads.
	held     []*wire.Envelope // Requests that wait for a leader.
	answers  []answer
	incoming *staging
	// Whoever wrote last without being in the configuration that we know.
	stranger api.Member
	// The log is needed by nobody up to here.
	floor uint64

	dirty, readied, unsaved bool
	sleeping                *list.Element
	usedAt                  time.Time
}

// wake returns the group's instance, due for work in this pass.
func (h *Host) wake(g *group) *instance {
	in := g.instance
	if in == nil {
		in = &instance{group: g, host: h}
		in.log.instance = in
		in.restart()
		g.instance = in
		h.awake = append(h.awake, in)
	} else if in.sleeping != nil {
		h.asleep.Remove(in.sleeping)
		in.sleeping = nil
		h.awake = append(h.awake, in)
	}
	in.usedAt = h.now
	in.touch()
	return in
}

func (in *instance) touch() {
	if !in.dirty {
		in.dirty = true
		in.host.dirty = append(in.host.dirty, in)
	}
}

// restart starts Raft afresh from what is stored, as a follower. It is also how
// a leader steps down. Whatever was not yet stored was not yet sent either.
func (in *instance) restart() {
	in.resign()
	in.election.leader = 0
	node, err := raft.NewRawNode(&raft.Config{
		ID:      uint64(in.Replica.Id),
		Storage: &in.log,
		Applied: in.Progress.Applied,
		// Only leaders tick, for heartbeats and to time out a handover. Followers
		// are told when to campaign, which lets them sleep.
		HeartbeatTick:             1,
		ElectionTick:              handOverTicks,
		PreVote:                   true,
		StepDownOnRemoval:         true,
		DisableProposalForwarding: true,
		MaxSizePerMsg:             1 << 20,
		MaxInflightMsgs:           128,
		MaxInflightBytes:          8 << 20,
		MaxCommittedSizePerReady:  8 << 20,
		Logger:                    quietLogger{},
	})
	if err != nil {
		panic(err)
	}
	in.raft = node
}

// unload drops a group's instance, and turns away those who waited on it.
func (h *Host) unload(g *group) {
	in := g.instance
	if in == nil {
		return
	}
	in.resign()
	in.turnAway(wire.Elsewhere, nil)
	in.abandonIncoming()
	in.save()
	if in.sleeping != nil {
		h.asleep.Remove(in.sleeping)
	}
	in.raft, g.instance = nil, nil
}

func (h *Host) tickGroups() {
	h.openCatalog()
	stillAwake := h.awake[:0]
	for _, in := range h.awake {
		if in.raft != nil && in.tick() {
			stillAwake = append(stillAwake, in)
		}
	}
	clear(h.awake[len(stillAwake):])
	h.awake = stillAwake
}

// tick runs the replica's timers, and puts it to sleep if it needs them no more.
func (in *instance) tick() (awake bool) {
	h := in.host
	defer h.contain(in.group)
	if in.lead != nil {
		awake = in.tickLeader()
	} else {
		awake = in.tickFollower()
	}
	if awake || in.dirty || h.config.Catalog || h.now.Sub(in.usedAt) < TickInterval {
		return true
	}
	in.truncate(1)
	in.save()
	in.log.cache = nil
	in.sleeping = h.asleep.PushBack(in)
	return false
}

func (h *Host) evict() {
	for h.asleep.Len() > 0 {
		oldest := h.asleep.Front().Value.(*instance)
		if h.asleep.Len() <= maxSleepingInstances && h.now.Sub(oldest.usedAt) < instanceLifetime {
			return
		}
		h.unload(oldest.group)
	}
}

// openCatalog keeps the catalog's replica running, and its state open even under a seal.
func (h *Host) openCatalog() {
	g := h.groups[api.CatalogGroup]
	switch {
	case g == nil || g.instance != nil:
	case g.active():
		h.wake(g).open()
	case !g.opened && g.Progress.LastIndex > 0:
		g.opened = true
		defer h.contain(g)
		h.must(h.batch.Update(g.Replica.Data, func(state store.State) {
			h.config.Open(state, g.Replica).Flush(state, g.Progress.Applied, &api.Mark{})
		}))
	}
}

// open reads the state machine in, unless there is nothing to read yet.
func (in *instance) open() {
	defer in.host.contain(in.group)
	if in.Progress.LastIndex > 0 {
		in.update(func(state store.State) { in.machine.Flush(state, in.Progress.Applied, &api.Mark{}) })
	}
}

func (in *instance) update(change func(store.State)) {
	err := in.host.batch.Update(in.Replica.Data, func(state store.State) {
		if in.machine == nil {
			in.machine, in.opened = in.host.config.Open(state, in.Replica), true
		}
		if state.Err() == nil {
			change(state)
		}
	})
	in.host.must(err)
}

func (in *instance) save() {
	if in.unsaved {
		in.host.batch.PutProgress(in.Replica.Group, in.Progress)
		in.host.markUnfiled(in.group)
		in.unsaved = false
	}
}

// envelope starts a message from this replica to another.
func (in *instance) envelope(kind wire.Kind, to api.Member) *wire.Envelope {
	from := api.Member{Node: in.host.config.Node, Store: in.host.config.Store, Replica: in.Replica.Id}
	return &wire.Envelope{Kind: kind, Group: in.Replica.Group, Epoch: in.Replica.Epoch, From: from, To: to}
}

func (in *instance) address(id api.ReplicaID) (api.Member, bool) {
	if member, ok := in.Replica.Members.Find(id); ok {
		return member, true
	}
	return in.stranger, id != 0 && in.stranger.Replica == id
}

func (h *Host) up(m api.Member) bool { return h.config.Network.Up(m.Node) }

func (h *Host) serving() bool { return h.config.Catalog || h.config.Registry.Serving() }

// quietLogger spares the cost of formatting Raft's chatter for 100,000 groups.
type quietLogger struct{}

func (quietLogger) Debug(...any)                      {}
func (quietLogger) Debugf(string, ...any)             {}
func (quietLogger) Info(...any)                       {}
func (quietLogger) Infof(string, ...any)              {}
func (quietLogger) Warning(...any)                    {}
func (quietLogger) Warningf(string, ...any)           {}
func (quietLogger) Error(...any)                      {}
func (quietLogger) Errorf(string, ...any)             {}
func (quietLogger) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (quietLogger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (quietLogger) Panic(args ...any)                 { panic(fmt.Sprint(args...)) }
func (quietLogger) Panicf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
