package multiraft_test

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/multiraft"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

const (
	group  api.GroupID = 7
	client api.NodeID  = 99
)

// rig runs one queue on real hosts and stores, and the real catalog's state
// machine, with no goroutines: the test decides what arrives, and when.
type rig struct {
	t      *testing.T
	clock  *clockwork.FakeClock
	random *rand.Rand
	sites  []*site

	mail []*wire.Envelope
	// lose picks the envelopes that never arrive.
	lose      func(*wire.Envelope) bool
	responses map[wire.Ticket]*wire.Envelope
	inspect   bool // Check the stores in the middle of every pass.
	tickets   uint64
	told      uint64 // The highest index that any client has been told of.

	catalog      *catalog.Catalog
	catalogState *store.Batch
	catalogLog   catalog.Machine
	updates      []*heldUpdate
	// delay picks the set updates that wait for the test to land them.
	delay func(*api.SetUpdate) bool
}

// site is a node with one store.
type site struct {
	api.Member
	rig     *rig
	disk    *vfs.MemFS
	store   *store.Store
	host    *multiraft.Host
	machine *listMachine
	cutOff  bool
	// rollbackCause is what the host last reported against its store.
	rollbackCause string
	unverified    bool
}

type heldUpdate struct {
	*api.SetUpdate
	done func(error)
}

// newRig founds the queue on the first few of its sites.
func newRig(t *testing.T, sites, founders int, seed uint64) *rig {
	r := &rig{
		t: t, clock: clockwork.NewFakeClockAt(time.Unix(1e9, 0)), random: rand.New(rand.NewPCG(seed, 1)),
		responses: map[wire.Ticket]*wire.Envelope{}, catalog: catalog.New(), catalogState: openStore(t, vfs.NewMem()).NewBatch(),
	}
	r.editCatalog(func(state store.State) { r.catalogLog = r.catalog.Open(state) })
	var members api.Members
	for i := range uint64(sites) {
		s := &site{rig: r, disk: vfs.NewCrashableMem(), Member: api.Member{Replica: api.ReplicaID(i + 11), Node: api.NodeID(i + 1), Store: api.StoreID(i + 21), Role: api.Voter}}
		s.start()
		r.sites = append(r.sites, s)
		r.commit(&api.Command{Change: &api.Command_Register{Register: &api.Node{Id: s.Node, Stores: []api.StoreID{s.Store}}}})
		if int(i) < founders {
			members += api.Pack(s.Member)
		}
	}
	r.commit(&api.Command{Change: &api.Command_Create{Create: &api.Create{Queues: []*api.Queue{{Id: group, Name: "q", Members: members}}}}})
	for _, s := range r.sites[:founders] {
		s.edit(func(e multiraft.Editor) {
			e.Found(&api.Replica{Group: group, Id: s.Replica, Name: "q", Epoch: api.FirstEpoch, Members: members})
		})
	}
	return r
}

func openStore(t *testing.T, disk vfs.FS) *store.Store {
	s, err := store.Open("/store", store.Options{Disk: disk, Log: slog.Default()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func (s *site) start() {
	s.store = openStore(s.rig.t, s.disk)
	require.NoError(s.rig.t, s.store.ReclaimStaged())
	records, err := s.store.Records()
	require.NoError(s.rig.t, err)
	s.host = multiraft.NewHost(multiraft.Config{
		Node: s.Node, Store: s.Store, Disk: s.store, Registry: s, Network: s, Clock: s.rig.clock, Random: s.rig.random.Uint64, Log: slog.Default(),
		ScrubBytesPerSecond: 1 << 20,
		ReportRollback:      func(_ api.StoreID, cause string) { s.rollbackCause = cause },
		Open: func(state store.State, _ *api.Replica) multiraft.Machine {
			s.machine = openList(state)
			return s.machine
		},
	}, records)
	host := s.host
	s.rig.t.Cleanup(func() { host.Stop(nil) })
}

// crash loses what was not synced, and starts again.
func (s *site) crash() {
	s.disk = s.disk.CrashClone(vfs.CrashCloneCfg{})
	s.start()
}

func (s *site) edit(edit func(multiraft.Editor)) {
	s.host.Post(edit, func() {})
	require.NoError(s.rig.t, s.host.Pass())
}

func (s *site) report() (report *api.Report) {
	s.edit(func(e multiraft.Editor) { report = e.Report(group, false) })
	return report
}

// stored reads the replica's record from what would survive a power cut.
func (s *site) stored() store.Record {
	disk, err := store.Open("/store", store.Options{Disk: s.disk.CrashClone(vfs.CrashCloneCfg{}), Log: slog.Default(), ReadOnly: true})
	require.NoError(s.rig.t, err)
	records, err := disk.Records()
	require.NoError(s.rig.t, errors.Join(err, disk.Close()))
	if len(records) == 0 {
		return store.Record{}
	}
	return records[0]
}

func (s *site) Send(e *wire.Envelope) {
	decoded, err := wire.Decode(e.Append(nil), e.From.Node, e.To.Node)
	require.NoError(s.rig.t, err)
	if e.Kind == wire.Response && e.Status == wire.Done {
		s.rig.told = max(s.rig.told, e.Index)
	}
	s.rig.mail = append(s.rig.mail, decoded...)
}

// Flush comes in the middle of a pass, when another host's fsync could make
// durable whatever this one has published. That must be whole rounds only.
func (s *site) Flush() {
	if !s.rig.inspect {
		return
	}
	records, err := s.store.Records()
	require.NoError(s.rig.t, err)
	for _, record := range records {
		require.NoError(s.rig.t, s.store.NewBatch().Update(record.Replica.Data, func(state store.State) {
			require.Equal(s.rig.t, record.Progress.Mark.GetLength(), openList(state).length, "the state and the applied index disagree")
		}))
	}
}

func (s *site) Up(node api.NodeID) bool {
	return node == s.Node || node == client || !s.cutOff && !s.rig.sites[node-1].cutOff
}

func (s *site) IsStoreVerified() bool               { return !s.unverified }
func (s *site) Serving() bool                       { return true }
func (s *site) Epoch() api.Epoch                    { return s.rig.catalog.Head().Epoch }
func (s *site) EpochOf(group api.GroupID) api.Epoch { return s.rig.catalog.Queue(group).GetEpoch() }

func (s *site) KeepsInSync(name string) bool { return s.rig.catalog.Head().KeepsInSync(name) }

func (s *site) GetRetentionCommand(string) []byte { return nil }

func (s *site) UpdateSet(update *api.SetUpdate, done func(error)) {
	held := &heldUpdate{update, done}
	if r := s.rig; r.delay != nil && r.delay(update) {
		r.updates = append(r.updates, held)
	} else {
		done(r.land(held))
	}
}

// land commits an update, and returns what its leader would be told.
func (r *rig) land(update *heldUpdate) error {
	result := r.commit(&api.Command{Change: &api.Command_UpdateSets{UpdateSets: &api.UpdateSets{Updates: []*api.SetUpdate{update.SetUpdate}}}})
	if result.Queues[0].Refusal != "" {
		return multiraft.ErrSetRefused
	}
	return nil
}

func (r *rig) editCatalog(edit func(store.State)) {
	require.NoError(r.t, r.catalogState.Update(1, edit))
	require.NoError(r.t, r.catalogState.Commit())
}

func (r *rig) commit(command *api.Command) *api.CommandResult {
	data, err := proto.Marshal(command)
	require.NoError(r.t, err)
	r.editCatalog(func(state store.State) { data, _ = r.catalogLog.Apply(state, 0, data, nil) })
	result := &api.CommandResult{}
	require.NoError(r.t, proto.Unmarshal(data, result))
	require.Empty(r.t, result.Refusal)
	return result
}

func (r *rig) queue() *api.Queue { return r.catalog.Queue(group) }

func (r *rig) deliver(e *wire.Envelope) {
	switch {
	case r.lose != nil && r.lose(e):
	case e.To.Node == client:
		r.responses[e.Ticket] = e
	case r.sites[e.To.Node-1].Up(e.From.Node):
		r.sites[e.To.Node-1].host.Deliver(e)
	}
}

// settle runs until nothing more happens without the clock.
func (r *rig) settle() {
	for rounds, busy := 0, true; busy; rounds++ {
		require.Less(r.t, rounds, 10_000, "the hosts never come to rest")
		mail := r.mail
		r.mail, busy = nil, len(mail) > 0
		for _, e := range mail {
			r.deliver(e)
		}
		for _, s := range r.sites {
			if s.host.Busy() {
				busy = true
				require.NoError(r.t, s.host.Pass())
			}
		}
	}
}

func (r *rig) tick() {
	r.clock.Advance(multiraft.TickInterval)
	for _, s := range r.sites {
		require.NoError(r.t, s.host.Tick())
	}
}

func (r *rig) run(duration time.Duration) {
	r.settle()
	for range duration / multiraft.TickInterval {
		r.tick()
		r.settle()
	}
}

func (r *rig) envelope(to *site, op wire.Op, body []byte) *wire.Envelope {
	r.tickets++
	return &wire.Envelope{
		Kind: wire.Request, Op: op, Group: group, Epoch: r.queue().Epoch, From: api.Member{Node: client}, To: to.Member,
		Ticket: wire.Ticket{Boot: 1, Sequence: r.tickets}, Body: body,
	}
}

func (r *rig) ask(request *wire.Envelope) wire.Ticket {
	r.mail = append(r.mail, request)
	r.settle()
	return request.Ticket
}

func (r *rig) write(to *site, text string) wire.Ticket {
	return r.ask(r.envelope(to, wire.Write, wire.AppendItem(nil, []byte(text))))
}

func (r *rig) read(to *site) wire.Ticket {
	return r.ask(r.envelope(to, wire.Read, wire.AppendItem(nil, nil)))
}

func (r *rig) done(ticket wire.Ticket) bool {
	return r.responses[ticket] != nil && r.responses[ticket].Status == wire.Done
}

// mustWrite also makes the site the leader, if no other is in its reach.
func (r *rig) mustWrite(to *site, text string) {
	r.t.Helper()
	ticket := r.write(to, text)
	for i := 0; i < 30 && r.responses[ticket] == nil; i++ {
		r.run(multiraft.TickInterval)
	}
	require.True(r.t, r.done(ticket), "response: %+v", r.responses[ticket])
}

func (r *rig) changeRequest(to *site, change *api.Change) *wire.Envelope {
	change.Group, change.Epoch = group, r.queue().Epoch
	if change.ConfigIndex == 0 {
		change.ConfigIndex = to.report().GetConfigIndex()
	}
	body, err := proto.Marshal(change)
	require.NoError(r.t, err)
	return r.envelope(to, wire.Change, body)
}

func (r *rig) change(to *site, change *api.Change) wire.Ticket {
	return r.ask(r.changeRequest(to, change))
}

func (r *rig) outcome(ticket wire.Ticket) api.ChangeResult_Outcome {
	result := &api.ChangeResult{}
	if r.done(ticket) {
		require.NoError(r.t, proto.Unmarshal(r.responses[ticket].Body, result))
	}
	return result.Outcome
}

func (r *rig) inSync(s *site) bool { return slices.Contains(r.queue().InSync, s.Replica) }

// checkPromise fails if the catalog calls a replica in sync whose disk lacks something that a client was told.
func (r *rig) checkPromise() {
	r.t.Helper()
	for _, s := range r.sites {
		if r.inSync(s) {
			require.GreaterOrEqual(r.t, s.stored().Progress.GetLastIndex(), r.told, "site %d is in the set without an entry that a client saw", s.Node)
		}
	}
}

// to matches what is sent to those sites.
func to(sites ...*site) func(*wire.Envelope) bool {
	return func(e *wire.Envelope) bool {
		return slices.ContainsFunc(sites, func(s *site) bool { return s.Node == e.To.Node })
	}
}

// listMachine appends each command to a list, and answers with its place. The empty command reads the list.
type listMachine struct{ length uint64 }

func openList(state store.State) *listMachine {
	m := &listMachine{}
	state.Descend(nil, nil, func(key, _ []byte) bool {
		m.length = binary.BigEndian.Uint64(key)
		return false
	})
	return m
}

func (m *listMachine) Apply(state store.State, _ int64, command, reply []byte) ([]byte, bool) {
	if len(command) == 0 {
		state.Ascend(nil, nil, func(_, value []byte) bool {
			reply = wire.AppendItem(reply, value)
			return true
		})
		return reply, false
	}
	m.length++
	state.Set(binary.BigEndian.AppendUint64(nil, m.length), command)
	return wire.AppendNumbers(reply, m.length), true
}

func (m *listMachine) EndEntry(store.State)                          {}
func (m *listMachine) Forced(store.State, int64, *api.Forced)        {}
func (m *listMachine) Flush(_ store.State, _ uint64, mark *api.Mark) { mark.Length = m.length }

func (r *rig) list(ticket wire.Ticket) (texts []string) {
	r.t.Helper()
	require.True(r.t, r.done(ticket), "response: %+v", r.responses[ticket])
	answers := wire.NewReader(r.responses[ticket].Body)
	for items := wire.NewReader(answers.Item()); items.More(); {
		texts = append(texts, string(items.Item()))
	}
	return texts
}
