package plan_test

import (
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// world is a cluster as its nodes would describe it. Node i is called n<i>, and has store i.
type world struct {
	head    *api.Head
	queues  []*api.Queue
	reports map[api.NodeID][]*api.Report
	silent  []api.NodeID
	// seats are the catalog's members.
	seats  api.Members
	nextID uint64
}

func newWorld(nodes int) *world {
	w := &world{
		head:    &api.Head{Epoch: api.FirstEpoch, Streams: api.DefaultReconcileSettings(), Queues: api.DefaultReconcileSettings()},
		reports: map[api.NodeID][]*api.Report{},
		nextID:  1000,
	}
	var seats []api.Member
	for id := api.NodeID(1); int(id) <= nodes; id++ {
		w.head.Nodes = append(w.head.Nodes, &api.Node{Id: id, Name: fmt.Sprint("n", int(id)), Address: fmt.Sprint("host:", int(id)), Stores: []api.StoreID{api.StoreID(id)}})
		seat := w.member(id, api.Voter)
		if id > api.CatalogSeats {
			seat.Role = api.Learner
		}
		seats = append(seats, seat)
	}
	w.seats = api.Pack(seats...)
	return w
}

func (w *world) id() uint64 {
	w.nextID += 2
	return w.nextID
}

func (w *world) member(node api.NodeID, role api.Role) api.Member {
	return api.Member{Replica: api.ReplicaID(w.id()), Node: node, Store: api.StoreID(node), Role: role}
}

// queue adds a queue whose voters are all in sync.
func (w *world) queue(name string, nodes ...api.NodeID) *api.Queue {
	var members []api.Member
	for _, node := range nodes {
		members = append(members, w.member(node, api.Voter))
	}
	return w.queueOf(name, members...)
}

func (w *world) queueOf(name string, members ...api.Member) *api.Queue {
	packed := api.Pack(members...)
	queue := &api.Queue{Id: api.GroupID(w.id()), Name: name, Epoch: api.FirstEpoch, ConfigIndex: 5, Members: packed, InSync: packed.Voters()}
	for _, m := range members {
		w.reports[m.Node] = append(w.reports[m.Node], &api.Report{
			Group: queue.Id, Replica: m.Replica, Store: m.Store, Epoch: queue.Epoch, ConfigIndex: queue.ConfigIndex, Members: packed,
			LastIndex: 10, LastTerm: 2, Applied: 10, Mark: &api.Mark{LastMs: 100}, Name: name,
		})
	}
	w.queues = append(w.queues, queue)
	return queue
}

func (w *world) report(queue *api.Queue, node api.NodeID) *api.Report {
	return w.reports[node][slices.IndexFunc(w.reports[node], func(r *api.Report) bool { return r.Group == queue.Id })]
}

func (w *world) dropFromSet(queue *api.Queue, node api.NodeID) {
	queue.InSync = slices.DeleteFunc(queue.InSync, func(id api.ReplicaID) bool { return id == w.report(queue, node).Replica })
}

// kill silences nodes, and returns the disaster that names them.
func (w *world) kill(nodes ...api.NodeID) (disaster plan.Disaster) {
	w.silent = append(w.silent, nodes...)
	for _, node := range nodes {
		disaster.DeadNodes = append(disaster.DeadNodes, w.head.Node(node).Name)
	}
	return disaster
}

func (w *world) survey() *plan.Survey {
	survey := &plan.Survey{Cluster: 7, Catalog: plan.Catalog{Head: w.head, Applied: 50, Queues: w.queues}}
	for _, node := range w.head.Nodes {
		if slices.Contains(w.silent, node.Id) {
			continue
		}
		seat, _ := w.seats.On(node.Id)
		status := &api.NodeStatus{Cluster: 7, Node: node, Head: w.head, Serving: true, Catalog: &api.Report{
			Group: api.CatalogGroup, Replica: seat.Replica, Store: node.Stores[0], Epoch: w.head.Epoch, ConfigIndex: 3, Members: w.seats,
			LastIndex: 50, LastTerm: 1, Applied: 50,
		}}
		for _, store := range node.Stores {
			status.Stores = append(status.Stores, &api.StoreStatus{Id: store})
		}
		survey.Answers = append(survey.Answers, &plan.Answer{Status: status, Replicas: w.reports[node.Id]})
	}
	return survey
}
