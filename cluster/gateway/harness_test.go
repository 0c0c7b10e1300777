package gateway_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/catalog"
	"github.com/requorum/requorum/cluster/gateway"
	"github.com/requorum/requorum/cluster/resp"
	"github.com/requorum/requorum/cluster/router"
	"github.com/requorum/requorum/cluster/store"
	"github.com/requorum/requorum/cluster/wire"
)

const commandTimeout = 4 * time.Second

// fault is what happens to one attempt of a request. The zero value is a prompt response.
type fault struct {
	// delay passes before the request arrives.
	delay                     time.Duration
	dropRequest, dropResponse bool
	// rejection, if set, is the status of a response without effect.
	rejection wire.Status
	// maxCommands, if set, has only that many commands run, as when their replies are large.
	maxCommands int
}

// harness is a real gateway, router and catalog in front of fake replicas, on the fake clock of testing/synctest.
type harness struct {
	*gateway.Gateway
	t *testing.T

	mu             sync.Mutex
	catalogMachine catalog.Machine
	catalogIndex   uint64
	groups         map[api.GroupID]*fakeGroup
	downNodes      []api.NodeID
	// getFault is given the queue's name, or "" for the catalog.
	getFault func(name string) fault
	// getReply returns the reply to a command, which by default is the command itself.
	getReply func(command []byte) []byte
	// applied lists the commands that took effect, by queue name.
	applied map[string][]string
	watches []*wire.Envelope
}

// fakeGroup deduplicates as replicas do: it repeats its last response, and ignores earlier request IDs.
type fakeGroup struct {
	lastTicket wire.Ticket
	lastBody   []byte
	isClosed   bool
}

// writeOnlyState is enough for a catalog that starts empty, since it reads its store only in Open.
type writeOnlyState struct{ store.State }

func (writeOnlyState) Set(_, _ []byte)                              {}
func (writeOnlyState) Delete([]byte)                                {}
func (writeOnlyState) Ascend(_, _ []byte, _ func(_, _ []byte) bool) {}
func (writeOnlyState) Err() error                                   { return nil }

// newHarness starts a cluster of three nodes that has these queues.
func newHarness(t *testing.T, names ...string) *harness {
	h := &harness{
		t: t, groups: map[api.GroupID]*fakeGroup{}, applied: map[string][]string{},
		getFault: func(string) fault { return fault{} }, getReply: func(command []byte) []byte { return command },
	}
	clock, replica := clockwork.NewRealClock(), catalog.New()
	h.catalogMachine = replica.Open(writeOnlyState{})
	h.Gateway = gateway.New(gateway.Config{Node: 1, Cluster: h, Catalog: replica, Router: router.New(1, 1, h, clock), Clock: clock, Random: rand.Uint64})
	var tasks sync.WaitGroup
	tasks.Go(func() { h.Run(t.Context()) })
	tasks.Go(func() {
		for t.Context().Err() == nil {
			time.Sleep(router.TickInterval)
			h.Router.Tick()
		}
	})
	t.Cleanup(tasks.Wait)
	for id := api.NodeID(1); id <= 3; id++ {
		h.commitCommand(&api.Command{Change: &api.Command_Register{Register: &api.Node{Id: id, Name: "n" + string(rune('0'+id)), Stores: []api.StoreID{api.StoreID(id)}}}})
	}
	_, err := h.Create(t.Context(), names)
	require.NoError(t, err)
	return h
}

func (h *harness) commitCommand(command *api.Command) {
	_, err := h.Commit(h.t.Context(), command)
	require.NoError(h.t, err)
}

func (h *harness) setFaults(faults map[string]fault) {
	h.update(func() { h.getFault = func(name string) fault { return faults[name] } })
}

func (h *harness) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *harness) getApplied(name string) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.applied[name])
}

func (h *harness) Locate(group api.GroupID) (api.Epoch, api.Members) {
	if group == api.CatalogGroup {
		return api.FirstEpoch, api.Pack(api.Member{Replica: 1, Node: 1, Store: 1, Role: api.Voter})
	}
	q := h.Catalog.Queue(group)
	return q.GetEpoch(), q.GetMembers()
}

func (h *harness) Up(node api.NodeID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !slices.Contains(h.downNodes, node)
}

func (h *harness) Serving() bool                 { return true }
func (h *harness) Barrier(context.Context) error { return nil }
func (h *harness) Flush()                        {}

func (h *harness) Send(e *wire.Envelope) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e.Kind == wire.Watch {
		h.watches = append(h.watches, e)
		return
	}
	name := h.Catalog.Queue(e.Group).GetName()
	f := h.getFault(name)
	if f.dropRequest {
		return
	}
	time.AfterFunc(f.delay, func() {
		if response := h.handleRequest(e, name, f); response != nil && !f.dropResponse {
			h.Router.Deliver(response)
		}
	})
}

func (h *harness) handleRequest(e *wire.Envelope, name string, f fault) *wire.Envelope {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.groups[e.Group] == nil {
		h.groups[e.Group] = &fakeGroup{}
	}
	group := h.groups[e.Group]
	switch order := e.Ticket.Compare(group.lastTicket); {
	case f.rejection != 0:
		return e.Respond(f.rejection, nil)
	case order < 0:
		return nil
	case order == 0:
	case group.isClosed:
		return e.Respond(wire.Closed, nil)
	default:
		group.lastTicket, group.lastBody, group.isClosed = e.Ticket, nil, e.Op == wire.Close
		commands := wire.NewReader(e.Body)
		for count := 0; commands.More() && (f.maxCommands == 0 || count < f.maxCommands); count++ {
			group.lastBody = wire.AppendItem(group.lastBody, h.applyCommand(e.Group, name, commands.Item()))
		}
	}
	response := e.Respond(wire.Done, group.lastBody)
	response.Index = h.catalogIndex
	return response
}

func (h *harness) applyCommand(group api.GroupID, name string, command []byte) []byte {
	if group != api.CatalogGroup {
		h.applied[name] = append(h.applied[name], string(command))
		return h.getReply(command)
	}
	h.catalogIndex++
	reply, _ := h.catalogMachine.Apply(writeOnlyState{}, 1, command, nil)
	h.catalogMachine.Flush(writeOnlyState{}, h.catalogIndex, nil)
	return reply
}

// submission is a call, and every result that it was given.
type submission struct {
	resp.Call
	mu      sync.Mutex
	results []resp.Result
	elapsed time.Duration
}

func (h *harness) submitCall(call resp.Call) *submission {
	s, startedAt := &submission{Call: call}, time.Now()
	call.Done = func(result resp.Result) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.results, s.elapsed = append(s.results, result), time.Since(startedAt)
	}
	h.Submit([]resp.Call{call})
	return s
}

func (h *harness) submitWrite(name, command string) *submission {
	return h.submitCall(resp.Call{Queue: name, Command: []byte(command), Adds: true, Create: true, Timeout: commandTimeout})
}

// getResult requires that the call has had exactly one result, in time.
func (s *submission) getResult(t *testing.T) resp.Result {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	require.Len(t, s.results, 1, "results of %s", s.Command)
	require.LessOrEqual(t, s.elapsed, s.Timeout+100*time.Millisecond, "response time of %s", s.Command)
	return s.results[0]
}
